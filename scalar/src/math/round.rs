//! Rounding to integers, remainders and signs.

use super::{by_width, k, patch_pairs};
use crate::lanes::Lanes;

#[inline(always)]
pub fn floor<V: Lanes>(x: V) -> V {
    let near = x.round_even();
    V::select(x.lt(near), near - k(1.0), near)
}

#[inline(always)]
pub fn ceil<V: Lanes>(x: V) -> V {
    -floor(-x)
}

#[inline(always)]
pub fn trunc<V: Lanes>(x: V) -> V {
    floor(x.abs()) | x.sign_bit()
}

#[inline(always)]
pub fn round_away<V: Lanes>(x: V) -> V {
    let whole = floor(x.abs());
    V::select(k::<V>(0.5).le(x.abs() - whole), whole + k(1.0), whole) | x.sign_bit()
}

/// C's `fmod`, which is exact. While the quotient has a fraction it can only round up to the next integer, and the fused
/// step then gives the remainder less the divisor, exactly.
#[inline(always)]
pub fn remainder<V: Lanes>(x: V, y: V) -> V {
    let (size, divisor) = (x.abs(), y.abs());
    let quotient = floor(size / divisor);
    let near = (-quotient).mul_add(divisor, size);
    let usual = V::select(near.lt(k(0.0)), near + divisor, near) | x.sign_bit();
    let has_fraction = quotient.lt(by_width((1u64 << 23) as f64, (1u64 << 52) as f64));
    patch_pairs(!(has_fraction & divisor.lt(k(f64::INFINITY))), usual, [x, y], &libm::fmod)
}

#[inline(always)]
pub fn sign<V: Lanes>(x: V) -> V {
    V::select(k::<V>(0.0).lt(x.abs()), x.sign_bit() | k(1.0), x)
}
