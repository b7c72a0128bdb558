//! The forward rule of each elementwise operation.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, PI};

use abaca_scalar::{DType, Op};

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
        Sqrt => t / (y + y),
        Rsqrt => t * (-0.5 * y * y * y),
        Cbrt => t / (3.0 * y * y),
        Exp => t * y,
        Exp2 => t * (y * LN_2),
        Expm1 => t * (y + 1.0),
        Log => t / x,
        Log2 => t / (x * LN_2),
        Log10 => t / (x * LN_10),
        Log1p => t / (x + 1.0),
        Sin => t * x.map(Cos),
        Cos => -(t * x.map(Sin)),
        Tan => t * (1.0 + y * y),
        Asin => t * ((1.0 - x) * (1.0 + x)).map(Rsqrt),
        Acos => -(t * ((1.0 - x) * (1.0 + x)).map(Rsqrt)),
        Atan => t / (1.0 + x * x),
        Sinh => t * x.map(Cosh),
        Cosh => t * x.map(Sinh),
        Tanh => t * (1.0 - y * y),
        Asinh => t * (x * x + 1.0).map(Rsqrt),
        Acosh => t * ((x - 1.0) * (x + 1.0)).map(Rsqrt),
        Atanh => t / ((1.0 - x) * (1.0 + x)),
        Sigmoid => t * (y * (1.0 - y)),
        Erf => t * (FRAC_2_SQRT_PI * (-(x * x)).map(Exp)),
        Erfc => t * (-FRAC_2_SQRT_PI * (-(x * x)).map(Exp)),
        ErfInv => t * ((y * y).map(Exp) * FRAC_2_SQRT_PI.recip()),
        Lgamma => t * x.map(Digamma),
        Digamma => t * trigamma(x),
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
        Mul if x.atom == y.atom && tx.map(|t| t.atom) == ty.map(|t| t.atom) => tx.map(|t| t * x * 2.0),
        Mul => plus(tx.map(|t| t * y), ty.map(|t| t * x)),
        Div => minus(tx, ty.map(|t| t * r)).map(|t| t / y),
        Rem => minus(tx, ty.map(|t| t * ((x - r) / y).map(RoundEven))),
        Min => plus(tx.map(|t| t * share(x.below(y))), ty.map(|t| t * share(y.below(x)))),
        Max => plus(tx.map(|t| t * share(x.above(y))), ty.map(|t| t * share(y.above(x)))),
        Pow => plus(
            tx.map(|t| t * power_slope(x, y)),
            ty.map(|t| t * (r * x.equals(0.0).select(x.number(1.0), x).map(Log))),
        ),
        Atan2 => minus(tx.map(|t| t * y), ty.map(|t| t * x)).map(|t| t / (x * x + y * y)),
        _ => None,
    }
}

/// `y * x^(y - 1)`, which is 0 and not NaN where both are 0.
fn power_slope<'f>(x: Term<'f>, y: Term<'f>) -> Term<'f> {
    let exponent = match y.atom {
        Atom::Literal(value) if value.to::<bool>() => y - 1.0,
        _ => (x.equals(0.0) & y.equals(0.0)).select(y.number(1.0), y - 1.0),
    };
    y * x.zip(Op::Pow, exponent)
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
    // The unused side must stay finite, or its derivative would be NaN.
    let sine = (PI * reflected.select(x - x.map(Op::RoundEven), 0.5)).map(Op::Sin);
    reflected.select(PI * PI / (sine * sine) - sum, sum).map(Op::Convert(dtype))
}
