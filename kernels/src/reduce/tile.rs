//! Reduces one tile of cells, in each regime.
//!
//! Every function here is safe to call when the tile and the positions are the walk's own, the tile is
//! no larger than the plan allows, and the operands are as [`Kernel::run`](crate::Kernel::run) requires.

use std::convert::Infallible;
use std::ops::Range;

use abaca_shape::Loop;
use abaca_storage::Buffer;
use abaca_threads::Team;

use super::STRIPES;
use super::fibers::Fibers;
use super::fold::{Fold, MOST_FOLDED};
use super::folding::{Columns, Folding, Regime};
use super::stripes::{STREAMS, Stripes};
use super::tree::{MAX_ROWS, Slot, Tree};
use super::walk::Tile;
use crate::Result;
use crate::leaf::{LINE, Plane, Shared, Stage, Step, share_of};

/// The size of a stage: half of a small L1 cache.
pub(super) const STAGE_BYTES: usize = 16 << 10;

impl Folding {
    /// Reduces a tile's whole fibers into the output.
    #[inline]
    pub unsafe fn reduce(&self, tile: Tile<'_>, stripes: &mut Stripes) -> Result<()> {
        let (len, stride) = (self.walk.len, self.walk.cells.inner().strides[0]);
        // SAFETY: the tile is the walk's, and the plan chose the regime for its strides and its size.
        unsafe {
            match self.regime {
                Regime::ShortAlong if self.direct => {
                    self.write(tile, |to| {
                        (self.leaves.fibers)(&Fibers { from: tile.from, len, cells: tile.cells, stride, to })
                    });
                }
                Regime::ShortAlong => self.short_along_staged(tile),
                Regime::ShortAcross(width) if len <= STRIPES => self.short_across::<STRIPES>(tile, width),
                Regime::ShortAcross(width) => self.short_across::<MOST_FOLDED>(tile, width),
                Regime::ShortStaged(step) => self.short_staged(tile, step),
                Regime::Sequential => self.sequential(tile),
                Regime::Across(Columns::Compact) => self.compact_columns(tile),
                Regime::Across(Columns::Wide) => {
                    let mut sums = self.wide_columns(tile, 0..STRIPES)?;
                    self.write(tile, |to| {
                        self.leaves.fold_rows(sums.bytes_mut().as_mut_ptr(), 1, tile.cells, to)
                    });
                }
                Regime::Along | Regime::Spliced | Regime::Crossed(_) | Regime::Across(Columns::Streamed) => {
                    self.accumulate(tile, 0..len, stripes)?;
                    self.finish(tile, stripes);
                }
            }
        }
        Ok(())
    }

    /// Gives `produce` a place for the tile's contiguous results, and gets them to the output.
    #[inline(always)]
    pub(super) unsafe fn write(&self, tile: Tile<'_>, mut produce: impl FnMut(*mut u8)) {
        match self.writer {
            None => produce(tile.to),
            // SAFETY: `writer` was planned for the tile's output, and the plan sized the tile's results to the stage.
            Some(_) => unsafe { self.write_staged(tile, &mut produce) },
        }
    }

    #[inline(never)]
    unsafe fn write_staged(&self, tile: Tile<'_>, produce: &mut dyn FnMut(*mut u8)) {
        let mut stage = Stage::<{ STAGE_BYTES / 4 }>::new();
        let (results, stride) = (stage.start(), self.walk.cells.inner().strides[1]);
        assert!(tile.cells * self.leaves.size <= STAGE_BYTES / 4);
        produce(results);
        if let Some(writer) = self.writer {
            // SAFETY: `produce` wrote one result for each of the tile's cells.
            unsafe {
                writer.run(Plane::row(tile.cells, results, self.leaves.size as isize, tile.to, stride))
            };
        }
    }

    #[inline(never)]
    unsafe fn short_along_staged(&self, tile: Tile<'_>) {
        let mut stage = Stage::<STAGE_BYTES>::new();
        let (from, len, size) = (stage.start(), self.walk.len, self.leaves.size as isize);
        let stride = len as isize * size;
        debug_assert!(tile.cells * stride as usize <= STAGE_BYTES);
        // SAFETY: the plan sized the tile to the stage.
        unsafe {
            self.walk.stage(self.reader, tile, 0..len, from, [stride, size]);
            self.write(tile, |to| (self.leaves.fibers)(&Fibers { from, len, cells: tile.cells, stride, to }));
        }
    }

    /// The offset of each position of a fiber that has at most `N`.
    #[inline(always)]
    fn short_offsets<const N: usize>(&self) -> [isize; N] {
        let (mut offsets, mut rows) = ([0; N], 0);
        let stride = self.walk.fiber.inner().strides[0];
        let Ok(()) = self.walk.for_runs::<Infallible>(0..self.walk.len, |at, len| {
            for i in 0..len {
                offsets[rows + i] = at + i as isize * stride;
            }
            rows += len;
            Ok(())
        });
        offsets
    }

    #[inline(never)]
    unsafe fn short_staged(&self, tile: Tile<'_>, step: Loop<2>) {
        let (mut stage, mut offsets) = (Stage::<STAGE_BYTES>::new(), self.short_offsets::<STRIPES>());
        let (stage, rows, size) = (stage.start(), self.walk.len, self.leaves.size as isize);
        let ([down, out], bytes) = (self.walk.cells.inner().strides, step.extent as isize * size);
        let (extents, from_strides, to_strides) =
            ([tile.cells, step.extent], [down, step.strides[0]], [bytes, size]);
        debug_assert!(rows * tile.cells * bytes as usize <= STAGE_BYTES);
        let is_dense = step.extent == 1 || out == bytes;
        let (width, groups) =
            if is_dense { (tile.cells * step.extent, 1) } else { (step.extent, tile.cells) };
        // SAFETY: the plan sized the tile to the stage.
        unsafe {
            for (row, offset) in offsets[..rows].iter_mut().enumerate() {
                let from = tile.from.step(1, std::mem::replace(offset, (row * tile.cells) as isize * bytes));
                self.reader.run(Plane {
                    extents,
                    from,
                    from_strides,
                    to: stage.step(1, *offset),
                    to_strides,
                });
            }
            let (offsets, group_strides) = (&offsets, [bytes, out]);
            self.write(tile, |to| {
                (self.leaves.fold)(&Fold { from: stage, offsets, rows, width, to, groups, group_strides })
            });
        }
    }

    unsafe fn short_across<const N: usize>(&self, tile: Tile<'_>, width: usize) {
        let (offsets, rows) = (self.short_offsets::<N>(), self.walk.len);
        let (width, groups) = if width == 1 { (tile.cells, 1) } else { (width, tile.cells) };
        let (from, offsets, group_strides) = (tile.from, &offsets, self.walk.cells.inner().strides);
        // SAFETY: the plan found the cells contiguous, and a fiber has at most the `N` positions of `offsets`.
        unsafe {
            self.write(tile, |to| {
                (self.leaves.fold)(&Fold { from, offsets, rows, width, to, groups, group_strides })
            })
        };
    }

    /// Reduces columns of so few evenly spaced rows that one call of a leaf finishes a stripe.
    #[inline(never)]
    unsafe fn compact_columns(&self, tile: Tile<'_>) {
        let (Loop { extent: len, strides: [stride] }, width) = (self.walk.fiber.inner(), tile.cells);
        let (bytes, longer) = ((width * self.leaves.size) as isize, len % STRIPES);
        let mut stage = Stage::<STAGE_BYTES>::new();
        debug_assert!(STRIPES * bytes as usize <= STAGE_BYTES);
        let slot = Slot { to: stage.start(), carries: 0, stride: bytes };
        // SAFETY: the first `longer` stripes have one more row than the others.
        unsafe {
            for (first, stripes, rows) in
                [(0, longer, len / STRIPES + 1), (longer, STRIPES - longer, len / STRIPES)]
            {
                if stripes > 0 {
                    let (width, groups) =
                        if stride == bytes { (stripes * width, 1) } else { (width, stripes) };
                    let (from, slot, row_stride) = (
                        tile.from.step(first, stride),
                        slot.shifted(first, bytes),
                        stride.wrapping_mul(STRIPES as isize),
                    );
                    (self.leaves.tree)(&Tree {
                        from,
                        rows,
                        stride: row_stride,
                        width,
                        groups,
                        group_stride: stride,
                        slot,
                    });
                }
            }
            self.write(tile, |to| self.leaves.fold_rows(slot.to, STRIPES, width, to));
        }
    }

    /// Reduces wide, evenly spaced rows one stripe after another. In bit-reversed order the stripes' fold
    /// is the top of one binary counter, whose rows are one stripe wide and so stay in the L1 cache.
    /// `turns` is a subtree of that order, whose fold starts the buffer.
    #[inline(never)]
    unsafe fn wide_columns(&self, tile: Tile<'_>, turns: Range<usize>) -> Result<Buffer> {
        let (Loop { extent: len, strides: [stride] }, width) = (self.walk.fiber.inner(), tile.cells);
        let (bytes, row_stride) =
            ((width * self.leaves.size).next_multiple_of(LINE), stride.wrapping_mul(STRIPES as isize));
        let mut stack = Buffer::new((len.ilog2() as usize + 1) * bytes)?;
        let bottom = Slot { to: stack.bytes_mut().as_mut_ptr(), carries: 0, stride: bytes as isize };
        // SAFETY: a counter of fewer than `len` blocks has fewer bits than the stack has rows.
        unsafe {
            for turn in 0..turns.len() {
                let stripe = (turns.start + turn).reverse_bits() >> (usize::BITS - STRIPES.ilog2());
                let rows = (len - stripe).div_ceil(STRIPES);
                for (block, first) in (0..rows).step_by(STREAMS).enumerate() {
                    let is_last = first + STREAMS >= rows;
                    let carries = if is_last {
                        block.count_ones() + turn.trailing_ones()
                    } else {
                        block.trailing_ones()
                    };
                    let depth = turn.count_ones() + block.count_ones() - carries;
                    let slot =
                        Slot { carries: carries as usize, ..bottom.shifted(depth as usize, bottom.stride) };
                    let (from, rows) =
                        (tile.from.step(stripe, stride).step(first, row_stride), STREAMS.min(rows - first));
                    (self.leaves.tree)(&Tree {
                        from,
                        rows,
                        stride: row_stride,
                        width,
                        groups: 1,
                        group_stride: 0,
                        slot,
                    });
                }
            }
        }
        Ok(stack)
    }

    /// Gives each thread some of the stripes of [wide columns](Self::wide_columns), and beyond 16 threads some of the cells.
    pub unsafe fn share_wide_columns(&self, tile: Tile<'_>, team: &Team) -> Result<()> {
        let (size, threads, width) = (self.leaves.size, team.size(), tile.cells);
        let groups = if threads.is_power_of_two() { threads.min(STRIPES) } else { STRIPES };
        let (columns, stride) =
            ((threads / groups).min(width / STRIPES).max(1), (width * size).next_multiple_of(LINE));
        let mut sums = Buffer::new((groups + 1) * stride)?;
        let sums = Shared::new(sums.bytes_mut());
        team.try_run(groups * columns, |share| {
            let (group, cells) = (share / columns, share_of(width, STRIPES, share % columns, columns));
            let tile = { tile };
            let part = Tile { from: tile.from.step(cells.start, size as isize), cells: cells.len(), ..tile };
            // SAFETY: the part is of the tile, whose cells are contiguous, and each share has its own cells of its own row.
            unsafe {
                let row = self.wide_columns(part, share_of(STRIPES, 1, group, groups))?;
                let to = sums.start().add((1 + group) * stride + cells.start * size);
                to.copy_from_nonoverlapping(row.bytes().as_ptr(), cells.len() * size);
            }
            Result::<()>::Ok(())
        })?;
        let (slot, stride) = (Slot { to: sums.start(), carries: 0, stride: 0 }, stride as isize);
        // SAFETY: the shares have written the `groups` rows after the first.
        unsafe {
            let from = slot.to.step(1, stride);
            (self.leaves.tree)(&Tree { from, rows: groups, stride, width, groups: 1, group_stride: 0, slot });
            self.write(tile, |to| self.leaves.fold_rows(slot.to, 1, width, to));
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn sequential(&self, tile: Tile<'_>) {
        let width = tile.cells;
        // Short chains let the CPU overlap those of neighbouring vectors.
        let most = if width * self.leaves.size <= 64 { MAX_ROWS } else { 8 };
        // SAFETY: `for_rows` gives readable rows of `width`.
        unsafe {
            self.write(tile, |to| {
                self.leaves.fill_identity(to, width);
                let slot = Slot { to, carries: 1, stride: 0 };
                let Ok(()) =
                    self.for_rows::<Infallible>(tile, 0..self.walk.len, &mut |from, count, stride| {
                        for first in (0..count).step_by(most) {
                            let (from, rows) = (from.step(first, stride), most.min(count - first));
                            (self.leaves.in_order)(&Tree {
                                from,
                                rows,
                                stride,
                                width,
                                groups: 1,
                                group_stride: 0,
                                slot,
                            });
                        }
                        Ok(())
                    });
            });
        }
    }

    /// Calls `visit` with the start, count and stride of rows that each hold one position of all cells.
    #[inline(never)]
    pub(super) unsafe fn for_rows<E>(
        &self,
        tile: Tile<'_>,
        positions: Range<usize>,
        visit: &mut dyn FnMut(*const u8, usize, isize) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        if self.direct {
            let stride = self.walk.fiber.inner().strides[0];
            return self.walk.for_runs(positions, |at, len| visit(tile.from.step(1, at), len, stride));
        }
        let mut stage = Stage::<STAGE_BYTES>::new();
        let (size, bytes) = (self.leaves.size as isize, tile.cells * self.leaves.size);
        let most = 1 << (STAGE_BYTES / bytes).ilog2();
        positions.clone().step_by(most).try_for_each(|first| {
            let block = first..positions.end.min(first + most);
            // SAFETY: `most` rows fit the stage.
            unsafe {
                self.walk.stage(self.reader, tile, block.clone(), stage.start(), [size, bytes as isize])
            };
            visit(stage.start(), block.len(), bytes as isize)
        })
    }
}
