#![doc = include_str!("../README.md")]

#[macro_use]
mod unrolled;

mod bundle;
mod cumulative;
mod depthwise;
mod dot;
mod error;
mod fft;
mod index;
mod kernel;
mod leaf;
pub mod machine;
mod matrix;
mod reduce;
pub mod routine;
mod slices;
mod softmax;
mod sort;

pub use abaca_scalar::{DType, Element, Monoid};
pub use abaca_shape::{Bounds, Layout, MatrixOp, Shape, Triangle};
pub use abaca_storage::{Tree, TypedTree};
pub use abaca_threads as threads;
pub use cumulative::Cumulative;
pub use depthwise::{Depthwise, Slide};
pub use dot::{Chains, Dot};
pub use error::{Error, Result};
pub use fft::free_twiddles;
pub use index::{Gather, GatherScatter, Scatter};
pub use kernel::{Bases, Kernel, Operand, launch};
pub use machine::{Source, Target, copy, map};
pub use matrix::{Matrices, small};
pub use reduce::total::{SMALL_REDUCTION, reduce_small};
pub use reduce::{Accumulator, AsView, Order, Reduce, Reducer, Reduction, Rounding, View};
pub use slices::{cumsum, dot, mean, sum};
pub use softmax::{softmax_columns, softmax_columns_backward};
pub use sort::Sort;
