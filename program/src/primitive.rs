//! The primitives. Everything else in Abaca is lowered to these.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use abaca_scalar::{DType, Monoid, Op};
use abaca_shape::{Axes, Bounds, List, MatrixOp, Run, Shape};

use crate::{ArrayType, Program, Type};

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
    Slice(List<Run, 2>),
    /// Replaces `axis` by two, `[count, size]`: element `[i, j]` is at `i * step + j * dilation`, and
    /// `count` is as large as fits.
    Windows { axis: usize, size: usize, step: usize, dilation: usize },
    /// Joins one or more operands along an axis.
    Concat(usize),
    /// Surrounds and interleaves the first operand with the second, a scalar.
    Pad(List<Padding, 2>),

    /// Reduces the fibers over `axes`, which increase, and drops those axes.
    Reduce { reduction: Reduction, axes: Axes },
    /// Combines each prefix along `axis`.
    Cumulative { monoid: Monoid, axis: usize },
    /// The elements along an axis, in the order that `Argsort` gives.
    Sort(usize),
    /// The `i64` positions that sort along an axis, by one or more keys of one shape, the first key
    /// first. It is stable, the zeros are equal, and NaN is last.
    Argsort(usize),

    /// `[batch…, rows…, inner…] × [batch…, inner…, columns…] → [batch…, rows…, columns…]`, given the
    /// number of batch axes and of inner axes.
    Dot { batch: usize, inner: usize },
    /// Correlates `[n, space…, group, in]` with a kernel `[group, window…, in, out]`, to give
    /// `[n, space…, group, out]`. It is the `Dot` of the padded input's windows over `[window…, in]`.
    Conv(Arc<[ConvAxis]>),
    /// Factorises each matrix of the last two axes, solves with it, or transforms its columns.
    Matrix(MatrixOp),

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
    /// Runs a program. The kind changes no result.
    Call { body: Arc<Program>, kind: CallKind },
    /// The operand, with no derivative.
    StopGradient,
    /// Runs a user's kernel. It has no derivative unless a call with a custom rule surrounds it.
    Foreign(Arc<Foreign>),

    /// A stack with no frames.
    EmptyStack,
    /// `(stack, values…)`: the stack with one more frame.
    Push,
    /// `stack → (stack, values…)`: takes off the last frame, which must have these types. A stack with
    /// no frames gives zeros, which makes it the zero derivative of every stack.
    Pop(Arc<[Type]>),
    /// Adds two stacks of derivatives frame by frame, from their last frames down.
    AddStacks,
}

impl Primitive {
    /// The name in printed programs and errors.
    pub fn name(&self) -> &str {
        match self {
            Self::Map(op) => op.name(),
            Self::Iota { .. } => "iota",
            Self::Broadcast(_) => "broadcast",
            Self::Transpose(_) => "transpose",
            Self::Reshape(_) => "reshape",
            Self::Slice(_) => "slice",
            Self::Windows { .. } => "windows",
            Self::Concat(_) => "concat",
            Self::Pad(_) => "pad",
            Self::Reduce { .. } => "reduce",
            Self::Cumulative { .. } => "cumulative",
            Self::Sort(_) => "sort",
            Self::Argsort(_) => "argsort",
            Self::Dot { .. } => "dot",
            Self::Conv(_) => "conv",
            Self::Matrix(op) => op.name(),
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Cond(_) => "cond",
            Self::While { .. } => "while",
            Self::Scan { .. } => "scan",
            Self::Call { .. } => "call",
            Self::StopGradient => "stop_gradient",
            Self::Foreign(foreign) => &foreign.name,
            Self::EmptyStack => "empty_stack",
            Self::Push => "push",
            Self::Pop(_) => "pop",
            Self::AddStacks => "add_stacks",
        }
    }

    /// Whether it runs other programs.
    #[inline]
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Cond(_) | Self::While { .. } | Self::Scan { .. } | Self::Call { .. })
    }

    /// Whether its result is its operand's elements, seen through other strides.
    #[inline]
    pub fn is_view(&self) -> bool {
        use Primitive::*;
        matches!(self, Broadcast(_) | Transpose(_) | Reshape(_) | Slice(_) | Windows { .. } | StopGradient)
    }

    /// The programs that it holds, a custom derivative rule included.
    pub fn programs(&self) -> crate::List<&Arc<Program>> {
        match self {
            Self::Cond(branches) => branches.iter().collect(),
            Self::While { condition, body, .. } => [condition, body].into(),
            Self::Call { body, kind: CallKind::Custom(rule) } => [body, &rule.program].into(),
            Self::Call { body, kind: CallKind::Solve(solve) } => [body, &solve.operator, &solve.other].into(),
            Self::Scan { body, .. } | Self::Call { body, .. } => [body].into(),
            _ => crate::List::new(),
        }
    }

    /// A call that is differentiated as its body is.
    pub fn call(body: Arc<Program>) -> Self {
        Self::Call { body, kind: CallKind::Plain }
    }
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

impl Padding {
    /// The extent of a padded axis, unless it overflows.
    pub fn extent(self, unpadded: usize) -> Option<usize> {
        let between = unpadded.saturating_sub(1).checked_mul(self.interior)?;
        unpadded.checked_add(between)?.checked_add(self.low)?.checked_add(self.high)
    }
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
    /// As its body is, which has this pass's equations. An executor may run those a block of queries at a time.
    Attention(crate::lower::Attention),
    /// Tapes only the operands, and runs the body again in the backward pass.
    Checkpoint,
    /// By a rule of its own.
    Custom(Arc<CustomRule>),
    /// As the solution of a linear system, whatever the body does to find it.
    Solve(Arc<LinearSolve>),
    /// Not at all: to differentiate it is an error that gives this name and reason.
    #[allow(missing_docs, reason = "the variant explains its fields")]
    Opaque { name: Arc<str>, why: Arc<str> },
}

impl CallKind {
    /// The kind of a call whose body has been transformed, and so is no longer any pass of attention.
    pub(crate) fn transformed(&self) -> Self {
        if matches!(self, Self::Attention(_)) { Self::Plain } else { self.clone() }
    }
}

/// The system `Ax = b` that a call solves. Its body, and both programs here, take some constants and then some floats, and
/// give floats of those types.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LinearSolve {
    /// Multiplies by `A`.
    pub operator: Arc<Program>,
    /// Solves with the transpose of what the body solves with.
    pub other: Arc<Program>,
    /// Whether the body solves with `Aᵀ`.
    pub is_transposed: bool,
}

/// The derivative of a call in one mode. The other mode is derived from it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomRule {
    /// The function's name, for errors.
    pub name: Arc<str>,
    /// Which derivative `program` computes.
    pub mode: Mode,
    /// Takes the call's operands, its results, then the derivatives that `mode` names, in which it is
    /// linear. Only floats have derivatives.
    pub program: Arc<Program>,
    /// How many leading operands the rule leaves out. To differentiate one of those is an error.
    pub constants: usize,
}

/// The direction in which derivatives flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// From the operands' tangents to the results'.
    Forward,
    /// From the results' cotangents to the operands'.
    Reverse,
}

/// A kernel that the IR knows only by its types. It equals itself alone.
#[derive(Debug)]
pub struct Foreign {
    /// The name in printed programs and errors.
    pub name: String,
    /// The types of its operands.
    pub operands: Vec<ArrayType>,
    /// The types of its results.
    pub results: Vec<ArrayType>,
    /// The code, in a form that the executor knows.
    pub kernel: Arc<dyn Any + Send + Sync>,
}

impl PartialEq for Foreign {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.kernel, &other.kernel)
            && (&self.operands, &self.results) == (&other.operands, &other.results)
    }
}

impl Eq for Foreign {}

impl Hash for Foreign {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.kernel).cast::<()>().hash(state);
    }
}

/// The kernel of a [`Foreign`] that returns nothing: to reach it is an error with this message.
#[derive(Debug)]
pub struct Failure(pub String);
