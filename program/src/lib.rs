#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod check;
pub mod complex;
pub mod derivative;
mod emit;
mod error;
mod eval;
mod flow;
pub mod formula;
mod forwarding;
mod infer;
mod ir;
pub mod lower;
mod primitive;
mod print;
mod prune;
mod recognise;
mod vmap;

pub use builder::Builder;
pub use derivative::{jvp, value_and_grad, vjp};
pub use emit::{Emit, Emitted, List};
pub use error::{Error, Result};
pub use eval::Interpreter;
pub use forwarding::Forwarding;
pub use ir::*;
pub use primitive::*;
pub use print::Listed;
pub use vmap::vmap;
