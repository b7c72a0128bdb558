//! Rounding to integers, and signs.

use super::k;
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

#[inline(always)]
pub fn sign<V: Lanes>(x: V) -> V {
    V::select(k::<V>(0.0).lt(x.abs()), x.sign_bit() | k(1.0), x)
}
