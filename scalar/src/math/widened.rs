//! The rarer functions of `f32`, computed on `f64` lanes, where the textbook formulas are accurate
//! enough and cannot overflow.

use std::f64::consts::{FRAC_PI_2, LOG2_E, LOG10_E, PI};

use super::coefficients::{ATAN, ERFINV};
use super::exp::exp;
use super::log::log;
use super::{horner, k, patch, split_horner, trig};
use crate::lanes::Lanes;

#[inline(always)]
pub fn log2<V: Lanes>(x: V) -> V {
    log(x) * k(LOG2_E)
}

#[inline(always)]
pub fn log10<V: Lanes>(x: V) -> V {
    log(x) * k(LOG10_E)
}

#[inline(always)]
pub fn cbrt<V: Lanes>(x: V) -> V {
    exp(log(x.abs()) * k(1.0 / 3.0)) | x.sign_bit()
}

#[inline(always)]
pub fn tan<V: Lanes>(x: V) -> V {
    trig::sin(x) / trig::cos(x)
}

#[inline(always)]
pub fn atan2<V: Lanes>(y: V, x: V) -> V {
    let (rise, run) = (y.abs(), x.abs());
    let steep = run.lt(rise);
    let ratio = V::select(steep, run, rise) / V::select(steep, rise, run);
    // Two zeros or two infinities have an angle, though they have no ratio.
    let ratio = V::select(rise.eq(run), V::select(rise.eq(k(0.0)), rise, k(1.0)), ratio);
    let angle = horner(ATAN, ratio * ratio) * ratio;
    let angle = V::select(steep, k::<V>(FRAC_PI_2) - angle, angle);
    V::select((x.sign_bit() | k(1.0)).lt(k(0.0)), k::<V>(PI) - angle, angle) | y.sign_bit()
}

#[inline(always)]
pub fn atan<V: Lanes>(x: V) -> V {
    atan2(x, k(1.0))
}

#[inline(always)]
pub fn asin<V: Lanes>(x: V) -> V {
    atan2(x, x.mul_add(-x, k(1.0)).sqrt())
}

#[inline(always)]
pub fn acos<V: Lanes>(x: V) -> V {
    atan2(x.mul_add(-x, k(1.0)).sqrt(), x)
}

/// It rounds to the `f32` that `pxfm`'s result does. That serves for the tails, and wherever the polynomial's error of
/// 2^-42 leaves the rounding in doubt.
#[inline(always)]
pub fn erfinv<V: Lanes>(x: V) -> V {
    const DOUBT: u64 = 1 << 12;
    let usual = x * split_horner(ERFINV, k::<V>(-3.125) - log(x.mul_add(-x, k(1.0))));
    let past_tie = usual.add_bits(V::from_word((1 << 28) + DOUBT)) & V::from_word((1 << 29) - 1);
    let is_central = x.abs().lt(k(0.999)) & (k::<V>(1e-30).lt(x.abs()) | x.eq(k(0.0)));
    patch(!is_central | past_tie.lt_bits(V::from_word(2 * DOUBT)), usual, x, pxfm::f_erfinv)
}
