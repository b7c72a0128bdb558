//! Reductions over any axes of any layout.

mod accumulator;
mod extremum;
mod feed;
mod fibers;
mod fold;
mod folding;
mod halves;
mod leaves;
mod spliced;
mod stripes;
mod tile;
pub(crate) mod total;
mod tree;
mod typed;
mod view;
mod walk;

use abaca_scalar::{DType, Monoid};
use abaca_shape::FiberPlan;

pub use accumulator::Accumulator;
pub(crate) use total::Ending;
pub use typed::Reducer;
pub use view::{AsView, View};

use self::extremum::Extremum;
use self::folding::Folding;
use self::leaves::Leaves;
use self::tree::{Slot, Tree};
use self::walk::{Ends, Walk};
use crate::leaf::{Step, check_output, computed};
use crate::{Bases, Error, Kernel, Operand, Result};

const NAME: &str = "reduce";
/// How many stripes a fiber is dealt into.
const STRIPES: usize = 16;

/// What a fiber is reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The combined elements; the identity if there are none.
    Fold(Monoid),
    /// The `i64` position in the fiber of the first least element. NaN wins, and `-0.0 < +0.0`.
    ArgMin,
    /// The `i64` position in the fiber of the first greatest element. NaN wins, and `-0.0 < +0.0`.
    ArgMax,
}

impl From<Monoid> for Reduction {
    fn from(monoid: Monoid) -> Self {
        Self::Fold(monoid)
    }
}

/// The order in which floats are added or multiplied. A fiber is the list of elements that one cell
/// combines, in row-major order of the reduced axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Order {
    /// The error grows as the logarithm of the length, and threads can share one fiber.
    ///
    /// 1. Deal the fiber into 16 stripes: stripe `j` holds elements `j, j + 16, j + 32, …`.
    /// 2. Add each stripe as a balanced tree, split at the largest power of two below its length. An
    ///    empty stripe is `+0.0`.
    /// 3. For `w` = 8, 4, 2, 1: `s[j] += s[j + w]` for each `j < w`. The sum is `+0.0 + s[0]`.
    ///
    /// A product is the same, with 1 for `+0.0`.
    #[default]
    Tree,
    /// From `+0.0` or 1, one element after another. An `f32` sum of ones stops growing at 2²⁴.
    Sequential,
}

/// How a sum or product rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rounding {
    /// The order of the operations.
    pub order: Order,
    /// `f32` or `f64`: the type in which a float result is computed, before it is rounded once. By
    /// default it is the output's type, or `f32` for a half.
    pub accumulator: Option<DType>,
}

/// Reduces an array over some of its axes.
///
/// A sum or product may have another type than its input: any float, or for integers and `bool` any
/// integer too, in which it wraps. A minimum or maximum has the input's type, and on `bool` they are
/// "all" and "any".
#[derive(Debug)]
pub struct Reduce {
    operands: [Operand; 2],
    method: Method,
}

#[derive(Debug)]
enum Method {
    NoCells,
    Folding(Folding),
    Extremum(Extremum),
}

impl Reduce {
    /// The plan in [`Order::Tree`]. The output either lacks `axes` or has extent 1 on them.
    ///
    /// # Errors
    /// If the axes, shapes or types do not fit, the output overlaps itself, or a position is asked of
    /// an empty fiber.
    #[inline]
    pub fn new(what: impl Into<Reduction>, input: Operand, axes: &[usize], output: Operand) -> Result<Self> {
        Self::with(what.into(), Rounding::default(), input, axes, output)
    }

    /// [`Reduce::new`] with a choice of order and accumulator, which only floats' sums and products heed.
    ///
    /// # Errors
    /// As for `new`, or if the accumulator is not `f32` or `f64` for a float output.
    pub fn with(
        what: Reduction,
        rounding: Rounding,
        input: Operand,
        axes: &[usize],
        output: Operand,
    ) -> Result<Self> {
        Self::plan(what, rounding, [input, output], axes, false)
    }

    /// A plan that is `paged` reads its input from a tree.
    #[inline]
    fn plan(
        what: Reduction,
        rounding: Rounding,
        operands: [Operand; 2],
        axes: &[usize],
        paged: bool,
    ) -> Result<Self> {
        let [input, output] = &operands;
        let plan = FiberPlan::new(&input.layout, axes, &output.layout)?;
        check_output(NAME, output)?;
        let (from, to) = (input.dtype, output.dtype);
        let working = working_type(what, rounding, from, to)?;
        let method = match what {
            Reduction::ArgMin | Reduction::ArgMax if plan.fiber.count() == 0 => {
                let why =
                    format_args!("{what:?} of shape {} over axes {axes:?} has no elements", input.shape());
                return Err(Error::operands(NAME, why));
            }
            _ if plan.cells.count() == 0 => Method::NoCells,
            Reduction::Fold(monoid) => {
                Method::Folding(Folding::new(monoid, rounding.order, &plan, [from, working, to], paged))
            }
            _ => Method::Extremum(Extremum::new(
                what == Reduction::ArgMax,
                Walk::new(&plan, [from, to], true),
                from,
                paged,
            )),
        };
        Ok(Self { operands, method })
    }

    /// # Safety
    /// As for [`Kernel::run`]. If the input is in a tree, the plan is paged and the tree holds its layout.
    #[inline]
    unsafe fn run_between(&self, ends: Ends<'_>) -> Result<()> {
        // SAFETY: the method was planned for the operands that `ends` holds.
        unsafe {
            match &self.method {
                Method::NoCells => Ok(()),
                Method::Folding(folding) => folding.run(ends),
                Method::Extremum(extremum) => extremum.run(ends),
            }
        }
    }
}

/// Adds to the row at `first` each of the `more` rows that follow it, in order.
///
/// # Safety
/// They are `width` elements of `dtype`, which is no half, and the first is writable.
pub(crate) unsafe fn add_rows_in_order(
    dtype: DType,
    first: *mut u8,
    more: usize,
    stride: isize,
    width: usize,
) {
    debug_assert!(!dtype.is_half());
    let (from, slot) = (first.step(1, stride), Slot { to: first, carries: 1, stride: 0 });
    let tree = Tree { from, rows: more, stride, width, groups: 1, group_stride: 0, slot };
    // SAFETY: the `more` rows after `first` are readable, and the one carry is `first`, which is writable.
    unsafe { (Leaves::of(Monoid::Sum, dtype).in_order)(&tree) }
}

pub(crate) fn check_monoid(kernel: &'static str, monoid: Monoid, dtype: DType) -> Result<()> {
    match (monoid, dtype) {
        (Monoid::Sum | Monoid::Product, DType::Bool) => {
            Err(Error::operands(kernel, format_args!("a {monoid:?} cannot be a bool")))
        }
        _ => Ok(()),
    }
}

/// The type that elements are combined in.
#[inline]
fn working_type(what: Reduction, rounding: Rounding, from: DType, to: DType) -> Result<DType> {
    let arithmetic = matches!(what, Reduction::Fold(Monoid::Sum | Monoid::Product));
    let working = match (what, rounding.accumulator) {
        (Reduction::ArgMin | Reduction::ArgMax, _) => (to == DType::I64).then_some(from),
        _ if !arithmetic => (to == from).then_some(computed(from)),
        (_, None) if to.is_float() => Some(computed(to)),
        (_, Some(wide @ (DType::F32 | DType::F64))) if to.is_float() => Some(wide),
        // Wrapping in 64 bits and then dropping the high ones is wrapping in fewer.
        (_, None) if to.is_integer() && !from.is_float() => {
            Some(if to.size() == from.size() { to } else { DType::U64 })
        }
        _ => None,
    };
    working.ok_or_else(|| {
        let through = rounding.accumulator.map_or(String::new(), |dtype| format!(" through {dtype}"));
        Error::operands(NAME, format_args!("{what:?} cannot take {from} to {to}{through}"))
    })
}

// SAFETY: the walk is made from the operands' layouts, and `with` checked the output for overlap.
unsafe impl Kernel for Reduce {
    fn inputs(&self) -> &[Operand] {
        &self.operands[..1]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[1..]
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        // SAFETY: `bases` holds a buffer for each planned operand, and a plan that `launch` can reach is not paged.
        unsafe { self.run_between(Ends { pages: None, from: bases.get(0), to: bases.get(1) }) }
    }
}
