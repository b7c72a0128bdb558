//! The state of a reduction that is under way: a stack of finished subtrees for every stripe.
//!
//! A *row* is 16 positions of the fiber for each cell, so one element of every stripe. The stack holds
//! the largest aligned subtrees that cover the rows so far, as a binary counter holds its bits. Every
//! element of a row has its own stack, so a row can arrive in pieces.

use std::ops::Range;

use abaca_storage::Buffer;

use super::STRIPES;
use super::leaves::Leaves;
use super::tree::{MAX_ROWS, Slot, Tree};
use crate::Result;
use crate::leaf::Step;

/// A leaf walks a block one vector wide at a time, so a block of narrow rows should stay this small.
const BLOCK_BYTES: usize = 4096;
/// How many wide rows are read side by side: as many streams as prefetchers follow well.
pub(super) const STREAMS: usize = 8;

#[derive(Debug)]
pub(super) struct Stripes {
    leaves: &'static Leaves,
    /// Elements in a row.
    width: usize,
    /// The first row, and the one that is being filled.
    start: usize,
    row: usize,
    /// The elements of `row` that have come.
    filled: usize,
    /// The depth of the stacks of those elements, and of the others.
    depths: [usize; 2],
    stack: Buffer,
}

impl Stripes {
    pub fn new(leaves: &'static Leaves) -> Self {
        Self { leaves, width: 0, start: 0, row: 0, filled: 0, depths: [0; 2], stack: Buffer::default() }
    }

    /// Forgets everything, and goes to a fiber position that is a multiple of 16.
    #[inline]
    pub fn restart(&mut self, cells: usize, position: usize) {
        (self.width, self.start, self.row, self.filled) =
            (cells * STRIPES, position / STRIPES, position / STRIPES, 0);
        self.depths = [0; 2];
    }

    /// The fiber position of the first element.
    pub fn start(&self) -> usize {
        self.start * STRIPES
    }

    /// The next fiber position, and the cells that already have their element of it.
    pub fn position(&self) -> (usize, usize) {
        let cells = self.width / STRIPES;
        if self.filled == 0 {
            return (self.row * STRIPES, 0);
        }
        (self.row * STRIPES + self.filled / cells, self.filled % cells)
    }

    #[inline]
    fn row_bytes(&self) -> usize {
        self.width * self.leaves.size
    }

    /// The largest subtree that starts at `row` and has at most `most` rows, of which there is one.
    #[inline]
    fn subtree(&self, row: usize, most: usize) -> usize {
        if self.leaves.ordered { 1 << most.ilog2().min(row.trailing_zeros()) } else { most }
    }

    /// Where the subtree of `rows` rows from `row` goes, on a stack of `depth`, and the depth after it.
    #[inline(always)]
    fn slot(&mut self, depth: usize, row: usize, rows: usize) -> Result<(Slot, usize)> {
        // It merges until it is the largest subtree that ends here and does not begin before the start.
        let merged = (row + rows).trailing_zeros().min((row + rows - self.start).ilog2());
        let carries = if self.leaves.ordered { (merged - rows.trailing_zeros()) as usize } else { depth };
        let (after, bytes) = (depth + 1 - carries, self.row_bytes());
        if self.stack.len() < after.saturating_mul(bytes) {
            self.grow(after)?;
        }
        let to = self.stack.bytes_mut().as_mut_ptr().step(after - 1, bytes as isize);
        Ok((Slot { to, carries, stride: bytes as isize }, after))
    }

    #[inline(never)]
    fn grow(&mut self, depth: usize) -> Result<()> {
        let mut stack = Buffer::new((2 * depth + 2).saturating_mul(self.row_bytes()).max(BLOCK_BYTES))?;
        let used = (self.depths[0].max(self.depths[1]) * self.row_bytes()).min(self.stack.len());
        stack.bytes_mut()[..used].copy_from_slice(&self.stack.bytes()[..used]);
        self.stack = stack;
        Ok(())
    }

    /// Takes `rows` whole rows, as subtrees of at most `most`. `put` gets the number of rows already
    /// taken, the subtree's rows and its slot, and must fill the slot. No row is partly filled.
    #[inline]
    pub fn take_rows(
        &mut self,
        rows: usize,
        most: usize,
        mut put: impl FnMut(usize, usize, Slot),
    ) -> Result<()> {
        let mut done = 0;
        while done < rows {
            let count = self.subtree(self.row, most.min(rows - done));
            let (slot, depth) = self.slot(self.depths[1], self.row, count)?;
            put(done, count, slot);
            self.depths[1] = depth;
            self.row += count;
            done += count;
        }
        Ok(())
    }

    /// The most rows to give a leaf at once, when they are `stride` apart.
    #[inline]
    pub fn block_rows(elements: usize, size: usize, stride: isize) -> usize {
        if elements <= STRIPES && stride.unsigned_abs() <= elements * size {
            return MAX_ROWS;
        }
        (BLOCK_BYTES >> stride.unsigned_abs().max(1).ilog2()).max(STREAMS)
    }

    /// Takes contiguous elements of the stream `[fiber, cells]`.
    ///
    /// # Safety
    /// `len` elements are readable, and there is a cell unless `len` is 0.
    pub unsafe fn feed(&mut self, mut from: *const u8, mut len: usize) -> Result<()> {
        let (tree, size, width) = (self.leaves.tree, self.leaves.size, self.width);
        debug_assert!(width > 0 || len == 0);
        while len > 0 {
            let taken = if self.filled == 0 && len >= width {
                let (rows, stride) =
                    (if width == STRIPES { len / STRIPES } else { len / width }, self.row_bytes() as isize);
                self.take_rows(rows, Self::block_rows(width, size, stride), |done, rows, slot| {
                    let from = from.step(done, stride);
                    // SAFETY: the rows are within `len`, and the slot is as wide as they are.
                    unsafe { tree(&Tree { from, rows, stride, width, groups: 1, group_stride: 0, slot }) }
                })?;
                rows * width
            } else {
                let piece = len.min(width - self.filled);
                // SAFETY: the piece is within `len` and within the row.
                self.depths[0] = unsafe {
                    self.put_piece(from, self.depths[1], self.row, 1, self.filled..self.filled + piece)?
                };
                self.filled += piece;
                if self.filled == width {
                    (self.row, self.filled, self.depths) = (self.row + 1, 0, [0, self.depths[0]]);
                }
                piece
            };
            (from, len) = (from.step(taken, size as isize), len - taken);
        }
        Ok(())
    }

    /// Takes `count` positions of the fiber, each with contiguous cells, that are `stride` apart.
    ///
    /// # Safety
    /// They are readable, there is a cell, and the last position was complete.
    pub unsafe fn feed_spaced(&mut self, mut from: *const u8, mut count: usize, stride: isize) -> Result<()> {
        let (tree, cells, size) = (self.leaves.tree, self.width / STRIPES, self.leaves.size);
        let bytes = cells * size;
        debug_assert!(cells > 0 && self.filled.is_multiple_of(cells));
        // SAFETY: each call reads positions within `count`.
        unsafe {
            if stride == bytes as isize {
                return self.feed(from, count * cells);
            }
            while count > 0 {
                let mut taken = 1;
                if self.filled == 0 && count >= STRIPES {
                    let row_stride = stride.wrapping_mul(STRIPES as isize);
                    taken = count / STRIPES * STRIPES;
                    self.take_rows(
                        count / STRIPES,
                        Self::block_rows(cells, size, row_stride),
                        |done, rows, slot| {
                            let from = from.step(done, row_stride);
                            tree(&Tree {
                                from,
                                rows,
                                stride: row_stride,
                                width: cells,
                                groups: STRIPES,
                                group_stride: stride,
                                slot,
                            });
                        },
                    )?;
                } else {
                    self.feed(from, cells)?;
                }
                (from, count) = (from.step(taken, stride), count - taken);
            }
        }
        Ok(())
    }

    /// Puts some elements of a finished subtree on their stacks, as [`slot`](Self::slot) says.
    ///
    /// # Safety
    /// They are readable, and within a row.
    #[inline(always)]
    unsafe fn put_piece(
        &mut self,
        from: *const u8,
        depth: usize,
        row: usize,
        rows: usize,
        elements: Range<usize>,
    ) -> Result<usize> {
        debug_assert!(elements.end <= self.width);
        let (slot, depth) = self.slot(depth, row, rows)?;
        // SAFETY: the elements are readable at `from`, and `slot` made room for a whole row.
        unsafe {
            (self.leaves.tree)(&Tree::row(
                from,
                elements.len(),
                slot.shifted(elements.start, self.leaves.size as isize),
            ))
        };
        Ok(depth)
    }

    /// The elements of a row that are one row ahead and those that are not, each with their next row.
    fn halves(&self) -> [(Range<usize>, usize); 2] {
        [(0..self.filled, self.row + 1), (self.filled..self.width, self.row)]
    }

    /// Takes what `next` took of as many cells as this has, from number `first`. It has the same leaves, and starts where this
    /// ends. If it has more cells, its last position was complete.
    pub fn append(&mut self, next: &Self, first: usize) -> Result<()> {
        let (own, all, size) = (self.width / STRIPES, next.width / STRIPES, self.leaves.size);
        assert!(first + own <= all && size == next.leaves.size && (own == all || next.position().1 == 0));
        assert!(self.row == next.start && self.filled == 0);
        // With room for everything, nothing below can fail with the stacks half changed.
        let (before, deepest) = (self.depths[1], self.depths[1] + next.depths[0].max(next.depths[1]));
        if self.stack.len() < deepest * self.row_bytes() {
            self.grow(deepest)?;
        }
        for (half, (elements, end)) in
            next.halves().into_iter().enumerate().filter(|(_, (elements, _))| !elements.is_empty())
        {
            let (mut row, mut depth) = (next.start, before);
            let mut from = next.stack.bytes().as_ptr();
            while row < end {
                let (rows, below) = (next.subtree(row, end - row), depth);
                let mut put = |start: usize, to: Range<usize>| {
                    // SAFETY: `next` holds exactly these subtrees, one to a row of its stack, and the elements are in that row.
                    unsafe { self.put_piece(from.step(start, size as isize), below, row, rows, to) }
                        .map(|after| depth = after)
                };
                if own == all {
                    put(elements.start, elements.clone())?;
                } else {
                    let mut stripes = elements.start / all..elements.end / all;
                    stripes
                        .try_for_each(|stripe| put(stripe * all + first, stripe * own..(stripe + 1) * own))?;
                }
                (row, from) = (row + rows, from.step(1, next.row_bytes() as isize));
            }
            self.depths[half] = depth;
        }
        (self.row, self.filled) = (next.row, if own == all { next.filled } else { next.filled / all * own });
        Ok(())
    }

    /// Joins each stack into its first row, and returns that and how many stripes have an element.
    /// The first row was row 0, and nothing more is fed before a restart.
    pub fn collapse(&mut self) -> (*const u8, usize) {
        let (stack, stride) = (self.stack.bytes_mut().as_mut_ptr(), self.row_bytes() as isize);
        for ((elements, _), depth) in
            self.halves().into_iter().zip(self.depths).filter(|&(_, depth)| depth > 1)
        {
            let slot = Slot { to: stack, carries: depth - 1, stride }
                .shifted(elements.start, self.leaves.size as isize);
            // SAFETY: these elements of the first `depth` rows of the stack were written.
            unsafe {
                (self.leaves.tree)(&Tree::row(slot.to.step(slot.carries, stride), elements.len(), slot))
            };
        }
        (stack, if self.row > 0 { STRIPES } else { self.position().0 })
    }
}
