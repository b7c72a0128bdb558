//! Functions of each element.

use std::borrow::Cow;

use abaca_program::lower::integer_pow;
use abaca_scalar::{Element, Op};

use super::operators::{binary, select, zip};
use super::{Float, Integer, Number, Operand, Tensor};
use crate::error::OrPanic;
use crate::example::example;
use crate::{AnyTensor, Result, Tensors};

/// A row has the method, its operation, its other names, and an example.
macro_rules! unary {
    ($($kind:ident {
        $($name:ident $op:ident $($alias:literal)*: $input:tt $relation:tt $expected:tt;)*
    })*) => {$(
        impl<T: $kind> Tensor<T> {$(
            #[doc = concat!("[`Op::", stringify!($op), "`] of each element.")]
            ///
            #[doc = example!($input.[$name ()] $relation $expected)]
            $(#[doc(alias = $alias)])*
            #[inline]
            #[track_caller]
            pub fn $name(&self) -> Self {
                Self::wrap(self.any.map(Op::$op).or_panic())
            }
        )*}
    )*};
}

unary! {
    Number {
        abs Abs "absolute" "fabs": [-2, 3] == [2, 3];
        sign Sign "sgn": [-2, 0, 3] == [-1, 0, 1];
    }
    Integer {
        count_ones CountOnes "bitwise_count": [7u8, 8] == [3, 1];
        leading_zeros LeadingZeros: [1u8, 128] == [7, 0];
        trailing_zeros TrailingZeros: [1u8, 8] == [0, 3];
    }
    Float {
        floor Floor: [-1.5, 1.5] == [-2.0, 1.0];
        ceil Ceil: [-1.5, 1.5] == [-1.0, 2.0];
        trunc Trunc "fix": [-1.5, 1.5] == [-1.0, 1.0];
        round RoundEven "around" "rint": [0.5, 1.5, 2.5] == [0.0, 2.0, 2.0];
        round_away RoundAway: [-0.5, 1.5, 2.5] == [-1.0, 2.0, 3.0];
        sqrt Sqrt: [4.0, 9.0] == [2.0, 3.0];
        rsqrt Rsqrt: [4.0, 16.0] == [0.5, 0.25];
        cbrt Cbrt: [-8.0, 27.0] ~ [-2.0, 3.0];
        exp Exp: [0.0, 1.0] ~ [1.0, 2.7183];
        exp2 Exp2: [-1.0, 3.0] ~ [0.5, 8.0];
        expm1 Expm1: [0.0, 1.0] ~ [0.0, 1.7183];
        log Log: [1.0, 2.0] ~ [0.0, 0.6931];
        log2 Log2: [0.5, 8.0] ~ [-1.0, 3.0];
        log10 Log10: [1.0, 1000.0] ~ [0.0, 3.0];
        log1p Log1p: [0.0, 1.0] ~ [0.0, 0.6931];
        sin Sin: [0.0, 1.0] ~ [0.0, 0.8415];
        cos Cos: [0.0, 1.0] ~ [1.0, 0.5403];
        tan Tan: [0.0, 1.0] ~ [0.0, 1.5574];
        asin Asin "arcsin": [0.0, 1.0] ~ [0.0, 1.5708];
        acos Acos "arccos": [0.0, 1.0] ~ [1.5708, 0.0];
        atan Atan "arctan": [0.0, 1.0] ~ [0.0, 0.7854];
        sinh Sinh: [0.0, 1.0] ~ [0.0, 1.1752];
        cosh Cosh: [0.0, 1.0] ~ [1.0, 1.5431];
        tanh Tanh: [0.0, 1.0] ~ [0.0, 0.7616];
        asinh Asinh "arcsinh": [0.0, 1.0] ~ [0.0, 0.8814];
        acosh Acosh "arccosh": [1.0, 2.0] ~ [0.0, 1.317];
        atanh Atanh "arctanh": [0.0, 0.5] ~ [0.0, 0.5493];
        sigmoid Sigmoid "expit": [0.0, 1.0] ~ [0.5, 0.7311];
        erf Erf: [0.0, 1.0] ~ [0.0, 0.8427];
        erfc Erfc: [0.0, 1.0] ~ [1.0, 0.1573];
        erfinv ErfInv: [0.0, 0.5] ~ [0.0, 0.4769];
        ndtr Ndtr: [0.0, 1.0] ~ [0.5, 0.8413];
        lgamma Lgamma "gammaln": [1.0, 4.0] ~ [0.0, 1.7918];
        digamma Digamma "psi": [1.0, 2.0] ~ [-0.5772, 0.4228];
        i0e BesselI0e "bessel_i0e": [0.0, 1.0] ~ [1.0, 0.4658];
        i1e BesselI1e "bessel_i1e": [0.0, 1.0] ~ [0.0, 0.2079];
    }
}

macro_rules! binary {
    ($(
        $(#[$doc:meta])+
        $kind:ident: $name:ident -> $result:ty = |$x:ident, $y:ident| $op:ident($left:ident, $right:ident),
        $input:tt $arguments:tt $relation:tt $expected:tt;
    )*) => {$(
        impl<T: $kind> Tensor<T> {
            $(#[$doc])+
            ///
            #[doc = example!($input.[$name $arguments?] $relation $expected)]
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
    #[doc(alias = "eq")]
    Element: equal -> bool = |x, y| Eq(x, y),
        [1, 2, 3] (2) == [false, true, false];
    /// `self != other` for each element.
    #[doc(alias = "ne")]
    Element: not_equal -> bool = |x, y| Ne(x, y),
        [1, 2, 3] (2) == [true, false, true];
    /// `self < other` for each element.
    #[doc(alias = "lt")]
    Element: less -> bool = |x, y| Lt(x, y),
        [1, 2, 3] (2) == [true, false, false];
    /// `self <= other` for each element.
    #[doc(alias = "le")]
    Element: less_equal -> bool = |x, y| Le(x, y),
        [1, 2, 3] (2) == [true, true, false];
    /// `self > other` for each element.
    #[doc(alias = "gt")]
    Element: greater -> bool = |x, y| Lt(y, x),
        [1, 2, 3] (2) == [false, false, true];
    /// `self >= other` for each element.
    #[doc(alias = "ge")]
    Element: greater_equal -> bool = |x, y| Le(y, x),
        [1, 2, 3] (2) == [false, true, true];
    /// The lesser of each pair. NaN wins, and equal elements share the gradient.
    #[doc(alias = "clamp_max")]
    Element: minimum -> T = |x, y| Min(x, y),
        [1, 2, 3] (2) == [1, 2, 2];
    /// The greater of each pair. NaN wins, and equal elements share the gradient.
    #[doc(alias = "clamp_min")]
    Element: maximum -> T = |x, y| Max(x, y),
        [1, 2, 3] (2) == [2, 2, 3];
    /// Each element to the power `other`.
    #[doc(alias("power", "float_power"))]
    Float: pow -> T = |x, y| Pow(x, y),
        [4.0, 9.0] (1.5) ~ [8.0, 27.0];
    /// The angle of each point whose ordinate is in `self` and whose abscissa is in `other`.
    #[doc(alias = "arctan2")]
    Float: atan2 -> T = |x, y| Atan2(x, y),
        [0.0, 1.0] (1.0) ~ [0.0, 0.7854];
}

impl Tensor<bool> {
    /// NumPy's `where`: `yes` where this mask holds, and `no` elsewhere. Both are computed whole;
    /// [`cond`](crate::cond) computes one.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([10, 20, 30]);
    /// assert_eq!(x.greater(15)?.select(&x, 0)?, Tensor::from([0, 20, 30]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias("where", "masked_fill"))]
    pub fn select<T: Element>(&self, yes: impl Operand<T>, no: impl Operand<T>) -> Result<Tensor<T>> {
        select(&self.any, yes.operand(T::DTYPE), no.operand(T::DTYPE)).map(Tensor::wrap)
    }
}

impl<T: Element> Tensor<T> {
    /// Each element, moved into `low..=high`.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([-5, 1, 5]).clip(0, 2)?, Tensor::from([0, 1, 2]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "clamp")]
    pub fn clip(&self, low: impl Operand<T>, high: impl Operand<T>) -> Result<Self> {
        zip::<T, T>(Op::Min, self.maximum(low)?, high)
    }
}

impl<T: Number> Tensor<T> {
    /// Each element times itself.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([-2, 3]).square(), Tensor::from([4, 9]));
    /// ```
    #[track_caller]
    pub fn square(&self) -> Self {
        self * self
    }

    /// The same bits as another type of the same size. Every NaN reads as one NaN.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1.0f32]).bitcast::<u32>()?, Tensor::from([0x3f80_0000]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the sizes differ.
    #[doc(alias = "view")]
    pub fn bitcast<U: Number>(&self) -> Result<Tensor<U>> {
        self.any.map(Op::Bitcast(U::DTYPE)).map(Tensor::wrap)
    }

    /// Each element to a whole power, by repeated squaring.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([2.0, 4.0]).powi(-2)?, Tensor::from([0.25, 0.0625]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an integer is raised to a negative power.
    #[doc(alias = "power")]
    pub fn powi(&self, exponent: i32) -> Result<Self> {
        integer_pow(&mut Tensors, &self.any, exponent.into()).map(Self::wrap)
    }

    /// The quotient rounded down, as Python's `//` gives it.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([-7, 7]).floor_divide(2)?, Tensor::from([-4, 3]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn floor_divide(&self, other: impl Operand<T>) -> Result<Self> {
        floor_divide(&self.any, &other.operand(T::DTYPE)).map(Self::wrap)
    }

    /// The remainder with the sign of `other`, as Python's `%` gives it.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([-7, 7]).remainder(3)?, Tensor::from([2, 1]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "mod")]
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
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([2.0, -4.0]).reciprocal(), Tensor::from([0.5, -0.25]));
    /// ```
    #[track_caller]
    pub fn reciprocal(&self) -> Self {
        zip::<T, T>(Op::Div, 1.0, self).or_panic()
    }

    /// Whether each element is NaN.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1.0, f64::NAN]).is_nan(), Tensor::from([false, true]));
    /// ```
    #[doc(alias = "isnan")]
    #[track_caller]
    pub fn is_nan(&self) -> Tensor<bool> {
        self.not_equal(self).or_panic()
    }

    /// Whether each element is infinite.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1.0, f64::INFINITY, f64::NAN]).is_infinite(), Tensor::from([false, true, false]));
    /// ```
    #[doc(alias = "isinf")]
    #[track_caller]
    pub fn is_infinite(&self) -> Tensor<bool> {
        self.abs().equal(f64::INFINITY).or_panic()
    }

    /// Whether each element is neither infinite nor NaN.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1.0, f64::INFINITY, f64::NAN]).is_finite(), Tensor::from([true, false, false]));
    /// ```
    #[doc(alias = "isfinite")]
    #[track_caller]
    pub fn is_finite(&self) -> Tensor<bool> {
        self.abs().less(f64::INFINITY).or_panic()
    }

    /// Whether every element is within `absolute + relative * |other|` of `other`'s.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let (x, y) = (Tensor::from([1.0, 2.0]), Tensor::from([1.0, 2.001]));
    /// assert!(x.allclose(&y, 0.0, 1e-2)?);
    /// assert!(!x.allclose(&y, 0.0, 1e-4)?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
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
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([0b1000_0001u8]).rotate_left(1)?, Tensor::from([0b0000_0011]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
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
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([0b1000_0001u8]).rotate_right(1)?, Tensor::from([0b1100_0000]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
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
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert!(Tensor::from([9.0, 81.0]).log_base(3.0)?.allclose(&Tensor::from([2.0, 4.0]), 0.0, 1e-4)?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "logn")]
    pub fn log_base(&self, base: impl Operand<T>) -> Result<Self> {
        self.log().try_div(Self::wrap(base.operand(T::DTYPE).map(Op::Log)?))
    }
}
