//! Optimisers, with their schedules and clipping.

mod clip;
mod lbfgs;
mod line_search;
mod rules;
mod schedule;
mod update;

use std::collections::BTreeMap;

use abaca_autograd::{AnyTensor, DType, Parameters, Result, Tensor};

pub use self::clip::{clip_norm, clip_value};
pub use self::lbfgs::Lbfgs;
pub use self::rules::{Adam, AdamW, Rule, Sgd, Step};
pub use self::schedule::Schedule;
use self::update::{State, Updates};
use crate::ensure;

/// Updates a model's trainable tensors by a [`Rule`], in place where nothing else holds them.
///
/// All that changes is in tensors, so a step can be compiled and the optimiser saved. Half floats are
/// updated in `f32`, which is also the type of their moments.
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_nn::{Optimizer, Sgd};
///
/// let mut weights = Tensor::from([1.0f32, 2.0]);
/// let mut optimizer = Optimizer::new(&weights, Sgd::default(), 0.5)?;
/// optimizer.step(&mut weights, &Tensor::from([4.0, -2.0]))?;
/// assert_eq!(weights.to_vec()?, [-1.0, 3.0]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug, Parameters)]
pub struct Optimizer<R: Rule> {
    /// The learning rate that the schedule starts from. A new one needs no new recording.
    #[abaca(frozen)]
    pub rate: Tensor<f64>,
    steps: Tensor<u64>,
    /// By the name of the weight.
    #[abaca(frozen)]
    state: BTreeMap<String, State<R>>,
    #[abaca(constant)]
    schedule: Schedule,
    max_norm: Option<f64>,
    #[abaca(constant)]
    updates: Updates<R>,
}

impl<R: Rule> Optimizer<R> {
    /// An optimiser for the tensors of `model` that are trainable now.
    ///
    /// # Errors
    /// If there is none, or the rate or one of the rule's numbers is out of range.
    pub fn new(model: &impl Parameters, rule: R, rate: f64) -> Result<Self> {
        Self::by_name(model, |_| rule.clone(), rate)
    }

    /// An optimiser with a rule for each tensor's name, say to spare biases the weight decay.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn by_name(model: &impl Parameters, rule_for: impl Fn(&str) -> R, rate: f64) -> Result<Self> {
        ensure!((0.0..f64::INFINITY).contains(&rate), "optimizer", "{rate} is not a learning rate");
        let mut state = BTreeMap::new();
        for (name, weight) in model.named_trainable() {
            let rule = rule_for(&name);
            rule.check()?;
            let zeros = match weight.dtype() {
                DType::F64 => Tensor::<f64>::zeros(&weight.shape()[..]).into_any(),
                _ => Tensor::<f32>::zeros(&weight.shape()[..]).into_any(),
            };
            ensure!(!state.contains_key(&name), "optimizer", "two tensors are named `{name}`");
            state.insert(name, State { buffers: vec![zeros; rule.buffers()], rule });
        }
        ensure!(!state.is_empty(), "optimizer", "the model has no trainable tensor");
        let (rate, steps) = (Tensor::scalar(rate), Tensor::scalar(0));
        Ok(Self {
            rate,
            steps,
            updates: Updates::new(state.len()),
            state,
            schedule: Schedule::Constant,
            max_norm: None,
        })
    }

    /// Varies the learning rate with the step.
    pub fn with_schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Applies [`clip_norm`] before each step.
    pub fn with_clip_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// How many steps it has taken.
    ///
    /// # Errors
    /// If a function is being recorded.
    pub fn steps(&self) -> Result<usize> {
        Ok(self.steps.item()? as usize)
    }

    /// The learning rate of the next step.
    ///
    /// # Errors
    /// If one of the schedule's numbers is out of range.
    pub fn next_rate(&self) -> Result<Tensor<f64>> {
        self.schedule.rate(&self.rate, &self.steps.astype())
    }

    /// Moves the model against its gradients.
    ///
    /// # Errors
    /// If the model or the gradients have a trainable tensor that it was not made for. Nothing is then changed.
    pub fn step<M: Parameters>(&mut self, model: &mut M, gradients: &M) -> Result<()> {
        let names = self.fitting_names(model, gradients)?;
        let step = Step { number: self.steps.astype::<f64>() + 1.0, rate: self.next_rate()? };
        let gradients = match self.max_norm {
            Some(max_norm) => clip_norm(gradients.trainable(), max_norm)?.0,
            None => gradients.trainable(),
        };
        let update = |((name, weight), gradient): ((&String, AnyTensor), AnyTensor)| {
            self.updates.apply(
                self.state.get_mut(name).expect("the names were checked"),
                weight,
                gradient,
                &step,
            )
        };
        let weights =
            names.iter().zip(model.take_trainable()).zip(gradients).map(update).collect::<Result<_>>()?;
        self.steps += 1;
        model.set_trainable(weights)
    }

    fn fitting_names<M: Parameters>(&self, model: &M, gradients: &M) -> Result<Vec<String>> {
        let (weights, gradients) = (model.named_trainable(), gradients.named_trainable());
        let (ours, theirs) = (weights.len(), gradients.len());
        ensure!(ours == theirs, "optimizer", "{ours} trainable tensors have {theirs} gradients");
        for ((name, weight), (gradient_name, gradient)) in weights.iter().zip(&gradients) {
            let (ty, given) = (weight.ty(), gradient.ty());
            let is_alike = name == gradient_name && ty == given;
            ensure!(is_alike, "optimizer", "`{name}` is {ty}, but its gradient `{gradient_name}` is {given}");
            let fits = |buffer: &AnyTensor| {
                buffer.shape() == weight.shape()
                    && (buffer.dtype() == DType::F64) == (weight.dtype() == DType::F64)
            };
            let is_known = self.state.get(name).is_some_and(|state| state.buffers.iter().all(fits));
            ensure!(is_known, "optimizer", "it was made for a model without a trainable {ty} named `{name}`");
        }
        Ok(weights.into_iter().map(|(name, _)| name).collect())
    }
}
