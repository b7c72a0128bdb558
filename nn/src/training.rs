//! All that changes during training, as one value.

use abaca_autograd::{Float, Parameters, Result, Rng, Tensor, value_and_grad};

use crate::{Optimizer, Rule, ensure};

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
    /// Those of `loss` and of [`Optimizer::step`], or if the loss does not depend on the model that `loss` is given.
    pub fn step<T: Float>(
        mut self,
        loss: impl Fn(&mut M, &mut Rng) -> Result<Tensor<T>>,
    ) -> Result<(Self, Tensor<T>)> {
        let forward = |model: &M| {
            let (mut model, mut rng) = (model.clone(), self.rng.clone());
            let loss = loss(&mut model, &mut rng)?;
            check_trains(&loss)?;
            Ok((loss, model, rng))
        };
        let model = self.model.map_trainable(|weight| Ok(weight.untracked()))?;
        let ((loss, mut model, rng), gradients) = value_and_grad(forward).call(model)?;
        self.optimizer.step(&mut model, &gradients)?;
        Ok((Self { model, optimizer: self.optimizer, rng }, loss))
    }
}

/// Checks that a loss, inside `value_and_grad`, has a derivative to find.
pub(crate) fn check_trains<T: Float>(loss: &Tensor<T>) -> Result<()> {
    ensure!(
        loss.as_any().clone().untracked().is_tracked(),
        "step",
        "the loss depends on no trainable weight of the model that the closure is given, so nothing would be \
         trained; use the closure's argument, and not a model that it captures"
    );
    Ok(())
}
