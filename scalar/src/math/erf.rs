//! The error function and the normal distribution.

use super::coefficients::{ERF, ERF_TAIL, ERFC, ERFINV_LONG, ERFINV_LONG_LOW, EXP, NDTR};
use super::exp::{gaussian, one_less_exp, reduce};
use super::log::long_log;
use super::{by_width, exact_product, exact_sum, k, ordered_sum, patch, split_horner};
use crate::lanes::Lanes;

#[inline(always)]
pub fn erf<V: Lanes>(x: V) -> V {
    // From here on the result rounds to 1.
    let size = by_width::<V>(4.0, 6.0).less_or(x.abs());
    let near = ERF.at(size * size).mul_add(size, size);
    let far = one_less_exp(ERF_TAIL.at(size - k(1.0)));
    V::select(size.lt(k(1.0)), near, far) | x.sign_bit()
}

/// `erfc(a) = e^(-a²) (1 + f) / (1 + 2a)`, on `f64` lanes. Each factor is a leading term and a small one, and
/// only the last addition rounds at the size of the result.
#[inline(always)]
pub fn erfc<V: Lanes>(x: V) -> V {
    // From here on the tail rounds to 0.
    let size = k::<V>(27.3).less_or(x.abs());
    let u = size / (size + k(4.0));
    let f = split_horner(ERFC, u - k(0.5)) * u;
    let (square, square_low) = exact_product(size, size);
    let (exponent, r) = reduce(-square, V::exponent_offset());
    let curve = EXP.at(r) * (r * r);
    let grown = r + (-square_low).mul_add(r + curve + k(1.0), curve);
    let (bottom, bottom_low) = sum_with_error(size + size, k(1.0));
    let q = k::<V>(1.0) / bottom;
    let q_error = (-q).mul_add(bottom_low, (-q).mul_add(bottom, k(1.0)));
    let rest = grown + (f + q_error).mul_add(grown, q_error.mul_add(f, f + q_error));
    // The exponent is so far from the end of `scale`'s range that a factor down to 1 / 100 is rounded once too.
    let tail = q.mul_add(rest, q).scale(exponent);
    V::select(x.lt(k(0.0)), k::<V>(2.0) - tail, tail)
}

/// The correctly rounded `erfinv`, on `f64` lanes. `pxfm` serves for the tails, and for the one result in 250 whose
/// estimate is too near a tie.
#[inline(always)]
pub fn erfinv<V: Lanes>(x: V) -> V {
    let (high, low) = long_erfinv(x);
    let doubt = high * k(ERFINV_ERROR);
    let (above, below) = (high + (low + doubt), high + (low - doubt));
    let is_central = x.abs().lt(k(0.99)) & (k::<V>(1e-150).lt(x.abs()) | x.eq(k(0.0)));
    patch(!(is_central & above.eq(below)), above | x.sign_bit(), x, pxfm::f_erfinv)
}

/// Four times the greatest relative error of [`long_erfinv`] on 200,000 random arguments.
const ERFINV_ERROR: f64 = 1.0 / (1u64 << 62) as f64;

/// `erfinv(x)` as a sum of two floats, for `x` up to 0.99 in size.
#[inline(always)]
fn long_erfinv<V: Lanes>(x: V) -> (V, V) {
    let (square, square_low) = exact_product(x, x);
    let (rest, rest_low) = ordered_sum(k(1.0), -square);
    let (log, log_low) = long_log(rest);
    let (t, t_low) = exact_sum(k(-2.0), -log);
    let (t, t_low) = exact_sum(t, t_low - (log_low + (rest_low - square_low) / rest));
    // Only the first terms are large enough for their rounding to count.
    let mut degree = ERFINV_LONG_LOW.len();
    let (mut sum, mut low) = (split_horner(&ERFINV_LONG[degree..], t), k::<V>(0.0));
    while degree > 0 {
        degree -= 1;
        let (product, product_low) = exact_product(sum, t);
        let (next, lost) = exact_sum(k(ERFINV_LONG[degree]), product);
        (sum, low) =
            (next, low.mul_add(t, sum.mul_add(t_low, k(ERFINV_LONG_LOW[degree])) + (product_low + lost)));
    }
    let (high, high_low) = exact_product(x, sum);
    (high, x.mul_add(low, high_low))
}

/// The tail beyond `a` is `e^(-a² / 2) P(t) / (a + 4)`, with `t = a / (a + 4) - 1 / 2`.
#[inline(always)]
pub fn ndtr<V: Lanes>(x: V) -> V {
    // From here on the tail rounds to 0.
    let size = by_width::<V>(15.0, 39.0).less_or(x.abs());
    let (sum, lost) = sum_with_error(size, k(4.0));
    let inverse = k::<V>(1.0) / sum;
    // One step of refinement takes back the roundings of `sum` and of each quotient.
    let over_sum = |top: V| {
        let guess = top * inverse;
        (-guess).mul_add(lost, (-guess).mul_add(sum, top)).mul_add(inverse, guess)
    };
    let tail = over_sum(NDTR.at(over_sum(size) - k(0.5))) * gaussian(x, k(0.5));
    V::select(x.lt(k(0.0)), tail, k::<V>(1.0) - tail)
}

/// `a + b` and its rounding error, for numbers that are not negative.
#[inline(always)]
fn sum_with_error<V: Lanes>(a: V, b: V) -> (V, V) {
    ordered_sum(b.greater_or(a), b.less_or(a))
}
