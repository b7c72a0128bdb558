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
mod layout;
pub mod reference;
mod stack;
mod value;

pub use array::Array;
pub use control::taken;
pub use error::{Error, Result};
pub use foreign::foreign;
use layout::SharedLayout;
pub use stack::Stack;
pub use value::Value;

/// Drops the plans that the executors and their kernels keep for reuse.
pub fn free_plans() {
    compiler::attention::free_plans();
    kernel::free_kernels();
    abaca_kernels::machine::free_plans();
    abaca_kernels::free_twiddles();
}
