//! Abaca's typed IR and its transformations.
#![forbid(unsafe_code)]

mod ir;
mod primitive;

pub use ir::*;
pub use primitive::*;
