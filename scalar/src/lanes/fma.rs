//! Fused multiply-add where the build target may have no instruction for it.
//!
//! Both widths lean on rounding to odd: an inexact sum that moves to its odd neighbour can be rounded again, to fewer
//! bits, and give what a single rounding would. The loops have no branches, so that they become vector code.

use std::array::from_fn;

/// Whether `mul_add` is one instruction. Otherwise it calls the platform, which can round wrongly.
pub const NATIVE: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

/// The product is exact in `f64`. Rounding the sum twice is then wrong only if it first lands halfway between two
/// `f32`, and those places have one pattern of bits unless the result is subnormal.
#[inline(always)]
pub fn narrow<const N: usize>(a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
    const LEAST_NORMAL: u32 = ((f32::MIN_POSITIVE as f64).to_bits() >> 32) as u32;
    if NATIVE {
        return from_fn(|i| a[i].mul_add(b[i], c[i]));
    }
    let products: [f64; N] = from_fn(|i| f64::from(a[i]) * f64::from(b[i]));
    let mut sums: [f64; N] = from_fn(|i| products[i] + f64::from(c[i]));
    let is_doubtful = |sum: &f64| {
        let (low, high) = (sum.to_bits() as u32, (sum.to_bits() >> 32) as u32);
        (low << 3 == 1 << 31) | ((high << 1).wrapping_sub(1) < (LEAST_NORMAL << 1) - 1)
    };
    if sums.iter().fold(false, |any, sum| any | is_doubtful(sum)) {
        sums = odd_sums(products, c);
    }
    sums.map(|sum| sum as f32)
}

#[cold]
#[inline(never)]
fn odd_sums<const N: usize>(products: [f64; N], addends: [f32; N]) -> [f64; N] {
    from_fn(|i| odd_sum(products[i], addends[i].into()))
}

#[inline(always)]
pub fn wide<const N: usize>(a: [f64; N], b: [f64; N], c: [f64; N]) -> [f64; N] {
    if NATIVE { from_fn(|i| a[i].mul_add(b[i], c[i])) } else { by_pairs(a, b, c) }
}

/// Boldo and Melquiond's method: the product as two numbers, and the small parts added to odd. It holds while nothing
/// overflows or underflows.
#[inline(never)]
fn by_pairs<const N: usize>(a: [f64; N], b: [f64; N], c: [f64; N]) -> [f64; N] {
    let is_moderate = |x: f64| (x.abs() < 1e120) & ((x.abs() > 1e-120) | (x == 0.0));
    if !(0..N).fold(true, |all, i| all & is_moderate(a[i]) & is_moderate(b[i]) & is_moderate(c[i])) {
        return from_fn(|i| libm::fma(a[i], b[i], c[i]));
    }
    from_fn(|i| {
        let ((a_high, a_low), (b_high, b_low), product) = (halves(a[i]), halves(b[i]), a[i] * b[i]);
        let rest = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
        let (sum, error) = two_sum(product, c[i]);
        // Subtracting keeps the sign of a sum that is zero.
        sum - (0.0 - odd_sum(error, rest))
    })
}

/// Two numbers of at most 26 bits that add up to `x`.
#[inline(always)]
fn halves(x: f64) -> (f64, f64) {
    let scaled = x * f64::from((1 << 27) + 1);
    let high = scaled - (scaled - x);
    (high, x - high)
}

/// The rounded sum, and what the rounding lost.
#[inline(always)]
fn two_sum(x: f64, y: f64) -> (f64, f64) {
    let sum = x + y;
    let taken = sum - x;
    (sum, (x - (sum - taken)) + (y - taken))
}

#[inline(always)]
fn odd_sum(x: f64, y: f64) -> f64 {
    let (sum, error) = two_sum(x, y);
    let inexact = u64::from(error.abs() > 0.0);
    let overshot = inexact & (error.to_bits() ^ sum.to_bits()) >> 63;
    f64::from_bits((sum.to_bits() - overshot) | inexact)
}

#[cfg(test)]
mod tests {
    /// Few bits and near exponents make ties and cancellations common.
    fn number(rng: &mut fastrand::Rng, fraction_bits: u32, exponent: i32) -> f64 {
        let sparse =
            (0..rng.usize(..4)).fold(1 << fraction_bits, |bits, _| bits | 1u64 << rng.u32(..fraction_bits));
        let significand = [sparse, (2 << fraction_bits) - sparse / 2, rng.u64(..2 << fraction_bits), 0]
            [rng.usize(..10) / 3];
        libm::scalbn(significand as f64, exponent - fraction_bits as i32)
            * if rng.bool() { 1.0 } else { -1.0 }
    }

    #[test]
    fn both_widths_round_once() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..300_000 {
            let (scale, gap) = (rng.choice([0, 0, -70, 63]).unwrap(), rng.i32(-60..60));
            let [a, b, c] = [scale, scale, 2 * scale + gap].map(|exponent| number(rng, 23, exponent) as f32);
            let (found, expected) = (super::narrow([a], [b], [c])[0], libm::fmaf(a, b, c));
            assert!(found.to_bits() == expected.to_bits() || expected.is_nan(), "{a:e} {b:e} {c:e}");
            let scale = 4 * scale * rng.i32(0..3);
            let [a, b, c] = [scale, scale, 2 * scale + 2 * gap].map(|exponent| number(rng, 52, exponent));
            let (found, expected) = (super::by_pairs([a], [b], [c])[0], libm::fma(a, b, c));
            assert!(found.to_bits() == expected.to_bits() || expected.is_nan(), "{a:e} {b:e} {c:e}");
        }
    }
}
