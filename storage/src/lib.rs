#![doc = include_str!("../README.md")]

mod block;
mod buffer;
mod cache;
mod container;
mod error;
#[cfg(all(target_os = "linux", not(miri)))]
mod mapping;
pub mod pool;
mod shared;
mod shelves;
mod tree;

pub use abaca_threads as threads;
pub use buffer::Buffer;
pub use cache::Cache;
pub use error::{Error, Result};
pub use shared::SharedBuffer;
pub use tree::{Geometry, History, Iter, PAGE_BYTES, Piece, Route, Tree, Turn, TypedTree};

/// The alignment in bytes of every pooled buffer: a cache line, and the widest vector.
pub const ALIGN: usize = 64;
