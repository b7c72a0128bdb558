//! Transforming a program.

use std::path::Path;

use abaca_bench_rows::{Operation, Result, Row, Work, inputs, not_here, unchecked};
use abaca_program::{value_and_grad, vmap};

pub fn spell(row: &Row, _: &Path) -> Result<Work> {
    let program = abaca_jaxpr::read(&inputs::jaxpr(row.size))?.program;
    match row.operation {
        Operation::Differentiate => unchecked(move || value_and_grad(&program, &[0])),
        Operation::Batch => unchecked(move || vmap(&program, &[true], 32)),
        _ => Err(not_here(row)),
    }
}
