//! Scaled dot-product attention, and its masks.

use abaca_autograd::{Error, Float, Integer, Result, Tensor};

use crate::{Dropout, Mode, ensure};

/// `softmax(queries · keysᵀ / sqrt(width)) · values`, with dropout on the weights.
///
/// The operands are `[…, positions, width]`. A query sees a key where `mask` is true, as in PyTorch's
/// `scaled_dot_product_attention`; the mask broadcasts to `[…, queries, keys]`. A query that sees no key gives
/// zeros. Masked keys at the end change no value, so a padded sequence equals itself alone. A key that no query
/// sees, its value, and a query that sees no key may hold anything, even NaN.
///
/// # Errors
/// If the shapes do not fit.
pub fn attention<T: Float>(
    [queries, keys, values]: [&Tensor<T>; 3],
    mask: Option<&Tensor<bool>>,
    dropout: Dropout,
    mode: &mut Mode<'_>,
) -> Result<Tensor<T>> {
    let [mut queries, mut keys, mut values] = [queries, keys, values].map(Tensor::astype::<T::Working>);
    if let Some(mask) = mask {
        // A weight of 0 times NaN is NaN, so it is not enough to mask the scores.
        let [sees_any, is_seen] = active(mask, &shape_of_scores(queries.shape(), keys.shape())?)?;
        [queries, keys, values] =
            [sees_any.select(queries, 0.0)?, is_seen.select(keys, 0.0)?, is_seen.select(values, 0.0)?];
    }
    mode.all_or_nothing(|mode| Ok(attend([&queries, &keys, &values], mask, dropout, mode)?.astype()))
}

/// [`attention`] in one type, for operands that are finite where they are masked.
pub(super) fn attend<T: Float>(
    [queries, keys, values]: [&Tensor<T>; 3],
    mask: Option<&Tensor<bool>>,
    dropout: Dropout,
    mode: &mut Mode<'_>,
) -> Result<Tensor<T>> {
    let scaled = queries * (queries.extent(-1)? as f64).sqrt().recip();
    let scores = scaled.matmul(&keys.swapaxes(-1, -2)?)?;
    let mut mix = |scores: Tensor<T>| dropout.forward(&scores.softmax(-1)?, mode)?.matmul(values);
    let Some(mask) = mask else { return mix(scores) };
    // A row of nothing but -inf would put NaN in the result and in every gradient.
    let sees_any = with_rank(mask, scores.rank())?.any([-1])?.expand_dims(-1)?;
    sees_any.select(mix(mask.select(scores, sees_any.select::<T>(f64::NEG_INFINITY, 0.0)?)?)?, 0.0)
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

/// `[…, queries, keys]`, where the leading axes of the two broadcast.
fn shape_of_scores(queries: &[usize], keys: &[usize]) -> Result<Vec<usize>> {
    let ([ours @ .., queries, _], [theirs @ .., keys, _]) = (queries, keys) else {
        return Err(Error::shapes(
            "attention",
            format_args!("shapes {queries:?} and {keys:?} are not both […, positions, width]"),
        ));
    };
    let extent = |axes: &[usize], back: usize| axes.len().checked_sub(back).map_or(1, |axis| axes[axis]);
    let joined = |back| if extent(ours, back) == 1 { extent(theirs, back) } else { extent(ours, back) };
    Ok((1..=ours.len().max(theirs.len())).rev().map(joined).chain([*queries, *keys]).collect())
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
/// If `lengths` is not a vector, or one is not in `0..=len`.
pub fn padding_mask<I: Integer>(lengths: &Tensor<I>, len: usize) -> Result<Tensor<bool>> {
    let [batch] = lengths.dims()?;
    // A lookup refuses a wrong length in a compiled function too. It is unsigned so that -1 does not wrap.
    let lengths = Tensor::<i64>::arange(len.saturating_add(1))?.get(lengths.astype::<u64>());
    let lengths = lengths
        .map_err(|error| Error::invalid("lengths", format_args!("each must be in 0..={len}: {error}")))?;
    Tensor::<i64>::arange(len)?.less(lengths.reshape([batch, 1, 1, 1])?)
}
