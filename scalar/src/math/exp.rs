//! The exponential and the functions made of it.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{EXP, TANH};
use super::{by_width, exact_product, is_single, k, ln_2, ordered_sum};
use crate::lanes::{Lanes, Real};

/// A bound on arguments that keeps exponents within reach of `scale`. It is far past overflow and
/// underflow, because some CPUs take a slow path for results that only just round to zero.
#[inline(always)]
pub(super) fn limit<V: Lanes>() -> V {
    by_width(150.0, 1200.0)
}

#[inline(always)]
pub(super) fn clamp<V: Lanes>(x: V, low: V, high: V) -> V {
    high.less_or(low.greater_or(x))
}

/// Adding this rounds an exponent to an integer, and leaves it biased in the low bits.
#[inline(always)]
fn biased_rounder<V: Lanes>() -> V {
    V::rounder() + k(V::Elem::BIAS as f64)
}

/// Splits `x` into `n ln 2 + r`, with `|r| <= ln 2 / 2`, and gives `n + rounder` and `r`.
#[inline(always)]
pub(super) fn reduce<V: Lanes>(x: V, rounder: V) -> (V, V) {
    let rounded = x.mul_add(k(LOG2_E), rounder);
    let (n, (head, tail)) = (rounded - rounder, ln_2::<V>());
    (rounded, n.mul_add(-tail, n.mul_add(-head, x)))
}

/// `e^r`, for a reduced `r`.
#[inline(always)]
pub(super) fn near_one<V: Lanes>(r: V) -> V {
    EXP.at(r).mul_add(r, k(1.0)).mul_add(r, k(1.0))
}

/// `e^x` for `|x| <= limit()`.
#[inline(always)]
fn exp_in_range<V: Lanes>(x: V) -> V {
    let (exponent, r) = reduce(x, V::exponent_offset());
    near_one(r).scale(exponent)
}

/// `1 - e^x`, for an `x` under -1 whose exponential is a normal float.
#[inline(always)]
pub(super) fn one_less_exp<V: Lanes>(x: V) -> V {
    let (exponent, r) = reduce(x, biased_rounder());
    (-near_one(r)).mul_add(exponent.shift_left(V::Elem::FRACTION_BITS), k(1.0))
}

#[inline(always)]
pub fn exp<V: Lanes>(x: V) -> V {
    exp_in_range(clamp(x, -limit::<V>(), limit()))
}

/// `e^(-x² y)`. The exponent's rounding error would grow with the exponent, so it is kept apart.
#[inline(always)]
pub fn gaussian<V: Lanes>(x: V, y: V) -> V {
    let (square, square_error) = exact_product(x, x);
    let (power, power_error) = exact_product(square, y);
    // Past the limit the result is 0, and the errors may be NaN.
    let error = V::select(power.lt(limit()), square_error.mul_add(y, power_error), k(0.0));
    let (exponent, r) = reduce(-clamp(power, -limit::<V>(), limit()), V::exponent_offset());
    near_one(r - error).scale(exponent)
}

#[inline(always)]
pub fn exp2<V: Lanes>(x: V) -> V {
    let x = clamp(x, by_width(-220.0, -1800.0), by_width(220.0, 1800.0));
    let exponent = x + V::exponent_offset();
    near_one((x - (exponent - V::exponent_offset())) * k(LN_2)).scale(exponent)
}

#[inline(always)]
pub fn expm1<V: Lanes>(x: V) -> V {
    let (exponent, r) = reduce(clamp(x, k(-40.0), by_width(89.0, 710.0)), biased_rounder::<V>() + k(-1.0));
    // Half the result is built and then doubled, because `2^n` alone can overflow when it does not.
    let half = exponent.shift_left(V::Elem::FRACTION_BITS);
    let result = (EXP.at(r) * (r * r)).mul_add(half, r.mul_add(half, half - k(0.5))) * k(2.0);
    V::select(x.abs().lt(k(1e-20)), x, result)
}

/// With `|x| = n ln 2 / 2 + r`, the addition formula needs only `tanh r` and `(2^n - 1) / (2^n + 1)`.
#[inline(always)]
pub fn tanh<V: Lanes>(x: V) -> V {
    let size = by_width::<V>(10.0, 20.0).less_or(x.abs());
    let exponent = size.mul_add(k(2.0 * LOG2_E), biased_rounder());
    let n = exponent - biased_rounder();
    // `ln 2` happens to be so close to an `f32` that only `f64` needs the rest of it.
    let r = n.mul_add(k(-LN_2 / 2.0), size);
    let r = if is_single::<V>() { r } else { n.mul_add(k(-2.3190468138462996e-17 / 2.0), r) };
    let square = r * r;
    let curve = TANH.at(square) * (square * r);
    let small = r + curve;
    // Where `2^n + 1` rounds, it is the difference of 2 that counts.
    let more = exponent.shift_left(V::Elem::FRACTION_BITS) + k(1.0);
    let less = more - k(2.0);
    // One step of refinement takes back the rounding of `small`, the numerator and the denominator.
    let inverse = k::<V>(1.0) / less.mul_add(small, more);
    let guess = more.mul_add(small, less) * inverse;
    let slope = (-guess).mul_add(less, more);
    let residual = curve.mul_add(slope, r.mul_add(slope, (-guess).mul_add(more, less)));
    residual.mul_add(inverse, guess) | x.sign_bit()
}

#[inline(always)]
pub fn sigmoid<V: Lanes>(x: V) -> V {
    let small = exp_in_range((-limit::<V>()).greater_or(x | k(-0.0)));
    let top = V::select(x.lt(k(0.0)), small, k(1.0));
    let (bottom, lost) = ordered_sum(k(1.0), small);
    // One step of refinement takes back the rounding of the denominator.
    let inverse = k::<V>(1.0) / bottom;
    let guess = top * inverse;
    let residual = (-guess).mul_add(lost, (-guess).mul_add(bottom, top));
    residual.mul_add(inverse, guess)
}
