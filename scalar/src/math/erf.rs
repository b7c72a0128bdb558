//! The error function and the normal distribution.

use super::coefficients::{ERF, ERF_TAIL, NDTR};
use super::exp::{gaussian, one_less_exp};
use super::{by_width, k, ordered_sum};
use crate::lanes::Lanes;

#[inline(always)]
pub fn erf<V: Lanes>(x: V) -> V {
    // From here on the result rounds to 1.
    let size = by_width::<V>(4.0, 6.0).less_or(x.abs());
    let near = ERF.at(size * size).mul_add(size, size);
    let far = one_less_exp(ERF_TAIL.at(size - k(1.0)));
    V::select(size.lt(k(1.0)), near, far) | x.sign_bit()
}

/// The tail beyond `a` is `e^(-a² / 2) P(t) / (a + 4)`, with `t = a / (a + 4) - 1 / 2`.
#[inline(always)]
pub fn ndtr<V: Lanes>(x: V) -> V {
    // From here on the tail rounds to 0.
    let size = by_width::<V>(15.0, 39.0).less_or(x.abs());
    let (sum, lost) = sum_with_error(size, k(4.0));
    let inverse = k::<V>(1.0) / sum;
    // One step of refinement takes back the roundings of `sum` and of each quotient.
    let over_sum = |top: V| {
        let guess = top * inverse;
        (-guess).mul_add(lost, (-guess).mul_add(sum, top)).mul_add(inverse, guess)
    };
    let tail = over_sum(NDTR.at(over_sum(size) - k(0.5))) * gaussian(x, k(0.5));
    V::select(x.lt(k(0.0)), tail, k::<V>(1.0) - tail)
}

/// `a + b` and its rounding error, for numbers that are not negative.
#[inline(always)]
fn sum_with_error<V: Lanes>(a: V, b: V) -> (V, V) {
    ordered_sum(b.greater_or(a), b.less_or(a))
}
