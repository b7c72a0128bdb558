//! Tests of the crate's public interface.

mod models;
mod same_bits;
mod sweep;
