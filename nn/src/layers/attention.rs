//! Scaled dot-product attention, and its masks.

use abaca_autograd::{Error, Float, Integer, Result, Tensor};

use crate::{Dropout, Mode, ensure};

/// `softmax(queries · keysᵀ / sqrt(width)) · values`, with dropout on the weights.
///
/// The operands are `[…, positions, width]`. A query sees a key where `mask` is true, as in PyTorch's
/// `scaled_dot_product_attention`; the mask broadcasts to `[…, queries, keys]`. A query that sees no key gives
/// zeros. A masked key adds nothing, whatever it holds, so a padded sequence equals itself alone. Memory is linear in
/// the lengths: see [`Tensor::attention`].
///
/// # Errors
/// If the shapes do not fit.
pub fn attention<T: Float>(
    [queries, keys, values]: [&Tensor<T>; 3],
    mask: Option<&Tensor<bool>>,
    dropout: Dropout,
    mode: &mut Mode<'_>,
) -> Result<Tensor<T>> {
    mode.all_or_nothing(|mode| attend(queries, [keys, values], mask, dropout, mode))
}

/// [`attention`] with keys and values of any type.
pub(super) fn attend<T: Float, S: Float>(
    queries: &Tensor<T>,
    [keys, values]: [&Tensor<S>; 2],
    mask: Option<&Tensor<bool>>,
    Dropout(probability): Dropout,
    mode: &mut Mode<'_>,
) -> Result<Tensor<T>> {
    ensure!((0.0..=1.0).contains(&probability), "dropout", "{probability} is not a probability");
    let dropout = if let Mode::Train(rng) = mode { Some((probability, &mut **rng)) } else { None };
    queries.attention(keys, values, mask, dropout)
}

/// Which queries see a key, and which keys a query sees, given the shape of the scores. Each is
/// `[…, positions, 1]`, with an extent of 1 wherever the mask has.
pub(super) fn active(mask: &Tensor<bool>, scores: &[usize]) -> Result<[Tensor<bool>; 2]> {
    let shape = mask.shape();
    ensure!(
        shapes: mask.broadcast_to(scores).is_ok(),
        "attention",
        "a mask of shape {shape:?} does not fit scores of {scores:?}"
    );
    let mask = with_rank(mask, scores.len())?;
    Ok([mask.any([-1])?.expand_dims(-1)?, mask.any([-2])?.expand_dims(-1)?])
}

fn with_rank(mask: &Tensor<bool>, rank: usize) -> Result<Tensor<bool>> {
    mask.reshape([&vec![1; rank.saturating_sub(mask.rank())], mask.shape()].concat())
}

/// The `[len, len]` mask by which each position sees itself and those before it. It is a view of `2 · len` bytes.
///
/// # Errors
/// If it is too large.
pub fn causal_mask(len: usize) -> Result<Tensor<bool>> {
    if len == 0 {
        return Tensor::try_full([0, 0], true);
    }
    Tensor::<i64>::arange(len.saturating_mul(2) - 1)?.less(len as i64)?.windows(0, len, 1)?.flip([0])
}

/// The `[batch, 1, 1, len]` mask by which each sequence sees only its own length. Join masks with `&`.
///
/// # Errors
/// If `lengths` is not a vector, or one is not in `0..=len`.
pub fn padding_mask<I: Integer>(lengths: &Tensor<I>, len: usize) -> Result<Tensor<bool>> {
    let [batch] = lengths.dims()?;
    // A lookup refuses a wrong length in a compiled function too. It is unsigned so that -1 does not wrap.
    let lengths = Tensor::<i64>::arange(len.saturating_add(1))?.get(lengths.astype::<u64>());
    let lengths = lengths
        .map_err(|error| Error::invalid("lengths", format_args!("each must be in 0..={len}: {error}")))?;
    Tensor::<i64>::arange(len)?.less(lengths.reshape([batch, 1, 1, 1])?)
}
