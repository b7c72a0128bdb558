//! The lane code of the float operations.
//!
//! Each function is the same sequence of correctly rounded steps on every back end, and no lane
//! depends on another. One algorithm serves `f32` and `f64`, with more terms for the wider type.

pub mod bessel;
mod coefficients;
pub mod erf;
pub mod exp;
pub mod gamma;
pub mod hyperbolic;
pub mod log;
pub mod round;
pub mod strong;
pub mod trig;
pub mod widened;

use crate::lanes::{Lanes, Real};

/// Coefficients for `f32` and for `f64`.
pub struct Polynomial {
    single: &'static [f64],
    double: &'static [f64],
}

impl Polynomial {
    #[inline(always)]
    fn at<V: Lanes>(&self, x: V) -> V {
        horner(if is_single::<V>() { self.single } else { self.double }, x)
    }
}

#[inline(always)]
fn horner<V: Lanes>(coefficients: &[f64], x: V) -> V {
    let mut degree = coefficients.len() - 1;
    let mut sum = V::constant(coefficients[degree]);
    while degree > 0 {
        degree -= 1;
        sum = sum.mul_add(x, V::constant(coefficients[degree]));
    }
    sum
}

/// A long polynomial as two chains, of its even and its odd terms, which halves the wait for the result.
#[inline(always)]
fn split_horner<V: Lanes>(coefficients: &[f64], x: V) -> V {
    let (square, mut degree) = (x * x, coefficients.len() - 2);
    let (mut low, mut high) = (k::<V>(coefficients[degree]), k::<V>(coefficients[degree + 1]));
    // The first terms are the large ones, and take one chain, so that their errors are Horner's.
    while degree >= 4 {
        degree -= 2;
        (low, high) =
            (low.mul_add(square, k(coefficients[degree])), high.mul_add(square, k(coefficients[degree + 1])));
    }
    let mut sum = high.mul_add(x, low);
    while degree > 0 {
        degree -= 1;
        sum = sum.mul_add(x, k(coefficients[degree]));
    }
    sum
}

#[inline(always)]
fn is_single<V: Lanes>() -> bool {
    V::Elem::FRACTION_BITS == f32::FRACTION_BITS
}

/// A constant in every lane.
#[inline(always)]
fn k<V: Lanes>(value: f64) -> V {
    V::constant(value)
}

/// A constant that differs between `f32` and `f64`.
#[inline(always)]
fn by_width<V: Lanes>(single: f64, double: f64) -> V {
    k(if is_single::<V>() { single } else { double })
}

/// `ln 2` as a head, whose product with any exponent is exact, and a tail.
#[inline(always)]
fn ln_2<V: Lanes>() -> (V, V) {
    (by_width(0.693145751953125, 0.6931471805598903), by_width(1.4286068203094173e-6, 5.497923018708371e-14))
}

/// `a + b` and its rounding error, for an `a` that is a multiple of `b`'s last place, as a larger one is.
#[inline(always)]
fn ordered_sum<V: Lanes>(a: V, b: V) -> (V, V) {
    let sum = a + b;
    (sum, b - (sum - a))
}

/// `a + b` and its rounding error, for any two numbers.
#[inline(always)]
fn exact_sum<V: Lanes>(a: V, b: V) -> (V, V) {
    let sum = a + b;
    let part = sum - a;
    (sum, (a - (sum - part)) + (b - part))
}

/// `a * b` and its rounding error.
#[inline(always)]
fn exact_product<V: Lanes>(a: V, b: V) -> (V, V) {
    let product = a * b;
    (product, a.mul_add(b, -product))
}

/// `usual`, but with `rare(x)` in the lanes of `mask`.
#[inline(always)]
fn patch<V: Lanes>(mask: V::Mask, usual: V, x: V, rare: fn(f64) -> f64) -> V {
    patch_pairs(mask, usual, [x, x], &move |x, _| rare(x))
}

/// [`patch`] for a function of two operands.
#[inline(always)]
fn patch_pairs<V: Lanes>(mask: V::Mask, usual: V, [x, y]: [V; 2], rare: &dyn Fn(f64, f64) -> f64) -> V {
    #[cold]
    fn apply<T: Real>(results: &mut [T], [x, y]: [&[T]; 2], lanes: u32, rare: &dyn Fn(f64, f64) -> f64) {
        for lane in (0..x.len()).filter(|lane| lanes >> lane & 1 == 1) {
            results[lane] = T::from_f64(rare(x[lane].convert(), y[lane].convert()));
        }
    }
    let lanes = V::mask_bits(mask);
    if lanes == 0 {
        return usual;
    }
    let mut results = usual.to_array();
    apply(&mut results, [&x.to_array(), &y.to_array()], lanes, rare);
    V::from_array(&results)
}

/// The least positive normal float.
#[inline(always)]
fn least_normal<V: Lanes>() -> V {
    by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
}
