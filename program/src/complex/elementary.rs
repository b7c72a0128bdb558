//! Functions of one or two complex numbers. No step overflows or cancels where the result does not, and the sign of a zero
//! picks the side of a branch cut (Kahan, 1987).

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};
use std::sync::Arc;

use abaca_scalar::{DType, Op};

use super::{Number, unsupported};
use crate::error::ensure;
use crate::formula::Term;
use crate::{Atom, Builder, CallKind, CustomRule, Emit, Mode, Primitive, Result};

/// A real and an imaginary part.
type Pair<'f> = [Term<'f>; 2];
/// From some terms to others.
type Formula<'a> = &'a dyn for<'f> Fn(&[Term<'f>]) -> Vec<Term<'f>>;

fn times<'f>([a, b]: Pair<'f>, [c, d]: Pair<'f>) -> Pair<'f> {
    [a.times(c) - b.times(d), a.times(d) + b.times(c)]
}

/// By Smith's method, which divides through by the larger part of the divisor.
fn over<'f>([a, b]: Pair<'f>, [c, d]: Pair<'f>) -> Pair<'f> {
    let is_steep = c.map(Op::Abs).below(d.map(Op::Abs));
    let [a, b, c, d] = [(b, a), (-a, b), (d, c), (-c, d)].map(|(turned, kept)| is_steep.select(turned, kept));
    let ratio = d.over(c);
    let size = c + d.times(ratio);
    [(a + b.times(ratio)) / size, (b - a.times(ratio)) / size]
}

fn inverse(z: Pair<'_>) -> Pair<'_> {
    over([z[0].number(1.0), z[0].number(0.0)], z)
}

fn scaled(z: Pair<'_>, factor: f64) -> Pair<'_> {
    z.map(|part| part * factor)
}

fn plus([x, y]: Pair<'_>, real: f64) -> Pair<'_> {
    [x + real, y]
}

/// `iz`, and `z / i`.
fn turned([x, y]: Pair<'_>) -> Pair<'_> {
    [-y, x]
}

fn turned_back([x, y]: Pair<'_>) -> Pair<'_> {
    [y, -x]
}

/// A power of two keeps the squares in range, at no rounding.
fn magnitude([x, y]: Pair<'_>) -> Term<'_> {
    let (far, shift) = if x.dtype() == DType::F64 { (1e140, 2f64.powi(600)) } else { (1e14, 2f64.powi(90)) };
    let [a, b] = [x, y].map(|part| part.map(Op::Abs));
    let (is_large, is_small) = ((a + b).above(far), (a + b).below(1.0 / far));
    let [scale, back] = [1.0 / shift, shift]
        .map(|down| is_large.select(x.number(down), is_small.select(x.number(1.0 / down), 1.0)));
    let [p, q] = [a * scale, b * scale];
    (a.equals(f64::INFINITY) | b.equals(f64::INFINITY))
        .select(x.number(f64::INFINITY), (p * p + q * q).map(Op::Sqrt) * back)
}

fn sqrt([x, y]: Pair<'_>) -> Pair<'_> {
    // A large number is quartered, so that its magnitude does not overflow.
    let root = (x.map(Op::Abs) + y.map(Op::Abs)).above(1e30).select(x.number(2.0), 1.0);
    let small = [x / (root * root), y / (root * root)];
    let larger = ((small[0].map(Op::Abs) + magnitude(small)) * 0.5).map(Op::Sqrt) * root;
    let (smaller, is_below) = (y.over(larger + larger), (y + 1.0 / y).below(0.0));
    let is_left = x.below(0.0) | y.map(Op::Abs).equals(f64::INFINITY);
    let across = y.map(Op::Abs).equals(f64::INFINITY).select(larger, is_below.select(-smaller, smaller));
    [
        is_left.select(across, larger),
        is_left.select(is_below.select(-larger, larger), y.equals(0.0).select(y, smaller)),
    ]
}

fn exp([x, y]: Pair<'_>) -> Pair<'_> {
    [Op::Cos, Op::Sin].map(|op| x.map(Op::Exp).times(y.map(op)))
}

/// `excess` is `|z|² - 1`, which serves near the unit circle.
fn log_with<'f>(z: Pair<'f>, excess: Term<'f>) -> Pair<'f> {
    let is_near = excess.above(-0.5) & excess.below(2.0);
    [is_near.select(0.5 * excess.map(Op::Log1p), magnitude(z).map(Op::Log)), z[1].zip(Op::Atan2, z[0])]
}

fn log(z: Pair<'_>) -> Pair<'_> {
    let [larger, smaller] = [Op::Max, Op::Min].map(|op| z[0].map(Op::Abs).zip(op, z[1].map(Op::Abs)));
    log_with(z, (larger - 1.0) * (larger + 1.0) + smaller * smaller)
}

fn log1p([x, y]: Pair<'_>) -> Pair<'_> {
    log_with([x + 1.0, y], x * (x + 2.0) + y * y)
}

fn sinh([x, y]: Pair<'_>) -> Pair<'_> {
    [x.map(Op::Sinh).times(y.map(Op::Cos)), x.map(Op::Cosh).times(y.map(Op::Sin))]
}

fn cosh([x, y]: Pair<'_>) -> Pair<'_> {
    [x.map(Op::Cosh).times(y.map(Op::Cos)), x.map(Op::Sinh).times(y.map(Op::Sin))]
}

fn tanh([x, y]: Pair<'_>) -> Pair<'_> {
    let (t, [c, s]) = (x.map(Op::Tanh), [Op::Cos, Op::Sin].map(|op| y.map(op) / x.map(Op::Cosh)));
    [t, s * c].map(|part| part / (t * t + c * c))
}

/// `√(1 - z)` and `√(1 + z)`, of which the inverse sine and cosine are made.
fn roots([x, y]: Pair<'_>) -> [Pair<'_>; 2] {
    [sqrt([1.0 - x, -y]), sqrt([1.0 + x, y])]
}

fn asin(z: Pair<'_>) -> Pair<'_> {
    let [[a, b], [c, d]] = roots(z);
    [z[0].zip(Op::Atan2, a * c - b * d), (a * d - b * c).map(Op::Asinh)]
}

fn atanh([x, y]: Pair<'_>) -> Pair<'_> {
    let (up, down) = (log1p([x, y]), log1p([-x, -y]));
    [0, 1].map(|part| (up[part] - down[part]) * 0.5)
}

/// The value of a function that [`has_value`].
fn value(op: Op, z: Pair<'_>) -> Pair<'_> {
    let [x, y] = z;
    match op {
        Op::Sqrt => sqrt(z),
        Op::Rsqrt => inverse(sqrt(z)),
        Op::Exp => exp(z),
        Op::Exp2 => exp(scaled(z, LN_2)),
        Op::Expm1 => {
            let half = (y * 0.5).map(Op::Sin);
            [x.map(Op::Expm1) * y.map(Op::Cos) - 2.0 * half * half, exp(z)[1]]
        }
        Op::Log => log(z),
        Op::Log2 => scaled(log(z), LOG2_E),
        Op::Log10 => scaled(log(z), LOG10_E),
        Op::Log1p => log1p(z),
        Op::Sinh => sinh(z),
        Op::Cosh => cosh(z),
        Op::Tanh => tanh(z),
        Op::Sin => turned_back(sinh(turned(z))),
        Op::Cos => cosh(turned(z)),
        Op::Tan => turned_back(tanh(turned(z))),
        Op::Sigmoid => inverse(plus(exp([-x, -y]), 1.0)),
        Op::Asin => asin(z),
        Op::Asinh => turned(asin(turned_back(z))),
        Op::Acos => {
            let [[a, b], [c, d]] = roots(z);
            [2.0 * a.zip(Op::Atan2, c), (b * c - a * d).map(Op::Asinh)]
        }
        Op::Acosh => {
            let ([a, b], [c, d]) = (sqrt(plus(z, -1.0)), sqrt(plus(z, 1.0)));
            [(a * c + b * d).map(Op::Asinh), 2.0 * b.zip(Op::Atan2, c)]
        }
        Op::Atanh => atanh(z),
        _ => turned_back(atanh(turned(z))),
    }
}

fn has_value(op: Op) -> bool {
    use Op::*;
    matches!(op, Sqrt | Rsqrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Sigmoid)
        || matches!(op, Sin | Cos | Tan | Sinh | Cosh | Tanh | Asin | Acos | Atan | Asinh | Acosh | Atanh)
}

/// The derivative at `z`, where the value is `w`. There is none here for a formula that has no branch and no scale.
fn slope<'f>(op: Op, z: Pair<'f>, w: Pair<'f>) -> Option<Pair<'f>> {
    let one_less = |[x, y]: Pair<'f>| [1.0 - x, -y];
    Some(match op {
        Op::Sqrt => scaled(inverse(w), 0.5),
        Op::Rsqrt => scaled(over(w, z), -0.5),
        Op::Log => inverse(z),
        Op::Log2 => scaled(inverse(z), LOG2_E),
        Op::Log10 => scaled(inverse(z), LOG10_E),
        Op::Log1p => inverse(plus(z, 1.0)),
        Op::Tanh => one_less(times(w, w)),
        Op::Tan => plus(times(w, w), 1.0),
        Op::Sigmoid => times(w, one_less(w)),
        Op::Asin => inverse(cosh(turned(w))),
        Op::Acos => inverse(turned(sinh(turned(w)))),
        Op::Asinh => inverse(cosh(w)),
        Op::Acosh => inverse(sinh(w)),
        Op::Atanh => inverse(times(one_less(z), plus(z, 1.0))),
        Op::Atan => inverse(times(one_less(turned(z)), plus(turned(z), 1.0))),
        _ => return None,
    })
}

/// Calls `value` on two arrays of one type. `tangent` takes them, the results and their tangents.
fn with_rule(
    b: &mut Builder,
    name: &str,
    z: [Atom; 2],
    value: Formula<'_>,
    tangent: Formula<'_>,
) -> Result<Vec<Atom>> {
    let ty = b.type_of(&z[0]);
    let program = |inputs: usize, formula: Formula<'_>| {
        Builder::build(&vec![ty.clone(); inputs], |b, inputs| {
            b.formula(|f| {
                formula(&Vec::from_iter(inputs.iter().map(|&x| f.term(x)))).iter().map(|y| y.atom).collect()
            })
        })
    };
    let body = program(2, value)?;
    let program = program(4 + body.outputs().len(), tangent)?.pruned()?;
    let rule = CustomRule { name: name.into(), mode: Mode::Forward, program, constants: 0 };
    Ok(b.apply(Primitive::Call { body, kind: CallKind::Custom(Arc::new(rule)) }, &z)?.to_vec())
}

/// `√(x² + y²)` of two arrays of one type, with no overflow or underflow on the way. Its derivative at the origin is zero.
///
/// # Errors
/// If they are not both `f32` or both `f64`, or their shapes differ.
pub fn hypot(b: &mut Builder, x: Atom, y: Atom) -> Result<Atom> {
    check_type(b, "hypot", x)?;
    let tangent: Formula<'_> =
        &|all| vec![all[3].times(all[0].over(all[2])) + all[4].times(all[1].over(all[2]))];
    Ok(with_rule(b, "hypot", [x, y], &|z| vec![magnitude([z[0], z[1]])], tangent)?[0])
}

fn check_type(b: &Builder, operation: &str, part: Atom) -> Result<()> {
    ensure!(types: matches!(b.dtype(&part), DType::F32 | DType::F64), operation, "it takes f32 or f64");
    Ok(())
}

pub(super) fn unary(b: &mut Builder, op: Op, z: [Atom; 2]) -> Result<Number> {
    check_type(b, op.name(), z[0])?;
    if matches!(op, Op::Abs | Op::Sign) {
        let size = hypot(b, z[0], z[1])?;
        let sign = |b: &mut Builder| b.formula(|f| z.map(|part| f.term(part).over(f.term(size)).atom).into());
        return if op == Op::Abs { Ok(size.into()) } else { sign(b) };
    }
    if !has_value(op) {
        return Err(unsupported(op.name()));
    }
    if matches!(op, Op::Exp | Op::Exp2 | Op::Expm1 | Op::Sin | Op::Cos | Op::Sinh | Op::Cosh) {
        return b.formula(|f| value(op, z.map(|part| f.term(part))).map(|part| part.atom).into());
    }
    let tangent: Formula<'_> = &|all| {
        let slope = slope(op, [all[0], all[1]], [all[2], all[3]])
            .expect("the other functions are differentiated as written");
        times([all[4], all[5]], slope).into()
    };
    let parts = with_rule(b, op.name(), z, &|z| value(op, [z[0], z[1]]).into(), tangent)?;
    Ok([parts[0], parts[1]].into())
}

/// Comparisons go by the real parts, and then by the imaginary ones.
pub(super) fn binary(b: &mut Builder, op: Op, z: [Atom; 2], w: [Atom; 2]) -> Result<Number> {
    check_type(b, op.name(), z[0])?;
    let logarithm = if op == Op::Pow { unary(b, Op::Log, z)? } else { z.into() };
    let result = b.formula(|f| {
        let [z, w, logarithm] =
            [z, w, [logarithm.re, logarithm.im.unwrap_or(z[1])]].map(|parts| parts.map(|part| f.term(part)));
        let [same_re, same_im] = [0, 1].map(|part| z[part].equals(w[part]));
        Some(match op {
            Op::Div => over(z, w).map(|part| part.atom).into(),
            Op::Pow => exp(times(w, logarithm)).map(|part| part.atom).into(),
            Op::Eq => (same_re & same_im).atom.into(),
            Op::Ne => (same_re & same_im).map(Op::Not).atom.into(),
            Op::Lt | Op::Le => same_re.select(z[1].zip(op, w[1]), z[0].zip(op, w[0])).atom.into(),
            _ => return None,
        })
    })?;
    result.ok_or_else(|| unsupported(op.name()))
}
