//! Constructors.

use abaca_program::lower::index_dtype;
use abaca_program::{Emit, Primitive};
use abaca_scalar::{DType, Element, Op, Scalar};
use abaca_shape::Shape;

use super::{Float, Number, Tensor};
use crate::error::OrPanic;
use crate::{AnyTensor, Array, Error, Result, Tensors};

fn shape_of(operation: &str, extents: &[usize]) -> Result<Shape> {
    Shape::new(extents).map_err(|error| Error::within(operation, error))
}

impl<T: Element> Tensor<T> {
    /// The tensor of rank 0 with this element.
    #[inline]
    pub fn scalar(value: T) -> Self {
        Self::wrap(AnyTensor::scalar(value))
    }

    /// The scalar with the least value of the type: `-inf` for a float.
    pub fn lowest() -> Self {
        Self::scalar(abaca_scalar::Scalar::lowest(T::DTYPE).to())
    }

    /// The scalar with the greatest value of the type: `inf` for a float.
    pub fn highest() -> Self {
        Self::scalar(abaca_scalar::Scalar::highest(T::DTYPE).to())
    }

    /// Adopts a vector of elements in row-major order, with no copy.
    ///
    /// # Errors
    /// If the shape has another number of elements.
    pub fn from_vec(elements: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self::wrap(Array::from_vec(elements, shape_of("from_vec", shape.as_ref())?)?.into()))
    }

    /// Copies elements in row-major order.
    ///
    /// # Errors
    /// If the shape has another number of elements, or memory runs out.
    pub fn from_slice(elements: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self::wrap(
            Array::from_bytes(
                T::DTYPE,
                bytemuck::cast_slice(elements),
                shape_of("from_slice", shape.as_ref())?,
            )?
            .into(),
        ))
    }

    /// The tensor whose element at each row-major position `element` gives.
    ///
    /// # Errors
    /// If the shape is too large.
    pub fn from_fn(shape: impl AsRef<[usize]>, mut element: impl FnMut(usize) -> T) -> Result<Self> {
        let shape = shape_of("from_fn", shape.as_ref())?;
        let (count, mut array) = (shape.count(), Array::allocate(T::DTYPE, shape)?);
        for (bytes, position) in array.fresh().2.chunks_exact_mut(size_of::<T>()).zip(0..count) {
            bytes.copy_from_slice(bytemuck::bytes_of(&element(position)));
        }
        Ok(Self::wrap(array.into()))
    }

    /// A tensor whose elements are all `value`. It takes no memory until it is written to.
    ///
    /// # Errors
    /// If the shape has more elements than can be addressed.
    pub fn try_full(shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        Tensors.full(value.into(), &shape_of("full", shape.as_ref())?).map(Self::wrap)
    }

    /// A tensor whose elements are all `value`.
    ///
    /// # Panics
    /// Where [`try_full`](Self::try_full) fails.
    #[track_caller]
    pub fn full(shape: impl AsRef<[usize]>, value: T) -> Self {
        Self::try_full(shape, value).or_panic()
    }

    /// A tensor of zeros, as [`full`](Self::full) makes it.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>) -> Self {
        Self::full(shape, T::default())
    }

    /// A tensor of ones, as [`full`](Self::full) makes it.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>) -> Self {
        Self::full(shape, Scalar::one(T::DTYPE).to())
    }

    /// Zeros in this tensor's shape.
    pub fn zeros_like(&self) -> Self {
        Self::zeros(self.shape())
    }

    /// Ones in this tensor's shape.
    pub fn ones_like(&self) -> Self {
        Self::ones(self.shape())
    }

    /// The identity matrix.
    ///
    /// # Errors
    /// If it is too large.
    pub fn eye(size: usize) -> Result<Self> {
        band(size, size, Op::Eq, 0)?.convert(T::DTYPE).map(Self::wrap)
    }

    /// Ones on and below the diagonal that is `offset` above the main one, and zeros elsewhere.
    ///
    /// # Errors
    /// If it is too large.
    pub fn tri(rows: usize, columns: usize, offset: isize) -> Result<Self> {
        band(rows, columns, Op::Le, offset)?.convert(T::DTYPE).map(Self::wrap)
    }
}

/// The matrix of `column op row + offset`.
pub(crate) fn band(rows: usize, columns: usize, op: Op, offset: isize) -> Result<AnyTensor> {
    shape_of("eye", &[rows, columns])?;
    let (offset, dtype) =
        (offset.clamp(-(rows as isize), columns as isize), index_dtype(rows.saturating_add(columns)));
    let shifted = Tensors.iota(dtype, rows, 0, 2)?.into_zip(Op::Add, offset as f64)?;
    Tensors.iota(dtype, columns, 1, 2)?.into_zip(op, shifted)
}

impl<T: Number> Tensor<T> {
    /// `0, 1, …, len - 1`.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn arange(len: usize) -> Result<Self> {
        Tensors.one(Primitive::Iota { dtype: T::DTYPE, len }, &[]).map(Self::wrap)
    }
}

impl<T: Float> Tensor<T> {
    /// `len` evenly spaced numbers, from `start` to exactly `stop`.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn linspace(start: f64, stop: f64, len: usize) -> Result<Self> {
        linspace(start, stop, len, T::DTYPE).map(Self::wrap)
    }
}

fn linspace(start: f64, stop: f64, len: usize, dtype: DType) -> Result<AnyTensor> {
    let (positions, last) = (Tensor::<f64>::arange(len)?, len.max(2) as f64 - 1.0);
    let spaced = positions.try_mul((stop - start) / last)?.try_add(start)?;
    positions.equal(last)?.select(stop, spaced)?.any.convert(dtype)
}

impl<T: Element> From<Vec<T>> for Tensor<T> {
    fn from(elements: Vec<T>) -> Self {
        let len = elements.len();
        Self::from_vec(elements, [len]).or_panic()
    }
}

impl<T: Element> From<&[T]> for Tensor<T> {
    fn from(elements: &[T]) -> Self {
        elements.to_vec().into()
    }
}

impl<T: Element, const N: usize> From<[T; N]> for Tensor<T> {
    fn from(elements: [T; N]) -> Self {
        elements.to_vec().into()
    }
}

impl<T: Element, const N: usize, const M: usize> From<[[T; N]; M]> for Tensor<T> {
    fn from(rows: [[T; N]; M]) -> Self {
        Self::from_vec(rows.as_flattened().to_vec(), [M, N]).or_panic()
    }
}

impl<T: Element, const N: usize, const M: usize, const L: usize> From<[[[T; N]; M]; L]> for Tensor<T> {
    fn from(planes: [[[T; N]; M]; L]) -> Self {
        Self::from_vec(planes.as_flattened().as_flattened().to_vec(), [L, M, N]).or_panic()
    }
}

impl<T: Element> FromIterator<T> for Tensor<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}
