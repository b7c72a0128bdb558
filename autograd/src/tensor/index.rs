//! Reads and writes at indices.

use std::borrow::Cow;

use abaca_program::lower::{self, cell_positions};
use abaca_program::{Emit, List};
use abaca_scalar::{DType, Element, Monoid, Op};
use abaca_shape::{Axes, Bounds, Index, Selection, Shape};

use super::layout::{broadcast_to, selection};
use super::operators::select;
use super::{Integer, Number, Operand, Tensor};
use crate::error::ensure;
use crate::example::example;
use crate::{AnyTensor, Error, Result, Tensors};

/// Positions along neighbouring axes: an integer, a list or a tensor of integers, a tuple of those, or an [`At`].
///
/// Several tensors broadcast together, and their shape takes the place of the axes that they index.
pub trait Indices {
    /// The same positions, with the default options.
    fn at(self) -> At;
}

/// [`Indices`] with options: `rows.at().axis(1).clamp()`.
///
/// By default they start at the first axis, a negative one counts from the end, and one that is still out
/// of range is an error that gives the index and the extent.
#[derive(Clone, Debug)]
pub struct At {
    indices: List<AnyTensor>,
    axis: isize,
    bounds: Bounds,
    wraps: bool,
}

impl At {
    fn new(indices: impl IntoIterator<Item = AnyTensor>) -> Self {
        Self { indices: indices.into_iter().collect(), axis: 0, bounds: Bounds::Check, wraps: false }
    }

    /// Indexes the axes from this one.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }

    /// Moves an index outside `0..extent` to the nearest position.
    pub fn clamp(self) -> Self {
        Self { bounds: Bounds::Clamp, ..self }
    }

    /// Reads zero for an index outside `0..extent`, and drops a write there.
    pub fn drop(self) -> Self {
        Self { bounds: Bounds::Drop, ..self }
    }

    /// Counts a negative index from the end before it is clamped or dropped, as JAX does.
    pub fn wrap(self) -> Self {
        Self { wraps: true, ..self }
    }

    /// Moves negative indices up by their axes' extents, if that was asked for.
    fn apply_wrap(&mut self, extents: &[usize]) -> Result<()> {
        let wraps = self.wraps;
        for (index, &extent) in
            self.indices.iter_mut().zip(extents).filter(|(index, _)| wraps && index.dtype().is_signed())
        {
            let wide = index.convert(DType::I64)?;
            let wrapped = wide.zip(Op::Add, AnyTensor::scalar(extent as i64))?;
            *index = select(&wide.zip(Op::Lt, 0.0)?, Cow::Owned(wrapped), Cow::Owned(wide))?;
        }
        Ok(())
    }

    /// The first axis, and the indices at one rank.
    fn resolve(mut self, operation: &str, x: &AnyTensor) -> Result<(usize, List<AnyTensor>)> {
        let axis = x.axis(operation, self.axis)?;
        ensure!(
            shapes: axis + self.indices.len() <= x.shape().rank(),
            operation,
            "{} indices from axis {axis} do not fit shape {}",
            self.indices.len(),
            x.shape()
        );
        if self.bounds != Bounds::Check {
            self.apply_wrap(&x.shape()[axis..])?;
        }
        let rank = self.indices.iter().map(|index| index.shape().rank()).max().unwrap_or(0);
        for index in self.indices.iter_mut().filter(|index| !index.shape().is_empty()) {
            *index =
                lower::expand_dims(&mut Tensors, index, &(0..rank - index.shape().rank()).collect::<Axes>())?;
        }
        Ok((axis, self.indices))
    }

    fn read(self, x: &AnyTensor) -> Result<AnyTensor> {
        let (bounds, (axis, indices)) = (self.bounds, self.resolve("get", x)?);
        Tensors.gather(x, axis, &indices, bounds)
    }

    fn read_or(self, x: &AnyTensor, fill: Cow<'_, AnyTensor>) -> Result<AnyTensor> {
        let (axis, indices) = self.drop().resolve("get", x)?;
        let picked = Tensors.gather(x, axis, &indices, Bounds::Drop)?;
        let is_outside = cell_positions(&mut Tensors, &indices, &x.shape()[axis..], Bounds::Drop)?
            .into_zip(Op::Lt, 0.0)?;
        let (rank, after) = (is_outside.shape().rank(), x.shape().rank() - axis - indices.len());
        select(
            &lower::expand_dims(&mut Tensors, &is_outside, &(rank..rank + after).collect::<Axes>())?,
            fill,
            Cow::Owned(picked),
        )
    }

    fn write(self, x: AnyTensor, updates: &AnyTensor, combine: Option<Monoid>) -> Result<AnyTensor> {
        let (bounds, (axis, indices)) = (self.bounds, self.resolve("scatter", &x)?);
        let picks = indices
            .iter()
            .try_fold(Shape::scalar(), |shape, index| shape.broadcast(index.shape()))
            .map_err(|error| Error::shapes("scatter", error))?;
        let updates = broadcast_to(
            updates,
            &[&x.shape()[..axis], &picks, &x.shape()[axis + indices.len()..]].concat(),
        )?;
        Tensors.scatter(x, &updates, axis, &indices, bounds, combine)
    }
}

impl Indices for At {
    fn at(self) -> At {
        self
    }
}

fn listed(positions: &[usize]) -> AnyTensor {
    Tensor::<u64>::from(positions.iter().map(|&position| position as u64).collect::<Vec<_>>()).any
}

macro_rules! indices {
    ($([$($generics:tt)*] $t:ty: |$x:pat_param| $indices:expr;)*) => {$(
        impl<$($generics)*> Indices for $t {
            fn at(self) -> At {
                let $x = self;
                At::new($indices)
            }
        }
    )*};
}

indices! {
    [] i32: |i| [AnyTensor::scalar(i)];
    [] i64: |i| [AnyTensor::scalar(i)];
    [] isize: |i| [AnyTensor::scalar(i as i64)];
    [] usize: |i| [AnyTensor::scalar(i as u64)];
    [] &[usize]: |list| [listed(list)];
    [] &Vec<usize>: |list| [listed(list)];
    [] Vec<usize>: |list| [listed(&list)];
    [const N: usize] [usize; N]: |list| [listed(&list)];
    [I: Integer] Tensor<I>: |i| [i.any];
    [I: Integer] &Tensor<I>: |i| [i.any.clone()];
    [I: Integer] &[Tensor<I>]: |list| list.iter().map(|i| i.any.clone());
    [I: Integer, const N: usize] [Tensor<I>; N]: |list| list.map(|i| i.any);
}

/// An option that is set on any item holds for the whole tuple; of two that disagree the first wins.
impl<A: Indices, B: Indices> Indices for (A, B) {
    fn at(self) -> At {
        let (mut first, second) = (self.0.at(), self.1.at());
        first.indices.extend(second.indices);
        let bounds = if first.bounds == Bounds::Check { second.bounds } else { first.bounds };
        At { bounds, wraps: first.wraps || second.wraps, ..first }
    }
}

impl<A: Indices, B: Indices, C: Indices> Indices for (A, B, C) {
    fn at(self) -> At {
        ((self.0, self.1), self.2).at()
    }
}

impl<A: Indices, B: Indices, C: Indices, D: Indices> Indices for (A, B, C, D) {
    fn at(self) -> At {
        ((self.0, self.1), (self.2, self.3)).at()
    }
}

macro_rules! writes {
    ($(
        $(#[$doc:meta])+
        $kind:ident: $name:ident $combine:expr,
        $input:tt $arguments:tt $relation:tt $expected:tt;
    )*) => {$(
        impl<T: $kind> Tensor<T> {
            $(#[$doc])+
            ///
            /// It works in place if nothing else holds this tensor. A few writes to a large one that is
            /// shared copy only the pages that they touch.
            ///
            #[doc = example!($input.[$name $arguments?] $relation $expected)]
            ///
            /// # Errors
            /// If an index is out of range, or `updates` do not broadcast to what [`get`](Self::get) gives.
            pub fn $name(self, indices: impl Indices, updates: impl Operand<T>) -> Result<Self> {
                indices.at().write(self.any, &updates.operand(T::DTYPE), $combine).map(Self::wrap)
            }
        }
    )*};
}

writes! {
    /// The tensor with `updates` at some indices. Of several at one index the last wins.
    #[doc(alias("put", "index_put", "index_copy", "index_fill"))]
    Element: set None,
        [10, 20, 30] ([0, 2], 5) == [5, 20, 5];
    /// The tensor with `updates` added at some indices. Those at one index are all added.
    #[doc(alias("add.at", "index_add"))]
    Number: scatter_add Some(Monoid::Sum),
        [10, 20, 30] ([0, 0, 2], 1) == [12, 20, 31];
    /// The tensor with `updates` multiplied in at some indices.
    #[doc(alias("multiply.at", "index_reduce", "scatter_reduce"))]
    Number: scatter_mul Some(Monoid::Product),
        [10, 20, 30] ([0, 0, 2], 2) == [40, 20, 60];
    /// The tensor with the least of each element and its `updates`.
    #[doc(alias("minimum.at", "index_reduce", "scatter_reduce"))]
    Element: scatter_min Some(Monoid::Min),
        [10, 20, 30] ([0, 2], 15) == [10, 20, 15];
    /// The tensor with the greatest of each element and its `updates`.
    #[doc(alias("maximum.at", "index_reduce", "scatter_reduce"))]
    Element: scatter_max Some(Monoid::Max),
        [10, 20, 30] ([0, 2], 15) == [15, 20, 30];
}

impl<T: Element> Tensor<T> {
    /// The elements at some indices: `x.get(3)`, `table.get(&tokens)`, `x.get((&rows, &columns))`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.get(-1)?, Tensor::from([3, 4]));
    /// assert_eq!(x.get(([0, 1], [1, 0]))?, Tensor::from([2, 3]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an index is out of range.
    #[doc(alias = "embedding")]
    pub fn get(&self, indices: impl Indices) -> Result<Self> {
        indices.at().read(&self.any).map(Self::wrap)
    }

    /// [`get`](Self::get), with `fill` for an index outside `0..extent`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([10, 20, 30]).get_or([1, 7], -1)?, Tensor::from([20, -1]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the indices do not fit the shape.
    pub fn get_or(&self, indices: impl Indices, fill: impl Operand<T>) -> Result<Self> {
        indices.at().read_or(&self.any, fill.operand(T::DTYPE)).map(Self::wrap)
    }

    /// [`get`](Self::get) along one axis.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    /// assert_eq!(x.take([2, 0], 1)?, Tensor::from([[3, 1], [6, 4]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an index is out of range.
    #[doc(alias = "index_select")]
    pub fn take(&self, indices: impl Indices, axis: isize) -> Result<Self> {
        self.get(indices.at().axis(axis))
    }

    /// From each line along an axis, the elements that the same line of `indices` names.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.take_along_axis(&Tensor::from([[1], [0]]), 1)?, Tensor::from([[2], [3]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes differ along another axis, or an index is out of range.
    #[doc(alias("gather", "take_along_dim"))]
    pub fn take_along_axis<I: Integer>(&self, indices: &Tensor<I>, axis: isize) -> Result<Self> {
        self.get(along_axis(&self.any, &indices.any, axis)?)
    }

    /// The tensor with `updates` where [`take_along_axis`](Self::take_along_axis) reads.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.put_along_axis(&Tensor::from([[1], [0]]), 9, 1)?, Tensor::from([[1, 9], [9, 4]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `take_along_axis` and [`set`](Self::set).
    #[doc(alias = "scatter")]
    pub fn put_along_axis<I: Integer>(
        self,
        indices: &Tensor<I>,
        updates: impl Operand<T>,
        axis: isize,
    ) -> Result<Self> {
        let indices = along_axis(&self.any, &indices.any, axis)?;
        self.set(indices, updates)
    }

    /// The tensor with `updates` where [`slice`](Self::slice) reads.
    ///
    /// ```
    /// # use abaca_autograd::{Tensor, s};
    /// assert_eq!(Tensor::from([10, 20, 30]).set_slice(s![1..], 0)?, Tensor::from([10, 0, 0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `slice`, or if `updates` do not broadcast to the slice.
    #[doc(alias = "slice_scatter")]
    pub fn set_slice(self, items: impl AsRef<[Index]>, updates: impl Operand<T>) -> Result<Self> {
        set_slice(self.any, items.as_ref(), &updates.operand(T::DTYPE)).map(Self::wrap)
    }

    /// `len` positions along an axis from `start`, which is one index and is clamped so that they fit.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([10, 20, 30]);
    /// assert_eq!(x.dynamic_slice(0, 2, 0)?, Tensor::from([10, 20]));
    /// assert_eq!(x.dynamic_slice(7, 2, 0)?, Tensor::from([20, 30]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis is shorter than `len`.
    pub fn dynamic_slice(&self, start: impl Indices, len: usize, axis: isize) -> Result<Self> {
        let (axis, mut sizes) = (self.any.axis("dynamic_slice", axis)?, Axes::from_slice(self.shape()));
        sizes[axis] = len;
        lower::dynamic_slice(&mut Tensors, &self.any, &starts(start.at(), axis, self.shape())?, &sizes)
            .map(Self::wrap)
    }

    /// The tensor with `update` written along an axis from `start`, which is one index and is clamped so
    /// that it fits. It works in place as [`set`](Self::set) does.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([10, 20, 30]);
    /// assert_eq!(x.dynamic_update_slice(&Tensor::from([1, 2]), 1, 0)?, Tensor::from([10, 1, 2]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `update` has another rank, or is larger.
    pub fn dynamic_update_slice(self, update: &Self, start: impl Indices, axis: isize) -> Result<Self> {
        let starts = starts(start.at(), self.any.axis("dynamic_update_slice", axis)?, self.shape())?;
        lower::dynamic_update_slice(&mut Tensors, self.any, &update.any, &starts).map(Self::wrap)
    }
}

impl<T: Number> Tensor<T> {
    /// Adds each row into the one of `count` segments that its id names.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([10, 20, 30]);
    /// assert_eq!(x.segment_sum(&Tensor::from([0, 1, 0]), 2)?, Tensor::from([40, 20]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is not one id for each row, or one is outside `0..count`. To leave out rows with such ids,
    /// use `zeros.scatter_add(ids.at().drop(), rows)`.
    #[doc(alias = "bincount")]
    pub fn segment_sum<I: Integer>(&self, ids: &Tensor<I>, count: usize) -> Result<Self> {
        ensure!(
            shapes: self.shape().starts_with(ids.shape()),
            "segment_sum",
            "ids of shape {:?} do not fit shape {:?}",
            ids.shape(),
            self.shape()
        );
        Self::try_full([&[count], &self.shape()[ids.rank()..]].concat(), T::default())?
            .scatter_add(At { bounds: Bounds::Strict, ..ids.at() }, self)
    }
}

impl<I: Integer> Tensor<I> {
    /// A new last axis of `classes` positions, with 1 at each element's value and 0 elsewhere.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([2, 0]).one_hot::<u8>(3)?, Tensor::from([[0, 0, 1], [1, 0, 0]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If memory runs out.
    pub fn one_hot<T: Element>(&self, classes: usize) -> Result<Tensor<T>> {
        let labels = self.expand_dims(-1)?.any.convert(DType::I64)?;
        labels.into_zip(Op::Eq, Tensor::<i64>::arange(classes)?.any)?.convert(T::DTYPE).map(Tensor::wrap)
    }
}

fn along_axis(x: &AnyTensor, indices: &AnyTensor, axis: isize) -> Result<At> {
    lower::along_axis(&mut Tensors, x.shape(), indices, x.axis("take_along_axis", axis)?).map(At::new)
}

fn starts(mut start: At, axis: usize, shape: &[usize]) -> Result<Vec<AnyTensor>> {
    ensure!(shapes: start.indices.len() == 1, "dynamic_slice", "there must be one start");
    start.apply_wrap(&shape[axis..])?;
    let mut starts = vec![AnyTensor::scalar(0); shape.len()];
    starts[axis] = start.indices.remove(0);
    Ok(starts)
}

fn set_slice(x: AnyTensor, items: &[Index], updates: &AnyTensor) -> Result<AnyTensor> {
    let Selection { runs, shape } = selection(&x, items)?;
    let updates = Tensors
        .reshape(&broadcast_to(updates, &shape)?, &runs.iter().map(|run| run.len).collect::<Axes>())?;
    let (axis, indices) = lower::slice_indices(&mut Tensors, x.shape(), &runs)?;
    if indices.is_empty() {
        Ok(updates)
    } else {
        Tensors.scatter(x, &updates, axis, &indices, Bounds::Clamp, None)
    }
}
