//! This crate's rows of the benchmark suite, under criterion.

#[path = "../../../autograd/benches/rows/tensors.rs"]
mod tensors;
mod work;

fn main() {
    abaca_bench_rows::harness::of_crate("nn", |_| true, work::spell);
}
