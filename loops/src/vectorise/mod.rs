//! Packs independent scalars into vectors (superword-level parallelism).
//!
//! For `y = exp(a * x)` on four elements, and one `exp(z)` beside it:
//!
//! | File | Stage | For the example |
//! | --- | --- | --- |
//! | `form` | packs what is ready at one time and of one group; a dear function packs across groups | `{m0 m1 m2 m3} {e0 e1 e2 e3} {ez}` |
//! | `cost` | splits each pack whose shuffles cost more than it saves | the same |
//!
//! No scalar's operations change, so neither do its bits.

mod cost;
mod form;

use abaca_scalar::{DType, Op};
use smallvec::SmallVec;

use crate::ir::{Flow, Kind};
use crate::{Function, Value};

/// The bytes of a function's vectors, unless it has enough like operations to fill wider ones.
pub const VECTOR_BYTES: usize = 32;

/// Instructions that are done as one, a lane each.
pub type Pack = SmallVec<[Value; 8]>;

pub struct Packs {
    /// Each block as stretches of packs, each after those that it reads. Within a stretch any such order will do.
    /// Loads from inputs are in none, as they are made where they are read.
    pub blocks: Vec<Vec<Vec<Pack>>>,
    /// For each control, its phis.
    pub phis: Vec<Vec<Pack>>,
    /// The bytes of each value's lane. A `bool` is a mask as wide as what it compared.
    pub widths: Vec<u8>,
}

/// The packs for vectors of at most this many bytes, and the bytes that they are for.
pub fn vectorise(function: &Function, most_bytes: usize) -> (Packs, usize) {
    let (mut bytes, mut former) = (most_bytes, form::Former::new(function, widths(function)));
    let mut packs = former.packs(bytes);
    if bytes > VECTOR_BYTES && !gains_from_width(function, &packs) {
        bytes = VECTOR_BYTES;
        packs = former.packs(bytes);
    }
    cost::split_losers(function, &mut packs);
    (packs, bytes)
}

/// Whether packs would take far more instructions in vectors of [`VECTOR_BYTES`]. Wider ones have slower shuffles and masks.
fn gains_from_width(function: &Function, packs: &Packs) -> bool {
    /// A guess at a loop's trips.
    const TRIPS: f64 = 16.0;
    const LEAST_GAIN: f64 = 1.6;
    let (mut runs, mut costs) = (vec![1.0; packs.blocks.len()], [0.0; 2]);
    // A block is numbered after the one that holds it.
    for (block, stretches) in packs.blocks.iter().enumerate() {
        for pack in stretches.iter().flatten() {
            let instruction = &function[pack[0]];
            let cost = match instruction.kind {
                Kind::Apply(op) => weight(op, function[instruction.operands[0]].dtype),
                Kind::Control(index) => {
                    let control = &function.controls[index];
                    let trips = if matches!(control.flow, Flow::Loop { .. }) { TRIPS } else { 1.0 };
                    control.bodies.iter().for_each(|(inner, _)| runs[*inner] = runs[block] * trips);
                    0
                }
                _ => 1,
            };
            let vectors = (pack.len() * usize::from(packs.widths[pack[0].index()])).div_ceil(VECTOR_BYTES);
            costs[0] += runs[block] * f64::from(cost);
            costs[1] += runs[block] * f64::from(cost) * vectors as f64;
        }
    }
    costs[1] > LEAST_GAIN * costs[0]
}

fn widths(function: &Function) -> Vec<u8> {
    let has_doubles = function.instructions.iter().any(|instruction| instruction.dtype == DType::F64);
    let mut widths = Vec::<u8>::with_capacity(function.instructions.len());
    for instruction in &function.instructions {
        widths.push(match (instruction.kind, instruction.dtype) {
            (Kind::Apply(_), DType::Bool) => widths[instruction.operands[0].index()],
            (_, DType::Bool) => 4 << u8::from(has_doubles),
            (_, dtype) => dtype.size().max(4) as u8,
        });
    }
    widths
}

/// About how many simple instructions an operation is worth.
pub fn weight(op: Op, dtype: DType) -> u32 {
    use Op::*;
    match op {
        Div | Rem if !dtype.is_float() => 60,
        Div | StrongDiv | Sqrt => 8,
        Rsqrt | Rem => 16,
        CountOnes | LeadingZeros | TrailingZeros | Min | Max | Floor | Ceil | Trunc | RoundAway | Sign => 3,
        Exp | Exp2 | Expm1 => 22,
        Log | Log1p | Sin | Cos | Tanh | Sigmoid | Erf | Gaussian | Ndtr => 36,
        Pow => 90,
        Cbrt | Log2 | Log10 | Tan | Asin | Acos | Atan | Atan2 | Sinh | Cosh | Asinh | Acosh | Atanh
        | Erfc | ErfInv | Lgamma | Digamma | BesselI0e | BesselI1e | Threefry => 100,
        _ => 1,
    }
}

/// The fewest like operations that are quicker in a vector than in general registers. Some of integers would take a call.
pub fn fewest_lanes(op: Op, dtype: DType) -> usize {
    match op {
        _ if dtype.is_float() => 1,
        Op::Div | Op::Rem if dtype.size() < 8 => 8,
        Op::Div | Op::Rem | Op::CountOnes | Op::LeadingZeros | Op::TrailingZeros => usize::MAX,
        _ => 1,
    }
}

/// From this weight on, sharing a vector is worth any shuffles.
pub const DEAR: u32 = 20;
