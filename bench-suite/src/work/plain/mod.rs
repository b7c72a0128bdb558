//! What a Rust programmer would write with no library.

mod dual;
mod operators;
mod simulations;

use std::path::Path;

use abaca_bench_rows::floats;
use anyhow::{Ok, Result};
use rayon::prelude::*;

use super::autograd::examples;
use crate::protocol::{Sample, Work, read_inputs};
use crate::row::Operation::*;
use crate::row::Row;

/// Whether a row is raced against plain Rust.
pub fn has_plain_loop(row: &Row) -> bool {
    matches!(row.operation, SnapshotWrite | Allocate | SliceSum | StreamSum | TreeSum)
        || matches!(row.operation, BlackScholes | Nbody | Heat | Mandelbrot | Pagerank | Kmeans)
        || matches!(row.family.as_str(), "operators" | "simulation")
}

pub(super) fn spell(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    if !has_plain_loop(row) {
        return Ok(Vec::new());
    }
    let mut inputs = read_inputs(row, folder)?;
    match row.family.as_str() {
        "operators" => return Ok(vec![operators::work(row, inputs)?]),
        "simulation" => return Ok(vec![simulations::work(row, inputs)?]),
        _ => {}
    }
    let Some(elements) = inputs.pop() else {
        return Ok(vec![examples::work(row, true)?]);
    };
    let (whole, total) = (|all: Vec<f32>| floats(&all), |total: f32| floats(&[total]));
    Ok(match row.operation {
        SnapshotWrite => {
            let call = move || {
                let mut new = elements.clone();
                new[elements.len() / 2] = 2.0;
                Ok(new)
            };
            vec![Work::new(call, whole)?]
        }
        Allocate => vec![Work::new(move || Ok(vec![1.0; elements.len()]), whole)?],
        _ => {
            let same = elements.clone();
            vec![
                Work::new(move || Ok(elements.iter().sum()), total)?,
                Work::new(move || Ok(same.par_iter().sum()), total)?,
            ]
        }
    })
}

/// Work whose results are a value and its gradients, or one array.
fn giving<T: std::marker::Copy + Into<f64>>(mut call: impl FnMut() -> Vec<Vec<T>> + 'static) -> Result<Work> {
    Work::new(
        move || Ok(call()),
        |results| Ok(results.iter().map(|result| Sample::of(result, T::into)).collect()),
    )
}

fn widened(elements: Vec<f32>) -> Vec<f64> {
    elements.into_iter().map(f64::from).collect()
}
