//! The update of all the weights, which is one plan even in eager code. So it happens whole or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, mem};

use abaca_autograd::parameters::{Place, Visit, VisitMut};
use abaca_autograd::transform::{Compile, Transformed};
use abaca_autograd::{AnyTensor, DType, Float, Op, Parameters, Result, Tensor, compile};

use super::clip::norm_and_factor;
use super::{Rule, Step};
use crate::ensure;
use crate::halves::{new_copy, refined, working_type};

/// What an optimiser keeps for one weight.
#[derive(Clone, Debug, Parameters)]
pub(super) struct State<R> {
    rule: R,
    #[abaca(rename = "")]
    buffers: Vec<AnyTensor>,
    steps: Tensor<u64>,
    f32_copy: Option<Tensor<f32>>,
}

/// Weights, each with its state.
type Pairs<R> = Vec<(AnyTensor, State<R>)>;
/// The gradients, the learning rate and the most that the gradients' norm may be.
type Inputs = (Vec<AnyTensor>, Tensor<f64>, Option<f64>);
type Update<R> = fn(&Pairs<R>, &Inputs) -> Result<(Pairs<R>, ())>;

/// Weights and states that have left their owners, so that an update can reuse their memory. They go back when
/// this is dropped, even by a panic in a rule.
pub(super) struct Moving<'a, M: Parameters, R> {
    model: &'a mut M,
    states: &'a mut BTreeMap<String, State<R>>,
    names: Vec<String>,
    pairs: Pairs<R>,
    /// Weights that were on a tape, which go back as they were unless the update succeeds.
    tracked: Option<Vec<AnyTensor>>,
}

impl<'a, M: Parameters, R> Moving<'a, M, R> {
    /// `names` are those of the model's trainable tensors, and each has a state.
    pub fn take(model: &'a mut M, states: &'a mut BTreeMap<String, State<R>>, names: Vec<String>) -> Self {
        let taken = names.iter().map(|name| states.remove(name).expect("each name has a state"));
        let weights = model.take_trainable();
        let tracked = weights.iter().any(AnyTensor::is_tracked).then(|| weights.clone());
        let pairs = weights.into_iter().map(AnyTensor::untracked).zip(taken).collect();
        Self { model, states, names, pairs, tracked }
    }
}

impl<M: Parameters, R> Drop for Moving<'_, M, R> {
    fn drop(&mut self) {
        let (weights, states): (_, Vec<_>) = mem::take(&mut self.pairs).into_iter().unzip();
        self.states.extend(self.names.drain(..).zip(states));
        self.model
            .set_trainable(self.tracked.take().unwrap_or(weights))
            .expect("an update keeps each weight's type and shape");
    }
}

/// The compiled update. Clones share its plans.
#[derive(Clone)]
#[expect(clippy::type_complexity, reason = "it is what `compile` returns")]
pub(super) struct Updates<R>(Arc<Transformed<Compile<(Pairs<R>, ())>, Update<R>, (Pairs<R>, Inputs)>>);

impl<R: Rule> Default for Updates<R> {
    fn default() -> Self {
        Self(Arc::new(compile(update)))
    }
}

impl<R: Rule> Updates<R> {
    pub fn apply(
        &self,
        moving: &mut Moving<'_, impl Parameters, R>,
        gradients: Vec<AnyTensor>,
        rate: Tensor<f64>,
        max_norm: Option<f64>,
    ) -> Result<()> {
        self.0.update(&mut moving.pairs, (gradients, rate, max_norm)).inspect(|()| moving.tracked = None)
    }
}

/// Plans change no result, so they tell no two optimisers apart.
impl<R: Clone> Parameters for Updates<R> {
    fn visit(&self, _: Place<'_>, _: Visit<'_>) {}

    fn visit_mut(&mut self, _: Place<'_>, _: VisitMut<'_>) {}
}

impl<R> fmt::Debug for Updates<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Updates")
    }
}

fn update<R: Rule>(pairs: &Pairs<R>, (gradients, rate, max_norm): &Inputs) -> Result<(Pairs<R>, ())> {
    let factor =
        max_norm.map(|max_norm| norm_and_factor(gradients, max_norm)).transpose()?.map(|[_, factor]| factor);
    let one = |((weight, state), gradient): (&(AnyTensor, State<R>), &AnyTensor)| {
        let mut gradient = gradient.convert(working_type(gradient.dtype()))?;
        if let Some(factor) = &factor {
            gradient = gradient.zip(Op::Mul, factor.as_any().convert(gradient.dtype())?)?;
        }
        match weight.dtype() {
            DType::F64 => state.update::<f64>(weight, gradient.typed()?, rate),
            _ => state.update::<f32>(weight, gradient.typed()?, rate),
        }
    };
    Ok((pairs.iter().zip(gradients).map(one).collect::<Result<_>>()?, ()))
}

impl<R: Rule> State<R> {
    pub fn new(rule: R, weight: &AnyTensor) -> Result<Self> {
        let shape = &weight.shape()[..];
        let zeros = match weight.dtype() {
            DType::F64 => Tensor::try_full(shape, 0f64)?.into_any(),
            _ => Tensor::try_full(shape, 0f32)?.into_any(),
        };
        Ok(Self {
            buffers: vec![zeros; rule.buffers()],
            rule,
            steps: Tensor::scalar(0),
            f32_copy: new_copy(weight.dtype(), shape),
        })
    }

    /// Whether it was made for a weight of this type and shape.
    pub fn fits(&self, weight: &AnyTensor) -> bool {
        let fits =
            |kept: &AnyTensor| kept.shape() == weight.shape() && kept.dtype() == working_type(weight.dtype());
        self.f32_copy.is_some() == weight.dtype().is_half()
            && self.buffers.iter().chain(self.f32_copy.as_ref().map(Tensor::as_any)).all(fits)
    }

    /// The next weight and state. `T` is the type that the weight is computed in.
    fn update<T: Float>(
        &self,
        weight: &AnyTensor,
        gradient: Tensor<T>,
        rate: &Tensor<f64>,
    ) -> Result<(AnyTensor, Self)> {
        let steps = self.steps.try_add(1)?;
        let step = Step { number: steps.astype(), rate: rate.clone() };
        let mut buffers =
            self.buffers.iter().map(|buffer| buffer.clone().typed()).collect::<Result<Vec<_>>>()?;
        let exact = refined(weight, self.f32_copy.as_ref())?.typed()?;
        let updated = self.rule.update(exact, gradient, &mut buffers, &step)?;
        for given in buffers.iter().chain([&updated]).map(Tensor::shape) {
            let shape = &weight.shape()[..];
            ensure!(shapes: given == shape, R::name(), "it gave shape {given:?} for a weight of shape {shape:?}");
        }
        let f32_copy = self.f32_copy.as_ref().map(|_| updated.astype());
        let buffers = buffers.into_iter().map(Tensor::into_any).collect();
        Ok((
            updated.as_any().convert(weight.dtype())?,
            Self { rule: self.rule.clone(), buffers, steps, f32_copy },
        ))
    }
}
