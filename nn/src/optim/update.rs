//! One weight's update, which is one fused pass even in eager code.

use std::sync::Arc;
use std::{fmt, mem};

use abaca_autograd::transform::{Compile, Transformed};
use abaca_autograd::{AnyTensor, DType, Float, Parameters, Result, Tensor, compile};

use super::{Rule, Step};

/// What an optimiser keeps for one weight.
#[derive(Clone, Debug, Parameters)]
pub(super) struct State<R> {
    pub rule: R,
    #[abaca(rename = "")]
    pub buffers: Vec<AnyTensor>,
}

/// The new weight and buffers.
type Updated = (AnyTensor, Vec<AnyTensor>);
type Update<R> = fn(&State<R>, &AnyTensor, &AnyTensor, &Step) -> Result<Updated>;
type Arguments<R> = (State<R>, AnyTensor, AnyTensor, Step);

/// The compiled update, with a plan for each kind of weight. Clones share the plans.
#[derive(Clone)]
pub(super) struct Updates<R>(Arc<Transformed<Compile<Updated>, Update<R>, Arguments<R>>>);

impl<R: Rule> Updates<R> {
    pub fn new(weights: usize) -> Self {
        let update: Update<R> = |state, weight, gradient, step| match weight.dtype() {
            DType::F64 => state.update::<f64>(weight, gradient, step),
            _ => state.update::<f32>(weight, gradient, step),
        };
        Self(Arc::new(compile(update).with_capacity(weights)))
    }

    /// Updates the buffers, and returns the new weight. Each reuses its memory if nothing else holds it.
    pub fn apply(
        &self,
        state: &mut State<R>,
        weight: AnyTensor,
        gradient: AnyTensor,
        step: &Step,
    ) -> Result<AnyTensor> {
        let old = State { rule: state.rule.clone(), buffers: mem::take(&mut state.buffers) };
        let (weight, buffers) = self.0.call(old, weight, gradient, step)?;
        state.buffers = buffers;
        Ok(weight)
    }
}

/// Plans change no result, so they tell no two optimisers apart.
impl<R> PartialEq for Updates<R> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<R> fmt::Debug for Updates<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Updates")
    }
}

impl<R: Rule> State<R> {
    fn update<T: Float>(&self, weight: &AnyTensor, gradient: &AnyTensor, step: &Step) -> Result<Updated> {
        let widened = |tensor: &AnyTensor| tensor.convert(T::DTYPE)?.typed::<T>();
        let mut buffers = self.buffers.iter().map(widened).collect::<Result<Vec<_>>>()?;
        let updated = self.rule.update(widened(weight)?, widened(gradient)?, &mut buffers, step)?;
        Ok((updated.as_any().convert(weight.dtype())?, buffers.into_iter().map(Tensor::into_any).collect()))
    }
}
