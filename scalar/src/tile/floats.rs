//! Which code computes each operation on floats.

use super::TileFn;
use super::loops::{OfLanes, Vectors, Widened, compiled, elements};
use crate::lanes::{Lanes, Real, Simd};
use crate::math::{bessel, erf, exp, gamma, hyperbolic, log, round, strong, trig, widened};
use crate::{DType, Op};

/// Defines `Function` as a closure over vectors.
macro_rules! of_lanes {
    (|$x:ident| $body:expr) => {
        of_lanes!(1, $x, _, _, $body)
    };
    (|$x:ident, $y:ident| $body:expr) => {
        of_lanes!(2, $x, $y, _, $body)
    };
    ($arity:literal, $x:pat, $y:pat, $z:pat, $body:expr) => {
        struct Function;
        impl OfLanes for Function {
            const ARITY: usize = $arity;
            #[inline(always)]
            fn apply<V: Lanes>($x: V, $y: V, $z: V) -> V {
                $body
            }
        }
    };
}

macro_rules! lane_code {
    ($($op:ident |$x:ident $(, $y:ident)?| $body:expr;)*) => {
        /// Applies `op` to vectors, if it has lane code for both widths. A unary one ignores `y`.
        #[inline(always)]
        pub fn on_lanes<V: Lanes>(op: Op, x: V, y: V) -> Option<V> {
            match op {
                $(Op::$op => {
                    let ($x, $($y,)? ..) = (x, y);
                    Some($body)
                })*
                _ => None,
            }
        }

        /// The operations that have one form for both widths.
        pub fn find<S: Simd, T: Real>(op: Op) -> Option<TileFn> {
            match op {
                $(Op::$op => {
                    of_lanes!(|$x $(, $y)?| $body);
                    Some(compiled::<S, Vectors<Function, T>>())
                })*
                Op::MulAdd => {
                    of_lanes!(3, x, y, z, x.mul_add(y, z));
                    Some(compiled::<S, Vectors<Function, T>>())
                }
                _ => comparison::<S, T>(op),
            }
        }
    };
}

lane_code! {
    Neg |x| -x;
    Abs |x| x.abs();
    Sign |x| round::sign(x);
    Relu |x| V::select(x.le(V::constant(0.0)), V::constant(0.0), x);
    Floor |x| round::floor(x);
    Ceil |x| round::ceil(x);
    Trunc |x| round::trunc(x);
    RoundEven |x| x.round_even();
    RoundAway |x| round::round_away(x);
    Sqrt |x| x.sqrt();
    Rsqrt |x| V::constant(1.0) / x.sqrt();
    Exp |x| exp::exp(x);
    Exp2 |x| exp::exp2(x);
    Expm1 |x| exp::expm1(x);
    Tanh |x| exp::tanh(x);
    Sigmoid |x| exp::sigmoid(x);
    Log |x| log::log(x);
    Log1p |x| log::log1p(x);
    Sin |x| trig::sin(x);
    Cos |x| trig::cos(x);
    Erf |x| erf::erf(x);
    Ndtr |x| erf::ndtr(x);
    Gaussian |x, y| exp::gaussian(x, y);
    StrongMul |x, y| strong::mul(x, y);
    StrongDiv |x, y| strong::div(x, y);
    Add |x, y| x + y;
    Sub |x, y| x - y;
    Mul |x, y| x * y;
    Div |x, y| x / y;
    Rem |x, y| round::remainder(x, y);
    Min |x, y| x.minimum(y);
    Max |x, y| x.maximum(y);
    Pow |x, y| log::pow(x, y);
}

fn comparison<S: Simd, T: Real>(op: Op) -> Option<TileFn> {
    Some(match op {
        Op::Eq => elements!(S, <T: Real>, |x: T, y: T| -> bool { x == y }),
        Op::Ne => elements!(S, <T: Real>, |x: T, y: T| -> bool { x != y }),
        Op::Lt => elements!(S, <T: Real>, |x: T, y: T| -> bool { x < y }),
        Op::Le => elements!(S, <T: Real>, |x: T, y: T| -> bool { x <= y }),
        _ => return None,
    })
}

macro_rules! double_code {
    (
        single { $($op:ident |$x:ident $(, $y:ident)?| $body:expr;)* }
        both { $($special:ident $function:path;)* }
    ) => {
        /// Applies `op` to vectors of `f64` that hold operands of type `dtype`, if that is how it is computed.
        #[inline(always)]
        pub fn on_double_lanes<V: Lanes<Elem = f64>>(op: Op, dtype: DType, x: V, y: V) -> Option<V> {
            match op {
                $(Op::$op if dtype == DType::F32 => {
                    let ($x, $($y,)? ..) = (x, y);
                    Some($body)
                })*
                $(Op::$special => Some($function(x)),)*
                _ => None,
            }
        }

        /// The operations on `f32` or `f64` that take `f64` lanes.
        pub fn find_double<S: Simd>(op: Op, dtype: DType) -> Option<TileFn> {
            match op {
                $(Op::$op if dtype == DType::F32 => {
                    of_lanes!(|$x $(, $y)?| $body);
                    Some(compiled::<S, Widened<Function>>())
                })*
                $(Op::$special => {
                    of_lanes!(|x| $function(x));
                    Some(match dtype {
                        DType::F32 => compiled::<S, Widened<Function>>(),
                        _ => compiled::<S, Vectors<Function, f64>>(),
                    })
                })*
                _ => None,
            }
        }
    };
}

double_code! {
    single {
        Cbrt |x| widened::cbrt(x);
        Log2 |x| widened::log2(x);
        Log10 |x| widened::log10(x);
        Tan |x| widened::tan(x);
        Asin |x| widened::asin(x);
        Acos |x| widened::acos(x);
        Atan |x| widened::atan(x);
        Atan2 |y, x| widened::atan2(y, x);
        ErfInv |x| widened::erfinv(x);
    }
    both {
        Sinh hyperbolic::sinh;
        Cosh hyperbolic::cosh;
        Asinh hyperbolic::asinh;
        Acosh hyperbolic::acosh;
        Atanh hyperbolic::atanh;
        Erfc erf::erfc;
        ErfInv erf::erfinv;
        Lgamma gamma::lgamma;
        Digamma gamma::digamma;
        BesselI0e bessel::i0e;
        BesselI1e bessel::i1e;
    }
}

/// The other operations on `f64`. `libm` runs the same steps on every CPU.
pub fn rare_f64(op: Op) -> Option<TileFn> {
    macro_rules! unary {
        ($function:path) => {
            elements!(serial, |x: f64| -> f64 { $function(x) })
        };
    }
    Some(match op {
        Op::Cbrt => unary!(libm::cbrt),
        Op::Log2 => unary!(libm::log2),
        Op::Log10 => unary!(libm::log10),
        Op::Tan => unary!(libm::tan),
        Op::Asin => unary!(libm::asin),
        Op::Acos => unary!(libm::acos),
        Op::Atan => unary!(libm::atan),
        Op::Atan2 => elements!(serial, |y: f64, x: f64| -> f64 { libm::atan2(y, x) }),
        _ => return None,
    })
}
