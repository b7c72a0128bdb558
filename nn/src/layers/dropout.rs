//! Dropout, and the mode that turns it on.

use abaca_autograd::{Float, Parameters, Result, Rng, Tensor};

use crate::{all_or_nothing, ensure};

/// Whether a forward pass is part of training. It is an argument, so there is no switch to forget.
#[derive(Debug)]
pub enum Mode<'a> {
    /// Dropout draws from this generator, and a batch norm uses the batch's statistics.
    Train(&'a mut Rng),
    /// Dropout does nothing, and a batch norm uses its running statistics.
    Eval,
}

impl Mode<'_> {
    /// Runs `work` in this mode, and keeps what it drew only if it succeeds.
    pub(super) fn all_or_nothing<R>(&mut self, work: impl FnOnce(&mut Mode<'_>) -> Result<R>) -> Result<R> {
        match self {
            Self::Train(rng) => all_or_nothing(rng, |rng| work(&mut Mode::Train(rng))),
            Self::Eval => work(self),
        }
    }
}

/// In training, zeroes each element with this probability and scales up the rest to keep the mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Parameters)]
pub struct Dropout(pub f64);

impl Dropout {
    /// Applies it.
    ///
    /// # Errors
    /// If the probability is not in `0..=1`.
    pub fn forward<T: Float>(self, x: &Tensor<T>, mode: &mut Mode<'_>) -> Result<Tensor<T>> {
        ensure!((0.0..=1.0).contains(&self.0), "dropout", "{} is not a probability", self.0);
        match mode {
            Mode::Train(rng) if self.0 > 0.0 => {
                let scale = if self.0 < 1.0 { (1.0 - self.0).recip() } else { 0.0 };
                let scaled = x.astype::<T::Working>().try_mul(scale)?.astype::<T>();
                all_or_nothing(rng, |rng| rng.bernoulli(self.0, x.shape())?.select(0.0, scaled))
            }
            _ => Ok(x.clone()),
        }
    }
}
