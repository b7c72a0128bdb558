//! This crate's rows of the benchmark suite, under criterion.

mod work;

fn main() {
    abaca_bench_rows::harness::of_crate("storage", |_| true, work::spell);
}
