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
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::scalar(2.5);
    /// assert_eq!((x.rank(), x.item()?), (0, 2.5));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    #[doc(alias = "scalar_tensor")]
    #[inline]
    pub fn scalar(value: T) -> Self {
        Self::wrap(AnyTensor::scalar(value))
    }

    /// The scalar with the least value of the type: `-inf` for a float.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<i8>::lowest().item()?, -128);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    pub fn lowest() -> Self {
        Self::scalar(abaca_scalar::Scalar::lowest(T::DTYPE).to())
    }

    /// The scalar with the greatest value of the type: `inf` for a float.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::highest().item()?, f32::INFINITY);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    pub fn highest() -> Self {
        Self::scalar(abaca_scalar::Scalar::highest(T::DTYPE).to())
    }

    /// Adopts a vector of elements in row-major order, with no copy.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from_vec(vec![1, 2, 3, 4], [2, 2])?, Tensor::from([[1, 2], [3, 4]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape has another number of elements.
    #[doc(alias("array", "asarray", "as_tensor"))]
    pub fn from_vec(elements: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self::wrap(Array::from_vec(elements, shape_of("from_vec", shape.as_ref())?)?.into()))
    }

    /// Copies elements in row-major order.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from_slice(&[1, 2, 3, 4], [2, 2])?, Tensor::from([[1, 2], [3, 4]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape has another number of elements, or memory runs out.
    #[doc(alias("array", "tensor"))]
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
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from_fn([2, 2], |position| 10 * position as i32)?, Tensor::from([[0, 10], [20, 30]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape is too large.
    #[doc(alias = "fromfunction")]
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
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::try_full([2], 7)?, Tensor::from([7, 7]));
    /// assert!(Tensor::try_full([usize::MAX, 2], 7).is_err());
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape has more elements than can be addressed.
    #[doc(alias = "full")]
    pub fn try_full(shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        Tensors.full(value.into(), &shape_of("full", shape.as_ref())?).map(Self::wrap)
    }

    /// A tensor whose elements are all `value`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::full([2, 2], 7), Tensor::from([[7, 7], [7, 7]]));
    /// ```
    ///
    /// # Panics
    /// Where [`try_full`](Self::try_full) fails.
    #[track_caller]
    pub fn full(shape: impl AsRef<[usize]>, value: T) -> Self {
        Self::try_full(shape, value).or_panic()
    }

    /// A tensor of zeros, as [`full`](Self::full) makes it.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::zeros([3]), Tensor::from([0.0, 0.0, 0.0]));
    /// ```
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>) -> Self {
        Self::full(shape, T::default())
    }

    /// A tensor of ones, as [`full`](Self::full) makes it.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::ones([3]), Tensor::from([1.0, 1.0, 1.0]));
    /// ```
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>) -> Self {
        Self::full(shape, Scalar::one(T::DTYPE).to())
    }

    /// Zeros in this tensor's shape.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([4, 5]).zeros_like(), Tensor::from([0, 0]));
    /// ```
    pub fn zeros_like(&self) -> Self {
        Self::zeros(self.shape())
    }

    /// Ones in this tensor's shape.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([4, 5]).ones_like(), Tensor::from([1, 1]));
    /// ```
    pub fn ones_like(&self) -> Self {
        Self::ones(self.shape())
    }

    /// The identity matrix.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<i32>::eye(2)?, Tensor::from([[1, 0], [0, 1]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it is too large.
    #[doc(alias = "identity")]
    pub fn eye(size: usize) -> Result<Self> {
        band(size, size, Op::Eq, 0)?.convert(T::DTYPE).map(Self::wrap)
    }

    /// Ones on and below the diagonal that is `offset` above the main one, and zeros elsewhere.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<i32>::tri(2, 3, 0)?, Tensor::from([[1, 0, 0], [1, 1, 0]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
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
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<i32>::arange(4)?, Tensor::from([0, 1, 2, 3]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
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
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::linspace(0.0, 1.0, 3)?, Tensor::from([0.0, 0.5, 1.0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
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
