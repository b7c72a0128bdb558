//! The combinators that compute nothing yet: they compose the element's function, or change its views.

use abaca_program::Emit;
use abaca_program::lower::broadcast_in_dim;
use abaca_scalar::DType;
use abaca_shape::{Index, Selection, Shape};

use super::lanes::{reshaped, with_leading};
use super::{Delayed, Position};
use crate::error::ensure;
use crate::{AnyTensor, Parameters, Result, Tensor, Tensors};

/// The array whose element at each position is `element(position)`.
///
/// ```
/// use abaca_autograd::combinators::generate;
///
/// let table = generate([2, 3], |[row, column]| Ok(row * 10 + column))?.compute()?;
/// assert_eq!(table.to_vec()?, [0, 1, 2, 10, 11, 12]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// Those of `element`, or if the shape is too large.
pub fn generate<const N: usize, E: Parameters>(
    shape: [usize; N],
    element: impl FnOnce(Position<N>) -> Result<E>,
) -> Result<Delayed<E>> {
    let counting = |axis| {
        Tensors.iota(DType::I64, shape[axis], axis, N).and_then(|iota| Tensors.broadcast(&iota, &shape))
    };
    let position = |indices: Vec<AnyTensor>| std::array::from_fn(|axis| Tensor::wrap(indices[axis].clone()));
    Delayed::from_parts(
        Shape::new(&shape)?,
        || (0..N).map(counting).collect(),
        |indices| element(position(indices)),
    )?
    .with_lookups_as_views()
}

/// The row-major number of a position in `shape`.
pub fn linear_index<const N: usize>(position: &Position<N>, shape: [usize; N]) -> Tensor<i64> {
    position
        .iter()
        .zip(shape)
        .fold(Tensor::scalar(0), |number, (index, extent)| number * extent as i64 + index)
}

/// The position in `shape` that has this row-major number.
pub fn unravel_index<const N: usize>(number: &Tensor<i64>, shape: [usize; N]) -> Position<N> {
    std::array::from_fn(|axis| {
        let above = shape[axis + 1..].iter().fold(number.clone(), |rest, &extent| rest / extent as i64);
        if axis == 0 { above } else { above % shape[axis] as i64 }
    })
}

impl<E: Parameters> Delayed<E> {
    /// `function` of each element.
    ///
    /// # Errors
    /// Those of `function`.
    pub fn map<R: Parameters>(&self, function: impl FnOnce(E) -> Result<R>) -> Result<Delayed<R>> {
        Delayed::over(self.shape.clone(), self.sources.clone(), |scalars| {
            function(self.element.call(scalars)?)
        })
    }

    /// `function` of each pair of elements, after the arrays are broadcast as NumPy's are.
    ///
    /// # Errors
    /// Those of `function`, or if the shapes do not broadcast.
    pub fn zip_with<F: Parameters, R: Parameters>(
        &self,
        other: &Delayed<F>,
        function: impl FnOnce(E, F) -> Result<R>,
    ) -> Result<Delayed<R>> {
        let shape = self.shape.broadcast(&other.shape)?;
        let (ours, theirs) = (self.broadcast_to(&shape)?, other.broadcast_to(&shape)?);
        let sources = || Ok([ours.sources.replay()?, theirs.sources.replay()?].concat());
        Delayed::from_parts(shape, sources, |mut scalars| {
            let others = scalars.split_off(ours.sources.result.len());
            function(ours.element.call(scalars)?, theirs.element.call(others)?)
        })
    }

    /// The array of this shape whose element at each position is this one's at `from(position)`.
    ///
    /// # Errors
    /// Those of `from`, or if it does not give one index for each axis. An index out of range is an
    /// error of the consumer.
    pub fn backpermute<const N: usize, const M: usize>(
        &self,
        shape: [usize; N],
        from: impl FnOnce(Position<N>) -> Result<Position<M>>,
    ) -> Result<Self> {
        generate(shape, |position| self.element_at(&from(position)?))
    }

    /// [`backpermute`](Self::backpermute) and then [`map`](Self::map).
    ///
    /// # Errors
    /// As for those.
    pub fn transform<const N: usize, const M: usize, R: Parameters>(
        &self,
        shape: [usize; N],
        from: impl FnOnce(Position<N>) -> Result<Position<M>>,
        function: impl FnOnce(E) -> Result<R>,
    ) -> Result<Delayed<R>> {
        self.backpermute(shape, from)?.map(function)
    }

    /// The array repeated `count` times along a new axis, which is at `axis` in the result.
    ///
    /// # Errors
    /// If there is no such place for an axis.
    pub fn replicate(&self, axis: usize, count: usize) -> Result<Self> {
        ensure!(
            shapes: axis <= self.shape.rank(),
            "replicate",
            "shape {} has no place {axis} for a new axis",
            self.shape
        );
        let with = |extents: &[usize]| [&extents[..axis], &[count], &extents[axis..]].concat();
        self.viewed(&with(&self.shape), |source| {
            let kept: Vec<_> = (0..=source.shape().rank()).filter(|&other| other != axis).collect();
            broadcast_in_dim(&mut Tensors, source, &with(source.shape()), &kept)
        })
    }

    /// The part that NumPy's basic slicing gives: `array.slice(s![1, ..])`.
    ///
    /// # Errors
    /// If an index is out of range.
    pub fn slice(&self, items: impl AsRef<[Index]>) -> Result<Self> {
        let (Selection { runs, shape }, rank) =
            (Selection::new(&self.shape, items.as_ref())?, self.shape.rank());
        self.viewed(&shape, |source| {
            let element = source.shape()[rank..].iter().map(|&extent| abaca_shape::Run::all(extent));
            let part = Tensors.slice(source, &runs.iter().copied().chain(element).collect::<Vec<_>>())?;
            with_leading(&part, rank, &shape, Tensors::reshape)
        })
    }

    /// The same elements in row-major order, in another shape.
    ///
    /// # Errors
    /// If it has another number of elements.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = Shape::new(shape.as_ref())?;
        ensure!(
            shapes: shape.count() == self.shape.count(),
            "reshape",
            "shapes {} and {shape} differ in size",
            self.shape
        );
        if shape == self.shape {
            return Ok(self.clone());
        }
        self.viewed(&shape, |source| with_leading(source, self.shape.rank(), &shape, Tensors::reshape))
    }

    fn broadcast_to(&self, shape: &Shape) -> Result<Self> {
        let aligned = [&vec![1; shape.rank() - self.shape.rank()], &self.shape[..]].concat();
        self.viewed(shape, |source| {
            let source = reshaped(std::slice::from_ref(source), self.shape.rank(), &aligned)?;
            with_leading(&source[0], shape.rank(), shape, Tensors::broadcast)
        })
    }

    /// The array of this shape that has the same function of other views.
    fn viewed(&self, shape: &[usize], view: impl Fn(&AnyTensor) -> Result<AnyTensor>) -> Result<Self> {
        let sources = crate::transform::trace(&(), |()| self.sources.replay()?.iter().map(view).collect())?;
        Ok(Self { shape: Shape::new(shape)?, sources, element: self.element.clone() })
    }
}
