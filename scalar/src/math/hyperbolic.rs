//! The hyperbolic functions other than `tanh`, and their inverses, on `f64` lanes.

use super::exp::reduce;
use super::log::{rebuild, split};
use super::{exact_product, exact_sum, horner, k, ordered_sum};
use crate::lanes::{Lanes, Real};

/// `(cosh r - 1) / r²` and `(sinh r - r) / r³` in `r²`, by Taylor's series, for `|r| <= ln 2 / 2`.
const EVEN: &[f64] = &[
    1.0 / 2.0,
    1.0 / 24.0,
    1.0 / 720.0,
    1.0 / 40320.0,
    1.0 / 3628800.0,
    1.0 / 479001600.0,
    1.0 / 87178291200.0,
];
const ODD: &[f64] =
    &[1.0 / 6.0, 1.0 / 120.0, 1.0 / 5040.0, 1.0 / 362880.0, 1.0 / 39916800.0, 1.0 / 6227020800.0];
/// Below this an odd function rounds to its argument, and above its reciprocal a square swallows a 1.
const NEGLIGIBLE: f64 = 1e-9;

/// `(e^|x| + sign e^-|x|) / 2`. With `|x| = n ln 2 + r` it is a mix of `cosh r` and `sinh r`.
#[inline(always)]
fn mixed<V: Lanes>(x: V, sign: f64) -> V {
    // Half the result is built and then doubled, because `2^n` alone can overflow when it does not.
    let rounder = V::rounder() + k(V::Elem::BIAS as f64 - 2.0);
    let (exponent, r) = reduce(k::<V>(710.6).less_or(x.abs()), rounder);
    let large = exponent.shift_left(V::Elem::FRACTION_BITS);
    let small = k::<V>(sign / 16.0) / large.less_or(k(1e100));
    let ((of_cosh, lost), of_sinh, square) = (ordered_sum(large, small), large - small, r * r);
    let rest = (horner(ODD, square) * square * r).mul_add(of_sinh, lost);
    let rest = (horner(EVEN, square) * square).mul_add(of_cosh, rest);
    let (slope, slope_low) = exact_product(of_sinh, r);
    let (head, head_low) = ordered_sum(of_cosh, slope);
    (head + (rest + (head_low + slope_low))) * k(2.0)
}

#[inline(always)]
pub fn sinh<V: Lanes>(x: V) -> V {
    V::select(x.abs().lt(k(NEGLIGIBLE)), x, mixed(x, -1.0) | x.sign_bit())
}

#[inline(always)]
pub fn cosh<V: Lanes>(x: V) -> V {
    mixed(x, 1.0)
}

/// `log(x + √(x² + one))`, for a positive `x`. The argument of the logarithm is a sum of two floats.
#[inline(always)]
fn area<V: Lanes>(x: V, one: f64) -> V {
    let (square, square_low) = exact_product(x, x);
    let (under, lost) = exact_sum(square, k(one));
    let (under, under_low) = ordered_sum(under, lost + square_low);
    let root = under.sqrt();
    let root_low = ((-root).mul_add(root, under) + under_low) / (root + root);
    let (sum, sum_low) = exact_sum(x, root);
    let is_large = k::<V>(1.0 / NEGLIGIBLE).lt(x);
    let (n, f) = split(V::select(is_large, x, sum));
    let small = V::select(is_large, k(0.0), (sum_low + root_low) / sum);
    V::select(x.lt(k(f64::INFINITY)), rebuild(V::select(is_large, n + k(1.0), n), f, small), x)
}

#[inline(always)]
pub fn asinh<V: Lanes>(x: V) -> V {
    V::select(x.abs().lt(k(NEGLIGIBLE)), x, area(x.abs(), 1.0) | x.sign_bit())
}

#[inline(always)]
pub fn acosh<V: Lanes>(x: V) -> V {
    V::select(x.le(k(1.0)), V::select(x.eq(k(1.0)), k(0.0), k(f64::NAN)), area(x, -1.0))
}

/// `log((1 + x) / (1 - x)) / 2`, with the quotient's relative error added to its logarithm.
#[inline(always)]
pub fn atanh<V: Lanes>(x: V) -> V {
    let size = x.abs();
    let ((top, top_low), (bottom, bottom_low)) = (ordered_sum(k(1.0), size), ordered_sum(k(1.0), -size));
    let quotient = top / bottom;
    let residual = (-quotient).mul_add(bottom_low, (-quotient).mul_add(bottom, top) + top_low);
    let (n, f) = split(quotient);
    let beyond = V::select(size.eq(k(1.0)), k(f64::INFINITY), k(f64::NAN));
    let result = V::select(size.lt(k(1.0)), rebuild(n, f, residual / top) * k(0.5), beyond);
    V::select(size.lt(k(NEGLIGIBLE)), x, result | x.sign_bit())
}
