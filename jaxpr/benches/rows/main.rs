//! This crate's rows of the benchmark suite, under criterion.

mod work;

fn main() {
    abaca_bench_rows::harness::of_crate("jaxpr", |_| true, work::spell);
}
