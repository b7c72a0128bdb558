#![doc = include_str!("../README.md")]

mod block;
mod buffer;
mod cache;
mod container;
mod error;
pub mod pool;
mod shelves;
mod tree;

pub use abaca_threads as threads;
pub use buffer::Buffer;
pub use cache::Cache;
pub use error::{Error, Result};
pub use tree::{Geometry, History, PAGE_BYTES, Piece, Route, Tree, Turn};

/// The alignment in bytes of every pooled buffer: a cache line, and the widest vector.
pub const ALIGN: usize = 64;
