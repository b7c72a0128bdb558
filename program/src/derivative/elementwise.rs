//! The forward rule of each elementwise operation.
//!
//! A tangent meets its coefficient through `times` and `over`, so a zero on either side gives zero. No
//! coefficient overflows or cancels where the derivative does not.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG10_E, PI};

use abaca_scalar::{DType, Op, Scalar};

use crate::formula::Term;
use crate::{Atom, Builder, Emit, List, Result};

/// The tangent of a map's result, or `None` if it is zero.
pub(super) fn tangent(
    b: &mut Builder,
    op: Op,
    operands: &[Atom],
    result: Atom,
    tangents: &[Option<Atom>],
) -> Result<Option<Atom>> {
    let tangent = b.formula(|f| {
        let xs: List<_> = operands.iter().map(|&x| f.term(x)).collect();
        let ts: List<_> = tangents.iter().map(|t| t.map(|t| f.term(t))).collect();
        let tangent = match (&xs[..], &ts[..]) {
            (&[x], &[Some(t)]) => unary(op, x, f.term(result), t),
            (&[x, y], &[tx, ty]) => binary(op, x, y, f.term(result), tx, ty),
            (&[x, y, _], &[tx, ty, tz]) if op == Op::MulAdd => {
                [tx.map(|t| t.times(y)), ty.map(|t| t.times(x)), tz]
                    .into_iter()
                    .flatten()
                    .reduce(|sum, t| sum + t)
            }
            (&[condition, x, _], &[_, tx, ty]) => {
                Some(condition.select(tx.unwrap_or(x.number(0.0)), ty.unwrap_or(x.number(0.0))))
            }
            _ => None,
        };
        tangent.map(|t| t.atom)
    })?;
    tangent.map(|t| b.broadcast(&t, &b.shape(&result))).transpose()
}

fn unary<'f>(op: Op, x: Term<'f>, y: Term<'f>, t: Term<'f>) -> Option<Term<'f>> {
    use Op::*;
    Some(match op {
        Neg => -t,
        Abs => t * x.below(0.0).select(x.number(-1.0), 1.0),
        // It reads the result, which the next layer tapes anyway.
        Relu => y.number(0.0).zip(Lt, y).select(t, 0.0),
        Sqrt => t.over(y + y),
        Rsqrt => t.times(-0.5 * y * y * y),
        Cbrt => t.over(3.0 * y * y),
        Exp => t.times(y),
        Exp2 => t.times(y * LN_2),
        Expm1 => t.times(x.map(Exp)),
        Log => t.over(x),
        Log2 => t.over(x * LN_2),
        Log10 => t.times(LOG10_E / x),
        Log1p => t.over(x + 1.0),
        Sin => t.times(x.map(Cos)),
        Cos => -t.times(x.map(Sin)),
        Tan => t.times(1.0 + y * y),
        Asin => t.times(((1.0 - x) * (1.0 + x)).map(Rsqrt)),
        Acos => -t.times(((1.0 - x) * (1.0 + x)).map(Rsqrt)),
        Atan => t.times(angle_slopes(x, x.number(1.0))[0]),
        Sinh => t.times(x.map(Cosh)),
        Cosh => t.times(x.map(Sinh)),
        Tanh => t.times(1.0 - y * y),
        Asinh => {
            let ([p, q], scale) = scaled_down(x, x.number(1.0));
            t.times((p * p + q * q).map(Rsqrt).over(scale))
        }
        Acosh => t.over((x - 1.0).map(Sqrt) * (x + 1.0).map(Sqrt)),
        Atanh => t.over((1.0 - x) * (1.0 + x)),
        Sigmoid => t.times(y * (1.0 - y)),
        Erf => t.times(FRAC_2_SQRT_PI * x.zip(Gaussian, 1.0)),
        Erfc => t.times(-FRAC_2_SQRT_PI * x.zip(Gaussian, 1.0)),
        Ndtr => t.times(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0 * x.zip(Gaussian, 0.5)),
        ErfInv => t.times(inverse_erf_slope(x, y)),
        Lgamma => t.times(x.map(Digamma)),
        Digamma => t.times(trigamma(x)),
        BesselI0e => t.times(x.map(BesselI1e) - x.map(Sign) * y),
        BesselI1e => {
            // Near zero `i1e(x) / x` is `e^-|x| / 2` to the last digit.
            let is_small = x.map(Abs).below(1e-8);
            let ratio = is_small.select(0.5 * (-x.map(Abs)).map(Exp), y / is_small.select(x.number(1.0), x));
            t.times(x.map(BesselI0e) - x.map(Sign) * y - ratio)
        }
        Convert(to) if to.is_float() => t.map(op),
        // Constant between its steps, or not a function of real numbers.
        _ => return None,
    })
}

fn binary<'f>(
    op: Op,
    x: Term<'f>,
    y: Term<'f>,
    r: Term<'f>,
    tx: Option<Term<'f>>,
    ty: Option<Term<'f>>,
) -> Option<Term<'f>> {
    use Op::*;
    let plus = |p: Option<Term<'f>>, q| p.zip(q).map(|(p, q)| p + q).or(p).or(q);
    let minus = |p: Option<Term<'f>>, q: Option<Term<'f>>| match (p, q) {
        (Some(p), Some(q)) => Some(p - q),
        _ => p.or_else(|| q.map(|q| -q)),
    };
    // Equal operands share the derivative.
    let share = |wins: Term<'f>| wins.select(x.number(1.0), x.equals(y).select(x.number(0.5), 0.0));
    match op {
        Add => plus(tx, ty),
        Sub => minus(tx, ty),
        Mul | StrongMul if x.atom == y.atom && tx.map(|t| t.atom) == ty.map(|t| t.atom) => {
            tx.map(|t| t.times(x) * 2.0)
        }
        Mul | StrongMul => plus(tx.map(|t| t.times(y)), ty.map(|t| t.times(x))),
        Div | StrongDiv => minus(tx, ty.map(|t| t.times(r))).map(|t| t.over(y)),
        Rem => minus(tx, ty.map(|t| t.times(((x - r) / y).map(RoundEven)))),
        Min => plus(tx.map(|t| t.times(share(x.below(y)))), ty.map(|t| t.times(share(y.below(x))))),
        Max => plus(tx.map(|t| t.times(share(x.above(y)))), ty.map(|t| t.times(share(y.above(x))))),
        Pow => plus(
            tx.map(|t| t.times(power_slope(x, y, r))),
            ty.map(|t| t.times(r.times(x.equals(0.0).select(x.number(1.0), x).map(Log)))),
        ),
        Gaussian => {
            plus(tx.map(|t| t.times(r.times(x) * (y * -2.0))), ty.map(|t| -t.times(r.times(x).times(x))))
        }
        Atan2 => {
            let [by_x, by_y] = angle_slopes(x, y);
            minus(tx.map(|t| t.times(by_x)), ty.map(|t| t.times(by_y)))
        }
        _ => None,
    }
}

/// Two numbers over the greater of their magnitudes, and that. Their squares then stay in range.
fn scaled_down<'f>(x: Term<'f>, y: Term<'f>) -> ([Term<'f>; 2], Term<'f>) {
    let scale = x.map(Op::Abs).zip(Op::Max, y.map(Op::Abs)).constant();
    ([x.over(scale), y.over(scale)], scale)
}

/// `y / (x² + y²)` and `x / (x² + y²)`.
fn angle_slopes<'f>(x: Term<'f>, y: Term<'f>) -> [Term<'f>; 2] {
    let ([p, q], scale) = scaled_down(x, y);
    let squares = p * p + q * q;
    [q, p].map(|part| part.over(squares).over(scale))
}

/// `y * x^(y - 1)`, given `r = x^y`.
fn power_slope<'f>(x: Term<'f>, y: Term<'f>, r: Term<'f>) -> Term<'f> {
    let slope = x.zip(Op::Pow, y - 1.0).times(y);
    let is_exact = |value: Scalar| {
        let one = Scalar::one(value.dtype());
        Op::Add.apply(&[Op::Sub.apply(&[value, one]), one]) == value
    };
    if matches!(y.atom, Atom::Literal(value) if is_exact(value)) {
        return slope;
    }
    // The power magnifies a rounding of `y - 1`, so `r / x` is better wherever `r` has all its digits.
    let least = if x.dtype() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let size = r.map(Op::Abs);
    let is_rounded = (y - 1.0 + 1.0).zip(Op::Ne, y);
    (is_rounded & size.above(least) & size.below(f64::INFINITY)).select(r.over(x).times(y), slope)
}

/// `√π / 2 e^(y²)` for `y = erfinv(x)`. The exponential magnifies the rounding of `y`, which one step of
/// Newton's method finds.
fn inverse_erf_slope<'f>(x: Term<'f>, y: Term<'f>) -> Term<'f> {
    let slope = FRAC_2_SQRT_PI.recip() / y.zip(Op::Gaussian, 1.0);
    let size = y.map(Op::Abs);
    let lost = (size.map(Op::Erfc) - (1.0 - x.map(Op::Abs))).times(slope);
    slope * (1.0 + 2.0 * lost.times(size)).constant()
}

/// The derivative of `digamma`: a recurrence, then the asymptotic series, reflected below one half.
pub fn trigamma(x: Term<'_>) -> Term<'_> {
    const STEPS: u8 = 12;
    const BERNOULLI: [f64; 7] =
        [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0];
    let dtype = x.dtype();
    let x = x.map(Op::Convert(DType::F64));
    let reflected = x.below(0.5);
    let z = reflected.select(1.0 - x, x);
    let w = 1.0 / (z + f64::from(STEPS));
    let series = BERNOULLI.iter().rev().fold(x.number(0.0), |sum, &b| (sum + b) * w * w);
    let sum = (0..STEPS)
        .rev()
        .map(|k| z + f64::from(k))
        .fold(w * (1.0 + 0.5 * w + series), |sum, z| sum + 1.0 / (z * z));
    let sine = (PI * (x - x.map(Op::RoundEven))).map(Op::Sin);
    reflected.select(PI * PI / (sine * sine) - sum, sum).map(Op::Convert(dtype))
}
