//! The leaf for fibers made of contiguous runs, whose rows of 16 may straddle two of them.

use std::cell::Cell;
use std::mem::MaybeUninit;

use abaca_scalar::lanes::{Lanes, Real, Simd, prefetch};

use super::STRIPES;
use super::tree::{Rows, Slot};
use crate::leaf::{Float, Floats, Leaf, Number, Operator, Pack, Step, Wide, with_row_parts};

/// For each of `cells` cells, puts in a slot the balanced tree over `count` rows, as 16 elements. The count is a power of two up
/// to [`MAX_SPLICES`].
pub(super) struct SplicedTree {
    pub from: *const u8,
    /// The offset from a cell's first element of each run that the rows reach.
    pub starts: *const isize,
    /// The elements in a run, at least 16, and how many of the first come before the rows.
    pub run: usize,
    pub skipped: usize,
    pub count: usize,
    pub cells: usize,
    pub cell_stride: isize,
    pub slot: Slot,
}

/// Reads the rows of one cell in turn.
struct Cursor {
    first: *const u8,
    /// The bytes to the same place in a later cell, to prefetch.
    ahead: isize,
    run: usize,
    /// The start of the run that it is in, its next element, and how many that run has left.
    start: Cell<*const isize>,
    at: Cell<*const u8>,
    left: Cell<usize>,
}

/// Rows must be asked for in order, as [`Rows::tree`] does.
impl<V: Lanes, O: Operator, const N: usize> Rows<Wide<Floats<V, O>, N>> for &Cursor {
    #[inline(always)]
    unsafe fn get(self, _: usize) -> Wide<Floats<V, O>, N> {
        let (low, split, size) = (self.at.get(), self.left.get(), size_of::<V::Elem>() as isize);
        prefetch(low.step(1, self.ahead));
        // SAFETY: the row exists, so it is in this run or ends in the next, and each lane is read from the run that holds it.
        unsafe {
            if split >= STRIPES {
                self.at.set(low.step(STRIPES, size));
                self.left.set(split - STRIPES);
                return Wide::load(low);
            }
            self.start.set(self.start.get().add(1));
            let high = self.first.step(1, self.start.get().read()).step(split, -size);
            self.at.set(high.step(STRIPES, size));
            self.left.set(self.run + split - STRIPES);
            if split == 0 {
                return Wide::load(high);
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
        let &Self { from, starts, run, skipped, count, cells, cell_stride, slot } = self;
        let ahead = cell_stride.wrapping_mul((LINES_AHEAD >> count.ilog2()).max(1) as isize);
        for cell in 0..cells {
            let (first, size) = (from.step(cell, cell_stride), size_of::<T>() as isize);
            // SAFETY: the table has the runs of `count` rows of each cell, and the slot 16 elements for each.
            unsafe {
                let at = first.step(1, starts.read()).step(skipped, size).into();
                let rows =
                    Cursor { first, ahead, run, start: starts.into(), at, left: (run - skipped).into() };
                with_row_parts!(<T::Vector<S>>::LANES, N => {
                    let subtree: Wide<Floats<T::Vector<S>, O>, N> = spliced_column(&rows, count);
                    slot.shifted(cell * STRIPES, size).put::<_, true>(subtree, STRIPES)
                });
            }
        }
    }
}

/// How many rows ahead a [`SplicedTree`] prefetches.
const LINES_AHEAD: usize = 64;

/// The most rows in a [`SplicedTree`].
pub(super) const MAX_SPLICES: usize = 512;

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
