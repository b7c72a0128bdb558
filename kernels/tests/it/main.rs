//! The kernels, tested through their public interface.

mod arrays;
mod assemble;
mod depthwise;
mod dot;
mod index;
mod laws;
mod lines;
mod reduce;
mod routine;
mod slices;
