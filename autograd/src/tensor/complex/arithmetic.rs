//! Operators and elementary functions. A branch cut is NumPy's, and the sign of a zero picks its side.

use std::ops;

use abaca_program::Emit;
use abaca_program::complex::Number;
use abaca_program::lower::{expand_dims, integer_pow};
use abaca_scalar::Op;

use super::{Complex, Results, example, lowered};
use crate::error::OrPanic;
use crate::{AnyTensor, Error, Float, Operand, Result, Tensor};

/// What can stand beside a [`Complex`]: another, a real tensor, a reference to either, or a real number.
pub trait ComplexOperand<T> {
    /// The real parts, and the imaginary ones if it is complex.
    #[doc(hidden)]
    fn into_parts(self) -> (AnyTensor, Option<AnyTensor>);
}

macro_rules! operands {
    ($($t:ty: |$x:ident| $parts:expr;)*) => {$(
        impl<T: Float> ComplexOperand<T> for $t {
            fn into_parts(self) -> (AnyTensor, Option<AnyTensor>) {
                let $x = self;
                $parts
            }
        }
    )*};
}

operands! {
    Complex<T>: |z| (z.re.any, Some(z.im.any));
    &Complex<T>: |z| z.clone().into_parts();
    Tensor<T>: |x| (x.any, None);
    &Tensor<T>: |x| (x.any.clone(), None);
    f64: |x| (Operand::<T>::operand(x, T::DTYPE).into_owned(), None);
}

fn binary(op: Op, operands: [(AnyTensor, Option<AnyTensor>); 2]) -> Result<Results> {
    let shape = operands[0]
        .0
        .shape()
        .broadcast(operands[1].0.shape())
        .map_err(|error| Error::shapes(op.name(), error))?;
    let parts =
        lowered(op.name(), &[], &operands.each_ref().map(|(re, im)| (re, im.as_ref())), &|c, operands| {
            let mut stretched = |z: &Number| {
                let z = expand_dims(c, z, &Vec::from_iter(0..shape.rank() - c.shape(z).rank()))?;
                c.broadcast(&z, &shape)
            };
            let (x, y) = (stretched(&operands[0])?, stretched(&operands[1])?);
            Ok(vec![c.map(op, &[&x, &y])?])
        })?;
    Ok(Results(parts.into_iter()))
}

macro_rules! operators {
    ($($trait:ident $method:ident $fallible:ident $expected:expr;)*) => {$(
        impl<T: Float> Complex<T> {
            #[doc = concat!("The operator of `", stringify!($trait), "`, with an error where that panics.")]
            ///
            #[doc = example!(z.$fallible(2.0)?.real(), $expected)]
            ///
            /// # Errors
            /// If the shapes do not broadcast.
            pub fn $fallible(&self, other: impl ComplexOperand<T>) -> Result<Self> {
                Ok(binary(Op::$trait, [self.into_parts(), other.into_parts()])?.complex())
            }
        }
        operators!(@each $trait $method $fallible: Complex<T>, &Complex<T>);
    )*};
    (@each $trait:ident $method:ident $fallible:ident: $($t:ty),*) => {$(
        impl<T: Float, R: ComplexOperand<T>> ops::$trait<R> for $t {
            type Output = Complex<T>;

            #[track_caller]
            fn $method(self, other: R) -> Complex<T> {
                self.$fallible(other).or_panic()
            }
        }

        impl<T: Float> ops::$trait<$t> for f64 {
            type Output = Complex<T>;

            #[track_caller]
            fn $method(self, other: $t) -> Complex<T> {
                binary(Op::$trait, [ComplexOperand::<T>::into_parts(self), other.into_parts()]).or_panic().complex()
            }
        }
    )*};
}

operators! {
    Add add try_add (z.real() + 2.0);
    Sub sub try_sub (z.real() - 2.0);
    Mul mul try_mul (z.real() * 2.0);
    Div div try_div (z.real() / 2.0);
}

impl<T: Float> ops::Neg for &Complex<T> {
    type Output = Complex<T>;

    fn neg(self) -> Complex<T> {
        Complex { re: -&self.re, im: -&self.im }
    }
}

impl<T: Float> ops::Neg for Complex<T> {
    type Output = Self;

    fn neg(self) -> Self {
        Self { re: -self.re, im: -self.im }
    }
}

macro_rules! functions {
    ($($name:ident $op:ident $($alias:literal)*: $what:literal, $found:expr, $expected:expr;)*) => {
        impl<T: Float> Complex<T> {$(
            #[doc = concat!($what, " of each element.")]
            ///
            #[doc = example!($found, $expected)]
            $(#[doc(alias = $alias)])*
            #[track_caller]
            pub fn $name(&self) -> Self {
                self.unary(Op::$op).complex()
            }
        )*}
    };
}

functions! {
    sign Sign "sgn": "The phase, `z / |z|` or zero,", z.sign() * z.abs(), &z;
    sqrt Sqrt: "The square root with no negative real part", z.sqrt() * z.sqrt(), &z;
    exp Exp: "The exponential", z.exp().abs(), z.real().exp();
    expm1 Expm1: "`e^z - 1`", z.expm1() + 1.0, z.exp();
    log Log: "The principal logarithm", z.log().exp(), &z;
    log1p Log1p: "`log(1 + z)`", z.log1p().expm1(), &z;
    sin Sin: "The sine", z.sin(), z.tan() * z.cos();
    cos Cos: "The cosine", z.cos(), (&z * Complex::i()).cosh();
    tan Tan: "The tangent", z.tan(), z.sin() / z.cos();
    sinh Sinh: "The hyperbolic sine", z.sinh() + z.cosh(), z.exp();
    cosh Cosh: "The hyperbolic cosine", z.cosh() - z.sinh(), (-&z).exp();
    tanh Tanh: "The hyperbolic tangent", z.tanh(), z.sinh() / z.cosh();
    asin Asin "arcsin": "The inverse sine", z.asin().sin(), &z;
    acos Acos "arccos": "The inverse cosine", z.acos().cos(), &z;
    atan Atan "arctan": "The inverse tangent", (&z / 2.0).atan().tan(), &z / 2.0;
    asinh Asinh "arcsinh": "The inverse hyperbolic sine", z.asinh().sinh(), &z;
    acosh Acosh "arccosh": "The inverse hyperbolic cosine", z.acosh().cosh(), &z;
    atanh Atanh "arctanh": "The inverse hyperbolic tangent", z.atanh().tanh(), &z;
}

impl<T: Float> Complex<T> {
    #[track_caller]
    fn unary(&self, op: Op) -> Results {
        self.lowered(op.name(), &[], &|c, z| Ok(vec![c.map(op, &[&z[0]])?])).or_panic()
    }

    /// The magnitudes, with no overflow or underflow on the way. The derivative at zero is zero.
    ///
    #[doc = example!(z.abs().square(), (&z * z.conj()).real())]
    #[doc(alias = "absolute")]
    #[track_caller]
    pub fn abs(&self) -> Tensor<T> {
        self.unary(Op::Abs).real()
    }

    /// The angles, from -π to π.
    ///
    #[doc = example!(z.angle(), z.log().imag())]
    #[doc(alias = "arg")]
    #[track_caller]
    pub fn angle(&self) -> Tensor<T> {
        self.im.as_any().zip(Op::Atan2, self.re.as_any()).map(Tensor::wrap).or_panic()
    }

    /// `e^(exponent · log z)`.
    ///
    #[doc = example!(z.pow(0.5)?, z.sqrt())]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "power")]
    pub fn pow(&self, exponent: impl ComplexOperand<T>) -> Result<Self> {
        Ok(binary(Op::Pow, [self.into_parts(), exponent.into_parts()])?.complex())
    }

    /// A whole power, by multiplying.
    ///
    #[doc = example!(z.powi(-2)? * &z * &z, 1.0)]
    ///
    /// # Errors
    /// If memory runs out.
    pub fn powi(&self, exponent: i32) -> Result<Self> {
        let mut parts = self.lowered("powi", &[exponent as u64], &|c, z| {
            let power = integer_pow(c, &z[0], exponent.into())?;
            Ok(vec![c.parts(power)?.into()])
        })?;
        Ok(parts.complex())
    }

    /// Where the elements are equal.
    ///
    #[doc = example!(z.equal(3.0)?.astype::<f64>().sum_all(), 1.0)]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "eq")]
    pub fn equal(&self, other: impl ComplexOperand<T>) -> Result<Tensor<bool>> {
        Ok(binary(Op::Eq, [self.into_parts(), other.into_parts()])?.real())
    }
}
