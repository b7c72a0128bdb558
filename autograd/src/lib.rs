//! Tensors with automatic differentiation.
#![forbid(unsafe_code)]

pub mod compiler;
mod error;
pub mod runtime;

pub use error::{Error, Result};
pub use runtime::{Array, Stack, Value, eager, reference};
