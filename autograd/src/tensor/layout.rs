//! Views, and operations that only move elements.

use std::borrow::Borrow;

use abaca_program::Emit;
use abaca_program::lower::{self, SignedPadding};
use abaca_scalar::{Element, Op};
use abaca_shape::{Axes, Bounds, Index, Selection};

use super::{AxisList, Extents, Operand, Tensor};
use crate::error::{OrPanic, ensure};
use crate::{AnyTensor, Error, Result, Tensors};

/// What [`Tensor::pad_with`] reads beyond an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The edge's element.
    Edge,
    /// The mirror image, without the edge's element again.
    Reflect,
    /// The other end.
    Wrap,
}

impl<T: Element> Tensor<T> {
    /// The same elements in row-major order, in another shape.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2, 3, 4]).reshape([2, -1])?, Tensor::from([[1, 2], [3, 4]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it has another number of elements.
    #[doc(alias = "view")]
    pub fn reshape(&self, shape: impl Extents) -> Result<Self> {
        reshape(&self.any, shape.extents().as_ref()).map(Self::wrap)
    }

    /// The elements along one axis, in row-major order.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([[1, 2], [3, 4]]).flatten(), Tensor::from([1, 2, 3, 4]));
    /// ```
    #[doc(alias = "ravel")]
    #[track_caller]
    pub fn flatten(&self) -> Self {
        self.reshape([self.size()]).or_panic()
    }

    /// The view whose axis `i` is this tensor's axis `axes[i]`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    /// assert_eq!(x.transpose([1, 0])?, Tensor::from([[1, 4], [2, 5], [3, 6]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axes` does not name each axis once.
    #[doc(alias("permute", "permute_dims"))]
    pub fn transpose<Form>(&self, axes: impl AxisList<Form>) -> Result<Self> {
        Tensors.transpose(&self.any, &self.any.axes("transpose", axes.listed().as_ref())?).map(Self::wrap)
    }

    /// The view with the axes in reverse order: a matrix's transpose.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([[1, 2], [3, 4]]).t(), Tensor::from([[1, 3], [2, 4]]));
    /// ```
    #[doc(alias = "T")]
    #[track_caller]
    pub fn t(&self) -> Self {
        Self::wrap(Tensors.transpose(&self.any, &(0..self.rank()).rev().collect::<Axes>()).or_panic())
    }

    /// The view with two axes exchanged.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::zeros([2, 3, 4]).swapaxes(0, -1)?.shape(), [4, 3, 2]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    #[doc(alias("swapdims", "transpose"))]
    pub fn swapaxes(&self, first: isize, second: isize) -> Result<Self> {
        let mut order: Axes = (0..self.rank()).collect();
        order.swap(self.any.axis("swapaxes", first)?, self.any.axis("swapaxes", second)?);
        Tensors.transpose(&self.any, &order).map(Self::wrap)
    }

    /// The view with one axis moved, and the others in their order.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::zeros([2, 3, 4]).moveaxis(0, -1)?.shape(), [3, 4, 2]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    #[doc(alias = "movedim")]
    pub fn moveaxis(&self, from: isize, to: isize) -> Result<Self> {
        lower::move_axis(
            &mut Tensors,
            &self.any,
            self.any.axis("moveaxis", from)?,
            self.any.axis("moveaxis", to)?,
        )
        .map(Self::wrap)
    }

    /// The view with an axis of extent 1, at this position of the result.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2]).expand_dims(1)?, Tensor::from([[1], [2]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result has no such axis.
    #[doc(alias = "unsqueeze")]
    pub fn expand_dims(&self, axis: isize) -> Result<Self> {
        lower::expand_dims(&mut Tensors, &self.any, &[new_axis("expand_dims", &self.any, axis)?])
            .map(Self::wrap)
    }

    /// The view without an axis of extent 1.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([[1], [2]]).squeeze(1)?, Tensor::from([1, 2]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or its extent is not 1.
    pub fn squeeze(&self, axis: isize) -> Result<Self> {
        let mut extents = Axes::from_slice(self.shape());
        ensure!(
            shapes: extents.remove(self.any.axis("squeeze", axis)?) == 1,
            "squeeze",
            "axis {axis} of shape {:?} is not of extent 1",
            self.shape()
        );
        self.reshape(&extents[..])
    }

    /// The view stretched to a shape.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2]).broadcast_to([2, 2])?, Tensor::from([[1, 2], [1, 2]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it does not broadcast to it.
    #[doc(alias = "expand")]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        broadcast_to(&self.any, shape.as_ref()).map(Self::wrap)
    }

    /// The view that NumPy's basic slicing gives: `x.slice(s![1.., ..;2, NewAxis])`. See [`s!`](crate::s).
    ///
    /// ```
    /// # use abaca_autograd::{Tensor, s};
    /// let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    /// assert_eq!(x.slice(s![1, ..;2])?, Tensor::from([4, 6]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are more items than axes, or a position is out of range.
    pub fn slice(&self, items: impl AsRef<[Index]>) -> Result<Self> {
        let Selection { runs, shape } = selection(&self.any, items.as_ref())?;
        Tensors.reshape(&Tensors.slice(&self.any, &runs)?, &shape).map(Self::wrap)
    }

    /// The view of `len` positions along an axis, from `start`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([10, 20, 30, 40]).narrow(0, 1, 2)?, Tensor::from([20, 30]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If they are not all there.
    pub fn narrow(&self, axis: isize, start: usize, len: usize) -> Result<Self> {
        Tensors.narrow(&self.any, self.any.axis("narrow", axis)?, start, len).map(Self::wrap)
    }

    /// The view with some axes reversed.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2, 3]).flip(0)?, Tensor::from([3, 2, 1]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    #[doc(alias("fliplr", "flipud"))]
    pub fn flip<Form>(&self, axes: impl AxisList<Form>) -> Result<Self> {
        lower::flip(&mut Tensors, &self.any, &self.any.axes("flip", axes.listed().as_ref())?).map(Self::wrap)
    }

    /// Moves the elements `shift` places along an axis. Those that fall off one end come in at the other.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2, 3]).roll(1, 0)?, Tensor::from([3, 1, 2]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn roll(&self, shift: isize, axis: isize) -> Result<Self> {
        let extent = self.shape()[self.any.axis("roll", axis)?];
        match shift.checked_rem_euclid(extent as isize).unwrap_or(0) as usize {
            0 => Ok(Self::wrap(self.any.clone())),
            moved => Self::concatenate(
                &[self.narrow(axis, extent - moved, moved)?, self.narrow(axis, 0, extent - moved)?],
                axis,
            ),
        }
    }

    /// Repeats the whole tensor a number of times along each axis.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2]).tile([2])?, Tensor::from([1, 2, 1, 2]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is not one count for each axis.
    #[doc(alias = "repeat")]
    pub fn tile(&self, counts: impl AsRef<[usize]>) -> Result<Self> {
        lower::tile(&mut Tensors, &self.any, counts.as_ref()).map(Self::wrap)
    }

    /// Repeats each position along an axis `count` times in a row.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2]).repeat(2, 0)?, Tensor::from([1, 1, 2, 2]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    #[doc(alias = "repeat_interleave")]
    pub fn repeat(&self, count: usize, axis: isize) -> Result<Self> {
        let (axis, mut extents) = (self.any.axis("repeat", axis)?, Axes::from_slice(self.shape()));
        extents.insert(axis + 1, count);
        let copies = self.expand_dims(axis as isize + 1)?.broadcast_to(&extents)?;
        extents[axis] *= extents.remove(axis + 1);
        copies.reshape(&extents[..])
    }

    /// Adds `(before, after)` copies of `value` along each axis.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2]).pad([(1, 2)], 0)?, Tensor::from([0, 1, 2, 0, 0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is not one pair for each axis, or `value` is not a scalar.
    pub fn pad(&self, widths: impl AsRef<[(usize, usize)]>, value: impl Operand<T>) -> Result<Self> {
        let signed = |width: usize| width.min(isize::MAX as usize) as isize;
        let paddings: Vec<_> = widths
            .as_ref()
            .iter()
            .map(|&(low, high)| SignedPadding { low: signed(low), high: signed(high), interior: 0 })
            .collect();
        lower::pad(&mut Tensors, &self.any, Some(&value.operand(T::DTYPE)), &paddings).map(Self::wrap)
    }

    /// Adds `(before, after)` of the tensor's own elements along each axis.
    ///
    /// ```
    /// # use abaca_autograd::{Boundary, Tensor};
    /// assert_eq!(Tensor::from([1, 2, 3]).pad_with([(2, 1)], Boundary::Reflect)?, Tensor::from([3, 2, 1, 2, 3, 2]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is not one pair for each axis, or an empty axis is padded.
    #[doc(alias = "pad")]
    pub fn pad_with(&self, widths: impl AsRef<[(usize, usize)]>, boundary: Boundary) -> Result<Self> {
        pad_with(self.any.clone(), widths.as_ref(), boundary).map(Self::wrap)
    }

    /// Joins tensors along an axis.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let (x, y) = (Tensor::from([1, 2]), Tensor::from([3, 4]));
    /// assert_eq!(Tensor::concatenate(&[&x, &y], 0)?, Tensor::from([1, 2, 3, 4]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is none, or they differ along another axis.
    #[doc(alias("cat", "concat", "hstack", "vstack"))]
    pub fn concatenate(parts: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        let parts: Vec<_> = parts.iter().map(|part| part.borrow().any.clone()).collect();
        ensure!(!parts.is_empty(), "concatenate", "there is nothing to join");
        Tensors.concat(&parts, parts[0].axis("concatenate", axis)?).map(Self::wrap)
    }

    /// Joins tensors of one shape along a new axis.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let (x, y) = (Tensor::from([1, 2]), Tensor::from([3, 4]));
    /// assert_eq!(Tensor::stack(&[&x, &y], 0)?, Tensor::from([[1, 2], [3, 4]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is none, or their shapes differ.
    pub fn stack(parts: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        let parts: Vec<_> = parts.iter().map(|part| part.borrow().any.clone()).collect();
        let axis = parts.first().map_or(Ok(0), |first| new_axis("stack", first, axis))?;
        lower::stack(&mut Tensors, &parts, axis).map(Self::wrap)
    }

    /// Views of consecutive parts of an axis, with these lengths.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2, 3]).split([1, 2], 0)?, [Tensor::from([1]), Tensor::from([2, 3])]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If they do not add up to its extent.
    #[doc(alias = "split_with_sizes")]
    pub fn split(&self, lengths: impl AsRef<[usize]>, axis: isize) -> Result<Vec<Self>> {
        Ok(lower::split(&mut Tensors, &self.any, self.any.axis("split", axis)?, lengths.as_ref())?
            .into_iter()
            .map(Self::wrap)
            .collect())
    }

    /// Views of `N` equal parts of an axis: `let [q, k, v] = x.chunks(-1)?`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let [left, right] = Tensor::from([1, 2, 3, 4]).chunks(0)?;
    /// assert_eq!((left, right), (Tensor::from([1, 2]), Tensor::from([3, 4])));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `N` does not divide its extent.
    #[doc(alias("chunk", "split"))]
    pub fn chunks<const N: usize>(&self, axis: isize) -> Result<[Self; N]> {
        let parts = self.split([self.extent(axis)? / N.max(1); N], axis)?;
        parts.try_into().map_err(|_| Error::invalid("chunks", "there must be a part"))
    }

    /// A view of each position along an axis, without that axis.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.unstack(1)?, [Tensor::from([1, 3]), Tensor::from([2, 4])]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    #[doc(alias = "unbind")]
    pub fn unstack(&self, axis: isize) -> Result<Vec<Self>> {
        const MOST: usize = abaca_program::MAX_EQUATIONS;
        let rows = self.extent(axis)?;
        ensure!(rows <= MOST, "unstack", "{rows} rows are more than the {MOST} tensors that it makes");
        (0..rows).map(|position| self.narrow(axis, position, 1)?.squeeze(axis)).collect()
    }
}

fn reshape(x: &AnyTensor, wanted: &[Option<usize>]) -> Result<AnyTensor> {
    let (count, known) = (
        x.shape().count(),
        wanted.iter().flatten().try_fold(1usize, |count, &extent| count.checked_mul(extent)),
    );
    let rest = match (wanted.iter().filter(|extent| extent.is_none()).count(), known) {
        (0, Some(known)) if known == count => 1,
        (1, Some(known)) if known > 0 && count % known == 0 => count / known,
        _ => {
            let wanted: Vec<_> =
                wanted.iter().map(|extent| extent.map_or(-1, |extent| extent as isize)).collect();
            return Err(Error::shapes(
                "reshape",
                format_args!("the elements of shape {} do not fill shape {wanted:?}", x.shape()),
            ));
        }
    };
    Tensors.reshape(x, &wanted.iter().map(|extent| extent.unwrap_or(rest)).collect::<Axes>())
}

/// The position of an axis that is being added.
fn new_axis(operation: &str, x: &AnyTensor, axis: isize) -> Result<usize> {
    let rank = x.shape().rank() as isize + 1;
    ensure!(
        shapes: (-rank..rank).contains(&axis),
        operation,
        "there is no place {axis} for a new axis in shape {}",
        x.shape()
    );
    Ok(axis.rem_euclid(rank) as usize)
}

pub(super) fn selection(x: &AnyTensor, items: &[Index]) -> Result<Selection> {
    Selection::new(x.shape(), items).map_err(|error| Error::within("slice", error))
}

pub(super) fn broadcast_to(x: &AnyTensor, extents: &[usize]) -> Result<AnyTensor> {
    let added = extents.len().checked_sub(x.shape().rank());
    let added = added.ok_or_else(|| {
        Error::shapes("broadcast", format_args!("shape {} has more axes than {extents:?}", x.shape()))
    })?;
    lower::broadcast_in_dim(&mut Tensors, x, extents, &(added..extents.len()).collect::<Axes>())
}

fn pad_with(mut x: AnyTensor, widths: &[(usize, usize)], boundary: Boundary) -> Result<AnyTensor> {
    ensure!(
        shapes: widths.len() == x.shape().rank(),
        "pad",
        "{} paddings do not fit shape {}",
        widths.len(),
        x.shape()
    );
    for (axis, &(low, high)) in widths.iter().enumerate().filter(|(_, width)| **width != (0, 0)) {
        let extent = x.shape()[axis];
        ensure!(shapes: extent > 0, "pad", "axis {axis} of shape {} has no element to repeat", x.shape());
        let positions =
            Tensor::<i64>::arange(extent.saturating_add(low).saturating_add(high))?.try_sub(low as i64)?;
        let last = extent as i64 - 1;
        let sources = match boundary {
            Boundary::Edge => positions.any,
            Boundary::Wrap => positions.remainder(last + 1)?.any,
            Boundary::Reflect => {
                positions.try_add(last)?.remainder((2 * last).max(1))?.try_sub(last)?.any.into_map(Op::Abs)?
            }
        };
        x = Tensors.gather(&x, axis, &[sources], Bounds::Clamp)?;
    }
    Ok(x)
}
