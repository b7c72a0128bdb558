//! Records a function once and replays it.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Argument, Arguments, Function, Traced, Transformed, trace};
use crate::cache::Cache;
use crate::compiler::Plan;
use crate::error::ensure;
use crate::parameters::{Skeleton, hollow, listed, refilled};
use crate::trace::is_recording;
use crate::{AnyTensor, Parameters, Result, Value};

/// How many kinds of arguments a compiled function keeps plans for, unless it is told otherwise.
const CAPACITY: usize = 64;

/// For each kind of arguments, a plan and the pattern of its results.
type Plans<R> = Cache<Skeleton, Arc<(Replay, R)>>;

/// The transformation of [`compile`], with its plans. `R` is what the function returns.
pub struct Compile<R> {
    plans: Mutex<Plans<R>>,
    misses: AtomicUsize,
}

impl<R> fmt::Debug for Compile<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Compile")
    }
}

/// The function that gives the bits that `function` does, from a fused plan.
///
/// The first call records `function` from the types of its arguments. Later calls replay that, until a
/// shape, a length or an argument that is no tensor changes. So whatever changes from step to step
/// belongs in a tensor among the arguments. An argument that is passed by value gives its memory to the
/// results. Threads can share one compiled function.
///
/// Inside another transformation, or on tracked arguments, `function` is simply called: the outermost
/// `compile` plans it all.
///
/// ```
/// use abaca_autograd::{Tensor, compile};
///
/// let step = compile(|x: &Tensor<f32>, rate: &Tensor<f32>| Ok(x - rate * x));
/// let mut x = Tensor::from([8.0, 16.0]);
/// for _ in 0..3 {
///     x = step.call(x, Tensor::scalar(0.5))?;
/// }
/// assert_eq!((x.to_vec()?, step.misses()), (vec![1.0, 2.0], 1));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// A call fails if `function` reads the elements of a tensor that it computes, or captures a tracked one.
pub fn compile<F: Function<Args>, Args>(function: F) -> Transformed<Compile<F::Output>, F, Args> {
    Transformed::new(
        Compile { plans: Mutex::new(Cache::new(CAPACITY)), misses: AtomicUsize::new(0) },
        function,
    )
}

impl<F: Function<Args>, Args: Arguments> Transformed<Compile<F::Output>, F, Args> {
    /// Keeps plans for this many kinds of arguments, dropping the one that was used longest ago.
    pub fn with_capacity(mut self, capacity: usize) -> Self {
        self.how.plans = Mutex::new(Cache::new(capacity));
        self
    }

    /// How many calls have had to record the function.
    pub fn misses(&self) -> usize {
        self.how.misses.load(Ordering::Relaxed)
    }

    /// The plan for a tuple of arguments, as text.
    ///
    /// # Errors
    /// As for a call.
    pub fn explain(&self, arguments: &Args) -> Result<String> {
        Ok(self.planned(arguments)?.0.plan.to_string())
    }

    fn plans(&self) -> MutexGuard<'_, Plans<F::Output>> {
        self.how.plans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn planned(&self, arguments: &Args) -> Result<Arc<(Replay, F::Output)>> {
        let key = Skeleton::of(arguments, true);
        if let Some(planned) = self.plans().get(&key) {
            return Ok(planned);
        }
        // The lock is free meanwhile, so the function may call itself, panic, or wait for other threads.
        self.how.misses.fetch_add(1, Ordering::Relaxed);
        let Traced { program, captured, mut result } =
            trace(arguments, |arguments| self.function.consume(arguments))?;
        hollow(&mut result);
        let planned = Arc::new((Replay::new(&program, captured)?, result));
        self.plans().insert(key, planned.clone());
        Ok(planned)
    }
}

impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<Compile<F::Output>, F, Args> {
    type Output = F::Output;

    fn apply(&self, arguments: &Args) -> Result<F::Output> {
        self.consume(arguments.clone())
    }

    fn consume(&self, mut arguments: Args) -> Result<F::Output> {
        if !can_replay(&arguments) {
            return self.function.consume(arguments);
        }
        let (replay, result) = &*self.planned(&arguments)?;
        Ok(refilled(result.clone(), replay.run(hollow(&mut arguments))?.into_iter().map(AnyTensor::from)))
    }
}

impl<F: Function<(S, A), Output = (S, R)>, S: Parameters, A: Parameters, R: Parameters>
    Transformed<Compile<(S, R)>, F, (S, A)>
{
    /// Calls a function that returns its next state beside a result. On an error or a panic the state is as it was.
    ///
    /// A plan of maps and reductions allocates before it writes, and so updates the state in place. Any other
    /// writes a new state beside the old one.
    ///
    /// ```
    /// use abaca_autograd::{Tensor, compile};
    ///
    /// let add = compile(|total: &Tensor<i32>, row: &Tensor<i64>| Ok((total + Tensor::from([1, 2]).get(row)?, ())));
    /// let mut total = Tensor::scalar(10);
    /// add.update(&mut total, Tensor::scalar(1))?;
    /// assert!(add.update(&mut total, Tensor::scalar(5)).is_err());
    /// assert_eq!(total.item()?, 12);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for a call.
    pub fn update(&self, state: &mut S, argument: impl Argument<A>) -> Result<R> {
        let mut arguments = (state.clone(), argument.into_owned());
        let planned = if can_replay(&arguments) { Some(self.planned(&arguments)?) } else { None };
        let (next, result) = match planned.as_deref().filter(|(replay, _)| !replay.plan.can_fail_midway()) {
            None => self.consume(arguments)?,
            Some((replay, pattern)) => {
                let array = |tensor: AnyTensor| tensor.into_value()?.into_array().map(Some);
                let mut arrays = hollow(&mut arguments).into_iter().map(array).collect::<Result<Vec<_>>>()?;
                // Now only `arrays` holds the state's memory, so the plan may reuse it.
                drop(hollow(state));
                match replay.plan.run_or_keep(&mut arrays) {
                    Ok(values) => refilled(pattern.clone(), values.into_iter().map(AnyTensor::from)),
                    Err(error) => {
                        *state = refilled(arguments.0, arrays.into_iter().flatten().map(AnyTensor::from));
                        return Err(error);
                    }
                }
            }
        };
        *state = next;
        Ok(result)
    }
}

/// Whether a plan can run on these arguments: no transformation is following them.
fn can_replay(arguments: &impl Parameters) -> bool {
    !is_recording() && listed(arguments, |_, tensor| (!tensor.is_plain()).then_some(())).is_empty()
}

/// A plan whose constants are the tensors that the function captured.
struct Replay {
    plan: Plan,
}

impl Replay {
    fn new(program: &Arc<abaca_program::Program>, captured: Vec<AnyTensor>) -> Result<Self> {
        for tensor in &captured {
            ensure!(
                !tensor.is_tracked(),
                "compile",
                "the function captures a tracked {}; pass it as an argument",
                tensor.ty()
            );
        }
        let constants =
            captured.into_iter().map(|tensor| tensor.into_value()?.into_array()).collect::<Result<_>>()?;
        Ok(Self { plan: Plan::with_constants(program, constants)? })
    }

    fn run(&self, arguments: Vec<AnyTensor>) -> Result<Vec<Value>> {
        self.plan.run(arguments.into_iter().map(AnyTensor::into_value).collect::<Result<_>>()?)
    }
}
