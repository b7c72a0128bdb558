//! The primitives that move elements.

use abaca_program::{ArrayType, Padding};
use abaca_scalar::{DType, Monoid, Scalar};
use abaca_shape::{Axes, Bounds, Run};

use super::elements::{Elements, Written, indices, tabulate};
use crate::{Array, Result};

pub(super) fn transpose(ty: &ArrayType, x: &Elements<'_>, axes: &[usize]) -> Result<Array> {
    tabulate(ty, |at| {
        let mut from = Axes::from_slice(at);
        axes.iter().zip(at).for_each(|(&axis, &at)| from[axis] = at);
        Ok(x.at(&from))
    })
}

pub(super) fn reshape(ty: &ArrayType, x: &Elements<'_>) -> Result<Array> {
    let mut result = Written::new(ty)?;
    indices(&ty.shape).zip(indices(x.shape())).for_each(|(to, from)| result.set(&to, x.at(&from)));
    Ok(result.0)
}

pub(super) fn slice(ty: &ArrayType, x: &Elements<'_>, runs: &[Run]) -> Result<Array> {
    tabulate(ty, |at| {
        Ok(x.at(&runs
            .iter()
            .zip(at)
            .map(|(run, &at)| run.start.wrapping_add_signed(at as isize * run.step))
            .collect::<Axes>()))
    })
}

pub(super) fn windows(
    ty: &ArrayType,
    x: &Elements<'_>,
    axis: usize,
    step: usize,
    dilation: usize,
) -> Result<Array> {
    tabulate(ty, |at| {
        let mut from = Axes::from_slice(at);
        from[axis] = at[axis] * step + from.remove(axis + 1) * dilation;
        Ok(x.at(&from))
    })
}

pub(super) fn concat(ty: &ArrayType, parts: &[Elements<'_>], axis: usize) -> Result<Array> {
    let (mut result, mut start) = (Written::new(ty)?, 0);
    for part in parts {
        for mut index in indices(part.shape()) {
            let value = part.at(&index);
            index[axis] += start;
            result.set(&index, value);
        }
        start += part.shape()[axis];
    }
    Ok(result.0)
}

pub(super) fn pad(ty: &ArrayType, x: &Elements<'_>, fill: Scalar, paddings: &[Padding]) -> Result<Array> {
    let mut result = Written(tabulate(ty, |_| Ok(fill))?);
    for from in indices(x.shape()) {
        result.set(
            &from
                .iter()
                .zip(paddings)
                .map(|(at, padding)| padding.low + at * padding.interior + at)
                .collect::<Axes>(),
            x.at(&from),
        );
    }
    Ok(result.0)
}

/// The element of an array of this shape that element `at` of a gather reads, unless it is dropped.
pub(crate) fn source(
    shape: &[usize],
    axis: usize,
    indices: &[Elements<'_>],
    bounds: Bounds,
    at: &[usize],
) -> Result<Option<Axes>> {
    let (before, rest) = at.split_at(axis);
    let (which, after) = rest.split_at(at.len() + indices.len() - shape.len());
    let mut from = Axes::from_slice(before);
    for (index, &extent) in indices.iter().zip(&shape[axis..]) {
        let index = index.stretched(which);
        let index =
            if index.dtype().is_signed() { i128::from(index.to::<i64>()) } else { i128::from(index.word()) };
        let resolved = match bounds {
            Bounds::Check if index < 0 => index + extent as i128,
            Bounds::Clamp => index.min(extent as i128 - 1).max(0),
            _ => index,
        };
        match (usize::try_from(resolved), bounds) {
            (Ok(at), _) if at < extent => from.push(at),
            (_, Bounds::Drop) => return Ok(None),
            _ => return Err(abaca_kernels::Error::Index { index, extent }.into()),
        }
    }
    from.extend_from_slice(after);
    Ok(Some(from))
}

pub(super) fn gather(
    ty: &ArrayType,
    x: &Elements<'_>,
    axis: usize,
    indices: &[Elements<'_>],
    bounds: Bounds,
) -> Result<Array> {
    tabulate(ty, |at| {
        Ok(source(x.shape(), axis, indices, bounds, at)?.map_or(Scalar::zero(ty.dtype), |from| x.at(&from)))
    })
}

pub(super) fn scatter(
    ty: &ArrayType,
    x: &Elements<'_>,
    updates: &Elements<'_>,
    axis: usize,
    at: &[Elements<'_>],
    bounds: Bounds,
    combine: Option<Monoid>,
) -> Result<Array> {
    let dtype = if ty.dtype.is_float() && combine == Some(Monoid::Sum) { DType::F64 } else { ty.dtype };
    let mut cells =
        Written(tabulate(&ArrayType { dtype, shape: ty.shape.clone() }, |index| Ok(x.at(index)))?);
    for index in indices(updates.shape()) {
        if let Some(cell) = source(x.shape(), axis, at, bounds, &index)? {
            let (old, update) = (cells.get(&cell)?, updates.at(&index).convert(dtype));
            cells.set(&cell, combine.map_or(update, |monoid| monoid.op().apply(&[old, update])));
        }
    }
    tabulate(ty, |index| cells.get(index))
}
