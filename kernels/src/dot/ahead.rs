//! Prefetches what a product reads next, while it multiplies.
//!
//! Weights come from memory in runs of about a kilobyte, which end before the CPU's prefetchers get going. Read when they are
//! needed, they would leave the multipliers idle for a third of the time.

use std::ops::Range;

use abaca_scalar::lanes::prefetch_far;
use abaca_shape::Loops;

use crate::leaf::{LINE, Step};

/// A tile fetches once in this many inner positions.
pub(super) const PERIOD: usize = 16;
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
    pub fn new(
        matrix: *const u8,
        sides: [(&Loops<2>, usize, Range<usize>); 2],
        size: usize,
        turns: usize,
    ) -> Self {
        let [Some(first), Some(second)] = sides.map(|(loops, operand, range)| {
            super::table::even_stride(loops, operand).map(|stride| (stride, range))
        }) else {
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
