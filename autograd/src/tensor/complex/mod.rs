//! Tensors of complex numbers.
//!
//! | File | What it holds |
//! | --- | --- |
//! | here | the type, its views and its sums |
//! | `arithmetic` | operators and elementary functions |
//! | `algebra` | products, solves and factorisations |
//! | `fourier` | Fourier transforms |

mod algebra;
mod arithmetic;
mod fourier;

use std::borrow::Borrow;
use std::fmt;

use abaca_program::complex::{Complexes, Number};
use abaca_shape::Index;

pub use self::arithmetic::ComplexOperand;
use super::fused::built;
use super::{AxisList, Extents, Float, Indices, Operand, Tensor};
use crate::error::{OrPanic, ensure};
use crate::{AnyTensor, Error, Parameters, Result};

/// An array of complex numbers whose parts are `f32` or `f64`.
///
/// It is a pair of [`Tensor`]s, so it fuses, batches and differentiates as they do, and it is [`Parameters`]. The gradient of a
/// real function by `x + iy` is `∂/∂x + i ∂/∂y`, as in PyTorch: a step against it goes downhill. JAX's is its conjugate.
///
/// ```
/// use abaca_autograd::{Complex, Tensor, grad};
///
/// let z = Complex::new(Tensor::from([3.0]), 4.0)?;
/// assert_eq!((&z * z.conj()).to_vec()?, [[25.0, 0.0]]);
/// assert_eq!(grad(|z: &Complex<f64>| Ok(z.abs().sum_all())).call(&z)?.to_vec()?, [[0.6, 0.8]]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, PartialEq, Parameters)]
#[must_use = "an operation returns a new tensor, and leaves its operands as they were"]
#[doc(alias("complex64", "complex128", "cfloat"))]
pub struct Complex<T: Float> {
    re: Tensor<T>,
    im: Tensor<T>,
}

/// The text of a doctest on `z = [[1 + 2i, 3], [-i, 4 - i]]`, which checks that two expressions are close.
macro_rules! example {
    ($found:expr, $expected:expr) => {
        concat!(
            "```\n# use abaca_autograd::{Complex, Tensor, Triangle, s};\n",
            "let z = Complex::new(Tensor::from([[1.0, 3.0], [0.0, 4.0]]), Tensor::from([[2.0, 0.0], [-1.0, -1.0]]))?;\n",
            "assert!((", stringify!($found), " - ", stringify!($expected), ").abs().less(1e-9)?.all_true()?);",
            "\n# Ok::<(), abaca_autograd::Error>(())\n```"
        )
    };
}
use example;

/// An operand that may be real.
type Parts<'a> = (&'a AnyTensor, Option<&'a AnyTensor>);
/// What a function does to the [`Number`]s of its operands.
type Lowering<'a> = &'a dyn Fn(&mut Complexes<'_>, &[Number]) -> Result<Vec<Number>>;

/// Calls a function that is lowered once for each name, parameters and types. Gives the parts that its results have.
fn lowered(
    name: &'static str,
    parameters: &[u64],
    operands: &[Parts<'_>],
    lowering: Lowering<'_>,
) -> Result<Vec<AnyTensor>> {
    let kinds = operands.iter().map(|(_, im)| u64::from(im.is_some()));
    let tensors: Vec<_> = operands.iter().flat_map(|&(re, im)| [Some(re), im]).flatten().collect();
    built(name, &kinds.chain(parameters.iter().copied()).collect::<Vec<_>>(), &tensors, &|b, atoms| {
        let mut atoms = atoms.iter().copied();
        let mut number =
            |(_, im): &Parts<'_>| Some(Number { re: atoms.next()?, im: im.and_then(|_| atoms.next()) });
        let numbers: Vec<_> = operands.iter().filter_map(&mut number).collect();
        Ok(lowering(&mut Complexes(b), &numbers)?.iter().flat_map(|z| [Some(z.re), z.im]).flatten().collect())
    })
}

/// The parts that [`lowered`] gave, to take in order.
struct Results(std::vec::IntoIter<AnyTensor>);

impl Results {
    fn real<U: abaca_scalar::Element>(&mut self) -> Tensor<U> {
        Tensor::wrap(self.0.next().expect("the lowering gives each result"))
    }

    fn complex<T: Float>(&mut self) -> Complex<T> {
        Complex { re: self.real(), im: self.real() }
    }
}

impl<T: Float> Complex<T> {
    fn parts(&self) -> Parts<'_> {
        (&self.re.any, Some(&self.im.any))
    }

    fn lowered(&self, name: &'static str, parameters: &[u64], lowering: Lowering<'_>) -> Result<Results> {
        Ok(Results(lowered(name, parameters, &[self.parts()], lowering)?.into_iter()))
    }

    /// The numbers with these real and imaginary parts, which broadcast.
    ///
    #[doc = example!(Complex::new(z.real(), 0.0)?, z.real())]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn new(re: impl Operand<T>, im: impl Operand<T>) -> Result<Self> {
        let [re, im] =
            [re.operand(T::DTYPE).into_owned(), im.operand(T::DTYPE).into_owned()].map(Tensor::<T>::wrap);
        let shape =
            re.any.shape().broadcast(im.any.shape()).map_err(|error| Error::shapes("complex", error))?;
        Ok(Self { re: re.broadcast_to(&shape[..])?, im: im.broadcast_to(&shape[..])? })
    }

    /// The imaginary unit, with no axes.
    ///
    #[doc = example!(Complex::<f64>::i() * Complex::i(), -1.0)]
    pub fn i() -> Self {
        Self::new(0.0, 1.0).or_panic()
    }

    /// `radius · e^(i angle)`.
    ///
    #[doc = example!(Complex::from_polar(z.abs(), z.angle())?, &z)]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "polar")]
    pub fn from_polar(radius: impl Operand<T>, angle: impl Operand<T>) -> Result<Self> {
        let Self { re: radius, im: angle } = Self::new(radius, angle)?;
        Ok(Self { re: &radius * angle.cos(), im: radius * angle.sin() })
    }

    /// The numbers whose parts lie along a last axis of two.
    ///
    #[doc = example!(Complex::from_interleaved(&z.interleaved())?, &z)]
    ///
    /// # Errors
    /// If there is no such axis.
    #[doc(alias = "view_as_complex")]
    pub fn from_interleaved(both: &Tensor<T>) -> Result<Self> {
        ensure!(shapes: both.shape().ends_with(&[2]), "from_interleaved", "shape {:?} does not end with 2", both.shape());
        Ok(Self { re: both.narrow(-1, 0, 1)?.squeeze(-1)?, im: both.narrow(-1, 1, 1)?.squeeze(-1)? })
    }

    /// The parts along a last axis of two, as files and other libraries hold them.
    ///
    #[doc = example!(z.interleaved().sum(-1)?, (z.real() + z.imag()))]
    #[doc(alias = "view_as_real")]
    #[track_caller]
    pub fn interleaved(&self) -> Tensor<T> {
        Tensor::stack(&[&self.re, &self.im], -1).or_panic()
    }

    /// Each element's parts, in row-major order.
    ///
    /// ```
    /// assert_eq!(abaca_autograd::Complex::<f32>::i().to_vec()?, [[0.0, 1.0]]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a function is being recorded, or memory runs out.
    #[doc(alias = "tolist")]
    pub fn to_vec(&self) -> Result<Vec<[T; 2]>> {
        Ok(self.re.to_vec()?.into_iter().zip(self.im.to_vec()?).map(Into::into).collect())
    }

    /// The extent of each axis.
    ///
    /// ```
    /// assert!(abaca_autograd::Complex::<f32>::i().shape().is_empty());
    /// ```
    pub fn shape(&self) -> &[usize] {
        self.re.shape()
    }

    /// The real parts.
    ///
    #[doc = example!(z.real(), Tensor::from([[1.0, 3.0], [0.0, 4.0]]))]
    #[doc(alias = "re")]
    pub fn real(&self) -> Tensor<T> {
        self.re.clone()
    }

    /// The imaginary parts.
    ///
    #[doc = example!(z.imag(), Tensor::from([[2.0, 0.0], [-1.0, -1.0]]))]
    #[doc(alias = "im")]
    pub fn imag(&self) -> Tensor<T> {
        self.im.clone()
    }

    /// The conjugates.
    ///
    #[doc = example!(z.conj().imag(), -z.imag())]
    #[doc(alias = "conjugate")]
    pub fn conj(&self) -> Self {
        Self { re: self.re.clone(), im: -&self.im }
    }

    /// Applies a function to the real parts and to the imaginary ones. So any method of [`Tensor`] that moves or adds elements
    /// serves for complex ones.
    ///
    #[doc = example!(z.map_parts(|part| part.triu(0))?.sum_all(), Complex::new(8.0, 1.0)?)]
    ///
    /// # Errors
    /// Those of `function`, or if its results' shapes do not broadcast.
    pub fn map_parts<U: Float>(
        &self,
        function: impl Fn(&Tensor<T>) -> Result<Tensor<U>>,
    ) -> Result<Complex<U>> {
        Complex::new(function(&self.re)?, function(&self.im)?)
    }

    /// The parts in another type.
    ///
    #[doc = example!(z.astype::<f32>().astype::<f64>(), &z)]
    pub fn astype<U: Float>(&self) -> Complex<U> {
        Complex { re: self.re.astype(), im: self.im.astype() }
    }

    /// The sum of all the elements.
    ///
    #[doc = example!(z.sum_all(), 8.0)]
    pub fn sum_all(&self) -> Self {
        Self { re: self.re.sum_all(), im: self.im.sum_all() }
    }

    /// `yes` where `mask` holds, and `no` elsewhere.
    ///
    #[doc = example!(Complex::select(&z.imag().less(0.0)?, &z.conj(), &z)?.imag(), z.imag().abs())]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "where")]
    pub fn select(mask: &Tensor<bool>, yes: &Self, no: &Self) -> Result<Self> {
        Ok(Self { re: mask.select(&yes.re, &no.re)?, im: mask.select(&yes.im, &no.im)? })
    }
}

/// Methods that do to each part what `Tensor`'s of the same name does.
macro_rules! partwise {
    ($($name:ident $(<$form:ident>)? ($($parameter:ident: $type:ty),*) => ($($argument:expr),*), $found:expr, $expected:expr;)*) => {
        impl<T: Float> Complex<T> {$(
            #[doc = concat!("As [`Tensor::", stringify!($name), "`].")]
            ///
            #[doc = example!($found, $expected)]
            ///
            /// # Errors
            /// As for that method.
            pub fn $name $(<$form>)? (&self, $($parameter: $type),*) -> Result<Self> {
                self.map_parts(|part| part.$name($($argument),*))
            }
        )*}
    };
}

partwise! {
    reshape(shape: impl Extents + Clone) => (shape.clone()), z.reshape([4])?.imag(), z.imag().flatten();
    transpose<Form>(axes: impl AxisList<Form>) => (axes.listed().as_ref()), z.transpose([1, 0])?, z.mt()?;
    mt() => (), z.mt()?.real(), z.real().t();
    expand_dims(axis: isize) => (axis), z.expand_dims(0)?.squeeze(0)?, &z;
    squeeze(axis: isize) => (axis), z.narrow(0, 1, 1)?.squeeze(0)?, z.get(1)?;
    broadcast_to(shape: impl AsRef<[usize]>) => (&shape), z.broadcast_to([3, 2, 2])?.mean(0)?, &z;
    slice(items: impl AsRef<[Index]>) => (&items), z.slice(s![1])?, z.get(1)?;
    narrow(axis: isize, start: usize, len: usize) => (axis, start, len), z.narrow(0, 0, 1)?, z.get(0)?;
    get(indices: impl Indices + Clone) => (indices.clone()), z.get(1)?.imag(), -1.0;
    flip<Form>(axes: impl AxisList<Form>) => (axes.listed().as_ref()), z.flip(0)?.get(0)?, z.get(1)?;
    roll(shift: isize, axis: isize) => (shift, axis), z.roll(1, 0)?, z.flip(0)?;
    diagonal() => (), z.diagonal()?.real(), Tensor::from([1.0, 4.0]);
    trace() => (), z.trace()?, Complex::new(5.0, 1.0)?;
    sum<Form>(axes: impl AxisList<Form>) => (axes.listed().as_ref()), z.sum([0, 1])?, 8.0;
    mean<Form>(axes: impl AxisList<Form>) => (axes.listed().as_ref()), z.mean([0, 1])?, 2.0;
    cumsum(axis: isize) => (axis), z.cumsum(0)?.get(1)?, z.sum(0)?;
}

impl<T: Float> Complex<T> {
    fn joined(
        parts: &[impl Borrow<Self>],
        join: impl Fn(&[&Tensor<T>]) -> Result<Tensor<T>>,
    ) -> Result<Self> {
        let (re, im): (Vec<_>, Vec<_>) = parts.iter().map(|z| (&z.borrow().re, &z.borrow().im)).unzip();
        Ok(Self { re: join(&re)?, im: join(&im)? })
    }

    /// As [`Tensor::concatenate`].
    ///
    #[doc = example!(Complex::concatenate(&[&z, &z], 0)?.sum_all(), 16.0)]
    ///
    /// # Errors
    /// As for that method.
    #[doc(alias = "cat")]
    pub fn concatenate(parts: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        Self::joined(parts, |parts| Tensor::concatenate(parts, axis))
    }

    /// As [`Tensor::stack`].
    ///
    #[doc = example!(Complex::stack(&[z.get(0)?, z.get(1)?], 0)?, &z)]
    ///
    /// # Errors
    /// As for that method.
    pub fn stack(parts: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        Self::joined(parts, |parts| Tensor::stack(parts, axis))
    }
}

impl<T: Float> From<Tensor<T>> for Complex<T> {
    fn from(re: Tensor<T>) -> Self {
        Self { im: re.zeros_like(), re }
    }
}

impl<T: Float> fmt::Debug for Complex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Complex").field("re", &self.re).field("im", &self.im).finish()
    }
}

impl<T: Float> fmt::Display for Complex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.re, f)?;
        f.write_str(if self.re.rank() > 1 { "\n+ i ×\n" } else { " + i × " })?;
        fmt::Display::fmt(&self.im, f)
    }
}
