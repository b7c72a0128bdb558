//! Every row of the suite under criterion. `ABACA_BENCH_SEED=7` draws random rows instead.

use abaca_bench_suite::catalogue;
use abaca_bench_suite::inputs::write_inputs;
use abaca_bench_suite::work::{Side, cost, has_plain_loop};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

fn suite(criterion: &mut Criterion) {
    let rows = match std::env::var("ABACA_BENCH_SEED") {
        Ok(seed) => catalogue::random(seed.parse().expect("ABACA_BENCH_SEED must be a whole number"), 60),
        Err(_) => catalogue::fixed(),
    };
    let folder = tempfile::tempdir().expect("a temporary folder");
    for row in &rows {
        let (mut group, cost) = (criterion.benchmark_group(&row.family), cost(row));
        if cost.flops > 0 {
            group.throughput(Throughput::Elements(cost.flops));
        } else if cost.bytes() > 0 {
            group.throughput(Throughput::Bytes(cost.bytes()));
        }
        let plain = has_plain_loop(row).then(|| (Side::Plain, format!("{}, plain", row.name())));
        for (side, name) in [(Side::Abaca, row.name())].into_iter().chain(plain) {
            // Made on first use, so that a row which the filter leaves out costs nothing.
            let mut work = None;
            let prepare = || {
                write_inputs(row, folder.path()).expect("the inputs can be written");
                side.spell(row, folder.path()).expect("the row runs").remove(0)
            };
            group.bench_function(name, |bencher| {
                let work = work.get_or_insert_with(prepare);
                bencher.iter_custom(|calls| work.time(calls).expect("the row runs"));
            });
        }
    }
}

criterion_group!(benches, suite);
criterion_main!(benches);
