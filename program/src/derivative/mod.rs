//! Derivatives of programs, in both modes.
//!
//! A nonlinear primitive has one forward rule (`elementwise`, `arrays`) and a linear one a transpose
//! (`transpose`). Forward mode applies the rules in order. Reverse mode walks a [`Tape`] backward, and
//! transposes what each equation's rule emits. A loop, branch or call is a [`Split`]: a primal that also
//! returns its subtape, and a dual that reads it.

mod arms;
mod arrays;
mod body;
mod convolution;
mod cotangents;
mod elementwise;
mod forward;
mod implicit;
mod linear;
mod loops;
mod matrices;
mod reads;
mod reverse;
mod split;
mod subtape;
mod tape;
mod transpose;

pub use elementwise::trigamma;
pub use forward::jvp;
pub use implicit::root;
pub use linear::transposed;
pub use reads::{Reads, reads};
pub use reverse::{Taped, subtape, value_and_grad, vjp};
pub use split::Split;
pub use tape::{Dual, Request, Tape};
