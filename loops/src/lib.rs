#![doc = include_str!("../README.md")]

mod builder;
mod compiled;
mod error;
mod interpret;
mod ir;
mod permission;
mod print;
mod simplify;
mod tape;
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only machine code has vectors"))]
mod vectorise;
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[allow(missing_docs, reason = "it is public only for the fused maps of `abaca-kernels`")]
pub mod x86;

pub use builder::{Builder, supports};
pub use compiled::Compiled;
pub use error::{Error, Result};
pub use ir::{Address, Function, Outside, Position, Storage, Value};
pub use permission::allows_machine_code;
pub use simplify::{unchanged_operand, weakened};
pub use tape::Tape;
pub use vectorise::{DEAR, VECTOR_BYTES, weight};
