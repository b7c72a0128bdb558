//! Fast, reproducible array kernels.

mod error;
mod kernel;

pub use abaca_storage::threads;
pub use error::{Error, Result};
pub use kernel::{Bases, Kernel, Operand, launch};
