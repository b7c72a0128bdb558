//! Reductions and scans with any associative operator, as trees of logarithmic depth.

use std::sync::Arc;

use abaca_shape::{Axes, Run};

use super::{other_axes, stack};
use crate::error::ensure;
use crate::{Emit, Primitive, Program, vmap};

/// A tuple of arrays of one shape.
type Tuple<E> = Vec<<E as Emit>::Value>;

/// An associative operator on tuples, applied to every position of its arrays at once. It need not
/// commute: its first argument always holds the earlier elements.
pub type Operator<'a, E> =
    &'a mut dyn FnMut(&mut E, Tuple<E>, Tuple<E>) -> Result<Tuple<E>, <E as Emit>::Error>;

/// Applies a program to each position of arrays of one shape. The program's inputs are `constants`,
/// which it gets whole, then one scalar from each array; its outputs are scalars.
pub fn elementwise<E: Emit>(
    e: &mut E,
    program: &Arc<Program>,
    constants: &[E::Value],
    arrays: &[E::Value],
) -> Result<Tuple<E>, E::Error> {
    let shape = arrays.first().map(|x| e.shape(x)).unwrap_or_default();
    let lanes = arrays.iter().map(|x| e.reshape(x, &[shape.count()])).collect::<Result<Vec<_>, _>>()?;
    let batched = [vec![false; constants.len()], vec![true; arrays.len()]].concat();
    let results = vmap(program, &batched, shape.count())?.eval(e, [constants, &lanes].concat())?;
    results.iter().map(|result| e.reshape(result, &shape)).collect()
}

fn every_other<E: Emit>(
    e: &mut E,
    xs: &[E::Value],
    axis: usize,
    start: usize,
    len: usize,
) -> Result<Tuple<E>, E::Error> {
    xs.iter().map(|x| e.slice_axis(x, axis, Run { start, len, step: 2 })).collect()
}

fn common_extent<E: Emit>(e: &E, operation: &str, xs: &[E::Value], axis: usize) -> Result<usize, E::Error> {
    ensure!(!xs.is_empty(), operation, "there must be an array");
    let extent = e.extent(operation, &xs[0], axis)?;
    for x in xs {
        ensure!(
            shapes: e.extent(operation, x, axis)? == extent,
            operation,
            "shapes {} and {} differ along axis {axis}",
            e.shape(&xs[0]),
            e.shape(x)
        );
    }
    Ok(extent)
}

/// Combines elements `2i` and `2i + 1`. A last element with no partner is left out.
fn pairs<E: Emit>(
    e: &mut E,
    xs: &[E::Value],
    axis: usize,
    extent: usize,
    operator: Operator<'_, E>,
) -> Result<Tuple<E>, E::Error> {
    let (even, odd) = (every_other(e, xs, axis, 0, extent / 2)?, every_other(e, xs, axis, 1, extent / 2)?);
    let combined = operator(e, even, odd)?;
    ensure!(
        combined.len() == xs.len(),
        "reduce",
        "the operator returns {} arrays for {}",
        combined.len(),
        xs.len()
    );
    Ok(combined)
}

/// Reduces `axes` of a tuple of arrays, pairing neighbours level by level in row-major order. The
/// seeds, if any, are combined once, on the left; without them the fibers must not be empty.
pub fn reduce_with<E: Emit>(
    e: &mut E,
    xs: &[E::Value],
    seeds: Option<&[E::Value]>,
    axes: &[usize],
    operator: Operator<'_, E>,
) -> Result<Tuple<E>, E::Error> {
    let (mut level, mut cells) = (Vec::new(), Vec::new());
    for x in xs {
        let shape = e.shape(x);
        let kept = other_axes("reduce", axes, shape.rank())?;
        let fibers_first = e.transpose(x, &[axes, &kept].concat())?;
        let cell: Axes = kept.iter().map(|&axis| shape[axis]).collect();
        level.push(e.reshape(
            &fibers_first,
            &[&[axes.iter().map(|&axis| shape[axis]).product()], &cell[..]].concat(),
        )?);
        cells.push(cell);
    }
    let mut extent = common_extent(e, "reduce", &level, 0)?;
    while extent > 1 {
        let mut next = pairs(e, &level, 0, extent, operator)?;
        if extent % 2 == 1 {
            for (paired, x) in next.iter_mut().zip(&level) {
                let last = e.narrow(x, 0, extent - 1, 1)?;
                *paired = e.one(Primitive::Concat(0), &[paired, &last])?;
            }
        }
        (level, extent) = (next, extent.div_ceil(2));
    }
    if let Some(seeds) = seeds {
        ensure!(seeds.len() == xs.len(), "reduce", "there are {} seeds for {} arrays", seeds.len(), xs.len());
        let mut rows = Vec::new();
        for (seed, cell) in seeds.iter().zip(&cells) {
            let seed = e.broadcast(seed, cell)?;
            rows.push(e.reshape(&seed, &[&[1], &cell[..]].concat())?);
        }
        level = if extent == 0 { rows } else { operator(e, rows, level)? };
    } else {
        ensure!(
            shapes: extent > 0,
            "reduce",
            "axes {axes:?} of shape {} are empty and there is no seed",
            e.shape(&xs[0])
        );
    }
    level.iter().zip(&cells).map(|(x, cell)| e.reshape(x, cell)).collect()
}

/// Combines each prefix along an axis, with work linear in its extent.
pub fn associative_scan<E: Emit>(
    e: &mut E,
    xs: &[E::Value],
    axis: usize,
    operator: Operator<'_, E>,
) -> Result<Tuple<E>, E::Error> {
    let extent = common_extent(e, "associative_scan", xs, axis)?;
    if extent < 2 {
        return Ok(xs.to_vec());
    }
    // The scan of the pairs gives the prefixes that end at odd positions; one more step gives the rest.
    let paired = pairs(e, xs, axis, extent, operator)?;
    let odd = associative_scan(e, &paired, axis, operator)?;
    let (half, later) = (extent / 2, (extent - 1) / 2);
    let before = odd.iter().map(|x| e.narrow(x, axis, 0, later)).collect::<Result<_, _>>()?;
    let next = every_other(e, xs, axis, 2, later)?;
    let even = if later == 0 { next } else { operator(e, before, next)? };
    let weave = |((x, even), odd): ((&E::Value, E::Value), E::Value)| {
        let (first, most) = (e.narrow(x, axis, 0, 1)?, e.narrow(&odd, axis, 0, later)?);
        let woven = stack(e, &[most, even], axis + 1)?;
        let mut extents = Axes::from_slice(&e.shape(x));
        extents[axis] = 2 * later;
        let parts = [first, e.reshape(&woven, &extents)?, e.narrow(&odd, axis, later, half - later)?];
        let parts: Vec<_> = parts.into_iter().filter(|part| e.shape(part)[axis] > 0).collect();
        e.concat(&parts, axis)
    };
    xs.iter().zip(even).zip(odd).map(weave).collect()
}
