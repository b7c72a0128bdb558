//! Special functions that are formulas of the elementwise operations, and so are differentiated as written.

use abaca_scalar::{DType, Op};

use crate::formula::Term;

/// `B[2k] / (2k)!`, for the Bernoulli numbers from `k = 1`.
const EULER_MACLAURIN: [f64; 9] = [
    1.0 / 12.0,
    -1.0 / 720.0,
    1.0 / 30240.0,
    -1.0 / 1209600.0,
    1.0 / 47900160.0,
    -691.0 / 1307674368000.0,
    1.0 / 74724249600.0,
    -3617.0 / 10670622842880000.0,
    43867.0 / 5109094217170944000.0,
];
const DIRECT_TERMS: u8 = 12;

/// For a positive `q`: a few terms, and the Euler-Maclaurin formula for the rest.
fn positive_zeta<'f>(s: Term<'f>, q: Term<'f>) -> Term<'f> {
    let far = q + f64::from(DIRECT_TERMS);
    let (mut rising, mut series) = (s / far, far / (s - 1.0) + 0.5);
    for (k, &coefficient) in (1..).zip(&EULER_MACLAURIN) {
        series = series + coefficient * rising;
        rising = rising * ((s + f64::from(2 * k - 1)) / far) * ((s + f64::from(2 * k)) / far);
    }
    let tail = far.zip(Op::Pow, -s).times(series);
    (0..DIRECT_TERMS).rev().fold(tail, |sum, k| sum + (q + f64::from(k)).zip(Op::Pow, -s))
}

/// Hurwitz's `Σ (q + k)^-s`, for `s >= 1`. A negative `q` needs a whole `s`.
pub fn zeta<'f>(s: Term<'f>, q: Term<'f>) -> Term<'f> {
    let (dtype, [s, q]) = (q.dtype(), [s, q].map(|x| x.map(Op::Convert(DType::F64))));
    // The terms below zero are, but for their sign, a stretch of another such sum.
    let is_negative = q.below(0.0);
    let fraction = is_negative.select(q - q.map(Op::Floor), q);
    let [near, far] = [fraction, q].map(|end| positive_zeta(s, is_negative.select(1.0 - end, 1.0)));
    let below = q.number(-1.0).zip(Op::Pow, is_negative.select(s.constant(), 0.0)) * (near - far);
    let sum = positive_zeta(s, fraction) + is_negative.select(below, 0.0);
    s.below(1.0).select(q.number(f64::NAN), sum).map(Op::Convert(dtype))
}

/// The derivative of `digamma` of a whole order, which is not differentiated by.
pub fn polygamma<'f>(order: Term<'f>, x: Term<'f>) -> Term<'f> {
    let (dtype, [n, wide]) = (x.dtype(), [order.constant(), x].map(|x| x.map(Op::Convert(DType::F64))));
    let factor = -n.number(-1.0).zip(Op::Pow, n) * (n + 1.0).map(Op::Lgamma).map(Op::Exp).map(Op::RoundEven);
    let higher = factor * zeta(n.equals(0.0).select(n.number(2.0), n + 1.0), wide);
    n.equals(0.0).select(x.map(Op::Digamma), higher.map(Op::Convert(dtype)))
}
