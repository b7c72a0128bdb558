//! This crate's rows of the benchmark suite, under criterion.

mod tensors;
mod work;

fn main() {
    abaca_bench_rows::harness::of_crate("autograd", |row| row.family != "files", work::spell);
}
