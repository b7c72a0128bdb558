//! Derivatives of programs, in both modes.
//!
//! A nonlinear primitive has one forward rule (`elementwise`, `arrays`) and a linear one a transpose
//! (`transpose`). Forward mode applies the rules in order. Reverse mode walks a [`Tape`] backward, and
//! transposes what each equation's rule emits. A loop, branch or call is a [`Split`]: a primal that also
//! returns its subtape, and a dual that reads it.
//!
//! In reverse mode, each file uses only those above it:
//!
//! | File | What it holds |
//! | --- | --- |
//! | `cotangents`, `split` | the running sums, and what the sweep asks of an equation that holds programs |
//! | `tape` | the sweep |
//! | `body`, `subtape` | a nested program's tape, and the values that it saves |
//! | `arms`, `loops`, `calls` | the rules of branches, of loops, and of checkpoints and custom derivatives |
//! | `nested` | which rule an equation takes |
//! | `reverse` | whole programs |

mod arms;
mod arrays;
mod body;
mod calls;
mod convolution;
mod cotangents;
mod elementwise;
mod forward;
mod implicit;
mod linear;
mod loops;
mod matrices;
mod nested;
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
