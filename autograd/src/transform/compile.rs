//! Records a function once and replays it.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;

use super::plans::{Plans, plan};
use super::{Argument, Arguments, Boxed, Function, Traced, Transformed};
use crate::compiler::Plan;
use crate::error::ensure;
use crate::parameters::{Part, Place, Skeleton, each_tensor, flatten};
use crate::trace::{Borrowers, is_recording};
use crate::{AnyTensor, Error, Parameters, Recorder, Result, Stack, Value};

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
/// results, and so does the state of an `update`, which also keeps it on an error. Threads can share one compiled function.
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
///     step.update(&mut x, Tensor::scalar(0.5))?;
/// }
/// assert_eq!((x.to_vec()?, step.misses()), (vec![1.0, 2.0], 1));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// A call fails if `function` reads the elements of a tensor that depends on its arguments, captures a
/// tracked tensor, or draws from a generator that it borrows.
pub fn compile<F: Function<Args>, Args: Arguments>(function: F) -> Transformed<Compile<F::Output>, F, Args> {
    Transformed::new(Compile { plans: Mutex::default(), misses: AtomicUsize::new(0) }, function)
}

/// A compiled function, under a type that is short enough for a struct's field.
///
/// ```
/// use abaca_autograd::{Compiled, Tensor, compile, grad};
///
/// struct Model {
///     slope: Compiled<(Tensor<f32>,), Tensor<f32>>,
/// }
///
/// let model = Model { slope: compile(grad(|x: &Tensor<f32>| Ok(x * x))).boxed() };
/// assert_eq!(model.slope.call(Tensor::scalar(3.0))?.item()?, 6.0);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
pub type Compiled<Args, R> = Transformed<Compile<R>, Boxed<Args, R>, Args>;

impl<F: Function<Args>, Args: Arguments> Transformed<Compile<F::Output>, F, Args> {
    /// The same function and plans, as a [`Compiled`].
    pub fn boxed(self) -> Compiled<Args, F::Output>
    where
        F: Send + Sync + 'static,
    {
        Transformed::new(self.how, Box::new(self.function))
    }

    /// Keeps plans for this many kinds of arguments, dropping the one that was used longest ago.
    pub fn with_capacity(self, capacity: usize) -> Self {
        self.plans().capacity = capacity;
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
        Ok(self.planned(arguments)?.ok_or(Error::Recording)?.0.to_string())
    }

    /// [`explain`](Self::explain), with the time that each step takes on these arguments, in loops and branches too.
    ///
    /// ```
    /// # use abaca_autograd::{Tensor, compile};
    /// let table = compile(|x: &Tensor<f32>| x.matmul(x)?.sort(0)).profile(&(Tensor::ones([99, 99]),))?;
    /// assert!(table.lines().count() == 3 && table.lines().all(|line| line.contains("µs")) && table.contains("= sort"));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for a call.
    pub fn profile(&self, arguments: &Args) -> Result<String> {
        let values =
            arguments.tensors().into_iter().map(AnyTensor::into_value).collect::<Result<Vec<_>>>()?;
        self.planned(arguments)?.ok_or(Error::Recording)?.0.profile(&values)
    }

    fn plans(&self) -> MutexGuard<'_, Plans<F::Output>> {
        self.how.plans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The plan for a call, unless an enclosing transformation must see what the function does.
    #[inline]
    fn replayed(&self, arguments: &Args, borrowers: &mut Borrowers) -> Result<Option<Planned<F::Output>>> {
        let (mut key, mut is_followed) = (Skeleton::default(), is_recording());
        arguments.visit(Place::ROOT, &mut |place, part| {
            if let Part::Tensor(tensor) = part {
                borrowers.include(tensor);
                is_followed |= !tensor.is_plain();
            }
            key.add(place, part, true);
        });
        if is_followed {
            return Ok(None);
        }
        let known = self.plans().get(&key);
        known.map_or_else(|| self.planned(arguments), |planned| Ok(Some(planned)))
    }

    /// Calls the function on `state`, which `arguments` start with a clone of, and stores its next value.
    fn step<S: Parameters>(
        &self,
        state: &mut S,
        mut arguments: Args,
    ) -> Result<<F::Output as Updated<S>>::Extra>
    where
        F::Output: Updated<S>,
    {
        let mut borrowers = Borrowers::default();
        let output = match self.replayed(&arguments, &mut borrowers)? {
            None => self.function.consume(arguments)?,
            Some((plan, mut result)) => {
                let mut values = Values::new();
                take_values(&mut arguments, &mut values)?;
                // The plan can reuse a tensor's memory only if the state has let go of it.
                each_tensor(state, |tensor, _| drop(tensor.take()));
                let mut results = plan.run_or_keep(&mut Lent { state, values }.values)?;
                fill(&mut result, &mut results, &borrowers);
                result
            }
        };
        let extra;
        (*state, extra) = output.split();
        Ok(extra)
    }

    /// The plan and the pattern of its results, unless the function captures a symbol of a recording.
    #[inline(never)]
    fn planned(&self, arguments: &Args) -> Result<Option<Planned<F::Output>>> {
        let key = Skeleton::of(arguments, true);
        if let Some(planned) = self.plans().get(&key) {
            return Ok(Some(planned));
        }
        // The lock is free meanwhile, so the function may call itself, panic, or wait for other threads.
        self.how.misses.fetch_add(1, Ordering::Relaxed);
        let Traced { program, captured, mut result } =
            Recorder::repeating("compile").trace(arguments, |arguments| self.function.consume(arguments))?;
        flatten(&mut result);
        let mut constants = Vec::new();
        for tensor in captured {
            let why = "the function captures a tracked";
            ensure!(!tensor.is_tracked(), "compile", "{why} {}; pass it as an argument", tensor.ty());
            match tensor.into_value() {
                Err(Error::Recording) => return Ok(None),
                value => constants.push(value?.into_array()?),
            }
        }
        let plan = plan(&program, constants)?;
        self.plans().insert(key, &plan, result.clone());
        Ok(Some((plan, result)))
    }
}

#[diagnostic::do_not_recommend]
impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<Compile<F::Output>, F, Args> {
    type Output = F::Output;

    fn apply(&self, arguments: &Args) -> Result<F::Output> {
        self.consume(arguments.clone())
    }

    fn consume(&self, mut arguments: Args) -> Result<F::Output> {
        let mut borrowers = Borrowers::default();
        let mut planned = self.replayed(&arguments, &mut borrowers);
        let Ok(Some((plan, result))) = &mut planned else {
            return planned.and_then(|_| self.function.consume(arguments));
        };
        let (mut values, mut results) = (Values::new(), abaca_program::List::new());
        take_values(&mut arguments, &mut values)?;
        plan.run_with(&mut values, &mut results)?;
        fill(result, &mut results, &borrowers);
        planned.map(|planned| planned.expect("it was matched above").1)
    }
}

type Values = SmallVec<[Value; 8]>;

#[inline]
fn take_values(arguments: &mut impl Parameters, values: &mut Values) -> Result<()> {
    let mut outcome = Ok(());
    arguments.visit_mut(Place::ROOT, &mut |_, slot| match slot.tensor.value_mut() {
        Ok(value) => {
            values.push(Stack::default().into());
            std::mem::swap(values.last_mut().expect("it was just pushed"), value);
        }
        Err(error) => outcome = Err(error),
    });
    outcome
}

/// Moves a plan's results into their pattern.
#[inline]
fn fill(pattern: &mut impl Parameters, results: &mut [Value], borrowers: &Borrowers) {
    let mut results = results.iter_mut();
    each_tensor(pattern, |tensor, _| {
        let result = results.next().expect("a plan has a result for each tensor");
        std::mem::swap(tensor.value_mut().expect("a pattern holds no symbol"), result);
        borrowers.mark(tensor);
    });
}

type Planned<R> = (Arc<Plan>, R);

/// A state whose tensors are the first of some values. It gets them back on every path, a panic's too.
struct Lent<'a, S: Parameters> {
    state: &'a mut S,
    values: Values,
}

impl<S: Parameters> Drop for Lent<'_, S> {
    fn drop(&mut self) {
        let mut values = self.values.drain(..);
        each_tensor(self.state, |tensor, _| *tensor = values.next().expect("each tensor was lent").into());
    }
}

/// What a step returns: the next state `S`, or that and something more, such as a loss.
pub trait Updated<S> {
    /// The something more.
    type Extra;

    /// The two parts.
    fn split(self) -> (S, Self::Extra);
}

impl<S> Updated<S> for S {
    type Extra = ();

    fn split(self) -> (S, ()) {
        (self, ())
    }
}

impl<S, X> Updated<S> for (S, X) {
    type Extra = X;

    fn split(self) -> (S, X) {
        self
    }
}

macro_rules! updates {
    ($(($($item:ident $name:ident),*))*) => {$(
        impl<F, S: Parameters, $($item: Parameters),*> Transformed<Compile<F::Output>, F, (S, $($item,)*)>
        where
            F: Function<(S, $($item,)*), Output: Updated<S>>,
        {
            /// Replaces `state` by what the function returns for it: the next state, or `(state, extra)`. The
            /// state is updated in place, and is as it was if the call fails.
            ///
            /// # Errors
            /// As for a call.
            pub fn update(&self, state: &mut S, $($name: impl Argument<$item>),*) -> Result<<F::Output as Updated<S>>::Extra> {
                self.step(state, (state.clone(), $($name.into_owned(),)*))
            }
        }
    )*};
}

updates! {
    ()
    (B b)
    (B b, C c)
    (B b, C c, D d)
}
