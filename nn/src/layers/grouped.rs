//! Attention in which several heads of queries share one of keys and values.

use abaca_autograd::{Float, Result, Tensor};

use crate::{Dropout, Mode, attention, ensure};

/// [`attention`] from `[batch, heads, len, width]` queries to keys and values with fewer heads, which are not copied.
/// Neighbouring heads of queries share one, as with PyTorch's `enable_gqa`.
///
/// The mask broadcasts to `[batch, heads, queries, keys]`.
///
/// # Errors
/// If the keys' heads do not divide the queries', or the shapes do not fit.
#[doc(alias("GQA", "multi_query_attention"))]
pub fn grouped_attention<T: Float>(
    [queries, keys, values]: [&Tensor<T>; 3],
    mask: Option<&Tensor<bool>>,
    dropout: Dropout,
    mode: &mut Mode<'_>,
) -> Result<Tensor<T>> {
    let ([batch, heads, len, width], [_, groups, count, _], [_, _, _, outputs]) =
        (queries.dims()?, keys.dims()?, values.dims()?);
    ensure!(
        shapes: heads.checked_rem(groups) == Some(0),
        "attention",
        "{groups} heads of keys do not divide {heads} of queries"
    );
    let split = |mask: &Tensor<bool>| {
        let (shape, scores) = (mask.shape(), [batch, heads, len, count]);
        ensure!(
            shapes: mask.broadcast_to(scores).is_ok(),
            "attention",
            "a mask of shape {shape:?} does not fit scores of {scores:?}"
        );
        let shape = [&vec![1; 4 - shape.len()], shape].concat();
        let own = if shape[1] == 1 { [1, 1] } else { [groups, heads / groups] };
        mask.reshape([&shape[..1], &own, &shape[2..]].concat())
    };
    let queries = queries.reshape([batch, groups, heads / groups, len, width])?;
    let (keys, values, mask) = (keys.expand_dims(2)?, values.expand_dims(2)?, mask.map(split).transpose()?);
    attention([&queries, &keys, &values], mask.as_ref(), dropout, mode)?.reshape([batch, heads, len, outputs])
}
