//! Logarithms and powers.

use std::f64::consts::FRAC_1_SQRT_2;

use super::coefficients::{LOG, LOG_REST};
use super::{by_width, exact_product, exp, k, least_normal, ln_2, ordered_sum};
use crate::lanes::{Lanes, Real};

/// Splits a positive, finite `x` into `2^n (1 + f)`, with `1 + f` between `√½` and `√2`.
#[inline(always)]
pub(super) fn split<V: Lanes>(x: V) -> (V, V) {
    let bits = V::Elem::FRACTION_BITS;
    let (integral, bias) = ((1u64 << bits) as f64, V::Elem::BIAS as f64);
    let subnormal = x.lt(least_normal());
    let x = V::select(subnormal, x * k(integral), x);
    // This carries into the exponent just when the significand is at least √2.
    let shifted = x.add_bits(k::<V>(1.0).sub_bits(k(FRAC_1_SQRT_2)));
    let offset = V::select(subnormal, k(integral + bias + f64::from(bits)), k(integral + bias));
    let n = (shifted.shift_right(bits) | k(integral)) - offset;
    (n, (shifted & V::from_word((1 << bits) - 1)).add_bits(k(FRAC_1_SQRT_2)) - k(1.0))
}

/// `log(2^n (1 + f)) + small`, by `log(1 + f) = 2 atanh(f / (2 + f))`.
#[inline(always)]
pub(super) fn rebuild<V: Lanes>(n: V, f: V, small: V) -> V {
    let (head, tail) = ln_2::<V>();
    let s = f / (f + k(2.0));
    let square = s * s;
    // `2s = f - sf` leaves the exact `f` as the leading term.
    let rest = s.mul_add(LOG.at(square).mul_add(square, -f), n.mul_add(tail, small));
    n.mul_add(head, f + rest)
}

/// `usual` where `x` is positive and finite, and `log x` elsewhere.
#[inline(always)]
fn with_specials<V: Lanes>(x: V, usual: V) -> V {
    let not_positive = V::select(x.eq(k(0.0)), k(f64::NEG_INFINITY), k(f64::NAN));
    V::select(k::<V>(0.0).lt(x), V::select(x.lt(k(f64::INFINITY)), usual, x), not_positive)
}

#[inline(always)]
pub fn log<V: Lanes>(x: V) -> V {
    let (n, f) = split(x);
    with_specials(x, rebuild(n, f, k(0.0)))
}

#[inline(always)]
pub fn log1p<V: Lanes>(x: V) -> V {
    let (sum, lost) = ordered_sum(k(1.0), x);
    let (n, f) = split(sum);
    V::select(x.eq(k(0.0)), x, with_specials(sum, rebuild(n, f, lost / sum)))
}

/// `log x` for a positive, finite `x`, as a sum of two floats with a dozen extra bits.
#[inline(always)]
pub(super) fn long_log<V: Lanes>(x: V) -> (V, V) {
    let (n, f) = split(x);
    let (bottom, bottom_low) = ordered_sum(k(2.0), f);
    let inverse = k::<V>(1.0) / bottom;
    let s = f * inverse;
    let s_low = (-s).mul_add(bottom_low, (-s).mul_add(bottom, f)) * inverse;

    // log(1 + f) = 2s + s³ (2/3 + s² …), of which the cube needs the extra bits too.
    let (square, square_low) = exact_product(s, s);
    let (cube, cube_low) = exact_product(square, s);
    let cube_low = square_low.mul_add(s, cube_low);
    let (factor, factor_low) = ordered_sum(k(2.0 / 3.0), LOG_REST.at(square) * square);
    let factor_low = factor_low + by_width(-1.9868215517249155e-8, 3.700743415417188e-17);
    let (curve, curve_low) = exact_product(cube, factor);
    let curve_low = cube_low.mul_add(factor, cube.mul_add(factor_low, curve_low));
    let slope = square.mul_add(square, square).mul_add(k(2.0), k(2.0));

    let (head, tail) = ln_2::<V>();
    let (sum, first_low) = ordered_sum(n * head, s + s);
    let (sum, second_low) = ordered_sum(sum, curve);
    ordered_sum(sum, n.mul_add(tail, s_low.mul_add(slope, curve_low) + (first_low + second_low)))
}

#[inline(always)]
pub fn pow<V: Lanes>(x: V, y: V) -> V {
    let (size, one, infinity) = (x.abs(), k::<V>(1.0), k::<V>(f64::INFINITY));
    let (log, log_low) = long_log(size);
    let log = with_specials(size, log);
    let (power, power_low) = exact_product(y, log);
    let power_low = V::select(power.abs().lt(exp::limit()), y.mul_add(log_low, power_low), k(0.0));
    let (exponent, r) =
        exp::reduce(exp::clamp(power, -exp::limit::<V>(), exp::limit()), V::exponent_offset());
    let magnitude = exp::near_one(r + power_low).scale(exponent);

    let half = y * k(0.5);
    let whole = y.round_even().eq(y);
    let odd = whole & !half.round_even().eq(half);
    let signed = V::select(odd, magnitude | x.sign_bit(), magnitude);
    let result = V::select(x.lt(k(0.0)) & size.lt(infinity) & !whole, k(f64::NAN), signed);
    V::select(y.eq(k(0.0)) | x.eq(one) | (size.eq(one) & y.abs().eq(infinity)), one, result)
}
