//! The regularised incomplete gamma and beta functions, as continued fractions in `f64`.
//!
//! The derivative by `x` is the density. That by a shape comes from differentiating the fraction's steps.

use super::fused::call;
use super::special::stretched;
use super::{Float, Operand, Tensor};
use crate::example::example;
use crate::{AnyTensor, Result, jvp, while_loop};

type T = Tensor<f64>;

/// A fraction takes steps in proportion to the root of its shapes. Past this many, which is a shape of 1e10, it gives NaN.
const MOST_STEPS: f64 = 2e6;
/// From here on, Stirling's series has every digit.
const LARGE_SHAPE: f64 = 20.0;
const HALF_LOG_TAU: f64 = 0.918_938_533_204_672_8;

/// `first + a₁ / (b₁ + a₂ / (b₂ + …))` by Lentz's method, where `terms(k)` is `(aₖ, bₖ)`. Each element stops at its own step: when
/// its value has settled, or if `is_thorough` when its derivatives must have too. `size` is its largest shape.
fn fraction(first: T, size: &T, is_thorough: bool, terms: &dyn Fn(&T) -> Result<(T, T)>) -> Result<T> {
    let steps = size.stop_gradient().sqrt() * 20.0 + 160.0;
    let steps = steps.less_equal(MOST_STEPS)?.select(steps, 0.0)?;
    let nonzero = |x: T| x.equal(0.0)?.select(1e-150, &x);
    // The value, its two ratios of successive numerators and denominators, and how many steps in a row changed nothing.
    let start = (nonzero(first)?, T::zeros(size.shape()), Tensor::<i32>::zeros(size.shape()));
    let is_live = |k: &T, quiet: &Tensor<i32>| Result::<_>::Ok(k.less_equal(&steps)? & quiet.less(2)?);
    let (_, value, ..) = while_loop(
        (T::scalar(1.0), start.0.clone(), start.0, start.1, start.2),
        |(k, .., quiet)| is_live(k, quiet)?.flatten().any(0),
        |(k, value, upper, lower, quiet)| {
            let ((a, b), is_live) = (terms(&k)?, is_live(&k, &quiet)?);
            let (upper, lower) = (nonzero(&b + &a / upper)?, nonzero(b + a * lower)?.reciprocal());
            let factor = is_live.select(&upper * &lower, 1.0)?;
            let has_moved = (&factor - 1.0).abs().greater(f64::EPSILON)? | is_thorough;
            Ok((k + 1.0, value * factor, upper, lower, has_moved.select(0, quiet + 1)?))
        },
    )?;
    steps.equal(0.0)?.select(f64::NAN, value)
}

/// `lgamma(a)`, less `(a - 1/2) log a - a + log(2π) / 2`.
fn stirling_rest(a: &T) -> Result<T> {
    let is_large = a.greater(LARGE_SHAPE)?;
    let (small, inverse) = (is_large.select(1.0, a)?, is_large.select(a, LARGE_SHAPE)?.reciprocal());
    let series = [1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
    let series = series.iter().fold(a.zeros_like(), |sum, &coefficient| sum * inverse.square() + coefficient);
    is_large.select(series * inverse, small.lgamma() - (&small - 0.5) * small.log() + &small - HALF_LOG_TAU)
}

/// `a log(x / a) - (x - a)`, whose terms cancel near `a`.
fn deviance(a: &T, x: &T) -> Result<T> {
    let excess = (x - a) / a;
    let is_near = excess.abs().less(0.5)?;
    is_near.select(a * (is_near.select(&excess, 0.0)?.log1p() - &excess), a * (x.log() - a.log()) - (x - a))
}

/// `x^a e^-x / Γ(a)`.
pub(crate) fn gamma_factor(a: &T, x: &T) -> Result<T> {
    Ok((deviance(a, x)? - stirling_rest(a)? - HALF_LOG_TAU).exp() * a.sqrt())
}

/// The share of a gamma distribution below `x`, or if `is_upper` above it.
pub(crate) fn gamma_share(a: &T, x: &T, is_upper: bool, is_thorough: bool) -> Result<T> {
    let is_inside = a.greater(0.0)? & x.greater(0.0)? & x.is_finite();
    let (shape, at) = (is_inside.select(a, 1.0)?, is_inside.select(x, 1.0)?);
    // Each side of the mean has a fraction that converges quickly there. The lower one's first denominator is zero at `a + 1`.
    let is_low = at.less(shape.maximum(0.75)?)?;
    let terms = |k: &T| {
        let half = (k * 0.5).floor();
        let top = (&half * 2.0).equal(k)?.select(&half, -(&shape + &half))? * &at;
        let low = top / ((&shape + k - 1.0) * (&shape + k));
        Ok((is_low.select(low, k * (&shape - k))?, is_low.select(1.0, &at - &shape + k * 2.0 + 1.0)?))
    };
    let whole = fraction(is_low.select(1.0, &at - &shape + 1.0)?, &shape, is_thorough, &terms)?;
    let side = gamma_factor(&shape, &at)? / (whole * is_low.select(&shape, 1.0)?);
    let share = is_low.equal(is_upper)?.select(1.0 - &side, &side)?;
    let is_end = a.greater_equal(0.0)? & x.greater_equal(0.0)? & (a + x).greater(0.0)?;
    is_inside.select(share, is_end.select(x.equal(0.0)?.equal(is_upper)?.astype::<f64>(), f64::NAN)?)
}

fn beta_share(a: &T, b: &T, x: &T, is_thorough: bool) -> Result<T> {
    let has_shapes = a.greater(0.0)? & b.greater(0.0)?;
    let is_inside = &has_shapes & x.greater(0.0)? & x.less(1.0)?;
    let [a, b, at] = [a, b, x].map(|operand| is_inside.select(operand, 0.5));
    let (a, b, at) = (a?, b?, at?);
    let (total, rest) = (&a + &b, 1.0 - &at);
    let exponent = deviance(&a, &(&total * &at))? + deviance(&b, &(&total * &rest))?;
    let corrections = stirling_rest(&total)? - stirling_rest(&a)? - stirling_rest(&b)? - HALF_LOG_TAU;
    let factor = (exponent + corrections).exp() * (&a / &total * &b).sqrt();
    // Past the mean, the mirrored distribution's fraction is the quick one.
    let is_low = at.less((&a + 1.0) / (&total + 2.0))?;
    let (p, q, at) = (is_low.select(&a, &b)?, is_low.select(&b, &a)?, is_low.select(&at, rest)?);
    let terms = |k: &T| {
        let half = (k * 0.5).floor();
        let top = (&half * 2.0).equal(k)?.select(&half * (&q - &half), -((&p + &half) * (&total + &half)))?;
        Ok((top * &at / ((&p + k - 1.0) * (&p + k)), k.ones_like()))
    };
    let side = factor / (fraction(p.ones_like(), &total, is_thorough, &terms)? * &p);
    let is_end = has_shapes & (x.equal(0.0)? | x.equal(1.0)?);
    is_inside.select(is_low.select(&side, 1.0 - &side)?, is_end.select(x, f64::NAN)?)
}

/// The change of a function of one shape, for its tangent.
pub(crate) fn by_shape(share: impl Fn(&T) -> Result<T>, shape: &T, tangent: &T) -> Result<T> {
    Ok(jvp(share, shape, &shape.ones_like())?.1 * tangent)
}

/// Calls a function of `f64` tensors that has a rule, which takes the operands, the result and the operands' tangents.
pub(crate) fn in_f64<U: Float>(
    name: &'static str,
    operands: &[Tensor<U>],
    body: &dyn Fn(&[T]) -> Result<T>,
    tangent: &dyn Fn(&[T]) -> Result<T>,
) -> Result<Tensor<U>> {
    let typed = |all: &[AnyTensor]| all.iter().cloned().map(T::wrap).collect::<Vec<_>>();
    let wide: Vec<_> = operands.iter().map(|x| x.astype::<f64>().any).collect();
    let rule = |all: &[AnyTensor]| Ok(tangent(&typed(all))?.any);
    Ok(T::wrap(call(name, &[], &Vec::from_iter(&wide), &|all| Ok(body(&typed(all))?.any), Some(&rule))?)
        .astype())
}

impl<U: Float> Tensor<U> {
    fn incomplete_gamma(&self, name: &'static str, x: impl Operand<U>, is_upper: bool) -> Result<Self> {
        let operands = stretched::<U, 2>(name, [self.any.clone(), x.operand(U::DTYPE).into_owned()])?;
        in_f64(name, &operands, &|all| gamma_share(&all[0], &all[1], is_upper, false), &|all| {
            let (a, x) = (&all[0], &all[1]);
            let is_inside = x.greater(0.0)? & x.is_finite();
            let at = is_inside.select(x, 1.0)?;
            let at_end = x.equal(0.0)?.select((a - 1.0).xlogy(0.0)?.exp(), 0.0)?;
            let density = is_inside.select(gamma_factor(a, &at)? / at, at_end)?;
            let by_x = density * if is_upper { -1.0 } else { 1.0 } * &all[4];
            Ok(by_shape(|a| gamma_share(a, x, is_upper, true), a, &all[3])? + by_x)
        })
    }

    /// The share below `x` of the gamma distribution of this shape. It is NaN for a negative operand, or a shape over 1e10.
    ///
    #[doc = example!([1.0, 3.0].[gammainc(2.0)?] ~ [0.8647, 0.3233])]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "igamma")]
    pub fn gammainc(&self, x: impl Operand<U>) -> Result<Self> {
        self.incomplete_gamma("gammainc", x, false)
    }

    /// The share above `x`, which keeps its digits far into the tail.
    ///
    #[doc = example!([1.0, 3.0].[gammaincc(2.0)?] ~ [0.1353, 0.6767])]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    #[doc(alias = "igammac")]
    pub fn gammaincc(&self, x: impl Operand<U>) -> Result<Self> {
        self.incomplete_gamma("gammaincc", x, true)
    }

    /// The share below `x` of the beta distribution of this shape and `b`. It is NaN outside its domain, or if the shapes add up
    /// to over 1e10.
    ///
    #[doc = example!([1.0, 2.0].[betainc(3.0, 0.5)?] ~ [0.875, 0.6875])]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn betainc(&self, b: impl Operand<U>, x: impl Operand<U>) -> Result<Self> {
        let operands = [self.any.clone(), b.operand(U::DTYPE).into_owned(), x.operand(U::DTYPE).into_owned()];
        in_f64(
            "betainc",
            &stretched::<U, 3>("betainc", operands)?,
            &|all| beta_share(&all[0], &all[1], &all[2], false),
            &|all| {
                let (a, b, x) = (&all[0], &all[1], &all[2]);
                let log = (a - 1.0).xlogy(x)? + (b - 1.0).xlogy(1.0 - x)? + (a + b).lgamma()
                    - a.lgamma()
                    - b.lgamma();
                let by_a = by_shape(|a| beta_share(a, b, x, true), a, &all[4])?;
                Ok(by_a + by_shape(|b| beta_share(a, b, x, true), b, &all[5])? + log.exp() * &all[6])
            },
        )
    }
}
