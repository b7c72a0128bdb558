//! Learning rates that vary with the step.

use std::f64::consts::PI;

use abaca_autograd::{Result, Tensor};

use crate::ensure;

/// The learning rate at each step, given the optimiser's own. Each kind names its `torch.optim.lr_scheduler`.
///
/// A schedule counts the optimiser's steps from 0, not epochs. Past its end it holds its last rate.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Schedule {
    /// The rate itself.
    #[default]
    Constant,
    /// `StepLR`, or with a period of 1 `ExponentialLR`.
    Decay {
        /// The steps between two cuts.
        period: usize,
        /// What each cut multiplies the rate by.
        factor: f64,
    },
    /// `MultiStepLR`.
    Milestones {
        /// The steps at which the rate is cut.
        steps: Vec<usize>,
        /// What each cut multiplies the rate by.
        factor: f64,
    },
    /// `LinearLR`.
    Linear {
        /// The multiple of the rate at the start.
        from: f64,
        /// The multiple at the end.
        to: f64,
        /// The steps between them.
        steps: usize,
    },
    /// `CosineAnnealingLR`: half a wave, from the rate down.
    Cosine {
        /// The steps that it takes.
        steps: usize,
        /// The rate at the end.
        floor: f64,
    },
    /// `OneCycleLR` with `cycle_momentum=False`: up from a 25th of the rate in 30% of the steps, then down
    /// to a 250,000th.
    OneCycle {
        /// The steps of the whole run.
        steps: usize,
    },
    /// `SequentialLR`. See [`then`](Self::then).
    Sequence {
        /// The schedule at the start.
        first: Box<Self>,
        /// How many steps it lasts.
        steps: usize,
        /// The schedule after it, which counts from 0 again.
        second: Box<Self>,
    },
}

impl Schedule {
    /// This schedule for some steps, and then another.
    pub fn then(self, steps: usize, second: Self) -> Self {
        Self::Sequence { first: Box::new(self), steps, second: Box::new(second) }
    }

    /// This schedule, after some steps in which the rate rises evenly from `rate / (steps + 1)`.
    pub fn after_warmup(self, steps: usize) -> Self {
        let from = (steps as f64 + 1.0).recip();
        if steps == 0 { self } else { Self::Linear { from, to: 1.0, steps }.then(steps, self) }
    }

    /// The rate at a step, or at each of several.
    ///
    /// # Errors
    /// If a length is 0, or a factor is negative.
    pub fn rate(&self, base: &Tensor<f64>, step: &Tensor<f64>) -> Result<Tensor<f64>> {
        ensure!(self.is_in_range(), "schedule", "a length is 0 or a number is negative in {self:?}");
        let progress = |start: f64, end: f64| ((step - start) / (end - start)).clip(0.0, 1.0);
        let cut = |factor: f64, times: Tensor<f64>| base.try_mul(Tensor::scalar(factor).pow(times)?);
        match *self {
            Self::Constant => base.broadcast_to(step.shape()),
            Self::Decay { period, factor } => cut(factor, (step / period as f64).floor()),
            Self::Milestones { ref steps, factor } => {
                let milestones: Tensor<f64> = steps.iter().map(|&step| step as f64).collect();
                cut(factor, step.expand_dims(-1)?.greater_equal(milestones)?.sum([-1])?.astype())
            }
            Self::Linear { from, to, steps } => {
                base.try_mul(progress(0.0, steps as f64)? * (to - from) + from)
            }
            Self::Cosine { steps, floor } => {
                eased(base, &Tensor::scalar(floor), progress(0.0, steps as f64)?)
            }
            Self::OneCycle { steps } => {
                let (peak, end) = (0.3 * steps as f64 - 1.0, steps as f64 - 1.0);
                let rising = eased(&(base / 25.0), base, progress(0.0, peak)?)?;
                step.less(peak)?.select(rising, eased(base, &(base / 25e4), progress(peak, end)?)?)
            }
            Self::Sequence { ref first, steps, ref second } => {
                let later = second.rate(base, &(step - steps as f64))?;
                step.less(steps as f64)?.select(first.rate(base, step)?, later)
            }
        }
    }

    fn is_in_range(&self) -> bool {
        match *self {
            Self::Constant | Self::Sequence { .. } => true,
            Self::Decay { period, factor } => period > 0 && factor >= 0.0,
            Self::Milestones { factor, .. } => factor >= 0.0,
            Self::Linear { from, to, steps } => steps > 0 && from >= 0.0 && to >= 0.0,
            Self::Cosine { steps, floor } => steps > 0 && floor >= 0.0,
            Self::OneCycle { steps } => steps > 0,
        }
    }
}

/// From one rate to another along half a cosine wave.
fn eased(from: &Tensor<f64>, to: &Tensor<f64>, progress: Tensor<f64>) -> Result<Tensor<f64>> {
    ((from - to) * 0.5).try_mul((progress * PI).cos() + 1.0)?.try_add(to)
}
