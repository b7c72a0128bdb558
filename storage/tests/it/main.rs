//! Buffers and the tree, tested through their public interface.

mod buffers;
mod laws;
mod trees;
