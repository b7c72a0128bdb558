//! Sorting.

use abaca_scalar::{DType, Monoid, Op};
use abaca_shape::Bounds;

use super::{expand_dims, flip, take_along_axis};
use crate::error::ensure;
use crate::{Emit, Emitted, Primitive, Reduction};

/// A shorter chunk would not fill the vectors that find its maximum.
const NARROWEST_CHUNK: usize = 16;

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
    let positions = top_positions(e, x, k, axis)?;
    Ok((take_along_axis(e, x, &positions, axis, Bounds::Clamp)?, positions))
}

fn top_positions<E: Emit>(e: &mut E, x: &E::Value, k: usize, axis: usize) -> Emitted<E> {
    let extent = e.shape(x)[axis];
    // About as many chunks as there are elements in `k` of them.
    let width = (extent / k.max(1)).isqrt() / NARROWEST_CHUNK * NARROWEST_CHUNK;
    if k > 0 && width > 0 {
        let candidates = in_best_chunks(e, x, k, axis, width)?;
        let values = take_along_axis(e, x, &candidates, axis, Bounds::Clamp)?;
        let best = top_positions(e, &values, k, axis)?;
        return take_along_axis(e, &candidates, &best, axis, Bounds::Clamp);
    }
    // A stable rising sort of the mirror image, read backward, falls and keeps ties in order.
    let mirrored = flip(e, x, &[axis])?;
    let rising = e.one(Primitive::Argsort(axis), &[&mirrored])?;
    let falling = flip(e, &rising, &[axis])?;
    let (last, best) = (e.literal((extent as i64 - 1).into())?, e.narrow(&falling, axis, 0, k)?);
    e.map(Op::Sub, &[&last, &best])
}

/// The positions, rising, of the `k` chunks with the greatest maxima and of the elements after the last whole chunk.
/// Each other chunk's elements lose to those `k` maxima, ties included.
fn in_best_chunks<E: Emit>(e: &mut E, x: &E::Value, k: usize, axis: usize, width: usize) -> Emitted<E> {
    let shape = e.shape(x);
    let (rank, rest) = (shape.rank(), shape[axis] % width);
    let with = |extent: usize| [&shape[..axis], &[extent], &shape[axis + 1..]].concat();
    let chunks = e.one(Primitive::Windows { axis, size: width, step: width, dilation: 1 }, &[x])?;
    let maxima = e.reduce(Reduction::Fold(Monoid::Max), &chunks, &[axis + 1])?;
    let best = top_positions(e, &maxima, k, axis)?;
    let best = e.one(Primitive::Sort(axis), &[&best])?;
    let starts = e.map_with(Op::Mul, &best, width as u64)?;
    let (starts, within) =
        (expand_dims(e, &starts, &[axis + 1])?, e.iota(DType::I64, width, axis + 1, rank + 1)?);
    let positions = e.map(Op::Add, &[&starts, &within])?;
    let tail = e.iota(DType::I64, rest, axis, rank)?;
    let tail = e.map_with(Op::Add, &tail, (shape[axis] - rest) as u64)?;
    let parts = [e.reshape(&positions, &with(k * width))?, e.broadcast(&tail, &with(rest))?];
    e.concat(&parts, axis)
}
