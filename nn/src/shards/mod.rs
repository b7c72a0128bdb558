//! Steps on a batch that is cut into shards, with the same bits on any number of processes.
//!
//! | File | Its job |
//! | --- | --- |
//! | `part` | One shard's loss, gradients and statistics, as a few long vectors |
//! | `tree` | The order in which shards add, and which of them a process owns |
//! | `exchange` | Checks that the processes agree, and adds their sums |

mod exchange;
mod part;
mod tree;

use std::fmt;

use abaca_autograd::{Float, Parameters, Result, Rng, Tensor, compile};

pub use self::exchange::{Alone, Processes};
use self::exchange::{Claims, agree, all_reduce};
use self::part::Part;
use self::tree::Node;
use crate::fingerprint::outline;
use crate::{Rule, Training, ensure, fingerprint};

/// A compiled training step on a fixed number of shards: gradient accumulation on one process, and data
/// parallelism on several.
///
/// Each shard has its own generator, and starts from the same model. The loss, the gradients and whatever the
/// loss changes in the model, such as a batch norm's statistics, are means over the shards, added in one fixed
/// tree. So results depend on the number of shards, but not on the number of processes.
///
/// ```
/// use abaca_autograd::{Rng, Tensor};
/// use abaca_nn::{Linear, Optimizer, Sgd, Shards, Training, loss};
///
/// let mut rng = Rng::new(0);
/// let (model, rows) = (Linear::new(&mut rng, 2, 2)?, rng.normal::<f32>([4, 16, 2])?);
/// let mut training = Training { optimizer: Optimizer::new(&model, Sgd::default(), 0.5)?, model, rng };
///
/// let mut shards = Shards::new(4, |model: &mut Linear, _rng, x: &Tensor<f32>| loss::mse(&model.forward(x)?, x));
/// let first = shards.step(&mut training, |shard| rows.get(shard))?;
/// assert!(shards.step(&mut training, |shard| rows.get(shard))? < first);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
pub struct Shards<'a, M, B> {
    count: usize,
    #[expect(clippy::type_complexity, reason = "it is a compiled closure")]
    part: Box<dyn Fn(&M, Rng, B) -> Result<Part> + 'a>,
    /// The step that comes next, if the processes are known to have the same state before it.
    in_step: Option<usize>,
}

impl<'a, M: Parameters + 'a, B: Parameters + 'a> Shards<'a, M, B> {
    /// A step on `count` shards. `loss` is given the model, the shard's generator and its data.
    pub fn new<T: Float>(
        count: usize,
        loss: impl Fn(&mut M, &mut Rng, &B) -> Result<Tensor<T>> + 'a,
    ) -> Self {
        let part = compile(move |model: &M, rng: &Rng, data: &B| {
            Part::of(model, |model| loss(model, &mut rng.clone(), data))
        });
        Self { count, part: Box::new(move |model, rng, data| part.call(model, rng, data)), in_step: None }
    }

    /// Takes one step, a shard at a time. `data` gives a shard's data, by its number. Returns the loss before the
    /// step.
    ///
    /// # Errors
    /// Those of `data`, of the loss and of [`Training::step`]. Nothing is then changed.
    pub fn step(
        &mut self,
        training: &mut Training<M, impl Rule>,
        data: impl FnMut(usize) -> Result<B>,
    ) -> Result<f64> {
        self.step_among(&Alone, training, data)
    }

    /// [`step`](Self::step), which each of some processes must call. Each asks `data` only for its own shards, and
    /// all end with the same state.
    ///
    /// # Errors
    /// As for `step`, on every process if one's shard fails. Or if a process is lost, there are more processes
    /// than shards, or they disagree on the shards or on the state, whose elements are compared before the first step.
    pub fn step_among<R: Rule>(
        &mut self,
        processes: &(impl Processes + ?Sized),
        training: &mut Training<M, R>,
        data: impl FnMut(usize) -> Result<B>,
    ) -> Result<f64> {
        let (mut rng, in_step) = (training.rng.clone(), self.in_step.take());
        let own = self.own_sums(processes, &training.model, &mut rng, data).and_then(|sums| {
            if processes.count() == 1 {
                return Ok((sums, Claims::default()));
            }
            let is_known = in_step == Some(training.optimizer.steps()?);
            let claims = Claims {
                shards: self.count as u64,
                outline: outline(&(training.clone(), R::name(), sums[0].clone())),
                progress: fingerprint(&(training.optimizer.next_rate()?, training.rng.clone()))?,
                elements: if is_known { 0 } else { fingerprint(training)? },
            };
            Ok((sums, claims))
        });
        let total = all_reduce(processes, self.count, agree(processes, own)?)?;
        let loss = total.apply(self.count, &mut training.model, &mut training.optimizer)?;
        (training.rng, self.in_step) = (rng, training.optimizer.steps().ok());
        Ok(loss)
    }

    /// The sum of each whole subtree that this process owns.
    fn own_sums(
        &self,
        processes: &(impl Processes + ?Sized),
        model: &M,
        rng: &mut Rng,
        mut data: impl FnMut(usize) -> Result<B>,
    ) -> Result<Vec<Part>> {
        let (shards, count) = (self.count, processes.count());
        ensure!(count <= shards, "shards", "{count} processes cannot share {shards} shards");
        let generators: Vec<_> = (0..shards).map(|_| rng.fork()).collect();
        let model = model.clone().map_trainable(|weight| Ok(weight.untracked()))?;
        let mut leaf = |node: Node| {
            node.shard().map(|shard| (self.part)(&model, generators[shard].clone(), data(shard)?))
        };
        tree::owned(shards, processes.rank(), count)
            .into_iter()
            .map(|node| node.sum(&mut leaf, &Part::plus))
            .collect()
    }
}

impl<M, B> fmt::Debug for Shards<'_, M, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Shards").field(&self.count).finish()
    }
}
