//! Prefetches what a product reads next, while it multiplies.
//!
//! Weights come from memory in runs of about a kilobyte, which end before the CPU's prefetchers get going. Read when they are
//! needed, they would leave the multipliers idle.

use std::ops::Range;

use abaca_scalar::lanes::prefetch_far;
use abaca_shape::Loops;

use super::plan::Product;
use super::table::even_stride;
use super::task::{Part, STRIP};
use crate::leaf::{LINE, Step};

/// A tile fetches once in this many inner positions.
pub(super) const PERIOD: usize = 16;
/// How many rows ahead the left operand is prefetched.
const DISTANCE: usize = 24;
/// More lines at once would hold all of the cache's miss buffers.
const MOST_LINES: usize = 8;

/// Evenly spaced runs of cache lines. It only prefetches, so any addresses are safe.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    run: *const u8,
    stride: isize,
    /// The lines of this run that are done, and of each run.
    done: usize,
    len: usize,
    /// The lines that are still to fetch, and those of each turn.
    left: usize,
    rate: usize,
}

impl Ahead {
    pub const NOTHING: Self = Self { run: std::ptr::null(), stride: 0, done: 0, len: 0, left: 0, rate: 0 };

    /// A box of a matrix, to be fetched in so many `turns`. Each side is some loops, which of their strides is the matrix's,
    /// and a range, which may pass the end. It is nothing unless the box is evenly spaced runs.
    fn new(
        matrix: *const u8,
        sides: [(&Loops<2>, usize, Range<usize>); 2],
        size: usize,
        turns: usize,
    ) -> Self {
        let [Some(first), Some(second)] =
            sides.map(|(loops, operand, range)| even_stride(loops, operand).map(|stride| (stride, range)))
        else {
            return Self::NOTHING;
        };
        let [(stride, runs), (step, run)] =
            if first.0 == size as isize { [second, first] } else { [first, second] };
        let len = if step == size as isize { (run.len() * size).div_ceil(LINE) } else { 0 };
        let left = len * runs.len();
        let rate = left.div_ceil(turns.max(1)).min(MOST_LINES);
        Self { run: matrix.step(runs.start, stride).step(run.start, step), stride, done: 0, len, left, rate }
    }

    #[inline(always)]
    pub fn is_over(&self) -> bool {
        self.left == 0
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        self.left = self.left.saturating_sub(self.rate);
        for _ in 0..self.rate {
            prefetch_far(self.run.wrapping_add(self.done * LINE));
            self.done += 1;
            if self.done == self.len {
                (self.run, self.done) = (self.run.wrapping_offset(self.stride), 0);
            }
        }
    }
}

impl Product {
    /// The side of a box that has some inner positions, as they are stored in an operand.
    fn inner_side(&self, operand: usize, positions: Range<usize>) -> (&Loops<2>, usize, Range<usize>) {
        match &self.unpaired {
            Some(elements) => (elements, operand, 2 * positions.start..2 * positions.end),
            None => (&self.inner, operand, positions),
        }
    }

    /// How many times the tiles of so many rows fetch, in a part's whole panels.
    fn turns(&self, part: &Part, rows: usize, inner: usize) -> usize {
        rows.div_ceil(6) * (part.columns.len() / self.panel).max(1) * inner.div_ceil(PERIOD)
    }

    /// The left operand from a few tiles down a strip, or the whole next strip if it is packed first.
    pub fn left_ahead(
        &self,
        lhs: *const u8,
        part: &Part,
        rows: &Range<usize>,
        inner: &Range<usize>,
    ) -> Ahead {
        let size = self.readers[0].stored.size();
        let is_along = self.inner.inner().strides[0] == size as isize && !self.packs_left;
        let distance = if is_along { DISTANCE } else { STRIP };
        let sides =
            [(&self.rows, 0, rows.start + distance..rows.end + distance), self.inner_side(0, inner.clone())];
        Ahead::new(lhs, sides, size, self.turns(part, rows.len(), inner.len()))
    }

    /// The block of the right operand that follows `inner`, or else the first one of the next columns.
    pub fn right_ahead(&self, rhs: *const u8, part: &Part, inner: &Range<usize>) -> Ahead {
        if self.prefetched != Some(1) {
            return Ahead::NOTHING;
        }
        let ([_, depth, width], Range { start, end }) = (self.extents, part.columns.clone());
        // Where the columns are a whole panel of a larger matrix, the next one follows its last position.
        let is_last = inner.end == depth && end - start < width;
        let (first, columns) =
            if is_last { (0, end..width.min(2 * end - start)) } else { (inner.end, start..end) };
        let sides = [self.inner_side(1, first..first + depth.min(self.block)), (&self.columns, 0, columns)];
        Ahead::new(rhs, sides, self.readers[1].stored.size(), self.turns(part, part.rows.len(), inner.len()))
    }
}
