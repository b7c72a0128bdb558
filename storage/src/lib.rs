//! Pooled aligned buffers and a persistent balanced tree.

mod block;
mod buffer;
mod error;
pub mod pool;
pub mod threads;

pub use buffer::Buffer;
pub use error::{Error, Result};

/// The alignment in bytes of every pooled buffer: a cache line, and the widest vector.
pub const ALIGN: usize = 64;
