//! Sums and their kin, with no tensor around them.

use std::path::Path;

use abaca_bench_rows::{Operation, Result, Row, Work, floats, not_here, read_inputs};
use abaca_kernels::{Accumulator, DType, Monoid, Reducer, Tree, cumsum, dot, mean, sum};

pub fn spell(row: &Row, folder: &Path) -> Result<Work> {
    let mut inputs = read_inputs(row, folder)?;
    let (x, size, one) = (inputs.remove(0), row.size, |x: f32| floats(&[x]));
    match row.operation {
        Operation::SliceSum => Work::new(move || sum(&x), one),
        Operation::SliceMean => Work::new(move || mean(&x), one),
        Operation::SliceDot => {
            let y = inputs.remove(0);
            Work::new(move || dot(&x, &y), one)
        }
        Operation::SliceCumsum => Work::new(move || cumsum(&x), |sums| floats(&sums)),
        Operation::StreamSum => {
            let call = move || {
                let mut accumulator = Accumulator::new(Monoid::Sum, DType::F32, 1)?;
                x.chunks(size).try_for_each(|chunk| accumulator.feed_slice(chunk))?;
                accumulator.finish_vec::<f32>()
            };
            Work::new(call, |totals| floats(&totals))
        }
        Operation::TreeSum => {
            let tree = Tree::from_fn(x.len(), |index| x[index])?;
            Work::new(move || Reducer::sum().value::<f32>(&tree), one)
        }
        _ => Err(not_here(row)),
    }
}
