//! Reads and writes of slices whose starts are data: dynamic slices, and XLA's gather and scatter.

use abaca_scalar::{Monoid, Op, Scalar};
use abaca_shape::{Axes, Bounds, Run};

use super::index::{clamped, is_within, widened};
use super::{expand_dims, index_dtype, inverse, other_axes};
use crate::error::ensure;
use crate::{Emit, Emitted, Primitive};

/// How the axes of an operand, its array of starts and its array of slices correspond.
///
/// The last axis of the starts holds one start for each of `indexed`; the others are batch axes. The
/// slices have those batch axes, and one axis for each axis of the operand that is not dropped.
#[derive(Clone, Debug, Default)]
pub struct SliceAxes {
    /// The axes of the operand along which a start is given.
    pub indexed: Axes,
    /// The axes of the operand along which a slice is one element and has no axis.
    pub collapsed: Axes,
    /// The axes of the operand that move with a batch axis of the starts. They too are dropped.
    pub operand_batch: Axes,
    /// That batch axis, for each of `operand_batch`.
    pub starts_batch: Axes,
    /// The axes of the array of slices that run within a slice.
    pub within: Axes,
}

/// Where a slice starts along one axis of the operand.
#[derive(Clone)]
enum Start<V> {
    Zero,
    /// At an index that has the batch's shape.
    At(V),
    /// At the position along this batch axis.
    Batch(usize),
}

/// Slices as the primitives address them. What they gather has the operand's axes before `axis`, the
/// batch axes, and the rest of the operand's axes, less those along which it indexes one element.
struct Addressed<V> {
    axis: usize,
    indices: Vec<V>,
    /// The slices' shape with the batch axes put in at `axis`, and no axis dropped.
    extents: Axes,
    /// The same elements in the shape that the primitives use.
    gathered: Axes,
}

/// Addresses slices of these sizes. One that does not fit is moved until it does, or dropped whole.
fn address<E: Emit>(
    e: &mut E,
    shape: &[usize],
    starts: &[Start<E::Value>],
    sizes: &[usize],
    batch: &[usize],
    bounds: Bounds,
) -> Result<Addressed<E::Value>, E::Error> {
    let fits = sizes.len() == shape.len() && sizes.iter().zip(shape).all(|(size, extent)| size <= extent);
    ensure!(shapes: fits, "slice", "slices of sizes {sizes:?} do not fit shape {shape:?}");
    let is_indexed = |&axis: &usize| match starts[axis] {
        Start::At(_) if bounds != Bounds::Clamp => true,
        Start::Batch(_) => true,
        _ => sizes[axis] < shape[axis],
    };
    let span = match (0..shape.len()).find(is_indexed) {
        Some(first) => first..(0..shape.len()).rfind(is_indexed).unwrap_or(first) + 1,
        None => 0..0,
    };
    let windows: Axes = span.clone().filter(|&axis| sizes[axis] != 1).collect();
    let rank = batch.len() + windows.len();
    let mut indices = Vec::new();
    for axis in span.clone() {
        let (extent, size) = (shape[axis], sizes[axis]);
        let window = windows.iter().position(|&a| a == axis).map(|at| batch.len() + at);
        let lift = |e: &mut E, start: &E::Value| {
            if batch.is_empty() {
                Ok(start.clone())
            } else {
                expand_dims(e, start, &(batch.len()..rank).collect::<Axes>())
            }
        };
        indices.push(match (&starts[axis], window) {
            (Start::Batch(along), _) => e.iota(index_dtype(extent), batch[*along], *along, rank)?,
            (Start::Zero, None) => e.literal(0i32.into())?,
            (Start::Zero, Some(along)) => e.iota(index_dtype(extent), size, along, rank)?,
            (Start::At(start), None) => lift(e, start)?,
            (Start::At(start), Some(along)) => {
                let start = lift(e, start)?;
                window_indices(e, &start, extent, size, (along, rank), bounds)?
            }
        });
    }
    let indexed: Axes = batch.iter().copied().chain(windows.iter().map(|&axis| sizes[axis])).collect();
    if !starts[span.clone()].iter().any(|start| matches!(start, Start::At(_)))
        && let Some(first) = indices.first_mut()
    {
        *first = e.broadcast(first, &indexed)?;
    }
    let (before, from) = sizes.split_at(span.start);
    let gathered = [before, &indexed, &sizes[span.end..]].concat().into();
    Ok(Addressed { axis: span.start, indices, extents: [before, batch, from].concat().into(), gathered })
}

/// The indices of a window of `size` from each start. If it is dropped they are all negative.
fn window_indices<E: Emit>(
    e: &mut E,
    start: &E::Value,
    extent: usize,
    size: usize,
    (axis, rank): (usize, usize),
    bounds: Bounds,
) -> Emitted<E> {
    let start = widened(e, start, extent)?;
    let start = if bounds == Bounds::Clamp {
        clamped(e, &start, extent - size)?
    } else {
        let fits = is_within(e, &start, extent - size)?;
        let outside = e.literal(Scalar::from_i64(e.dtype(&start), -(size as i64)))?;
        e.map(Op::Select, &[&fits, &start, &outside])?
    };
    let offsets = e.iota(e.dtype(&start), size, axis, rank)?;
    e.map(Op::Add, &[&start, &offsets])
}

impl<V: Clone> Addressed<V> {
    /// Reads the slices, with `fill`, or zero, for those that are dropped.
    fn read<E: Emit<Value = V>>(&self, e: &mut E, x: &V, bounds: Bounds, fill: Option<Scalar>) -> Emitted<E> {
        if self.indices.is_empty() {
            let batch: Axes = (0..self.extents.len() - e.shape(x).rank()).collect();
            let x = expand_dims(e, x, &batch)?;
            return e.broadcast(&x, &self.extents);
        }
        let slices = e.gather(x, self.axis, &self.indices, bounds)?;
        let Some(fill) = fill.filter(|fill| bounds == Bounds::Drop && fill.word() != 0) else {
            return Ok(slices);
        };
        let (shape, mut inside) = (e.shape(x), e.literal(true.into())?);
        for (index, &extent) in self.indices.iter().zip(&shape[self.axis..]) {
            let index = widened(e, index, extent)?;
            let within = is_within(e, &index, extent.saturating_sub(1))?;
            inside = e.map(Op::And, &[&inside, &within])?;
        }
        let after = self.axis + e.shape(&inside).rank();
        let inside =
            expand_dims(e, &inside, &(0..self.axis).chain(after..self.gathered.len()).collect::<Axes>())?;
        let fill = e.literal(fill)?;
        e.map(Op::Select, &[&inside, &slices, &fill])
    }

    /// Combines updates, which have the elements of `extents`, into the slices.
    fn write<E: Emit<Value = V>>(
        &self,
        e: &mut E,
        x: V,
        updates: &V,
        bounds: Bounds,
        combine: Option<Monoid>,
    ) -> Emitted<E> {
        let updates = e.reshape(updates, &self.gathered)?;
        if !self.indices.is_empty() {
            return e.scatter(x, &updates, self.axis, &self.indices, bounds, combine);
        }
        // Every slice is the whole array: it is row 0 of an array with one row.
        let shape = e.shape(&x);
        let rows = e.full(0i32.into(), &self.gathered[..self.gathered.len() - shape.rank()])?;
        let x = expand_dims(e, &x, &[0])?;
        let x = e.one(Primitive::Scatter { axis: 0, bounds, combine }, &[&x, &updates, &rows])?;
        e.reshape(&x, &shape)
    }
}

fn address_one<E: Emit>(
    e: &mut E,
    x: &E::Value,
    starts: &[E::Value],
    sizes: &[usize],
) -> Result<Addressed<E::Value>, E::Error> {
    let shape = e.shape(x);
    let scalars = starts.iter().all(|start| e.shape(start).is_empty() && e.dtype(start).is_integer());
    ensure!(
        shapes: starts.len() == shape.rank() && scalars,
        "dynamic_slice",
        "shape {shape} needs one integer start for each axis"
    );
    address(e, &shape, &starts.iter().cloned().map(Start::At).collect::<Vec<_>>(), sizes, &[], Bounds::Clamp)
}

/// The slice of these sizes from `starts`, which are scalars and are clamped so that it fits.
pub fn dynamic_slice<E: Emit>(e: &mut E, x: &E::Value, starts: &[E::Value], sizes: &[usize]) -> Emitted<E> {
    let slice = address_one(e, x, starts, sizes)?.read(e, x, Bounds::Clamp, None)?;
    e.reshape(&slice, sizes)
}

/// `x` with `update` written from `starts`, which are scalars and are clamped so that it fits.
pub fn dynamic_update_slice<E: Emit>(
    e: &mut E,
    x: E::Value,
    update: &E::Value,
    starts: &[E::Value],
) -> Emitted<E> {
    address_one(e, &x, starts, &e.shape(update))?.write(e, x, update, Bounds::Clamp, None)
}

impl SliceAxes {
    /// The axes of the operand that the array of slices keeps.
    fn kept(&self, rank: usize) -> crate::Result<Axes> {
        let kept = other_axes("gather", &[&self.collapsed[..], &self.operand_batch].concat(), rank)?;
        ensure!(shapes: kept.len() == self.within.len(), "gather", "{self:?} do not fit an operand of rank {rank}");
        Ok(kept)
    }

    /// Addresses the slices. Also gives their shape without the dropped axes, and for each axis of that
    /// shape its position in the array of slices.
    #[allow(clippy::type_complexity, reason = "a private triple")]
    fn address<E: Emit>(
        &self,
        e: &mut E,
        x: &E::Value,
        starts: &E::Value,
        sizes: &[usize],
        bounds: Bounds,
    ) -> Result<(Addressed<E::Value>, Axes, Axes), E::Error> {
        let (shape, starts_shape) = (e.shape(x), e.shape(starts));
        ensure!(
            shapes: starts_shape.last() == Some(&self.indexed.len()),
            "gather",
            "starts of shape {starts_shape} do not fit axes {:?}",
            self.indexed
        );
        ensure!(!bounds.can_fail(), "gather", "slices are clamped or dropped");
        let batch = &starts_shape[..starts_shape.rank() - 1];
        other_axes("gather", &[&self.indexed[..], &self.operand_batch].concat(), shape.rank())?;
        let mut each = vec![Start::Zero; shape.rank()];
        for (column, &axis) in self.indexed.iter().enumerate() {
            let mut runs: Vec<_> = batch.iter().map(|&len| Run { start: 0, len, step: 1 }).collect();
            runs.push(Run { start: column, len: 1, step: 1 });
            let column = e.slice(starts, &runs)?;
            each[axis] = Start::At(e.reshape(&column, batch)?);
        }
        for (&axis, &along) in self.operand_batch.iter().zip(&self.starts_batch) {
            ensure!(
                shapes: batch.get(along) == Some(&shape[axis]),
                "gather",
                "the batch axes of shapes {shape} and {starts_shape} differ"
            );
            each[axis] = Start::Batch(along);
        }
        let addressed = address(e, &shape, &each, sizes, batch, bounds)?;
        let kept = self.kept(shape.rank())?;
        let split = kept.partition_point(|&axis| axis < addressed.axis);
        let kept_sizes: Axes = kept.iter().map(|&axis| sizes[axis]).collect();
        let batch_positions = other_axes("gather", &self.within, batch.len() + kept.len())?;
        let extents = [&kept_sizes[..split], batch, &kept_sizes[split..]].concat();
        let positions = [&self.within[..split], &batch_positions, &self.within[split..]].concat();
        Ok((addressed, extents.into(), positions.into()))
    }
}

/// XLA's gather: slices of these sizes from each of `starts`. With `fill`, a slice that does not fit
/// is made of it; without, its start is clamped.
pub fn gather_slices<E: Emit>(
    e: &mut E,
    x: &E::Value,
    starts: &E::Value,
    axes: &SliceAxes,
    sizes: &[usize],
    fill: Option<Scalar>,
) -> Emitted<E> {
    let bounds = if fill.is_some() { Bounds::Drop } else { Bounds::Clamp };
    let (addressed, extents, positions) = axes.address(e, x, starts, sizes, bounds)?;
    let slices = addressed.read(e, x, bounds, fill)?;
    let slices = e.reshape(&slices, &extents)?;
    e.transpose(&slices, &inverse(&positions))
}

/// XLA's scatter: combines the slices in `updates` into `x` from each of `starts`. A slice that does
/// not fit is clamped or dropped whole.
pub fn scatter_slices<E: Emit>(
    e: &mut E,
    x: E::Value,
    starts: &E::Value,
    updates: &E::Value,
    axes: &SliceAxes,
    bounds: Bounds,
    combine: Option<Monoid>,
) -> Emitted<E> {
    let mut sizes = Axes::from_elem(1, e.shape(&x).rank());
    for (axis, &within) in axes.kept(sizes.len())?.into_iter().zip(&axes.within) {
        sizes[axis] = e.extent("scatter", updates, within)?;
    }
    if e.shape(updates).count() == 0 || e.shape(&x).count() == 0 {
        return Ok(x);
    }
    let (addressed, extents, positions) = axes.address(e, &x, starts, &sizes, bounds)?;
    let ordered = e.transpose(updates, &positions)?;
    ensure!(
        shapes: *e.shape(&ordered) == *extents,
        "scatter",
        "updates of shape {} do not fit starts of shape {}",
        e.shape(updates),
        e.shape(starts)
    );
    addressed.write(e, x, &ordered, bounds, combine)
}
