#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

pub mod peers;
pub mod race;
pub mod report;
pub mod results;
pub mod work;

pub use abaca_bench_rows::{catalogue, inputs, protocol, row};
