//! This crate's rows of the benchmark suite, under criterion.

mod work;

fn main() {
    abaca_bench_rows::harness::of_crate(
        "scalar",
        |row| {
            matches!(row.dtype(), abaca_bench_rows::Type::F32 | abaca_bench_rows::Type::F64)
                && row.inputs[0].step == 1
                && row.inputs[0].order.is_sorted()
        },
        work::spell,
    );
}
