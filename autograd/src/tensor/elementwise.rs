//! Functions of each element.

use std::borrow::Cow;

use abaca_program::lower::integer_pow;
use abaca_scalar::{Element, Op};

use super::operators::{binary, select, zip};
use super::{Float, Integer, Number, Operand, Tensor};
use crate::error::OrPanic;
use crate::{AnyTensor, Result, Tensors};

macro_rules! unary {
    ($($kind:ident { $($name:ident $op:ident),* $(,)? })*) => {$(
        impl<T: $kind> Tensor<T> {$(
            #[doc = concat!("[`Op::", stringify!($op), "`] of each element.")]
            #[inline]
            #[track_caller]
            pub fn $name(&self) -> Self {
                Self::wrap(self.any.map(Op::$op).or_panic())
            }
        )*}
    )*};
}

unary! {
    Number { abs Abs, sign Sign }
    Integer { count_ones CountOnes, leading_zeros LeadingZeros, trailing_zeros TrailingZeros }
    Float {
        floor Floor, ceil Ceil, trunc Trunc, round RoundEven, round_away RoundAway,
        sqrt Sqrt, rsqrt Rsqrt, cbrt Cbrt,
        exp Exp, exp2 Exp2, expm1 Expm1, log Log, log2 Log2, log10 Log10, log1p Log1p,
        sin Sin, cos Cos, tan Tan, asin Asin, acos Acos, atan Atan,
        sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh, atanh Atanh,
        sigmoid Sigmoid, erf Erf, erfc Erfc, erfinv ErfInv, ndtr Ndtr, lgamma Lgamma, digamma Digamma,
    }
}

macro_rules! binary {
    ($($(#[$doc:meta])+ $kind:ident: $name:ident -> $result:ty = |$x:ident, $y:ident| $op:ident($left:ident, $right:ident);)*) => {$(
        impl<T: $kind> Tensor<T> {
            $(#[$doc])+
            ///
            /// # Errors
            /// If the shapes do not broadcast.
            #[inline]
            pub fn $name(&self, other: impl Operand<T>) -> Result<Tensor<$result>> {
                let ($x, $y) = (self, other);
                zip::<T, $result>(Op::$op, $left, $right)
            }
        }
    )*};
}

binary! {
    /// `self == other` for each element.
    Element: equal -> bool = |x, y| Eq(x, y);
    /// `self != other` for each element.
    Element: not_equal -> bool = |x, y| Ne(x, y);
    /// `self < other` for each element.
    Element: less -> bool = |x, y| Lt(x, y);
    /// `self <= other` for each element.
    Element: less_equal -> bool = |x, y| Le(x, y);
    /// `self > other` for each element.
    Element: greater -> bool = |x, y| Lt(y, x);
    /// `self >= other` for each element.
    Element: greater_equal -> bool = |x, y| Le(y, x);
    /// The lesser of each pair. NaN wins, and equal elements share the gradient.
    Element: minimum -> T = |x, y| Min(x, y);
    /// The greater of each pair. NaN wins, and equal elements share the gradient.
    Element: maximum -> T = |x, y| Max(x, y);
    /// Each element to the power `other`.
    Float: pow -> T = |x, y| Pow(x, y);
    /// The angle of each point whose ordinate is in `self` and whose abscissa is in `other`.
    Float: atan2 -> T = |x, y| Atan2(x, y);
}

impl Tensor<bool> {
    /// NumPy's `where`: `yes` where this mask holds, and `no` elsewhere. Both are computed whole;
    /// [`cond`](crate::cond) computes one.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn select<T: Element>(&self, yes: impl Operand<T>, no: impl Operand<T>) -> Result<Tensor<T>> {
        select(&self.any, yes.operand(T::DTYPE), no.operand(T::DTYPE)).map(Tensor::wrap)
    }
}

impl<T: Element> Tensor<T> {
    /// Each element, moved into `low..=high`.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn clip(&self, low: impl Operand<T>, high: impl Operand<T>) -> Result<Self> {
        zip::<T, T>(Op::Min, self.maximum(low)?, high)
    }
}

impl<T: Number> Tensor<T> {
    /// Each element times itself.
    #[track_caller]
    pub fn square(&self) -> Self {
        self * self
    }

    /// The same bits as another type of the same size. Every NaN reads as one NaN.
    ///
    /// # Errors
    /// If the sizes differ.
    pub fn bitcast<U: Number>(&self) -> Result<Tensor<U>> {
        self.any.map(Op::Bitcast(U::DTYPE)).map(Tensor::wrap)
    }

    /// Each element to a whole power, by repeated squaring.
    ///
    /// # Errors
    /// If an integer is raised to a negative power.
    pub fn powi(&self, exponent: i32) -> Result<Self> {
        integer_pow(&mut Tensors, &self.any, exponent.into()).map(Self::wrap)
    }

    /// The quotient rounded down, as Python's `//` gives it.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn floor_divide(&self, other: impl Operand<T>) -> Result<Self> {
        floor_divide(&self.any, &other.operand(T::DTYPE)).map(Self::wrap)
    }

    /// The remainder with the sign of `other`, as Python's `%` gives it.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn remainder(&self, other: impl Operand<T>) -> Result<Self> {
        let divisor = other.operand(T::DTYPE);
        let (rest, is_short) = truncated_remainder(&self.any, &divisor)?;
        select(&is_short, Cow::Owned(rest.zip(Op::Add, &*divisor)?), Cow::Owned(rest)).map(Self::wrap)
    }
}

/// Rust's remainder, and where its sign is not the divisor's.
fn truncated_remainder(x: &AnyTensor, y: &AnyTensor) -> Result<(AnyTensor, AnyTensor)> {
    let rest = x.zip(Op::Rem, y)?;
    let signs_differ = rest.zip(Op::Lt, 0.0)?.into_zip(Op::Ne, y.zip(Op::Lt, 0.0)?)?;
    let is_short = signs_differ.into_zip(Op::And, rest.zip(Op::Ne, 0.0)?)?;
    Ok((rest, is_short))
}

fn floor_divide(x: &AnyTensor, y: &AnyTensor) -> Result<AnyTensor> {
    let (rest, is_short) = truncated_remainder(x, y)?;
    let mut quotient = x.zip(Op::Div, y)?;
    if x.dtype().is_float() {
        // Without its remainder the quotient is whole but for rounding. With none, as for a divisor of 0, it stands.
        let whole =
            x.zip(Op::Sub, &rest)?.into_zip(Op::Div, y)?.into_zip(Op::Sub, is_short.convert(x.dtype())?)?;
        quotient = select(&rest.zip(Op::Eq, &rest)?, Cow::Owned(whole), Cow::Owned(quotient))?;
        return quotient.into_map(Op::RoundEven);
    }
    binary(Op::Sub, Cow::Owned(quotient), Cow::Owned(is_short.convert(x.dtype())?))
}

impl<T: Float> Tensor<T> {
    /// `1 / x` for each element.
    #[track_caller]
    pub fn reciprocal(&self) -> Self {
        zip::<T, T>(Op::Div, 1.0, self).or_panic()
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn is_nan(&self) -> Tensor<bool> {
        self.not_equal(self).or_panic()
    }

    /// Whether each element is infinite.
    #[track_caller]
    pub fn is_infinite(&self) -> Tensor<bool> {
        self.abs().equal(f64::INFINITY).or_panic()
    }

    /// Whether each element is neither infinite nor NaN.
    #[track_caller]
    pub fn is_finite(&self) -> Tensor<bool> {
        self.abs().less(f64::INFINITY).or_panic()
    }

    /// Whether every element is within `absolute + relative * |other|` of `other`'s.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or a function is being recorded.
    pub fn allclose(&self, other: &Self, relative: f64, absolute: f64) -> Result<bool> {
        let (x, y) = (self.astype::<f64>(), other.astype::<f64>());
        let is_near = x.try_sub(&y)?.abs().less_equal(y.abs() * relative + absolute)? & y.is_finite();
        (is_near | x.equal(&y)?).all_true()
    }
}

impl<T: Integer> Tensor<T> {
    /// Each element's bits, turned toward the top by `count` modulo their number.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn rotate_left(&self, count: impl Operand<T>) -> Result<Self> {
        let width = 8.0 * T::DTYPE.size() as f64;
        let up = count.operand(T::DTYPE).zip(Op::And, width - 1.0)?;
        let down = up.map(Op::Neg)?.into_zip(Op::Add, width)?;
        self.any
            .zip(Op::ShiftLeft, up)?
            .into_zip(Op::Or, self.any.zip(Op::ShiftRightLogical, down)?)
            .map(Self::wrap)
    }

    /// Each element's bits, turned toward the bottom by `count` modulo their number.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn rotate_right(&self, count: impl Operand<T>) -> Result<Self> {
        self.rotate_left(Self::wrap(count.operand(T::DTYPE).map(Op::Neg)?))
    }
}

impl<T: Float> Tensor<T> {
    /// The logarithm of each element to `base`.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn log_base(&self, base: impl Operand<T>) -> Result<Self> {
        self.log().try_div(Self::wrap(base.operand(T::DTYPE).map(Op::Log)?))
    }
}
