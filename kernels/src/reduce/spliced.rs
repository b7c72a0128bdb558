//! The leaf for fibers made of contiguous runs, whose rows of 16 may straddle two of them.

use std::mem::MaybeUninit;

use abaca_scalar::lanes::{Lanes, Real, Simd, prefetch};

use super::STRIPES;
use super::tree::{Rows, Slot};
use crate::leaf::{Float, Floats, Leaf, Number, Operator, Pack, Step, Wide, with_row_parts};

/// A row of 16 elements that may straddle two runs: element `j` is `j` elements on from `low` if it is
/// below `split`, and otherwise from `high`. Both are offsets from a cell's first element.
#[derive(Clone, Copy)]
pub(super) struct Splice {
    pub low: isize,
    pub high: isize,
    pub split: usize,
}

/// For each of `cells` cells, puts in a slot the balanced tree over these rows, as 16 elements. Their
/// `count` is a power of two up to [`MAX_SPLICES`].
pub(super) struct SplicedTree {
    pub from: *const u8,
    pub rows: *const Splice,
    pub count: usize,
    pub cells: usize,
    pub cell_stride: isize,
    pub slot: Slot,
}

/// The spliced rows of one cell.
#[derive(Clone, Copy)]
struct Spliced {
    first: *const u8,
    /// The same place in a later cell, to prefetch.
    ahead: *const u8,
    rows: *const Splice,
}

impl<V: Lanes, O: Operator, const N: usize> Rows<Wide<Floats<V, O>, N>> for Spliced {
    #[inline(always)]
    unsafe fn get(self, row: usize) -> Wide<Floats<V, O>, N> {
        // SAFETY: the row exists, and each lane is read from the run that holds it.
        unsafe {
            let Splice { low, high, split } = self.rows.add(row).read();
            prefetch(self.ahead.step(1, low));
            let [low, high] = [self.first.step(1, low), self.first.step(1, high)];
            if split == STRIPES {
                return Wide::load(low);
            }
            Wide::from_fn(
                #[inline(always)]
                |part| {
                    let [low, high] = [low, high].map(|row| row.step(part, Floats::<V, O>::BYTES).cast());
                    Floats::new(V::load_spliced(low, high, Wide::<Floats<V, O>, N>::lanes_in(part, split)))
                },
            )
        }
    }
}

impl<T: Real + Number, O: Operator> Leaf<Float<T, O>> for SplicedTree {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let &Self { from, rows, count, cells, cell_stride, slot } = self;
        let cells_ahead = (LINES_AHEAD >> count.ilog2()).max(1);
        for cell in 0..cells {
            let (first, slot) =
                (from.step(cell, cell_stride), slot.shifted(cell * STRIPES, size_of::<T>() as isize));
            let rows = Spliced { first, ahead: first.step(cells_ahead, cell_stride), rows };
            // SAFETY: the table has `count` rows of each cell, and the slot 16 elements for each.
            unsafe {
                with_row_parts!(<T::Vector<S>>::LANES, N => {
                    slot.put::<Wide<Floats<T::Vector<S>, O>, N>, true>(spliced_column(rows, count), STRIPES)
                });
            }
        }
    }
}

/// How many rows ahead a [`SplicedTree`] prefetches.
const LINES_AHEAD: usize = 64;

/// The most rows in a [`SplicedTree`].
pub(super) const MAX_SPLICES: usize = 256;

/// [`column`](super::tree::column) for a power of two up to [`MAX_SPLICES`], with few copies of the long code that reads a row.
///
/// # Safety
/// The rows exist.
#[inline(always)]
unsafe fn spliced_column<P: Pack>(rows: impl Rows<P>, count: usize) -> P {
    let mut stack = [MaybeUninit::<P>::uninit(); MAX_SPLICES.ilog2() as usize + 1];
    let mut depth = 0;
    debug_assert!(count.is_power_of_two() && count <= MAX_SPLICES);
    // SAFETY: the blocks cover rows `0..count`, which exist; the stack is used as in `column`.
    unsafe {
        for block in 0..if count < 8 { count } else { count / 8 } {
            let mut subtree = if count < 8 { rows.tree::<1>(block) } else { rows.tree::<8>(8 * block) };
            let mut carries = block;
            while carries & 1 != 0 {
                (depth, carries) = (depth - 1, carries >> 1);
                subtree = stack.get_unchecked(depth).assume_init().combine(subtree);
            }
            stack.get_unchecked_mut(depth).write(subtree);
            depth += 1;
        }
        stack[0].assume_init()
    }
}
