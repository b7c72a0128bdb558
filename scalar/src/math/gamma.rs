//! The logarithm of the gamma function and its derivative, on `f64` lanes.
//!
//! Each is a polynomial below 3 and an asymptotic form above. Terms that cancel are sums of two floats. An argument
//! that is not positive, or is near an end of the range, takes a scalar call.

use super::coefficients::{DIGAMMA, DIGAMMA_FAR, LGAMMA, LGAMMA_FAR};
use super::log::long_log;
use super::{exact_product, exact_sum, k, ordered_sum, patch, split_horner};
use crate::lanes::Lanes;

/// Each as a float and what that leaves: `digamma(2)`, `(log 2π - 1) / 2`, the root of `digamma`, and
/// `digamma(2)` over its distance from 2.
const SLOPE: [f64; 2] = [0.42278433509846713, 4.942915152430645e-18];
const STIRLING: [f64; 2] = [0.4189385332046727, 1.6728209650585413e-17];
const ROOT: [f64; 2] = [1.4616321449683622, 9.549995429965697e-17];
const CHORD: [f64; 2] = [0.7853075386041053, -2.470014521794762e-17];

#[inline(always)]
fn is_rare<V: Lanes>(x: V) -> V::Mask {
    !(k::<V>(1e-150).lt(x) & x.lt(k(1e150)))
}

#[inline(always)]
pub fn lgamma<V: Lanes>(x: V) -> V {
    let (is_far, is_low, is_lowest) = (k::<V>(3.0).le(x), x.lt(k(1.5)), x.lt(k(0.5)));
    // `Γ(2 + t)` is `Γ(x)` times 1, `x` or `x (x + 1)`.
    let t = x.less_or(k(3.0)) - V::select(is_low, V::select(is_lowest, k(0.0), k(1.0)), k(2.0));
    let factor = V::select(is_lowest, x.mul_add(x, x), V::select(is_low | is_far, x, k(1.0)));
    let (log, log_low) = long_log(factor);

    let (line, line_low) = exact_product(t, k(SLOPE[0]));
    let curve = split_horner(LGAMMA, t).mul_add(t, k(SLOPE[1]));
    let (near, near_low) = exact_sum(line, -log);
    let near = near + curve.mul_add(t, near_low + (line_low - log_low));

    // `(x - 1/2) (log x - 1) + (log 2π - 1) / 2`, and a rest.
    let (inverse, (half_less, half_low), less) = (k::<V>(1.0) / x, ordered_sum(x, k(-0.5)), log - k(1.0));
    let (product, product_low) = exact_product(half_less, less);
    let rest = split_horner(LGAMMA_FAR, inverse * inverse).mul_add(inverse, k(STIRLING[1]));
    let (far, far_low) = exact_sum(product, k(STIRLING[0]));
    let far = far + (rest + half_less.mul_add(log_low, half_low.mul_add(less, product_low + far_low)));
    patch(is_rare(x), V::select(is_far, far, near), x, pxfm::f_lgamma)
}

#[inline(always)]
pub fn digamma<V: Lanes>(x: V) -> V {
    let (is_far, is_low, inverse) = (k::<V>(3.0).le(x), x.lt(k(1.0)), k::<V>(1.0) / x);
    // Below 1 it is `digamma(x + 1) - 1 / x`.
    let (shift, held) = (V::select(is_low, k(1.0), k(0.0)), x.less_or(k(3.0)));
    let (t, (gap, gap_low)) = (held + (shift - k(2.0)), exact_sum(held, shift - k(ROOT[0])));
    let bend = split_horner(DIGAMMA, t).mul_add(t, k(CHORD[1]));
    let (line, line_low) = exact_product(gap, k(CHORD[0]));
    let rest = (gap_low - k(ROOT[1])).mul_add(bend + k(CHORD[0]), line_low);
    let (pole, pole_low) = (-inverse * shift, inverse.mul_add(x, k(-1.0)) * inverse * shift);
    let (near, near_low) = exact_sum(line, pole);
    let near = near + gap.mul_add(bend, rest + (near_low + pole_low));

    let (log, log_low) = long_log(x);
    let fall = split_horner(DIGAMMA_FAR, inverse * inverse).mul_add(inverse, k(0.5));
    patch(is_rare(x), V::select(is_far, log + (-fall).mul_add(inverse, log_low), near), x, pxfm::f_digamma)
}
