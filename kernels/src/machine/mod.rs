//! The fused-loop machine, which runs every elementwise operation and strided copy.
//!
//! A [`Formula`] says what one element is, say `exp(x * y + 1)`. A [`Map`] plans it over layouts:
//!
//! | File | Stage | For the example |
//! | --- | --- | --- |
//! | `tiling` | cuts the arrays into tiles that fit the L1 cache | 1024 elements at a time |
//! | `packer` | packs an operand whose tile is not contiguous | `r0 = pack y` |
//! | `schedule` | orders the work on a tile and gives out registers | `r1 = chain; out = exp r1` |
//! | `chain` | runs cheap float arithmetic with the running value in vector registers | `load x, mul r0, add 1` |
//! | `walk` | runs the schedule on each tile | |
//!
//! That is the tile machine. [`Map::compiled`] turns most formulas into machine code instead. Either runs a
//! band at a time if `banded` must transpose an input first, and one operation on a few elements is a direct call in `small`.

mod assemble;
mod banded;
mod chain;
mod eager;
mod formula;
mod map;
mod native;
mod packer;
mod schedule;
mod small;
#[cfg(test)]
mod tests;
mod tiling;
mod walk;

pub use assemble::Assemble;
pub use eager::{Source, Target, copy, free_plans, map};
pub use formula::{Formula, Term, cycles};
pub use map::Map;
pub use small::SmallMap;
