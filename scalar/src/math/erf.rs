//! The error function.

use super::coefficients::{ERF, ERF_TAIL};
use super::exp::one_less_exp;
use super::{by_width, k};
use crate::lanes::Lanes;

#[inline(always)]
pub fn erf<V: Lanes>(x: V) -> V {
    // From here on the result rounds to 1.
    let size = by_width::<V>(4.0, 6.0).less_or(x.abs());
    let near = ERF.at(size * size).mul_add(size, size);
    let far = one_less_exp(ERF_TAIL.at(size - k(1.0)));
    V::select(size.lt(k(1.0)), near, far) | x.sign_bit()
}
