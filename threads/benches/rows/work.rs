//! What it costs to share work.

use std::hint::black_box;
use std::path::Path;

use abaca_bench_rows::anyhow::Ok;
use abaca_bench_rows::{Result, Row, Work, unchecked};

pub fn spell(row: &Row, _: &Path) -> Result<Work> {
    let shares = row.size;
    unchecked(move || {
        abaca_threads::run(shares, |share| _ = black_box(share));
        Ok(())
    })
}
