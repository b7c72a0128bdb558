//! Reading and writing at positions that arrays of integers give.
//!
//! The *cells* array has outer axes, the indexed axes and inner axes. The *picked* array, which is a
//! gather's output or a scatter's updates, has the indices' shape in place of the indexed axes. A *pick*
//! is a position in that shape and a *slot* is one in the indexed axes, both numbered in row-major order.

mod actions;
mod gather;
mod gathered;
mod line;
mod resolve;
mod rows;
mod scatter;
mod widen;

use std::ops::Range;

use abaca_shape::{Bounds, Layout, Loop, Loops, Shape, Strides};

use abaca_threads::Cost;
pub use gather::Gather;
pub use gathered::GatherScatter;
pub use scatter::Scatter;

use self::resolve::Resolver;
use self::rows::Rows;
use crate::leaf::{Step, byte_loops, origin, try_runs};
use crate::{Error, Operand, Result};

/// The slot of a pick that is out of bounds. It is no slot's number, nor its offset.
const DROPPED: usize = isize::MIN as usize;
/// An array of this size stays in an L2 cache.
const CACHED_BYTES: usize = 512 << 10;
/// How many picks are handled at a time.
const CHUNK: usize = 1024;
/// About the cycles that moving a cache line of rows takes. A row counts as at least a quarter of a line.
const LINE_CYCLES: usize = 12;

/// The numbers of a chunk. A leaf knows them by their address, and then does not read them.
static IN_ORDER: [usize; CHUNK] = {
    let (mut numbers, mut i) = ([0; CHUNK], 0);
    while i < CHUNK {
        numbers[i] = i;
        i += 1;
    }
    numbers
};

/// Some slots, each with the number of its pick counted from `first`.
#[derive(Clone, Copy)]
struct Pairs<'a> {
    slots: &'a [usize],
    first: usize,
    picks: &'a [usize],
}

impl<'a> Pairs<'a> {
    /// At most a chunk of picks, one after another.
    fn in_order(slots: &'a [usize], first: usize) -> Self {
        Self { slots, first, picks: &IN_ORDER[..slots.len()] }
    }
}

/// What gathers and scatters share. Strides are in bytes: the cells', then the picked array's.
#[derive(Debug)]
struct Indexing {
    resolver: Resolver,
    slots: Loops<1>,
    picks: Loops<1>,
    /// The outer and inner axes: all that one pick moves.
    row: Loops<2>,
    /// Whether the row is best done an element at a time, for all picks, because it has only outer axes.
    picks_innermost: bool,
    origins: [isize; 2],
    size: usize,
}

/// An evenly spaced run of the row, at slot 0 and pick 0.
#[derive(Clone, Copy)]
struct Run {
    cells: *mut u8,
    picked: *mut u8,
    len: usize,
    strides: [isize; 2],
}

impl Indexing {
    /// The indices are the kernel's operands from number 1. Unless slots `are_counted`, those of several loops are offsets.
    fn new(
        kernel: &'static str,
        cells: &Operand,
        picked: &Operand,
        indices: &[Operand],
        axis: usize,
        bounds: Bounds,
        are_counted: bool,
    ) -> Result<Self> {
        let (shape, count) = (cells.shape(), indices.len());
        let Some((indexed, inner)) = shape.get(axis..).and_then(|rest| rest.split_at_checked(count)) else {
            return Err(Error::operands(
                kernel,
                format_args!("shape {shape} does not have {count} axes from axis {axis}"),
            ));
        };
        if let Some(index) = indices.iter().find(|index| !index.dtype.is_integer()) {
            return Err(Error::operands(kernel, format_args!("an index cannot be {}", index.dtype)));
        }
        let picks =
            indices.iter().try_fold(Shape::scalar(), |picks, index| picks.broadcast(index.shape()))?;
        if !shape[..axis].iter().chain(picks.iter()).chain(inner).eq(picked.shape().iter()) {
            let (from, to) =
                (format_args!("{}{shape}", cells.dtype), format_args!("{}{}", picked.dtype, picked.shape()));
            return Err(Error::operands(
                kernel,
                format_args!("{from} at indices {picks} from axis {axis} does not give {to}"),
            ));
        }
        let mut row = byte_loops([(cells, 0), (picked, 0)], axis);
        let inner = byte_loops([(cells, axis + count), (picked, axis + picks.rank())], inner.len());
        inner.iter().for_each(|&step| row.push(step));
        let mut slots = byte_loops([(cells, axis)], count);
        let mut weights: Strides = Layout::contiguous(Shape::new(indexed)?).strides().into();
        if !are_counted && slots.len() > 1 {
            let bytes = |stride: &isize| stride.wrapping_mul(cells.dtype.size() as isize);
            weights = cells.layout.strides()[axis..][..count].iter().map(bytes).collect();
            slots = [Loop { extent: usize::MAX, strides: [1] }].into_iter().collect();
        }
        let resolver = Resolver::new(indices, indexed, &weights, &picks, bounds)?;
        Ok(Self {
            origins: [origin(cells) - resolver.zero as isize, origin(picked)],
            resolver,
            slots,
            picks: byte_loops([(picked, axis)], picks.rank()),
            row,
            picks_innermost: inner.is_empty() && picks.count() >= 8,
            size: cells.dtype.size(),
        })
    }

    /// The work in bytes.
    fn cost(&self) -> Cost {
        let row = if self.picks_innermost {
            self.row.count().saturating_mul(16)
        } else {
            self.row.count().saturating_mul(self.size)
        };
        Cost::per_line(row.max(16).saturating_mul(self.picks.count()), LINE_CYCLES)
    }

    /// Calls `visit` on runs of at most `most` elements that make up a part of the row.
    #[inline(always)]
    fn for_runs(
        &self,
        [cells, picked]: [*mut u8; 2],
        part: Range<usize>,
        most: usize,
        mut visit: impl FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        let (cells, picked, strides) =
            (cells.step(1, self.origins[0]), picked.step(1, self.origins[1]), self.row.inner().strides);
        try_runs(&self.row, part, if self.picks_innermost { 1 } else { most }, |at, len| {
            visit(Run { cells: cells.step(1, at[0]), picked: picked.step(1, at[1]), len, strides })
        })
    }
}

fn mixed_types(kernel: &'static str, from: &Operand, to: &Operand) -> Error {
    Error::operands(kernel, format_args!("elements of {} do not give {}", from.dtype, to.dtype))
}

/// Gives a leaf one run at each pair of a slot and a pick, where the loops say that those lie.
///
/// # Safety
/// The leaf can use every such run; a slot may be [`DROPPED`] only if the leaf allows it.
#[inline]
unsafe fn apply(leaf: unsafe fn(&Rows<'_>), run: Run, loops: [&Loops<1>; 2], pairs: Pairs<'_>) {
    // SAFETY: a single loop's stride puts each number where that loop does, and `apply_nested` does the others.
    unsafe {
        if loops.iter().all(|loops| loops.len() <= 1) {
            let steps = loops.map(|loops| loops.inner().strides[0]);
            let run = Run { picked: run.picked.step(pairs.first, steps[1]), ..run };
            let bytes = |side: usize| loops[side].inner().extent.saturating_mul(steps[side].unsigned_abs());
            let is_cached = bytes(0).max(bytes(1)) <= CACHED_BYTES;
            leaf(&Rows { run, numbers: [pairs.slots, pairs.picks], steps, is_cached });
        } else {
            apply_nested(leaf, run, loops, pairs);
        }
    }
}

/// [`apply`] where numbers are not evenly spaced, so that they are first made offsets.
///
/// # Safety
/// As for `apply`.
#[inline(never)]
unsafe fn apply_nested(leaf: unsafe fn(&Rows<'_>), run: Run, loops: [&Loops<1>; 2], pairs: Pairs<'_>) {
    const BATCH: usize = 64;
    for (slots, picks) in pairs.slots.chunks(BATCH).zip(pairs.picks.chunks(BATCH)) {
        let mut offsets = [[0; BATCH]; 2];
        for (i, (&slot, &pick)) in slots.iter().zip(picks).enumerate() {
            offsets[0][i] = if slot == DROPPED { DROPPED } else { loops[0].at(slot)[0] as usize };
            offsets[1][i] = loops[1].at(pairs.first + pick)[0] as usize;
        }
        // SAFETY: each offset is where the loops put a number, so the runs are the same ones.
        unsafe {
            leaf(&Rows {
                run,
                numbers: [&offsets[0][..slots.len()], &offsets[1][..slots.len()]],
                steps: [1; 2],
                is_cached: false,
            })
        };
    }
}
