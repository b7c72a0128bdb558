//! Shapes, strided layouts, broadcast plans and fiber plans.
#![forbid(unsafe_code)]

mod bounds;
mod error;
mod layout;
mod run;
mod shape;

pub use bounds::Bounds;
pub use error::{Error, Result};
pub use layout::{Layout, Strides};
pub use run::Run;
pub use shape::{Axes, Shape};
