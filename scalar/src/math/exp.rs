//! The exponential and the functions made of it.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{EXP, TANH};
use super::{by_width, k, ln_2, ordered_sum};
use crate::lanes::Lanes;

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

/// Splits `x` into `n ln 2 + r`, with `|r| <= ln 2 / 2`.
#[inline(always)]
pub(super) fn reduce<V: Lanes>(x: V) -> (V, V) {
    let n = x.mul_add(k(LOG2_E), V::rounder()) - V::rounder();
    let (head, tail) = ln_2::<V>();
    (n, n.mul_add(-tail, n.mul_add(-head, x)))
}

/// `2^n e^r`.
#[inline(always)]
pub(super) fn rebuild<V: Lanes>(n: V, r: V) -> V {
    EXP.at(r).mul_add(r, k(1.0)).mul_add(r, k(1.0)).scale(n)
}

/// `e^x` for `|x| <= limit()`.
#[inline(always)]
pub(super) fn exp_in_range<V: Lanes>(x: V) -> V {
    let (n, r) = reduce(x);
    rebuild(n, r)
}

#[inline(always)]
pub fn exp<V: Lanes>(x: V) -> V {
    exp_in_range(clamp(x, -limit::<V>(), limit()))
}

#[inline(always)]
pub fn exp2<V: Lanes>(x: V) -> V {
    let x = clamp(x, by_width(-220.0, -1800.0), by_width(220.0, 1800.0));
    let n = x.round_even();
    rebuild(n, (x - n) * k(LN_2))
}

#[inline(always)]
pub fn expm1<V: Lanes>(x: V) -> V {
    let (n, r) = reduce(clamp(x, k(-40.0), by_width(89.0, 710.0)));
    // Half the result is built and then doubled, because `2^n` alone can overflow when it does not.
    let half = (n - k(1.0)).exp2_integer();
    let result = (EXP.at(r) * (r * r)).mul_add(half, r.mul_add(half, half - k(0.5))) * k(2.0);
    V::select(x.abs().lt(k(1e-20)), x, result)
}

#[inline(always)]
pub fn tanh<V: Lanes>(x: V) -> V {
    let size = k::<V>(20.0).less_or(x.abs());
    let square = size * size;
    let near = (TANH.at(square) * square).mul_add(size, size);
    let far = k::<V>(1.0) - k::<V>(2.0) / (exp_in_range(size + size) + k(1.0));
    V::select(size.lt(k(0.625)), near, far) | x.sign_bit()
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
