//! Reverse mode, on the eager tape. The function runs as it is, so it may read values and branch on them.

use abaca_program::Emit;
use abaca_scalar::Op;

use super::{Arguments, Function, Transformed, vmap};
use crate::parameters::{check_alike, each_tensor, each_trainable, hollow, refilled, zeros_like};
use crate::tensor::Float;
use crate::trace::{Level, Listing};
use crate::{AnyTensor, Error, Gradients, Parameters, Result, Tensor, Tensors};

/// The transformation of [`value_and_grad`].
#[derive(Clone, Copy, Debug)]
pub struct ValueAndGrad;

/// The transformation of [`grad`].
#[derive(Clone, Copy, Debug)]
pub struct Grad;

/// The transformation of [`jacobian`].
#[derive(Clone, Copy, Debug)]
pub struct Jacobian;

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
pub fn value_and_grad<F: Function<Args>, Args>(function: F) -> Transformed<ValueAndGrad, F, Args> {
    Transformed::new(ValueAndGrad, function)
}

/// The gradient alone, as [`value_and_grad`] finds it.
pub fn grad<F: Function<Args>, Args>(function: F) -> Transformed<Grad, F, Args> {
    Transformed::new(Grad, function)
}

/// The Jacobian of a function that returns one tensor, with respect to its first argument. Each tensor
/// of it has the result's axes, then those of the argument's tensor in its place.
pub fn jacobian<F: Function<Args>, Args>(function: F) -> Transformed<Jacobian, F, Args> {
    Transformed::new(Jacobian, function)
}

/// The second derivatives of a function from one tensor, its first argument, to one float.
pub fn hessian<F: Function<Args>, Args>(
    function: F,
) -> Transformed<Jacobian, Transformed<Grad, F, Args>, Args> {
    Transformed::new(Jacobian, grad(function))
}

/// Calls `function`. Returns its result, and the function from a cotangent of that to one of `argument`.
///
/// # Errors
/// Those of `function`.
pub fn vjp<P: Parameters, R: Parameters>(
    function: impl Fn(&P) -> Result<R>,
    argument: &P,
) -> Result<(R, Pullback<P, R>)> {
    taped(&function, &(argument.clone(),))
}

/// One call's tape, from [`vjp`].
#[derive(Clone, Debug)]
pub struct Pullback<P, R> {
    level: Level,
    variables: P,
    result: R,
}

fn taped<Args: Arguments, R: Parameters>(
    function: &impl Function<Args, Output = R>,
    arguments: &Args,
) -> Result<(R, Pullback<Args::First, R>)> {
    let (level, mut arguments) = (Level::open(), arguments.clone());
    each_trainable(arguments.first_mut(), |tensor| *tensor = tensor.take().tracked_at(level));
    let result = function.apply(&arguments)?;
    let mut value = result.clone();
    each_tensor(&mut value, |tensor, _| *tensor = tensor.take().below(level));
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
        let mut loss = hollow(&mut self.result);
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
        self.wrt_all(variables.clone())
    }

    fn wrt_all<P: Parameters>(&self, mut variables: P) -> Result<P> {
        let mut gradients = Vec::new();
        each_tensor(&mut variables, |tensor, trains| {
            gradients.push(if trains { self.of(tensor) } else { Ok(zeros_like(tensor)) })
        });
        Ok(refilled(variables, gradients.into_iter().collect::<Result<Vec<_>>>()?))
    }
}

impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<ValueAndGrad, F, Args> {
    type Output = (F::Output, Args::First);

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        let (value, pullback) = taped(&self.function, arguments)?;
        Ok((value, pullback.gradient()?))
    }
}

impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<Grad, F, Args> {
    type Output = Args::First;

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        taped(&self.function, arguments)?.1.gradient()
    }
}

impl<T: Float, F: Function<Args, Output = Tensor<T>>, Args: Arguments> Function<Args>
    for Transformed<Jacobian, F, Args>
{
    type Output = Args::First;

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        let (value, pullback) = taped(&self.function, arguments)?;
        let mut rows = vmap(|cotangent: &Tensor<T>| pullback.call(cotangent))
            .call(Tensor::wrap(basis(value.as_any())?))?;
        let unflatten = |row: AnyTensor| Tensors.reshape(&row, &[value.shape(), &row.shape()[1..]].concat());
        let blocks = hollow(&mut rows).into_iter().map(unflatten).collect::<Result<Vec<_>>>()?;
        Ok(refilled(rows, blocks))
    }
}

/// For each element of `like`, the array that is 1 there and 0 elsewhere.
fn basis(like: &AnyTensor) -> Result<AnyTensor> {
    let count = like.shape().count();
    let identity = crate::tensor::band(count, count, Op::Eq, 0)?.convert(like.dtype())?;
    Tensors.reshape(&identity, &[&[count], &like.shape()[..]].concat())
}
