//! Forward mode.

use super::{Traced, grad, trace};
use crate::parameters::{check_alike, check_has_derivative, derivative_like, listed, refilled};
use crate::{Parameters, Result, Tensors};

/// The result of `function` at `argument`, and its derivative in the direction `tangent`.
///
/// The function is recorded, so it must branch and loop on values with `cond` and `while_loop`. It is a closure, whose
/// parameter's type is inferred; the `jvp` of the crate `abaca` takes any [`Function`](super::Function).
///
/// ```
/// use abaca_autograd::{Tensor, jvp};
///
/// let (value, slope) = jvp(|x| Ok(x * x), &Tensor::scalar(3.0), &Tensor::scalar(1.0))?;
/// assert_eq!((value.item()?, slope.item()?), (9.0, 6.0));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// Those of `function`; or if `tangent` does not have the argument's types, or something has no derivative.
pub fn jvp<P: Parameters, R: Parameters>(
    function: impl Fn(&P) -> Result<R>,
    argument: &P,
    tangent: &P,
) -> Result<(R, R)> {
    check_has_derivative("jvp", argument)?;
    check_alike("jvp", "the argument and its tangent", argument, tangent)?;
    let Traced { program, captured, result } = trace(argument, |argument| function(&argument))?;
    let trains = listed(argument, |place, tensor| Some(place.trains(tensor)));
    let program = abaca_program::jvp(&program, &[&vec![false; captured.len()][..], &trains].concat())?;
    let tangents =
        tangent.tensors().into_iter().zip(trains).filter_map(|(tangent, trains)| trains.then_some(tangent));
    let mut outputs = program
        .eval(&mut Tensors, captured.into_iter().chain(argument.tensors()).chain(tangents).collect())?
        .into_iter();
    let value = refilled(result, outputs.by_ref());
    let derivative = derivative_like(value.clone(), |_, _| outputs.next());
    Ok((value, derivative))
}

/// The product of the Hessian of `function` at `argument` with `vector`, without forming the Hessian.
///
/// # Errors
/// As for [`jvp`] and [`grad`].
pub fn hvp<P: Parameters, R: Parameters>(
    function: impl Fn(&P) -> Result<R>,
    argument: &P,
    vector: &P,
) -> Result<P> {
    let gradient = grad(function);
    Ok(jvp(|argument| gradient.call(argument), argument, vector)?.1)
}
