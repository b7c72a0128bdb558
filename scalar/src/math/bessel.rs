//! The modified Bessel functions of orders 0 and 1, times `e^-|x|`, on `f64` lanes.
//!
//! Each is a polynomial on either side of 8, over a factor that keeps that polynomial nearly constant.

use super::coefficients::{I0E, I0E_FAR, I1E, I1E_FAR};
use super::{exact_product, exact_sum, k, ordered_sum, split_horner};
use crate::lanes::Lanes;

/// A polynomial whose first term is the largest, as a sum of two floats.
#[inline(always)]
fn long_value<V: Lanes>(coefficients: &[f64], t: V) -> (V, V) {
    let (slope, slope_low) = exact_sum(k(coefficients[1]), split_horner(&coefficients[2..], t) * t);
    let (rise, rise_low) = exact_product(slope, t);
    let (sum, sum_low) = ordered_sum(k(coefficients[0]), rise);
    (sum, slope_low.mul_add(t, rise_low) + sum_low)
}

/// A quotient of two sums of two floats.
#[inline(always)]
fn quotient<V: Lanes>((top, top_low): (V, V), (bottom, bottom_low): (V, V)) -> V {
    let inverse = k::<V>(1.0) / bottom;
    let guess = top * inverse;
    ((-guess).mul_add(bottom_low, (-guess).mul_add(bottom, top) + top_low)).mul_add(inverse, guess)
}

/// `near` up to 8, and the polynomial over `√x` beyond.
#[inline(always)]
fn either_side<V: Lanes>(size: V, near: [(V, V); 2], far: &[f64]) -> V {
    let (is_near, root) = (size.le(k(8.0)), size.sqrt());
    let value = long_value(far, k::<V>(16.0) / size.greater_or(k(8.0)) - k(1.0));
    let root_low = (-root).mul_add(root, size) / (root + root);
    let top = (V::select(is_near, near[0].0, value.0), V::select(is_near, near[0].1, value.1));
    let bottom = (V::select(is_near, near[1].0, root), V::select(is_near, near[1].1, root_low));
    V::select(size.eq(k(f64::INFINITY)), k(0.0), quotient(top, bottom))
}

#[inline(always)]
pub fn i0e<V: Lanes>(x: V) -> V {
    let held = x.abs().less_or(k(8.0));
    let near = [long_value(I0E, held.mul_add(k(0.25), k(-1.0))), exact_sum(held, k(1.0))];
    V::select(x.abs().lt(k(1e-9)), k::<V>(1.0) - held, either_side(x.abs(), near, I0E_FAR))
}

#[inline(always)]
pub fn i1e<V: Lanes>(x: V) -> V {
    let held = x.abs().less_or(k(8.0));
    let (t, t_low) = ordered_sum(k(-1.0), held * k(0.25));
    let ((value, value_low), (sum, sum_low)) = (long_value(I1E, t), exact_sum(held, k(1.0)));
    // Below 2, `t` is rounded, and the polynomial's slope is about `2 - x`.
    let value_low = t_low.mul_add(k::<V>(2.0) - held, value_low);
    let ((top, top_low), (square, square_low)) = (exact_product(value, held), exact_product(sum, sum));
    let near = [(top, value_low.mul_add(held, top_low)), (square, (sum + sum).mul_add(sum_low, square_low))];
    let tiny = held * (k::<V>(0.5) - held * k(0.5));
    V::select(x.abs().lt(k(1e-9)), tiny, either_side(x.abs(), near, I1E_FAR)) | x.sign_bit()
}
