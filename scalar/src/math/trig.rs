//! The sine and cosine.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::coefficients::{COS, SIN};
use super::{by_width, exact_product, is_single, k, ordered_sum, patch};
use crate::lanes::Lanes;

/// `sin(x + quarters * π/2)` for an `x` that is not huge.
#[inline(always)]
fn turned_sine<V: Lanes>(x: V, quarters: u64) -> V {
    let rounded = x.mul_add(k(FRAC_2_PI), V::rounder());
    let n = V::rounder() - rounded;
    // π/2 in three parts. Taking away the first is exact, and `low` keeps what the others lose.
    let (second, second_low) = exact_product(n, by_width(-4.371138828673793e-8, 6.123233995736766e-17));
    let (r, low) = ordered_sum(n.mul_add(k(FRAC_PI_2), x), second);
    let low = n.mul_add(by_width(-1.7151245100058819e-15, -1.4973849048591698e-33), low + second_low);

    let square = r * r;
    let sine = r + (SIN.at(square) * square).mul_add(r, low);
    let cosine = COS.at(square).mul_add(square, -(r * low)) + k(1.0);
    let quadrant = rounded.add_bits(V::from_word(quarters));
    let top = if is_single::<V>() { 31 } else { 63 };
    let odd = (quadrant.shift_left(top) | k(1.0)).lt(k(0.0));
    V::select(odd, cosine, sine) ^ quadrant.shift_left(top - 1).sign_bit()
}

/// Where three parts of π/2 are too few.
#[inline(always)]
fn is_huge<V: Lanes>(x: V) -> V::Mask {
    by_width::<V>(1e5, 1e9).lt(x.abs())
}

#[inline(always)]
pub fn sin<V: Lanes>(x: V) -> V {
    patch(is_huge(x), turned_sine(x.abs(), 0) ^ x.sign_bit(), x, libm::sin)
}

#[inline(always)]
pub fn cos<V: Lanes>(x: V) -> V {
    patch(is_huge(x), turned_sine(x.abs(), 1), x, libm::cos)
}
