//! The typed tensor. Its methods are thin: the work is done on [`AnyTensor`]s.

mod activation;
mod arguments;
mod attention;
mod complex;
mod create;
mod display;
mod einsum;
mod element;
mod elementwise;
mod factors;
mod fused;
mod incomplete;
mod index;
mod layout;
mod matrices;
#[cfg(feature = "ndarray")]
mod ndarray;
mod normalise;
mod operators;
mod product;
mod reduce;
mod search;
mod solves;
mod special;
mod window;

use std::marker::PhantomData;

use abaca_scalar::{DType, Element};

pub use self::arguments::{AxisList, Extents};
pub use self::complex::{Complex, ComplexOperand};
pub(crate) use self::create::band;
pub use self::element::{Bits, Float, Integer, Number, Summable};
pub(crate) use self::fused::free_calls;
pub(crate) use self::incomplete::{by_shape, gamma_factor, gamma_share, in_f64};
pub use self::index::{At, Indices};
pub use self::layout::Boundary;
pub use self::matrices::MatrixNorm;
pub use self::operators::Operand;
pub use self::window::Sliding;
use crate::error::{OrPanic, ensure};
use crate::{AnyTensor, Error, Gradients, Result};

/// An array of `T`s with any number of axes.
///
/// A tensor is an immutable value. A clone or a view copies no element, and an operation that is given a
/// tensor by value reuses its memory if nothing else holds it. Broadcasting, negative axes and slicing
/// are NumPy's.
///
/// A method that can fail on shapes or indices returns a [`Result`], whose error names the operation and
/// the shapes. An operator panics with the same message, and has a fallible form such as
/// [`try_add`](Self::try_add). A method that can only run out of memory, such as [`exp`](Self::exp),
/// panics then; its fallible form is [`AnyTensor::map`].
///
/// ```
/// use abaca_autograd::Tensor;
///
/// let x = Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]);
/// let w = Tensor::from([0.5, -0.5]).tracked();
/// let loss = (x.matmul(&w)? + 1.0).square().mean_all();
/// assert_eq!(loss.backward()?.wrt(&w)?.to_vec()?, [2.0, 3.0]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "an operation returns a new tensor, and leaves its operands as they were"]
pub struct Tensor<T> {
    pub(crate) any: AnyTensor,
    element: PhantomData<T>,
}

impl<T: Element> Tensor<T> {
    /// A tensor that is known to have elements of type `T`.
    #[inline]
    pub(crate) fn wrap(any: AnyTensor) -> Self {
        debug_assert_eq!(any.dtype(), T::DTYPE);
        Self { any, element: PhantomData }
    }

    /// The same tensor, with its element type known only at run time.
    ///
    /// ```
    /// # use abaca_autograd::{DType, Tensor};
    /// assert_eq!(Tensor::from([1u8, 2]).as_any().dtype(), DType::U8);
    /// ```
    #[inline]
    pub fn as_any(&self) -> &AnyTensor {
        &self.any
    }

    /// The same tensor, with its element type known only at run time.
    ///
    /// ```
    /// # use abaca_autograd::{DType, Tensor};
    /// let mixed = [Tensor::from([1u8]).into_any(), Tensor::from([0.5f32]).into_any()];
    /// assert_eq!(mixed.map(|x| x.dtype()), [DType::U8, DType::F32]);
    /// ```
    #[inline]
    pub fn into_any(self) -> AnyTensor {
        self.any
    }

    /// The type of each element.
    ///
    /// ```
    /// # use abaca_autograd::{DType, Tensor};
    /// assert_eq!(Tensor::from([1.0f32]).dtype(), DType::F32);
    /// ```
    pub fn dtype(&self) -> DType {
        T::DTYPE
    }

    /// The extent of each axis.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    /// assert_eq!(x.shape(), [2, 3]);
    /// ```
    #[doc(alias = "size")]
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.any.shape()
    }

    /// The extents, to bind by a pattern: `let [batch, width] = x.dims()?`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let [rows, columns] = Tensor::<f32>::zeros([2, 3]).dims()?;
    /// assert_eq!((rows, columns), (2, 3));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are not `N` axes.
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        self.shape().try_into().map_err(|_| {
            Error::shapes("dims", format_args!("shape {:?} does not have {N} axes", self.shape()))
        })
    }

    /// The extent of one axis.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::zeros([2, 3]).extent(-1)?, 3);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    #[doc(alias = "size")]
    pub fn extent(&self, axis: isize) -> Result<usize> {
        Ok(self.shape()[self.any.axis("extent", axis)?])
    }

    /// The number of axes.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::zeros([2, 3]).rank(), 2);
    /// ```
    #[doc(alias("ndim", "dim"))]
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::<f32>::zeros([2, 3]).size(), 6);
    /// ```
    #[doc(alias("numel", "nelement"))]
    pub fn size(&self) -> usize {
        self.any.shape().count()
    }

    /// The one element.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([[7]]).item()?, 7);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is not exactly one, or a function is being recorded.
    pub fn item(&self) -> Result<T> {
        Ok(self.any.array()?.item()?.to())
    }

    /// The elements in row-major order.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.t().to_vec()?, [1, 3, 2, 4]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a function is being recorded, or memory runs out.
    #[doc(alias = "tolist")]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.clone().into_vec()
    }

    /// The elements in row-major order. A vector that became this tensor comes back with no copy.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.into_vec()?, [1, 2, 3, 4]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`to_vec`](Self::to_vec).
    #[doc(alias = "tolist")]
    pub fn into_vec(self) -> Result<Vec<T>> {
        Ok(self.any.into_value()?.into_array()?.into_buffer()?.into_vec()?)
    }

    /// The elements, if they lie side by side in row-major order. See [`contiguous`](Self::contiguous).
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.as_slice(), Some(&[1, 2, 3, 4][..]));
    /// assert_eq!(x.t().as_slice(), None);
    /// ```
    pub fn as_slice(&self) -> Option<&[T]> {
        bytemuck::checked::try_cast_slice(self.any.array().ok()?.contiguous_bytes().ok()??).ok()
    }

    /// The same tensor with its elements side by side in row-major order, copied only if they are not.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.t().contiguous()?.as_slice(), Some(&[1, 3, 2, 4][..]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If memory runs out.
    #[doc(alias = "ascontiguousarray")]
    pub fn contiguous(&self) -> Result<Self> {
        self.any.clone().into_contiguous().map(Self::wrap)
    }

    /// The elements in another type, converted as Rust's `as` does. Anything but zero is `true`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([-1.7, 2.7]).astype::<i32>(), Tensor::from([-1, 2]));
    /// ```
    #[doc(alias("to", "type"))]
    #[track_caller]
    pub fn astype<U: Element>(&self) -> Tensor<U> {
        Tensor::wrap(self.any.convert(U::DTYPE).or_panic())
    }

    /// The same value as a new variable, with no history. [`backward`](Self::backward) finds its gradient.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::scalar(3.0).tracked();
    /// assert_eq!(x.square().backward()?.wrt(&x)?.item()?, 6.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    #[doc(alias = "requires_grad_")]
    pub fn tracked(self) -> Self {
        Self::wrap(self.any.tracked())
    }

    /// Whether it depends on a tracked tensor, or on the argument of an enclosing derivative.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([1.0, 2.0]);
    /// assert!(!x.is_tracked());
    /// assert!(x.tracked().exp().is_tracked());
    /// ```
    #[doc(alias = "requires_grad")]
    pub fn is_tracked(&self) -> bool {
        self.any.is_tracked()
    }

    /// The same value, with no derivative and no history.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::scalar(3.0).tracked();
    /// assert_eq!((&x * x.stop_gradient()).backward()?.wrt(&x)?.item()?, 3.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    #[doc(alias = "detach")]
    #[track_caller]
    pub fn stop_gradient(&self) -> Self {
        Self::wrap(self.any.stop_gradient().or_panic())
    }

    /// The gradients of this scalar with respect to the tracked tensors that it depends on.
    ///
    /// They are not tracked themselves. For a derivative of a derivative, put [`grad`](crate::grad) inside.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([1.0, 2.0]).tracked();
    /// assert_eq!(x.square().sum_all().backward()?.wrt(&x)?, Tensor::from([2.0, 4.0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it is not one float, depends on no tracked tensor, or depends on one through something that has
    /// no derivative.
    pub fn backward(&self) -> Result<Gradients> {
        self.any.backward()
    }

    /// Whether it is a tree of pages, as the gradient of a few lookups in a large table is. It stays so
    /// under indexed reads and writes, additions of such trees, and sums.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let table = Tensor::<f32>::zeros([100_000, 16]).tracked();
    /// let gradient = table.get([7, 3])?.sum_all().backward()?.wrt(&table)?;
    /// assert!(gradient.is_sparse());
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    pub fn is_sparse(&self) -> bool {
        self.any.array().is_ok_and(|array| array.tree().is_some())
    }

    /// The positions along the first axis that hold anything but zeros. For a sparse gradient this costs
    /// what the lookups touched.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let table = Tensor::<f32>::zeros([100_000, 16]).tracked();
    /// let gradient = table.get([7, 3])?.sum_all().backward()?.wrt(&table)?;
    /// assert_eq!(gradient.touched_rows()?, [3, 7]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it has no axis, or a function is being recorded.
    pub fn touched_rows(&self) -> Result<Vec<usize>> {
        self.any.axis("touched_rows", 0)?;
        crate::eager::touched_rows(self.any.array()?)
    }
}

impl AnyTensor {
    /// The same tensor, with its element type in its Rust type.
    ///
    /// # Errors
    /// If its elements are not `T`s.
    pub fn typed<T: Element>(self) -> Result<Tensor<T>> {
        ensure!(
            types: self.ty().as_array().is_some_and(|ty| ty.dtype == T::DTYPE),
            "typed",
            "expected elements of type {}, got {}",
            T::DTYPE,
            self.ty()
        );
        Ok(Tensor::wrap(self))
    }

    /// The axis that `axis` names, counting from the end if it is negative.
    #[inline]
    pub(crate) fn axis(&self, operation: &str, axis: isize) -> Result<usize> {
        self.shape().axis(axis).map_err(|error| Error::shapes(operation, error))
    }

    /// [`axis`](Self::axis) for each of some distinct axes.
    #[inline]
    pub(crate) fn axes(&self, operation: &str, axes: &[isize]) -> Result<abaca_shape::Axes> {
        self.shape().axes(axes).map_err(|error| Error::shapes(operation, error))
    }
}

impl<T: Element> From<Tensor<T>> for AnyTensor {
    fn from(tensor: Tensor<T>) -> Self {
        tensor.any
    }
}

impl<T: Element> TryFrom<AnyTensor> for Tensor<T> {
    type Error = Error;

    fn try_from(tensor: AnyTensor) -> Result<Self> {
        tensor.typed()
    }
}

/// Tensors are equal when their shapes and elements are. To compare one that depends on the argument of a
/// recorded function panics; use [`equal`](Tensor::equal) and [`cond`](crate::cond) there.
impl<T: Element> PartialEq for Tensor<T> {
    #[track_caller]
    fn eq(&self, other: &Self) -> bool {
        crate::parameters::COMPARED_TENSORS.set(true);
        self.shape() == other.shape() && self.to_vec().or_panic() == other.to_vec().or_panic()
    }
}
