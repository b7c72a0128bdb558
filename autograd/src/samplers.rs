//! Samplers that reject. Each round draws for every element, so none depends on how many rounds the others take.

use crate::tensor::{by_shape, gamma_factor, gamma_share, in_f64};
use crate::{Float, Result, Rng, Tensor, while_loop};

type T = Tensor<f64>;

/// A round keeps at least two thirds of its draws, so no element is left after this many.
const MOST_ROUNDS: i32 = 100;
/// Below this rate, a Poisson sample counts the terms of its distribution.
const LOW_RATE: f64 = 10.0;
/// At a low rate, the terms from here on add up to less than 2⁻⁶⁰.
const MOST_TERMS: i32 = 52;

impl Rng {
    /// Each element's first proposal that is kept, or NaN where `is_wanted` does not hold.
    fn rejecting(
        &mut self,
        is_wanted: Tensor<bool>,
        propose: impl FnOnce(&mut Self) -> Result<(T, Tensor<bool>)>,
    ) -> Result<T> {
        let start = (self.fork(), T::try_full(is_wanted.shape(), f64::NAN)?, is_wanted, Tensor::scalar(0));
        let (_, samples, ..) = while_loop(
            start,
            |(_, _, is_left, round)| Ok(is_left.flatten().any(0)? & round.less(MOST_ROUNDS)?),
            |(mut rng, samples, is_left, round)| {
                let (proposal, is_kept) = propose(&mut rng)?;
                Ok((rng, (&is_left & &is_kept).select(proposal, samples)?, is_left & !is_kept, round + 1))
            },
        )?;
        Ok(samples)
    }

    /// A sample of the gamma distribution of each shape, with scale 1, by Marsaglia and Tsang's method. It is NaN for a shape
    /// that is not positive and finite. Its derivative by the shape is that of the quantile at which it lies.
    ///
    /// ```
    /// use abaca_autograd::{Rng, Tensor};
    ///
    /// let samples = Rng::new(0).gamma(&Tensor::full([10_000], 2.5f64))?;
    /// assert!((samples.mean_all().item()? - 2.5).abs() < 0.06);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If memory runs out.
    #[doc(alias = "standard_gamma")]
    pub fn gamma<U: Float>(&mut self, shapes: &Tensor<U>) -> Result<Tensor<U>> {
        let (a, extents) = (shapes.stop_gradient().astype::<f64>(), shapes.shape());
        // A shape under 1 is raised by 1, and its sample is then scaled down.
        let is_small = a.less(1.0)?;
        let d = is_small.select(&a + 1.0, &a)? - 1.0 / 3.0;
        let raised = self.rejecting(a.greater(0.0)? & a.is_finite(), |rng| {
            let (x, u) = (rng.normal::<f64>(extents)?, 1.0 - rng.uniform::<f64>(extents)?);
            let w = &x * (&d * 9.0).rsqrt();
            let excess = &w * (&w * (&w + 3.0) + 3.0);
            Ok((&d * (&w + 1.0).powi(3)?, u.log().less(x.square() * 0.5 + &d * (w.log1p() * 3.0 - excess))?))
        })?;
        let samples =
            raised * is_small.select(((1.0 - self.uniform::<f64>(extents)?).log() / &a).exp(), 1.0)?;
        let samples =
            in_f64("gamma", &[shapes.astype::<f64>(), samples], &|all| Ok(all[1].clone()), &|all| {
                let (a, x) = (&all[0], &all[2]);
                let inverse_density = x.greater(0.0)?.select(x / gamma_factor(a, x)?, 0.0)?;
                by_shape(|a| gamma_share(a, x, true, true), a, &(inverse_density * &all[3]))
            })?;
        Ok(samples.astype())
    }

    /// A sample of the Poisson distribution of each rate, as a float. It is NaN for a rate that is negative or not finite. High
    /// rates use Hörmann's transformed rejection.
    ///
    /// ```
    /// use abaca_autograd::{Rng, Tensor};
    ///
    /// let samples = Rng::new(0).poisson(&Tensor::full([10_000], 30.0f64))?;
    /// assert!((samples.var(0)?.item()? - 30.0).abs() < 2.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If memory runs out.
    pub fn poisson<U: Float>(&mut self, rates: &Tensor<U>) -> Result<Tensor<U>> {
        let (rate, extents) = (rates.stop_gradient().astype::<f64>(), rates.shape());
        let is_low = rate.less(LOW_RATE)? & rate.greater_equal(0.0)?;
        let first = (-&rate).exp();
        let start = (Tensor::scalar(1), self.uniform::<f64>(extents)? - &first, first, rate.zeros_like());
        let (.., low) = while_loop(
            start,
            |(k, left, ..)| Ok((left.greater_equal(0.0)? & &is_low).flatten().any(0)? & k.less(MOST_TERMS)?),
            |(k, left, term, count)| {
                let term = term * &rate / k.astype::<f64>();
                Ok((k + 1, &left - &term, term, count + left.greater_equal(0.0)?.astype::<f64>()))
            },
        )?;
        let b = rate.sqrt() * 2.53 + 0.931;
        let (a, height, squeeze) =
            (&b * 0.02483 - 0.059, 1.1328 / (&b - 3.4) + 1.1239, 0.9277 - 3.6224 / (&b - 2.0));
        let high = self.rejecting(rate.greater_equal(LOW_RATE)? & rate.is_finite(), |rng| {
            let (u, v) = (rng.uniform::<f64>(extents)? - 0.5, rng.uniform::<f64>(extents)?);
            let edge = 0.5 - u.abs();
            let k = ((&a * 2.0 / &edge + &b) * u + &rate + 0.43).floor();
            let mass = gamma_factor(&(&k + 1.0), &rate)? / &rate;
            let is_under =
                (&v * height / (&a / edge.square() + &b)).less_equal(mass)? & k.greater_equal(0.0)?;
            Ok((k, (edge.greater_equal(0.07)? & v.less_equal(squeeze)?) | is_under))
        })?;
        Ok(is_low.select(low, high)?.astype())
    }
}
