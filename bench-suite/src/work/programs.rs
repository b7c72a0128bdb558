//! Work on descriptions of arrays and programs, which touches no elements.

use std::hint::black_box;

use abaca_autograd::compiler::Plan;
use abaca_program::{value_and_grad, vmap};
use abaca_shape::{BroadcastPlan, FiberPlan, Layout, Shape, s};
use anyhow::Result;

use super::unchecked;
use crate::protocol::Work;
use crate::row::{Operation, Row};

pub(super) fn plan(row: &Row) -> Result<Work> {
    let shape = Shape::new(&row.inputs[0].shape())?;
    let (layout, axes) = (Layout::contiguous(shape.clone()), row.axes.clone());
    match row.operation {
        Operation::BroadcastPlan => {
            let other = Shape::new(&row.inputs[1].shape())?;
            unchecked(move || BroadcastPlan::new(&shape, &other))
        }
        Operation::FiberPlan => {
            let kept: Vec<_> =
                (0..shape.rank()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
            let output = Layout::contiguous(Shape::new(&kept)?);
            unchecked(move || FiberPlan::new(&layout, &axes, &output))
        }
        _ => unchecked(move || layout.index(black_box(&s![1, 2.., ..;-2]))),
    }
}

/// The jaxpr of a scalar function of a vector, with so many equations.
fn text(equations: usize) -> String {
    let last = equations - 1;
    let equation = |index: usize| match index % 3 {
        0 => format!("  v{}:f32[64] = tanh v{index}\n", index + 1),
        1 => format!("  v{}:f32[64] = mul v{index} v0\n", index + 1),
        _ => format!("  v{}:f32[64] = add v{index} v{}\n", index + 1, index - 1),
    };
    let body: String = (0..last).map(equation).collect();
    format!(
        "{{ lambda ; v0:f32[64]. let\n{body}  total:f32[] = reduce_sum[axes=(0,)] v{last}\n  in (total,) }}"
    )
}

pub(super) fn transformation(row: &Row) -> Result<Work> {
    let text = text(row.size);
    let program = abaca_jaxpr::read(&text)?.program;
    match row.operation {
        Operation::ReadJaxpr => unchecked(move || abaca_jaxpr::read(&text)),
        Operation::Differentiate => unchecked(move || value_and_grad(&program, &[0])),
        Operation::Batch => unchecked(move || vmap(&program, &[true], 32)),
        _ => unchecked(move || Plan::new(&program)),
    }
}
