//! Arithmetic in which a zero wins over an infinity and a NaN.

use super::k;
use crate::lanes::Lanes;

/// The lane code of [`Op::StrongMul`](crate::Op::StrongMul).
#[inline(always)]
pub fn mul<V: Lanes>(x: V, y: V) -> V {
    unless_nan(x * y, x.eq(k(0.0)) | y.eq(k(0.0)))
}

/// The lane code of [`Op::StrongDiv`](crate::Op::StrongDiv).
#[inline(always)]
pub fn div<V: Lanes>(x: V, y: V) -> V {
    unless_nan(x / y, x.eq(k(0.0)) | y.abs().eq(k(f64::INFINITY)))
}

#[inline(always)]
fn unless_nan<V: Lanes>(result: V, is_zero: V::Mask) -> V {
    V::select(is_zero & result.is_nan(), k(0.0), result)
}
