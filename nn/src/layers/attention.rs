//! Scaled dot-product attention, and its masks.

use abaca_autograd::{Float, Integer, Result, Tensor};

use crate::{Dropout, Mode, ensure};

/// `softmax(queries · keysᵀ / sqrt(width)) · values`, with dropout on the weights.
///
/// The operands are `[…, positions, width]`. A query sees a key where `mask` is true, as in PyTorch's
/// `scaled_dot_product_attention`; the mask broadcasts to `[…, queries, keys]`. A query that sees no key gives
/// zeros. Masked keys at the end change no value, so a padded sequence equals itself alone.
///
/// # Errors
/// If the shapes do not fit.
pub fn attention<T: Float>(
    [queries, keys, values]: [&Tensor<T>; 3],
    mask: Option<&Tensor<bool>>,
    dropout: Dropout,
    mode: &mut Mode<'_>,
) -> Result<Tensor<T>> {
    let scaled = queries * (queries.extent(-1)? as f64).sqrt().recip();
    let scores = scaled.matmul(&keys.swapaxes(-1, -2)?)?;
    let mut mix = |scores: Tensor<T>| dropout.forward(&scores.softmax(-1)?, mode)?.matmul(values);
    let Some(mask) = mask else { return mix(scores) };
    let (ours, theirs) = (scores.shape(), mask.shape());
    ensure!(
        mask.broadcast_to(ours).is_ok(),
        "attention",
        "a mask of shape {theirs:?} does not fit scores of {ours:?}"
    );
    // A row of nothing but -inf would put NaN in the result and in every gradient.
    let sees_any = mask.any([-1])?.expand_dims(-1)?;
    sees_any.select(mix(mask.select(scores, sees_any.select::<T>(f64::NEG_INFINITY, 0.0)?)?)?, 0.0)
}

/// The `[len, len]` mask by which each position sees itself and those before it.
///
/// # Errors
/// If it is too large.
pub fn causal_mask(len: usize) -> Result<Tensor<bool>> {
    Tensor::tri(len, len, 0)
}

/// The `[batch, 1, 1, len]` mask by which each sequence sees only its own length. Join masks with `&`.
///
/// # Errors
/// If `lengths` is not a vector.
pub fn padding_mask<I: Integer>(lengths: &Tensor<I>, len: usize) -> Result<Tensor<bool>> {
    let [batch] = lengths.dims()?;
    Tensor::<i64>::arange(len)?.less(lengths.astype::<i64>().reshape([batch, 1, 1, 1])?)
}
