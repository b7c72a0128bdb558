//! Rows under criterion.

use std::path::Path;

use anyhow::Result;
use criterion::{Criterion, Throughput};

use crate::cost::cost;
use crate::inputs::write_inputs;
use crate::{Row, Work, catalogue};

/// One way to do some rows.
pub struct Contestant<'a> {
    /// Follows the name of each of its rows.
    pub suffix: &'a str,
    /// Which rows it does.
    pub covers: &'a dyn Fn(&Row) -> bool,
    /// Prepares a row whose inputs are in a folder.
    pub spell: fn(&Row, &Path) -> Result<Work>,
}

/// The `main` of a crate's benchmark: its own rows that `covers` picks, named `CRATE/family/row`.
pub fn of_crate(package: &str, covers: fn(&Row) -> bool, spell: fn(&Row, &Path) -> Result<Work>) {
    let covers = |row: &Row| row.package == package && covers(row);
    run(&format!("{package}/"), &[Contestant { suffix: "", covers: &covers, spell }]);
}

/// Times rows as criterion's arguments say. `ABACA_BENCH_SEED=7` draws random rows instead of the fixed ones.
pub fn run(prefix: &str, contestants: &[Contestant<'_>]) {
    let rows = match std::env::var("ABACA_BENCH_SEED") {
        Ok(seed) => catalogue::random(seed.parse().expect("ABACA_BENCH_SEED must be a whole number"), 60),
        Err(_) => catalogue::fixed(),
    };
    let mut criterion = Criterion::default().configure_from_args();
    let folder = tempfile::tempdir().expect("a temporary folder");
    for row in &rows {
        let (mut group, cost) = (criterion.benchmark_group(format!("{prefix}{}", row.family)), cost(row));
        if cost.flops > 0 {
            group.throughput(Throughput::Elements(cost.flops));
        } else if cost.bytes() > 0 {
            group.throughput(Throughput::Bytes(cost.bytes()));
        }
        for contestant in contestants.iter().filter(|contestant| (contestant.covers)(row)) {
            // Made on first use, so that a row which the filter leaves out costs nothing.
            let mut work = None;
            let prepare = || {
                write_inputs(row, folder.path()).expect("the inputs can be written");
                (contestant.spell)(row, folder.path()).expect("the row runs")
            };
            group.bench_function(row.name() + contestant.suffix, |bencher| {
                let work = work.get_or_insert_with(prepare);
                bencher.iter_custom(|calls| work.time(calls).expect("the row runs"));
            });
        }
    }
    criterion.final_summary();
}
