//! Reverse mode, on the eager tape. The function runs as it is, so it may read values and branch on them.

use super::{Arguments, Function, Transformed};
use crate::parameters::{
    check_alike, check_has_derivative, derivative_like, each_trainable, flatten, refilled,
};
use crate::trace::{Level, Listing};
use crate::{Error, Gradients, Parameters, Result};

/// The transformation of [`value_and_grad`].
#[derive(Clone, Copy, Debug)]
pub struct ValueAndGrad;

/// The transformation of [`grad`].
#[derive(Clone, Copy, Debug)]
pub struct Grad;

/// The function that returns what `function` does, and the gradient with respect to its first argument.
///
/// What is differentiated is the first tensor that `function` returns, which must be one float. Return
/// `(loss, extra)` to get more out.
///
/// ```
/// use abaca_autograd::{Tensor, value_and_grad};
///
/// let loss = |w: &Tensor<f32>, x: &Tensor<f32>| Ok((w * x).sum_all());
/// let (value, gradient) = value_and_grad(loss).call(Tensor::from([1.0, 2.0]), Tensor::from([3.0, 4.0]))?;
/// assert_eq!((value.item()?, gradient.to_vec()?), (11.0, vec![3.0, 4.0]));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
pub fn value_and_grad<F: Function<Args>, Args: Arguments>(function: F) -> Transformed<ValueAndGrad, F, Args> {
    Transformed::new(ValueAndGrad, function)
}

/// The gradient alone, as [`value_and_grad`] finds it.
pub fn grad<F: Function<Args>, Args: Arguments>(function: F) -> Transformed<Grad, F, Args> {
    Transformed::new(Grad, function)
}

/// Calls `function`. Returns its result, and the function from a cotangent of that to one of `argument`.
///
/// # Errors
/// Those of `function`.
pub fn vjp<P: Parameters, R: Parameters>(
    function: impl Fn(&P) -> Result<R>,
    argument: &P,
) -> Result<(R, Pullback<P, R>)> {
    taped("vjp", &function, &(argument.clone(),))
}

/// One call's tape, from [`vjp`].
#[derive(Clone, Debug)]
pub struct Pullback<P, R> {
    level: Level,
    variables: P,
    result: R,
}

pub(super) fn taped<Args: Arguments, R: Parameters>(
    operation: &str,
    function: &impl Function<Args, Output = R>,
    arguments: &Args,
) -> Result<(R, Pullback<Args::First, R>)> {
    let (level, mut arguments) = (Level::open(), arguments.clone());
    check_has_derivative(operation, arguments.first_mut())?;
    each_trainable(arguments.first_mut(), |tensor| *tensor = tensor.take().tracked_at(level));
    let mut result = function.apply(&arguments)?;
    let tensors =
        flatten(&mut result).into_iter().map(|tensor| tensor.shown_to(level)).collect::<Result<Vec<_>>>()?;
    let value = refilled(result.clone(), tensors.iter().map(|tensor| tensor.clone().below(level)));
    let result = refilled(result, tensors);
    Ok((value, Pullback { level, variables: arguments.first_mut().clone(), result }))
}

impl<P: Parameters, R: Parameters> Pullback<P, R> {
    /// The cotangent of the argument. It can be called any number of times.
    ///
    /// # Errors
    /// If `cotangent` does not have the result's types, or something on the tape has no derivative.
    pub fn call(&self, cotangent: &R) -> Result<P> {
        check_alike("vjp", "the result and its cotangent", &self.result, cotangent)?;
        Listing::new(self.level, &self.result.tensors(), false)?
            .run(cotangent.tensors())?
            .wrt_all(self.variables.clone())
    }

    fn gradient(mut self) -> Result<P> {
        let mut loss = flatten(&mut self.result);
        loss.truncate(1);
        loss.first()
            .ok_or_else(|| Error::invalid("grad", "the function returns no tensor"))?
            .check_is_loss("grad")?;
        let listing = Listing::new(self.level, &loss, true)?;
        // With the tape gone, each taped value is freed as soon as the dual has read it.
        drop(loss);
        listing.run(Vec::new())?.wrt_all(self.variables)
    }
}

impl Gradients {
    /// The gradient with respect to a tensor, or a struct of them, that `tracked` returned. It is zero
    /// where the value does not depend on them.
    ///
    /// # Errors
    /// If a trainable tensor is not such a variable.
    pub fn wrt<P: Parameters>(&self, variables: &P) -> Result<P> {
        check_has_derivative("wrt", variables)?;
        self.wrt_all(variables.clone())
    }

    fn wrt_all<P: Parameters>(&self, variables: P) -> Result<P> {
        let mut gradients = variables
            .trainable()
            .iter()
            .map(|variable| self.of(variable))
            .collect::<Result<Vec<_>>>()?
            .into_iter();
        Ok(derivative_like(variables, |_, trains| trains.then(|| gradients.next()).flatten()))
    }
}

#[diagnostic::do_not_recommend]
impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<ValueAndGrad, F, Args> {
    type Output = (F::Output, Args::First);

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        let (value, pullback) = taped("grad", &self.function, arguments)?;
        Ok((value, pullback.gradient()?))
    }
}

#[diagnostic::do_not_recommend]
impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<Grad, F, Args> {
    type Output = Args::First;

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        taped("grad", &self.function, arguments)?.1.gradient()
    }
}
