//! Tensors with automatic differentiation.
#![forbid(unsafe_code)]

mod cache;
pub mod compiler;
mod error;
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub mod files;
mod jaxpr;
pub mod runtime;
mod trace;

pub use error::{Error, Result};
pub use jaxpr::{Jaxpr, ReadError};
pub use runtime::{Array, Stack, Value, eager, reference};
pub use trace::{AnyTensor, Gradients, Recorded, Recorder, Tensors};
