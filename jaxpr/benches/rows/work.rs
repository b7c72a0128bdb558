//! Reading a program.

use std::path::Path;

use abaca_bench_rows::{Result, Row, Work, inputs, unchecked};

pub fn spell(row: &Row, _: &Path) -> Result<Work> {
    let text = inputs::jaxpr(row.size);
    unchecked(move || abaca_jaxpr::read(&text))
}
