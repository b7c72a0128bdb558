#![doc = include_str!("../README.md")]

mod convert;
mod dtype;
mod float_mode;
pub mod lanes;
mod math;
mod op;
pub mod tile;
mod value;

pub use convert::Convert;
pub use dtype::{DType, Element};
pub use float_mode::DefaultFloatMode;
pub use half::{bf16, f16};
pub use lanes::Backend;
pub use math::strong;
pub use op::{Monoid, Op};
pub use value::Scalar;

const _: () = assert!(cfg!(target_endian = "little"), "Abaca needs a little-endian CPU");
