//! The rows that go through `Tensor`.

mod arrays;
pub mod examples;
mod models;
mod operators;
mod simulations;

use std::path::Path;

use abaca_autograd::compiler;
use abaca_bench_rows::Operation::*;
use abaca_bench_rows::{Result, Row, Work, inputs, unchecked};

use super::tensors;

pub fn spell(row: &Row, folder: &Path) -> Result<Work> {
    match row.operation {
        _ if row.family == "operators" => operators::work(row, folder),
        _ if row.family == "simulation" => simulations::work(row, folder),
        Softmax | LayerNorm | NormGelu | Logsumexp | Recurrent | Chain | Burgers | Stencil => {
            models::work(row, folder)
        }
        BlackScholes | Nbody | Heat | Mandelbrot | Pagerank | Kmeans => examples::work(row, false),
        Mixed => arrays::mixed(row, folder),
        Fft => arrays::fft(row, folder),
        Normal => arrays::normal(row),
        Plan => {
            let program = abaca_jaxpr::read(&inputs::jaxpr(row.size))?.program;
            unchecked(move || compiler::Plan::new(&program))
        }
        _ => arrays::work(row, folder),
    }
}
