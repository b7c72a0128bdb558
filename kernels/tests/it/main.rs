//! The kernels, tested through their public interface.

mod arrays;
mod dot;
mod index;
mod laws;
mod lines;
mod reduce;
mod routine;
mod slices;
