//! Fast, reproducible array kernels.

mod error;
mod kernel;
pub mod machine;

pub use abaca_storage::threads;
pub use error::{Error, Result};
pub use kernel::{Bases, Kernel, Operand, launch};
pub use machine::{Source, Target, copy, map};
