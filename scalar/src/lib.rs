//! Element types, vector lanes and scalar operations that give the same bits on every CPU.

mod convert;
mod dtype;
pub mod lanes;
mod op;
mod value;

pub use convert::Convert;
pub use dtype::{DType, Element};
pub use half::{bf16, f16};
pub use lanes::Backend;
pub use op::{Monoid, Op};
pub use value::Scalar;
