//! Operations that only move elements.

use abaca_scalar::Scalar;
use abaca_shape::{Axes, BroadcastPlan, Run, Shape, Side};

use crate::error::ensure;
use crate::{Emit, Emitted, Error, Padding, Primitive, Result};

/// The permutation that undoes `axes`.
pub fn inverse(axes: &[usize]) -> Axes {
    let mut order: Axes = (0..axes.len()).collect();
    order.sort_by_key(|&i| axes[i]);
    order
}

/// The axes below `rank` that are not in `axes`, which must be distinct and in range.
pub(crate) fn other_axes(operation: &str, axes: &[usize], rank: usize) -> Result<Axes> {
    let others: Axes = (0..rank).filter(|axis| !axes.contains(axis)).collect();
    ensure!(
        shapes: others.len() + axes.len() == rank,
        operation,
        "{axes:?} are not distinct axes of an array of rank {rank}"
    );
    Ok(others)
}

/// Moves one axis and keeps the order of the others.
pub fn move_axis<E: Emit>(e: &mut E, x: &E::Value, from: usize, to: usize) -> Emitted<E> {
    e.extent("move_axis", x, from.max(to))?;
    let mut axes = other_axes("move_axis", &[from], e.shape(x).rank())?;
    axes.insert(to, from);
    e.transpose(x, &axes)
}

/// Adds axes of extent 1, at these positions of the result.
pub fn expand_dims<E: Emit>(e: &mut E, x: &E::Value, axes: &[usize]) -> Emitted<E> {
    let shape = e.shape(x);
    let mut extents = Axes::from_elem(1, shape.rank() + axes.len());
    for (axis, &extent) in other_axes("expand_dims", axes, extents.len())?.into_iter().zip(&*shape) {
        extents[axis] = extent;
    }
    e.reshape(x, &extents)
}

/// Stretches `x` to `extents`, with its axis `i` as axis `axes[i]` of the result.
pub fn broadcast_in_dim<E: Emit>(e: &mut E, x: &E::Value, extents: &[usize], axes: &[usize]) -> Emitted<E> {
    let shape = e.shape(x);
    ensure!(shapes: axes.len() == shape.rank(), "broadcast", "{axes:?} does not place each axis of shape {shape}");
    if shape.is_empty() {
        return e.broadcast(x, extents);
    }
    let ordered = e.transpose(x, &inverse(axes))?;
    let expanded = expand_dims(e, &ordered, &other_axes("broadcast", axes, extents.len())?)?;
    e.broadcast(&expanded, extents)
}

/// Adds up what a broadcast from `extents` would have copied. It is the transpose of a broadcast.
pub fn sum_to_shape<E: Emit>(e: &mut E, x: &E::Value, extents: &[usize]) -> Emitted<E> {
    let plan = Shape::new(extents).and_then(|operand| BroadcastPlan::stretching(&operand, &e.shape(x)));
    let sums = e.sum(x, &plan.map_err(Error::from)?.stretched_axes(Side::Left).collect::<Axes>())?;
    e.reshape(&sums, extents)
}

/// Reverses some axes.
pub fn flip<E: Emit>(e: &mut E, x: &E::Value, axes: &[usize]) -> Emitted<E> {
    let shape = e.shape(x);
    other_axes("flip", axes, shape.rank())?;
    let run = |(axis, &len): (usize, &usize)| {
        if axes.contains(&axis) && len > 1 {
            Run { start: len - 1, len, step: -1 }
        } else {
            Run { start: 0, len, step: 1 }
        }
    };
    e.slice(x, &shape.iter().enumerate().map(run).collect::<Vec<_>>())
}

/// A [`Padding`] whose ends may be negative, to cut elements off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SignedPadding {
    /// Before the first element.
    pub low: isize,
    /// After the last.
    pub high: isize,
    /// Between neighbours.
    pub interior: usize,
}

impl SignedPadding {
    /// The part that adds elements.
    pub(crate) fn added(self) -> Padding {
        Padding { low: self.low.max(0) as usize, high: self.high.max(0) as usize, interior: self.interior }
    }

    /// How many elements are cut from each end.
    pub(crate) fn cut(self) -> (usize, usize) {
        (self.low.min(0).unsigned_abs(), self.high.min(0).unsigned_abs())
    }
}

/// Pads each axis with `fill`, a scalar, or with zeros.
pub fn pad<E: Emit>(
    e: &mut E,
    x: &E::Value,
    fill: Option<&E::Value>,
    paddings: &[SignedPadding],
) -> Emitted<E> {
    let shape = e.shape(x);
    ensure!(shapes: paddings.len() == shape.rank(), "pad", "{} paddings do not fit shape {shape}", paddings.len());
    let added: abaca_shape::List<_, 2> = paddings.iter().map(|padding| padding.added()).collect();
    let padded = if added.iter().all(|padding| *padding == Padding::default()) {
        x.clone()
    } else {
        let zero = e.literal(Scalar::zero(e.dtype(x)))?;
        e.one(Primitive::Pad(added), &[x, fill.unwrap_or(&zero)])?
    };
    let mut runs = Vec::new();
    for (padding, &extent) in paddings.iter().zip(&*e.shape(&padded)) {
        let (low, high) = padding.cut();
        ensure!(
            shapes: low.saturating_add(high) <= extent,
            "pad",
            "negative padding cuts more than shape {shape} has"
        );
        runs.push(Run { start: low, len: extent - low - high, step: 1 });
    }
    e.slice(&padded, &runs)
}

/// Cuts an axis into parts of these lengths, which add up to its extent.
pub fn split<E: Emit>(
    e: &mut E,
    x: &E::Value,
    axis: usize,
    lengths: &[usize],
) -> Result<Vec<E::Value>, E::Error> {
    let extent = e.extent("split", x, axis)?;
    let total = lengths.iter().try_fold(0usize, |total, &len| total.checked_add(len));
    ensure!(
        shapes: total == Some(extent),
        "split",
        "lengths {lengths:?} do not add up to axis {axis} of shape {}",
        e.shape(x)
    );
    let mut end = 0;
    let part = |&len: &usize| {
        end += len;
        e.narrow(x, axis, end - len, len)
    };
    lengths.iter().map(part).collect()
}

/// Joins arrays of one shape along a new axis.
pub fn stack<E: Emit>(e: &mut E, parts: &[E::Value], axis: usize) -> Emitted<E> {
    ensure!(!parts.is_empty(), "stack", "there is nothing to stack");
    let first = e.shape(&parts[0]);
    let mut rows = Vec::with_capacity(parts.len());
    for part in parts {
        ensure!(shapes: e.shape(part) == first, "stack", "shapes {first} and {} differ", e.shape(part));
        rows.push(expand_dims(e, part, &[axis])?);
    }
    e.concat(&rows, axis)
}

/// Repeats the whole array a number of times along each axis.
pub fn tile<E: Emit>(e: &mut E, x: &E::Value, repeats: &[usize]) -> Emitted<E> {
    let shape = e.shape(x);
    ensure!(shapes: repeats.len() == shape.rank(), "tile", "repeats {repeats:?} do not fit shape {shape}");
    let pairs = || repeats.iter().zip(&*shape);
    let extents: Axes = pairs().flat_map(|(&times, &extent)| [times, extent]).collect();
    let copies =
        broadcast_in_dim(e, x, &extents, &(0..shape.rank()).map(|axis| 2 * axis + 1).collect::<Axes>())?;
    e.reshape(&copies, &pairs().map(|(times, extent)| times * extent).collect::<Axes>())
}

/// [`Primitive::Pad`] of `x` with `fill`, applied to the axes in this order.
pub fn pad_in_order<E: Emit>(
    e: &mut E,
    [x, fill]: [&E::Value; 2],
    paddings: &[Padding],
    order: &[usize],
) -> Emitted<E> {
    let turned = e.transpose(x, order)?;
    let padded =
        e.one(Primitive::Pad(order.iter().map(|&axis| paddings[axis]).collect()), &[&turned, fill])?;
    e.transpose(&padded, &inverse(order))
}
