//! This crate's rows of the benchmark suite, under criterion.

mod plans;
mod slices;

use std::path::Path;

use abaca_bench_rows::{Result, Row, Work};

fn covers(row: &Row) -> bool {
    row.family == "slices" || plans::covers(row)
}

fn spell(row: &Row, folder: &Path) -> Result<Work> {
    if row.family == "slices" { slices::spell(row, folder) } else { plans::spell(row, folder) }
}

fn main() {
    abaca_bench_rows::harness::of_crate("kernels", covers, spell);
}
