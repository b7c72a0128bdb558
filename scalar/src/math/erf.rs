//! The error function.

use super::coefficients::{ERF, ERF_TAIL};
use super::exp::exp_in_range;
use super::{by_width, k};
use crate::lanes::Lanes;

#[inline(always)]
pub fn erf<V: Lanes>(x: V) -> V {
    // From here on the result rounds to 1.
    let size = by_width::<V>(4.0, 6.0).less_or(x.abs());
    let near = ERF.at(size * size).mul_add(size, size);
    let far = k::<V>(1.0) - exp_in_range(ERF_TAIL.at(size - k(1.0)));
    V::select(size.lt(k(1.0)), near, far) | x.sign_bit()
}
