//! Optimisers, with their schedules and clipping.

mod clip;
mod lbfgs;
mod line_search;
mod name;
mod rules;
mod schedule;
mod update;

use std::collections::{BTreeMap, BTreeSet};

use abaca_autograd::{AnyTensor, Parameters, Result, Tensor};

pub use self::clip::{clip_norm, clip_value};
pub use self::lbfgs::Lbfgs;
use self::name::RuleName;
pub(crate) use self::name::optimizers;
pub use self::rules::{Adam, AdamW, Rule, Sgd, Step};
pub use self::schedule::Schedule;
use self::update::{Moving, State, Updates};
use crate::ensure;

/// Updates a model's trainable tensors by a [`Rule`], in place where nothing else holds them.
///
/// All that changes is in tensors, so a step can be compiled and the optimiser saved. Each weight counts
/// its own steps, so one that is thawed late starts as if it were new. A weight of halves is updated through an
/// `f32` copy, so that changes below its precision add up; its moments are `f32` too.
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
    rule: RuleName,
    /// By the name of the weight.
    #[abaca(frozen)]
    state: BTreeMap<String, State<R>>,
    #[abaca(constant)]
    schedule: Schedule,
    max_norm: Option<f64>,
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
            ensure!(!state.contains_key(&name), "optimizer", "two tensors are named `{name}`");
            state.insert(name, State::new(rule, &weight)?);
        }
        ensure!(!state.is_empty(), "optimizer", "the model has no trainable tensor");
        let (rate, steps) = (Tensor::scalar(rate), Tensor::scalar(0));
        Ok(Self {
            rate,
            steps,
            rule: RuleName(R::name()),
            updates: Updates::default(),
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
    /// As in PyTorch, [`backward`](Tensor::backward) does not follow a step: the new weights are not tracked. A
    /// transformation such as [`grad`](abaca_autograd::grad) does.
    ///
    /// # Errors
    /// If the model has no trainable tensor, it or the gradients have one that the optimiser was not made for, the
    /// rule fails, or memory runs out. Nothing is then changed.
    pub fn step<M: Parameters>(&mut self, model: &mut M, gradients: &M) -> Result<()> {
        let names = self.fitting_names(model, gradients)?;
        let (rate, steps) = (self.next_rate()?.into_any().untracked().typed()?, self.steps.try_add(1)?);
        let gradients = gradients.trainable().into_iter().map(AnyTensor::untracked).collect();
        let mut moving = Moving::take(model, &mut self.state, names);
        self.updates.apply(&mut moving, gradients, rate, self.max_norm)?;
        self.steps = steps;
        Ok(())
    }

    fn fitting_names<M: Parameters>(&self, model: &M, gradients: &M) -> Result<Vec<String>> {
        let (weights, gradients) = (model.named_trainable(), gradients.named_trainable());
        let (ours, theirs) = (weights.len(), gradients.len());
        let mut names = BTreeSet::new();
        ensure!(ours > 0, "optimizer", "the model has no trainable tensor, so a step would train nothing");
        ensure!(ours == theirs, "optimizer", "{ours} trainable tensors have {theirs} gradients");
        for ((name, weight), (gradient_name, gradient)) in weights.iter().zip(&gradients) {
            let (ty, given) = (weight.ty(), gradient.ty());
            let is_alike = name == gradient_name && ty == given;
            ensure!(types: is_alike, "optimizer", "`{name}` is {ty}, but its gradient `{gradient_name}` is {given}");
            let is_known = self.state.get(name).is_some_and(|state| state.fits(weight)) && names.insert(name);
            ensure!(is_known, "optimizer", "it was made for a model without a trainable {ty} named `{name}`");
        }
        Ok(weights.into_iter().map(|(name, _)| name).collect())
    }
}
