//! Making plans, and walking one.

use std::hint::black_box;
use std::path::Path;

use abaca_bench_rows::{Operation, Result, Row, Work, floats, not_here, read_inputs, unchecked};
use abaca_shape::{BroadcastPlan, FiberPlan, Layout, Shape, s};

pub fn spell(row: &Row, folder: &Path) -> Result<Work> {
    let shape_of = |input: usize| Shape::new(&row.inputs[input].shape());
    let (shape, axes) = (shape_of(0)?, row.axes.clone());
    let layout = Layout::contiguous(shape.clone());
    match row.operation {
        Operation::BroadcastPlan => {
            let other = shape_of(1)?;
            unchecked(move || BroadcastPlan::new(&shape, &other))
        }
        Operation::BroadcastWalk => {
            let (other, x) = (shape_of(1)?, read_inputs(row, folder)?);
            let call = move || BroadcastPlan::new(&shape, &other)?.zip_with(&x[0], &x[1], |a, b| a + b);
            Work::new(call, |sums| floats(&sums))
        }
        Operation::FiberPlan => {
            let output = Layout::contiguous(shape.without(&axes)?);
            unchecked(move || FiberPlan::new(&layout, &axes, &output))
        }
        Operation::SliceLayout => unchecked(move || layout.index(black_box(&s![1, 2.., ..;-2]))),
        _ => Err(not_here(row)),
    }
}
