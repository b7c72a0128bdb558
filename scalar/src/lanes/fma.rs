//! Fused multiply-add where the build target may have no instruction for it.

use std::array::from_fn;

/// Whether `mul_add` is one instruction. Otherwise it calls the platform, which can round wrongly.
const NATIVE: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

#[inline(always)]
pub fn narrow<const N: usize>(a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
    if NATIVE { from_fn(|i| a[i].mul_add(b[i], c[i])) } else { through_f64(a, b, c) }
}

#[inline(always)]
pub fn wide<const N: usize>(a: [f64; N], b: [f64; N], c: [f64; N]) -> [f64; N] {
    from_fn(|i| if NATIVE { a[i].mul_add(b[i], c[i]) } else { libm::fma(a[i], b[i], c[i]) })
}

/// The product is exact in `f64`. An inexact sum moves to its odd neighbour, so that the second
/// rounding, to `f32`, gives what a single one would.
#[inline(never)]
fn through_f64<const N: usize>(a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
    from_fn(|i| {
        let (product, addend) = (f64::from(a[i]) * f64::from(b[i]), f64::from(c[i]));
        let sum = product + addend;
        let taken = sum - product;
        let error = (product - (sum - taken)) + (addend - taken);
        let inexact = u64::from(error.abs() > 0.0);
        let overshot = inexact & (error.to_bits() ^ sum.to_bits()) >> 63;
        f64::from_bits((sum.to_bits() - overshot) | inexact) as f32
    })
}
