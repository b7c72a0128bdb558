//! Reductions of slices, trees and views in one call.

use abaca_scalar::{DType, DefaultFloatMode, Element, Monoid};
use abaca_shape::{Axes, BroadcastPlan, Shape, Side};
use abaca_storage::{Buffer, Tree};
use smallvec::SmallVec;

use super::walk::Ends;
use super::{AsView, NAME, Order, Reduce, Reduction, Rounding, View};
use crate::{Error, Operand, Result};

/// A reduction to apply to arrays: over all axes, unless it is told which.
///
/// The type asked for is the result's, by the rule of [`Reduce`]: `i64` for positions, the input's
/// for extremes, and for sums and products any that is wide enough.
///
/// ```
/// use abaca_kernels::{Reducer, View};
///
/// let matrix = View::new(&[200u8, 1, 100, 2], &[2, 2])?;
/// assert_eq!(Reducer::sum().over(&[0]).to_vec::<u64>(&matrix)?, [300, 3]);
/// assert_eq!(Reducer::argmin().value::<i64>(&matrix)?, 1);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reducer {
    what: Reduction,
    rounding: Rounding,
    over: Over,
}

#[derive(Clone, Debug)]
enum Over {
    Everything,
    Axes(SmallVec<[isize; 4]>),
    /// The axes along which an operand with these extents was stretched.
    Stretched(Axes),
}

macro_rules! constructors {
    ($($(#[$doc:meta])+ $name:ident $what:expr;)*) => {$(
        $(#[$doc])+
        pub fn $name() -> Self {
            Self::new($what)
        }
    )*};
}

impl Reducer {
    /// The reducer that computes `what`.
    pub fn new(what: impl Into<Reduction>) -> Self {
        Self { what: what.into(), rounding: Rounding::default(), over: Over::Everything }
    }

    constructors! {
        /// Sums.
        sum Monoid::Sum;
        /// Products.
        product Monoid::Product;
        /// Least elements. An empty fiber is an error, unless it is of `bool`.
        min Monoid::Min;
        /// Greatest elements. An empty fiber is an error, unless it is of `bool`.
        max Monoid::Max;
        /// Whether every `bool` holds.
        all Monoid::Min;
        /// Whether some `bool` holds.
        any Monoid::Max;
        /// The position in each fiber of its first least element.
        argmin Reduction::ArgMin;
        /// The position in each fiber of its first greatest element.
        argmax Reduction::ArgMax;
    }

    /// The gradient of a broadcast: sums an array back to the extents that were stretched to its shape.
    pub fn unbroadcast(extents: &[usize]) -> Self {
        Self { over: Over::Stretched(extents.into()), ..Self::sum() }
    }

    /// Reduces these axes alone. A negative one counts from the end.
    pub fn over(self, axes: &[isize]) -> Self {
        Self { over: Over::Axes(axes.into()), ..self }
    }

    /// Adds or multiplies in this order.
    pub fn order(self, order: Order) -> Self {
        Self { rounding: Rounding { order, ..self.rounding }, ..self }
    }

    /// Computes a float result in `f32` or `f64`, and rounds it once.
    pub fn accumulator(self, dtype: DType) -> Self {
        Self { rounding: Rounding { accumulator: Some(dtype), ..self.rounding }, ..self }
    }

    /// The result of a reduction that has one cell.
    ///
    /// # Errors
    /// As for [`write`](Self::write).
    pub fn value<T: Element>(&self, input: &(impl AsView + ?Sized)) -> Result<T> {
        let mut cell = [T::default()];
        self.write(input, &mut cell).map(|()| cell[0])
    }

    /// Writes the cells, in row-major order, into the caller's slice.
    ///
    /// # Errors
    /// If the axes or types do not fit, an extreme is asked of nothing, the slice has another length,
    /// or memory runs out.
    pub fn write<T: Element>(&self, input: &(impl AsView + ?Sized), output: &mut [T]) -> Result<()> {
        let view = input.as_view()?;
        let plan = self.plan(&view, T::DTYPE)?;
        if T::DTYPE == DType::Bool && view.pages.is_some() && plan.operands[1].shape().count() == output.len()
        {
            // A tree's bytes may be no valid `bool`, so these results go through a check.
            return self.to_vec(&view).map(|cells| output.copy_from_slice(&cells));
        }
        // SAFETY: the slice is `len` elements of the plan's type. A `bool` result is one of the input's.
        unsafe { run(&plan, &view, output.as_mut_ptr().cast(), output.len()) }
    }

    /// The cells, in row-major order.
    ///
    /// # Errors
    /// As for [`write`](Self::write).
    pub fn to_vec<T: Element>(&self, input: &(impl AsView + ?Sized)) -> Result<Vec<T>> {
        Ok(self.to_buffer(&input.as_view()?, T::DTYPE)?.into_vec()?)
    }

    /// The cells, in row-major order, as a tree.
    ///
    /// # Errors
    /// As for [`write`](Self::write).
    pub fn to_tree<T: Element>(&self, input: &(impl AsView + ?Sized)) -> Result<Tree> {
        let buffer = self.to_buffer(&input.as_view()?, T::DTYPE)?;
        let cells = 0..buffer.len() / size_of::<T>();
        Ok(Tree::borrow(T::DTYPE, buffer.into(), cells)?)
    }

    fn to_buffer(&self, view: &View<'_>, dtype: DType) -> Result<Buffer> {
        let plan = self.plan(view, dtype)?;
        let mut buffer = Buffer::new(plan.operands[1].bytes())?;
        // SAFETY: the buffer is aligned, and holds the plan's output.
        unsafe { run(&plan, view, buffer.bytes_mut().as_mut_ptr(), plan.operands[1].shape().count()) }
            .map(|()| buffer)
    }

    fn plan(&self, view: &View<'_>, dtype: DType) -> Result<Reduce> {
        let shape = view.shape();
        let axes: Axes = match &self.over {
            Over::Everything => (0..shape.rank()).collect(),
            Over::Axes(axes) => shape.axes(axes)?,
            Over::Stretched(extents) => {
                BroadcastPlan::stretching(&Shape::new(extents)?, shape)?.stretched_axes(Side::Left).collect()
            }
        };
        let extreme = matches!(self.what, Reduction::Fold(Monoid::Min | Monoid::Max)) && dtype != DType::Bool;
        if extreme && axes.iter().any(|&axis| shape[axis] == 0) {
            return Err(Error::operands(
                NAME,
                format_args!("shape {shape} has no extreme over axes {axes:?}"),
            ));
        }
        let output = Operand::contiguous(dtype, shape.without(&axes)?);
        Reduce::plan(self.what, self.rounding, [view.operand.clone(), output], &axes, view.pages.is_some())
    }
}

/// # Safety
/// The plan was made for the view, and `len` elements of its output's type are writable at `to`.
unsafe fn run(plan: &Reduce, view: &View<'_>, to: *mut u8, len: usize) -> Result<()> {
    let shape = plan.operands[1].shape();
    if shape.count() != len {
        return Err(Error::operands(
            NAME,
            format_args!("a result of shape {shape} does not have {len} elements"),
        ));
    }
    let _mode = DefaultFloatMode::enter();
    // SAFETY: a view's elements are readable, and the output is contiguous and fits.
    unsafe { plan.run_between(Ends { pages: view.pages, from: view.base, to }) }
}
