//! All that changes during training, as one value.

use abaca_autograd::{Float, Parameters, Result, Rng, Tensor, value_and_grad};

use crate::{Optimizer, Rule};

/// A model, its optimiser and a generator: what a compiled step takes and returns, and what a checkpoint
/// holds. The crate's first page has an example.
#[derive(Clone, Debug, Parameters)]
pub struct Training<M, R: Rule> {
    /// The weights, with any running statistics.
    pub model: M,
    /// The moments, the learning rate and the count of steps.
    pub optimizer: Optimizer<R>,
    /// For dropout and other noise.
    pub rng: Rng,
}

impl<M: Parameters, R: Rule> Training<M, R> {
    /// Takes one step down the gradient of `loss`. Returns the new state, and the loss before the step.
    ///
    /// What `loss` changes in the model, such as a batch norm's statistics, is kept.
    ///
    /// # Errors
    /// Those of `loss` and of [`Optimizer::step`].
    pub fn step<T: Float>(
        mut self,
        loss: impl Fn(&mut M, &mut Rng) -> Result<Tensor<T>>,
    ) -> Result<(Self, Tensor<T>)> {
        let forward = |model: &M| {
            let (mut model, mut rng) = (model.clone(), self.rng.clone());
            Ok((loss(&mut model, &mut rng)?, model, rng))
        };
        let ((loss, mut model, rng), gradients) = value_and_grad(forward).call(self.model)?;
        self.optimizer.step(&mut model, &gradients)?;
        Ok((Self { model, optimizer: self.optimizer, rng }, loss))
    }
}
