//! The table of scalar operations: their names, operands and types.

use std::fmt;

use crate::DType;

/// The element types that an operation takes.
#[derive(Clone, Copy)]
enum Domain {
    Any,
    Number,
    Float,
    Integer,
    Bits,
    Word,
}

macro_rules! operations {
    ($($(#[$doc:meta])+ $variant:ident $name:literal $arity:literal $domain:ident;)*) => {
        /// An operation on single elements.
        ///
        /// Operands share one type, which is also the result's unless a variant says otherwise.
        /// Integers wrap. `f16` and `bf16` are computed in `f32` and rounded.
        ///
        /// An `f32` error is the greatest distance from the true value over every `f32`, or for two operands
        /// over twenty million pairs. Tests hold each such function of `f64` to one float away from the
        /// correctly rounded result, but two for `Erfc`, `Lgamma` and `BesselI0e`, and three for `BesselI1e`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $($(#[$doc])+ $variant,)*
            /// The value in another type, as [`Scalar::convert`](crate::Scalar::convert) gives it.
            Convert(DType),
            /// The same bits as another type of the same size, `bool` aside. Every NaN reads as one NaN.
            Bitcast(DType),
        }

        impl Op {
            /// Every operation that has no parameter.
            pub const PLAIN: &[Self] = &[$(Self::$variant),*];

            #[inline(always)]
            const fn row(self) -> (&'static str, usize, Domain) {
                match self {
                    $(Self::$variant => ($name, $arity, Domain::$domain),)*
                    Self::Convert(_) => ("convert", 1, Domain::Any),
                    Self::Bitcast(_) => ("bitcast", 1, Domain::Number),
                }
            }
        }
    };
}

operations! {
    /// `-x`.
    Neg "neg" 1 Number;
    /// `|x|`.
    Abs "abs" 1 Number;
    /// -1, 0 or 1. A float's zero or NaN is kept.
    Sign "sign" 1 Number;
    /// `Max` with `+0.0`. Its derivative at zero is 0, where that of `Max` is a half.
    Relu "relu" 1 Float;
    /// Rounds down.
    Floor "floor" 1 Float;
    /// Rounds up.
    Ceil "ceil" 1 Float;
    /// Rounds toward zero.
    Trunc "trunc" 1 Float;
    /// Rounds to nearest, ties to even.
    RoundEven "round_even" 1 Float;
    /// Rounds to nearest, ties away from zero.
    RoundAway "round_away" 1 Float;
    /// The square root, correctly rounded.
    Sqrt "sqrt" 1 Float;
    /// `1 / sqrt(x)`. `f32` error: 1.5 ULP.
    Rsqrt "rsqrt" 1 Float;
    /// The cube root. `f32` error: 0.51 ULP.
    Cbrt "cbrt" 1 Float;
    /// `e^x`. `f32` error: 0.93 ULP.
    Exp "exp" 1 Float;
    /// `2^x`. `f32` error: 0.93 ULP.
    Exp2 "exp2" 1 Float;
    /// `e^x - 1`. `f32` error: 1.34 ULP.
    Expm1 "expm1" 1 Float;
    /// The natural logarithm. `f32` error: 0.92 ULP.
    Log "log" 1 Float;
    /// The logarithm to base 2. `f32` error: 0.51 ULP.
    Log2 "log2" 1 Float;
    /// The logarithm to base 10. `f32` error: 0.51 ULP.
    Log10 "log10" 1 Float;
    /// `log(1 + x)`. `f32` error: 0.92 ULP.
    Log1p "log1p" 1 Float;
    /// The sine. `f32` error: 1.18 ULP.
    Sin "sin" 1 Float;
    /// The cosine. `f32` error: 1.19 ULP.
    Cos "cos" 1 Float;
    /// The tangent. `f32` error: 0.51 ULP.
    Tan "tan" 1 Float;
    /// The inverse sine. `f32` error: 0.51 ULP.
    Asin "asin" 1 Float;
    /// The inverse cosine. `f32` error: 0.51 ULP.
    Acos "acos" 1 Float;
    /// The inverse tangent. `f32` error: 0.51 ULP.
    Atan "atan" 1 Float;
    /// The hyperbolic sine. `f32` error: 0.51 ULP.
    Sinh "sinh" 1 Float;
    /// The hyperbolic cosine. `f32` error: 0.51 ULP.
    Cosh "cosh" 1 Float;
    /// The hyperbolic tangent. `f32` error: 1.23 ULP.
    Tanh "tanh" 1 Float;
    /// The inverse hyperbolic sine. `f32` error: 0.51 ULP.
    Asinh "asinh" 1 Float;
    /// The inverse hyperbolic cosine. `f32` error: 0.51 ULP.
    Acosh "acosh" 1 Float;
    /// The inverse hyperbolic tangent. `f32` error: 0.51 ULP.
    Atanh "atanh" 1 Float;
    /// `1 / (1 + e^-x)`. `f32` error: 1.49 ULP.
    Sigmoid "sigmoid" 1 Float;
    /// The error function. `f32` error: 1.19 ULP.
    Erf "erf" 1 Float;
    /// `1 - erf(x)`. `f32` error: 0.51 ULP.
    Erfc "erfc" 1 Float;
    /// The inverse of the error function. `f32` error: 0.51 ULP.
    ErfInv "erf_inv" 1 Float;
    /// The standard normal distribution's share below `x`. `f32` error: 4 ULP.
    Ndtr "ndtr" 1 Float;
    /// The logarithm of the gamma function's magnitude. `f32` error: 0.51 ULP.
    Lgamma "lgamma" 1 Float;
    /// The derivative of `lgamma`. `f32` error: 0.51 ULP.
    Digamma "digamma" 1 Float;
    /// `e^-|x|` times the modified Bessel function of order 0. `f32` error: 0.51 ULP.
    BesselI0e "bessel_i0e" 1 Float;
    /// `e^-|x|` times the modified Bessel function of order 1. `f32` error: 0.51 ULP.
    BesselI1e "bessel_i1e" 1 Float;
    /// Flips every bit; logical not on `bool`.
    Not "not" 1 Bits;
    /// The number of set bits.
    CountOnes "count_ones" 1 Integer;
    /// The number of clear bits above the highest set one.
    LeadingZeros "leading_zeros" 1 Integer;
    /// The number of clear bits below the lowest set one.
    TrailingZeros "trailing_zeros" 1 Integer;
    /// `x + y`.
    Add "add" 2 Number;
    /// `x - y`.
    Sub "sub" 2 Number;
    /// `x * y`.
    Mul "mul" 2 Number;
    /// `x / y`. Integers round toward zero; `x / 0` has every bit set, and `MIN / -1` is `MIN`.
    Div "div" 2 Number;
    /// `x * y` with strong zeros: where that is NaN and an operand is zero, it is `+0.0`. Derivatives multiply
    /// so, because what has no effect must add nothing, even beside an infinity.
    StrongMul "strong_mul" 2 Float;
    /// `x / y` with strong zeros: where that is NaN, and `x` is zero or `y` infinite, it is `+0.0`.
    StrongDiv "strong_div" 2 Float;
    /// `e^(-x² y)` for a positive `y`, with the exponent not rounded. `f32` error: 1.5 ULP.
    Gaussian "gaussian" 2 Float;
    /// The remainder with the sign of `x`. For integers `x % 0` is `x`, and `MIN % -1` is 0.
    Rem "rem" 2 Number;
    /// The lesser operand. NaN wins, and `-0.0 < +0.0`.
    Min "min" 2 Any;
    /// The greater operand. NaN wins, and `-0.0 < +0.0`.
    Max "max" 2 Any;
    /// `x^y`, with the special cases of C's `pow`. `f32` error: 1.07 ULP.
    Pow "pow" 2 Float;
    /// The angle of the point whose ordinate is the first operand and whose abscissa is the second.
    /// `f32` error: 0.51 ULP.
    Atan2 "atan2" 2 Float;
    /// Bitwise and.
    And "and" 2 Bits;
    /// Bitwise or.
    Or "or" 2 Bits;
    /// Bitwise exclusive or.
    Xor "xor" 2 Bits;
    /// `x << y`. The count is unsigned; from the type's width up the result is 0.
    ShiftLeft "shift_left" 2 Integer;
    /// `x >> y`, filling with zeros. From the type's width up the result is 0.
    ShiftRightLogical "shift_right_logical" 2 Integer;
    /// `x >> y`, filling with the top bit. From the type's width up only the fill is left.
    ShiftRightArithmetic "shift_right_arithmetic" 2 Integer;
    /// `x == y`, as `bool`.
    Eq "eq" 2 Any;
    /// `x != y`, as `bool`.
    Ne "ne" 2 Any;
    /// `x < y`, as `bool`.
    Lt "lt" 2 Any;
    /// `x <= y`, as `bool`.
    Le "le" 2 Any;
    /// 64 random bits from a `u64` key and a `u64` counter, by Threefry-2x32 with 20 rounds.
    Threefry "threefry" 2 Word;
    /// `if condition { x } else { y }`. The first operand is `bool`.
    Select "select" 3 Any;
    /// `x * y + z`, rounded once: a step of a matrix product.
    MulAdd "mul_add" 3 Float;
}

impl Op {
    /// The name in printed programs and errors.
    pub const fn name(self) -> &'static str {
        self.row().0
    }

    /// The number of operands.
    #[inline]
    pub const fn arity(self) -> usize {
        self.row().1
    }

    /// The types of its operands when it works on `dtype`, which all but a condition have.
    pub fn operand_types(self, dtype: DType) -> impl ExactSizeIterator<Item = DType> + Clone {
        [self.first_type(dtype), dtype, dtype].into_iter().take(self.arity())
    }

    #[inline(always)]
    pub(crate) fn first_type(self, dtype: DType) -> DType {
        if matches!(self, Self::Select) { DType::Bool } else { dtype }
    }

    /// Whether the result is a `bool` that compares two operands.
    #[inline]
    pub const fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }

    /// For an operation with strong zeros, the ordinary one. They agree wherever that is not NaN.
    #[inline]
    pub const fn ieee(self) -> Option<Self> {
        match self {
            Self::StrongMul => Some(Self::Mul),
            Self::StrongDiv => Some(Self::Div),
            _ => None,
        }
    }

    /// The type of the result, or `None` if the operation does not take such operands.
    #[inline(always)]
    pub fn result(self, operands: &[DType]) -> Option<DType> {
        let (_, arity, domain) = self.row();
        let dtype = match *operands {
            [x] if arity == 1 => x,
            [x, y] if arity == 2 && x == y => x,
            [x, y, z] if arity == 3 && [x, y] == [self.first_type(z), z] => z,
            _ => return None,
        };
        let takes = match domain {
            Domain::Any => true,
            Domain::Number => dtype != DType::Bool,
            Domain::Float => dtype.is_float(),
            Domain::Integer => dtype.is_integer(),
            Domain::Bits => !dtype.is_float(),
            Domain::Word => dtype == DType::U64,
        };
        match self {
            _ if !takes => None,
            Self::Convert(to) => Some(to),
            Self::Bitcast(to) => (to.size() == dtype.size() && to != DType::Bool).then_some(to),
            _ if self.is_comparison() => Some(DType::Bool),
            _ => Some(dtype),
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Convert(to) | Self::Bitcast(to) => write!(f, "{}[{to}]", self.name()),
            _ => f.pad(self.name()),
        }
    }
}

/// An associative operation that reductions, cumulative operations and scatters combine with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Monoid {
    /// Addition, of numbers.
    Sum,
    /// Multiplication, of numbers.
    Product,
    /// [`Op::Min`]. On `bool` it is "all".
    Min,
    /// [`Op::Max`]. On `bool` it is "any".
    Max,
}

impl Monoid {
    /// The operation that combines two elements.
    pub const fn op(self) -> Op {
        match self {
            Self::Sum => Op::Add,
            Self::Product => Op::Mul,
            Self::Min => Op::Min,
            Self::Max => Op::Max,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> crate::Scalar {
        match self {
            Self::Sum => crate::Scalar::zero(dtype),
            Self::Product => crate::Scalar::one(dtype),
            Self::Min => crate::Scalar::highest(dtype),
            Self::Max => crate::Scalar::lowest(dtype),
        }
    }
}
