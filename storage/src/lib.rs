//! Pooled aligned buffers and a persistent balanced tree.

pub mod threads;
