//! Your own Rust code as one operation.

use std::fmt::Debug;

use abaca_program::ArrayType;

use crate::parameters::refilled;
use crate::transform::apply;
use crate::{AnyTensor, Array, Parameters, Result, custom_jvp, runtime};

/// Runs `kernel` on the elements of `argument`, when they exist: at once, or at each replay of a recorded
/// function. `like` gives the types of its result. For a derivative, call this inside the function that
/// you give to [`custom_jvp`] or [`custom_vjp`](crate::custom_vjp).
///
/// ```
/// use abaca_autograd::{Tensor, combinators::foreign, compile};
///
/// let median = compile(|x: &Tensor<u8>| {
///     foreign("median", x, &Tensor::scalar(0), |x| {
///         let mut x = x.into_vec()?;
///         x.sort_unstable();
///         Ok(Tensor::scalar(x[x.len() / 2]))
///     })
/// });
/// assert_eq!(median.call(Tensor::from([9, 2, 4]))?.item()?, 4);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// Those of `kernel`, or if its result has other types than `like`.
pub fn foreign<A, R>(
    name: &str,
    argument: &A,
    like: &R,
    kernel: impl Fn(A) -> Result<R> + Send + Sync + 'static,
) -> Result<R>
where
    A: Parameters + Send + Sync + 'static,
    R: Parameters,
{
    let types = |tensors: Vec<AnyTensor>| {
        tensors
            .iter()
            .map(|tensor| ArrayType { dtype: tensor.dtype(), shape: tensor.shape().clone() })
            .collect()
    };
    let mut pattern = argument.clone();
    crate::parameters::flatten(&mut pattern);
    let run = move |arrays: Vec<Array>| {
        let result = kernel(refilled(pattern.clone(), arrays.into_iter().map(AnyTensor::from)))?;
        result.tensors().into_iter().map(|tensor| tensor.into_value()?.into_array()).collect()
    };
    apply(
        &runtime::foreign(name, types(argument.tensors()), types(like.tensors()), run),
        Vec::new(),
        argument.clone(),
        like.clone(),
    )
}

/// `value`, which is also printed to standard error after `label` whenever it is computed. Use what this
/// returns, or it is dropped as dead code. Derivatives pass through.
///
/// # Errors
/// If memory runs out.
pub fn inspect<P: Parameters + Debug + Send + Sync + 'static>(label: &str, value: &P) -> Result<P> {
    let print = |value: &P| {
        let label = label.to_owned();
        foreign("inspect", value, value, move |value| {
            eprintln!("{label}: {value:?}");
            Ok(value)
        })
    };
    custom_jvp(print, |_, _, tangent| Ok(tangent.clone()))(value)
}
