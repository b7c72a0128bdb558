//! Fast, reproducible array kernels.

mod error;
mod kernel;
mod leaf;
pub mod machine;
mod reduce;
pub mod routine;

pub use abaca_scalar::{DType, Element, Monoid};
pub use abaca_shape::{Bounds, Layout, Shape};
pub use abaca_storage::{Tree, threads};
pub use error::{Error, Result};
pub use kernel::{Bases, Kernel, Operand, launch};
pub use machine::{Source, Target, copy, map};
pub use reduce::{Accumulator, AsView, Order, Reduce, Reducer, Reduction, Rounding, View, sum};
