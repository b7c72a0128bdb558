//! Sorting.

use abaca_scalar::Op;
use abaca_shape::Bounds;

use super::{flip, take_along_axis};
use crate::error::ensure;
use crate::{Emit, Primitive};

/// Sorts arrays of one shape along an axis by the first `keys` of them. It is stable, and NaN is last.
pub fn sort<E: Emit>(
    e: &mut E,
    arrays: &[E::Value],
    keys: usize,
    axis: usize,
) -> Result<Vec<E::Value>, E::Error> {
    ensure!(keys <= arrays.len(), "sort", "there are {keys} keys but {} arrays", arrays.len());
    if let ([x], 1) = (arrays, keys) {
        return Ok(vec![e.one(Primitive::Sort(axis), &[x])?]);
    }
    let order = e.one(Primitive::Argsort(axis), &arrays[..keys].iter().collect::<Vec<_>>())?;
    arrays.iter().map(|x| take_along_axis(e, x, &order, axis, Bounds::Clamp)).collect()
}

/// The `k` greatest elements along an axis, greatest first, and their `i64` positions. NaN is greatest,
/// and of equal elements the first comes first.
pub fn top_k<E: Emit>(
    e: &mut E,
    x: &E::Value,
    k: usize,
    axis: usize,
) -> Result<(E::Value, E::Value), E::Error> {
    let extent = e.extent("top_k", x, axis)?;
    ensure!(shapes: k <= extent, "top_k", "axis {axis} of shape {} has fewer than {k} elements", e.shape(x));
    // A stable rising sort of the mirror image, read backward, falls and keeps ties in order.
    let mirrored = flip(e, x, &[axis])?;
    let rising = e.one(Primitive::Argsort(axis), &[&mirrored])?;
    let falling = flip(e, &rising, &[axis])?;
    let (last, best) = (e.literal((extent as i64 - 1).into())?, e.narrow(&falling, axis, 0, k)?);
    let positions = e.map(Op::Sub, &[&last, &best])?;
    Ok((take_along_axis(e, x, &positions, axis, Bounds::Clamp)?, positions))
}
