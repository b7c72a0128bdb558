//! The primitives. Everything else in Abaca is lowered to these.

use std::sync::Arc;

use abaca_scalar::{DType, Monoid, Op};
use abaca_shape::{Axes, Bounds, Run, Shape};
use smallvec::SmallVec;

use crate::{Program, Type};

/// What an equation computes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Primitive {
    /// Applies an operation to each element. Operands have equal rank or are scalars, and an extent
    /// of 1 stretches.
    Map(Op),
    /// `0, 1, …, len - 1`.
    Iota { dtype: DType, len: usize },

    /// Stretches to this shape an operand that has its rank or is a scalar.
    Broadcast(Shape),
    /// Axis `i` of the result is axis `axes[i]` of the operand.
    Transpose(Axes),
    /// The same elements in row-major order, in this shape.
    Reshape(Shape),
    /// Takes one run of positions along each axis.
    Slice(SmallVec<[Run; 2]>),
    /// Replaces `axis` by two, `[count, size]`: element `[i, j]` is at `i * step + j * dilation`, and
    /// `count` is as large as fits.
    Windows { axis: usize, size: usize, step: usize, dilation: usize },
    /// Joins one or more operands along an axis.
    Concat(usize),
    /// Surrounds and interleaves the first operand with the second, a scalar.
    Pad(SmallVec<[Padding; 2]>),

    /// Reduces the fibers over `axes`, which increase, and drops those axes.
    Reduce { reduction: Reduction, axes: Axes },
    /// Combines each prefix along `axis`.
    Cumulative { monoid: Monoid, axis: usize },
    /// The `i64` positions that sort along an axis, by one or more keys of one shape, the first key
    /// first. It is stable, the zeros are equal, and NaN is last.
    Argsort(usize),

    /// `[batch…, rows…, inner…] × [batch…, inner…, columns…] → [batch…, rows…, columns…]`, given the
    /// number of batch axes and of inner axes.
    Dot { batch: usize, inner: usize },
    /// Correlates `[n, space…, group, in]` with a kernel `[group, window…, in, out]`, to give
    /// `[n, space…, group, out]`. It is the `Dot` of the padded input's windows over `[window…, in]`.
    Conv(Arc<[ConvAxis]>),

    /// `(x, i₁ … iₖ)`: replaces the `k` axes of `x` from `axis` by the shape of the indices, which are
    /// integers that broadcast as a map's operands do.
    Gather { axis: usize, bounds: Bounds },
    /// `(x, updates, i₁ … iₖ)`: `x` with `updates`, which have the shape that `Gather` gives, combined
    /// into it in row-major order. With no monoid an update replaces its cell.
    Scatter { axis: usize, bounds: Bounds, combine: Option<Monoid> },

    /// `(index, operands…)`: runs the branch that a scalar `bool` or integer picks, clamped into range.
    Cond(Arc<[Arc<Program>]>),
    /// `(constants…, carries…)`: runs `body` while `condition` holds. Both take every operand; `body`
    /// returns the next carries.
    While { condition: Arc<Program>, body: Arc<Program>, constants: usize },
    /// `(constants…, carries…, xs…) → (carries…, ys…)`: runs `body` on each row of the `xs`, and stacks
    /// the rows that it returns after the next carries.
    Scan { body: Arc<Program>, length: usize, constants: usize, carries: usize, reverse: bool },
    /// Runs a program. The kind matters only to derivatives.
    Call { body: Arc<Program>, kind: CallKind },
    /// The operand, with no derivative.
    StopGradient,

    /// A stack with no frames.
    EmptyStack,
    /// `(stack, values…)`: the stack with one more frame.
    Push,
    /// `stack → (stack, values…)`: takes off the last frame, which must have these types.
    Pop(Arc<[Type]>),
}

/// How many elements a pad adds along an axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    /// Before the first element.
    pub low: usize,
    /// After the last.
    pub high: usize,
    /// Between neighbours.
    pub interior: usize,
}

/// A convolution along one axis of space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvAxis {
    /// The zeros added to the input.
    pub padding: Padding,
    /// The distance between windows.
    pub step: usize,
    /// The distance between a window's elements.
    pub dilation: usize,
}

/// What a fiber is reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The combined elements, in the operand's type; the identity for none. Ties share a gradient.
    Fold(Monoid),
    /// The `i64` position in the fiber of the first least element. The fiber is not empty.
    ArgMin,
    /// The `i64` position in the fiber of the first greatest element. The fiber is not empty.
    ArgMax,
    /// The value of `Fold(Max)`, but the first winner gets the whole gradient, as in max-pooling.
    FirstMax,
}

/// How a call is differentiated.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CallKind {
    /// As its body is.
    Plain,
    /// Tapes only the operands, and runs the body again in the backward pass.
    Checkpoint,
}
