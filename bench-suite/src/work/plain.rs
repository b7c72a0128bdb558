//! What a Rust programmer would write with no library.

use std::path::Path;

use anyhow::{Ok, Result};
use rayon::prelude::*;

use super::{Side, examples, floats};
use crate::protocol::{Work, read_inputs};
use crate::row::Operation::*;
use crate::row::Row;

/// Whether a row is raced against plain Rust.
pub fn has_plain_loop(row: &Row) -> bool {
    matches!(row.operation, SnapshotWrite | Allocate | SliceSum | StreamSum | TreeSum)
        || matches!(row.operation, BlackScholes | Nbody | Heat | Mandelbrot | Pagerank | Kmeans)
}

pub(super) fn spell(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    if !has_plain_loop(row) {
        return Ok(Vec::new());
    }
    let Some(elements) = read_inputs(row, folder)?.pop() else {
        return Ok(vec![examples::work(row, Side::Plain)?]);
    };
    let (whole, total) = (|all: Vec<f32>| floats(&all), |total: f32| floats(&[total]));
    Ok(match row.operation {
        SnapshotWrite => {
            let call = move || {
                let mut new = elements.clone();
                new[0] = 2.0;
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
