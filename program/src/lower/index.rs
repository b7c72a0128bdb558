//! Index arrays.

use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::{Bounds, Run};

use crate::error::ensure;
use crate::{Emit, Emitted};

/// The narrowest of `i32` and `i64` that counts to `extent`.
pub fn index_dtype(extent: usize) -> DType {
    if i32::try_from(extent).is_ok() { DType::I32 } else { DType::I64 }
}

/// `index` in a signed type that holds both it and `extent`.
pub(crate) fn widened<E: Emit>(e: &mut E, index: &E::Value, extent: usize) -> Emitted<E> {
    match e.dtype(index) {
        DType::U64 => {
            let capped = e.map_with(Op::Min, index, i64::MAX)?;
            e.convert(&capped, DType::I64)
        }
        DType::I64 | DType::U32 => e.convert(index, DType::I64),
        dtype => {
            ensure!(types: dtype.is_integer(), "index", "indices must be integers, not {dtype}");
            e.convert(index, index_dtype(extent))
        }
    }
}

/// The nearest of `0..=last` to each index, which is of a signed type.
pub(crate) fn clamped<E: Emit>(e: &mut E, index: &E::Value, last: usize) -> Emitted<E> {
    let index = e.map_with(Op::Max, index, 0)?;
    e.map_with(Op::Min, &index, last as u64)
}

/// Whether each index, which is of a signed type, is in `0..=last`.
pub(super) fn is_within<E: Emit>(e: &mut E, index: &E::Value, last: usize) -> Emitted<E> {
    let unsigned = e.convert(index, e.dtype(index).unsigned())?;
    e.map_with(Op::Le, &unsigned, last as u64)
}

/// The `i64` row-major position in `extents` of the cell that each tuple of indices names, or -1 where
/// `bounds` drops it.
pub fn cell_positions<E: Emit>(
    e: &mut E,
    indices: &[E::Value],
    extents: &[usize],
    bounds: Bounds,
) -> Emitted<E> {
    let (mut position, mut inside) = (e.literal(0i64.into())?, e.literal(true.into())?);
    for (index, &extent) in indices.iter().zip(extents) {
        let index = widened(e, index, usize::MAX)?;
        let last = extent.saturating_sub(1);
        let index = match bounds {
            Bounds::Clamp => clamped(e, &index, last)?,
            Bounds::Drop | Bounds::Strict => index,
            Bounds::Check => {
                let (negative, wrapped) =
                    (e.map_with(Op::Lt, &index, 0)?, e.map_with(Op::Add, &index, extent as u64)?);
                e.map(Op::Select, &[&negative, &wrapped, &index])?
            }
        };
        let (within, before) = (is_within(e, &index, last)?, e.map_with(Op::Mul, &position, extent as u64)?);
        (position, inside) = (e.map(Op::Add, &[&before, &index])?, e.map(Op::And, &[&inside, &within])?);
    }
    let dropped = e.literal(Scalar::from(-1i64))?;
    e.map(Op::Select, &[&inside, &position, &dropped])
}

/// Indices for every axis of an array of this shape: `index` along `axis`, and each other axis's own
/// positions.
pub fn along_axis<E: Emit>(
    e: &mut E,
    extents: &[usize],
    index: &E::Value,
    axis: usize,
) -> Result<Vec<E::Value>, E::Error> {
    let (rank, shape) = (extents.len(), e.shape(index));
    let fits = shape.rank() == rank
        && axis < rank
        && (0..rank).all(|a| a == axis || shape[a] == extents[a] || shape[a] == 1 || extents[a] == 1);
    ensure!(
        shapes: fits,
        "take_along_axis",
        "indices of shape {shape} do not fit shape {extents:?} along axis {axis}"
    );
    let positions = |(a, &extent)| {
        if a == axis { Ok(index.clone()) } else { e.iota(index_dtype(extent), extent, a, rank) }
    };
    extents.iter().enumerate().map(positions).collect()
}

/// Picks from each line along `axis` the elements that the same line of `index` names.
pub fn take_along_axis<E: Emit>(
    e: &mut E,
    x: &E::Value,
    index: &E::Value,
    axis: usize,
    bounds: Bounds,
) -> Emitted<E> {
    let indices = along_axis(e, &e.shape(x), index, axis)?;
    e.gather(x, 0, &indices, bounds)
}

/// The first axis that `runs` cut of an array of this shape, and indices from it that reach what a slice
/// by them would. There are no indices if they cut nothing.
pub fn slice_indices<E: Emit>(
    e: &mut E,
    extents: &[usize],
    runs: &[Run],
) -> Result<(usize, Vec<E::Value>), E::Error> {
    let is_cut = |(run, &extent): (&Run, &usize)| *run != Run::all(extent);
    let end = runs.iter().zip(extents).rposition(is_cut).map_or(0, |last| last + 1);
    let first = runs.iter().zip(extents).position(is_cut).unwrap_or(0);
    let mut indices = Vec::new();
    for axis in first..end {
        let Run { start, len, step } = runs[axis];
        let mut index = e.iota(index_dtype(extents[axis]), len, axis - first, end - first)?;
        if len > 1 && step != 1 {
            index = e.map_with(Op::Mul, &index, step as i64)?;
        }
        indices.push(if start == 0 { index } else { e.map_with(Op::Add, &index, start as u64)? });
    }
    Ok((first, indices))
}
