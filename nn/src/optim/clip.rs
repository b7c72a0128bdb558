//! Limits on gradients.

use abaca_autograd::{AnyTensor, DType, Float, Op, Parameters, Result, Tensor};

use crate::ensure;
use crate::halves::working_type;

/// Scales gradients down so that their joint Euclidean norm is at most `max_norm`, as PyTorch's
/// `clip_grad_norm_` does. Also returns the norm that they had.
///
/// # Errors
/// If `max_norm` is not positive.
pub fn clip_norm<P: Parameters>(gradients: P, max_norm: f64) -> Result<(P, Tensor<f64>)> {
    let [norm, factor] = norm_and_factor(&gradients.trainable(), max_norm)?;
    let scaled = |gradient: AnyTensor| {
        // The factor may be too small for a half to hold.
        let (dtype, working) = (gradient.dtype(), working_type(gradient.dtype()));
        let wide = if dtype == working { gradient } else { gradient.convert(working)? };
        wide.into_zip(Op::Mul, factor.as_any().convert(working)?)?.convert(dtype)
    };
    Ok((gradients.map_trainable(scaled)?, norm))
}

/// The joint norm of some gradients, and what [`clip_norm`] multiplies them by.
pub(super) fn norm_and_factor(gradients: &[AnyTensor], max_norm: f64) -> Result<[Tensor<f64>; 2]> {
    ensure!(max_norm > 0.0, "clip_norm", "the limit is {max_norm}, and must be positive");
    let mut squares = Tensor::scalar(0.0);
    for gradient in gradients {
        squares +=
            if gradient.dtype() == DType::F64 { square_sum::<f64> } else { square_sum::<f32> }(gradient)?;
    }
    let norm = squares.sqrt();
    let factor = (max_norm / (&norm + 1e-6)).minimum(1.0)?;
    Ok([norm, factor])
}

/// Moves each element of the gradients into `-limit..=limit`.
///
/// # Errors
/// If `limit` is not positive.
pub fn clip_value<P: Parameters>(gradients: P, limit: f64) -> Result<P> {
    ensure!(limit > 0.0, "clip_value", "the limit is {limit}, and must be positive");
    gradients.map_trainable(|gradient| gradient.into_zip(Op::Max, -limit)?.into_zip(Op::Min, limit))
}

fn square_sum<T: Float>(tensor: &AnyTensor) -> Result<Tensor<f64>> {
    Ok(tensor.convert(T::DTYPE)?.typed::<T>()?.square().sum_all().astype())
}
