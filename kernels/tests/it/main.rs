//! The kernels, tested through their public interface.

mod arrays;
mod reduce;
