#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod bounds;
mod broadcast;
mod error;
mod fiber;
mod layout;
mod list;
mod loops;
mod matrix;
mod run;
mod shape;
mod slice;
mod view;

pub use bounds::Bounds;
pub use broadcast::{BroadcastPlan, Side};
pub use error::{Error, Result};
pub use fiber::FiberPlan;
pub use layout::{Layout, Strides};
pub use list::{IntoIter, List};
pub use loops::{Loop, Loops, Offsets};
pub use matrix::{Factorisation, Fourier, MatrixOp, Triangle};
pub use run::Run;
pub use shape::{Axes, Shape};
pub use slice::{Index, Selection, Span};
