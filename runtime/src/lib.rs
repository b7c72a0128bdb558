#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod array;
pub mod compiler;
mod control;
mod depthwise;
pub mod eager;
mod error;
mod foreign;
mod kernel;
pub mod reference;
mod stack;
mod value;

pub use array::Array;
use array::SharedLayout;
pub use control::taken;
pub use error::{Error, Result};
pub use foreign::foreign;
pub use stack::Stack;
pub use value::Value;

/// Drops the plans that the executors and their kernels keep for reuse.
pub fn free_plans() {
    compiler::attention::free_plans();
    kernel::free_kernels();
    abaca_kernels::machine::free_plans();
    abaca_kernels::free_twiddles();
}
