//! Feeds a tile's long fibers to [`Stripes`], which can stop at any multiple of 16 and go on.
//!
//! These functions are safe to call when those of [`super::tile`] are.

use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_shape::{Loop, Loops};
use abaca_storage::{Buffer, Piece, Tree as Pages};

use super::STRIPES;
use super::fibers::Fibers;
use super::folding::{Folding, Regime};
use super::spliced::{MAX_SPLICES, SplicedTree};
use super::stripes::Stripes;
use super::tile::STAGE_BYTES;
use super::tree::{Slot, Tree};
use super::walk::{Ends, Tile};
use crate::Result;
use crate::leaf::{Stage, Step, for_runs};

impl Folding {
    /// Restarts `stripes` and feeds them some positions of a tile's fibers, from a multiple of 16.
    pub unsafe fn accumulate(
        &self,
        tile: Tile<'_>,
        mut positions: Range<usize>,
        stripes: &mut Stripes,
    ) -> Result<()> {
        debug_assert!(
            positions.end <= self.walk.len
                && (positions.start.is_multiple_of(STRIPES) || positions.is_empty())
        );
        stripes.restart(tile.cells, positions.start);
        // SAFETY: the positions are the fiber's, and `stripes` has just been given the tile's cells.
        unsafe {
            if let Some(leaf) = self.halves.filter(|_| self.regime == Regime::Along || tile.cells >= STRIPES)
            {
                positions.start = self.feed_halves(leaf, tile, positions.clone(), stripes)?;
            }
            if matches!(self.regime, Regime::Across(_)) && self.direct && self.walk.fiber.len() == 1 {
                let stride = self.walk.fiber.inner().strides[0];
                return stripes.feed_spaced(tile.from.step(positions.start, stride), positions.len(), stride);
            } else if matches!(self.regime, Regime::Across(_)) {
                return self.for_rows(tile, positions, &mut |from, count, stride| {
                    stripes.feed_spaced(from, count, stride)
                });
            } else if let Regime::Crossed(most) = self.regime {
                return self.feed_crossed(tile, positions, most, stripes);
            }
            // Along the fibers, a row holds each cell's 16 stripes side by side.
            let whole = positions.start..positions.end - positions.len() % STRIPES;
            let staged = if self.direct { whole.end } else { whole.start }..positions.end;
            if self.regime == Regime::Spliced {
                self.feed_spliced(tile, whole, stripes)?;
            } else if let Some(tree) = tile.pages.filter(|tree| self.reads_pages_in_place(tree, tile)) {
                return self.feed_pages(tree, tile, positions, stripes);
            } else if self.direct {
                let from = tile.from.step(whole.start, self.leaves.size as isize);
                self.feed_along(
                    from,
                    tile.cells,
                    self.walk.cells.inner().strides[0],
                    whole.len() / STRIPES,
                    stripes,
                )?;
            }
            if staged.is_empty() { Ok(()) } else { self.feed_staged(tile, staged, stripes) }
        }
    }

    /// Feeds whole rows of halves where they lie, and gives the first position that is left.
    unsafe fn feed_halves(
        &self,
        leaf: unsafe fn(&Tree),
        tile: Tile<'_>,
        positions: Range<usize>,
        stripes: &mut Stripes,
    ) -> Result<usize> {
        let (step, rows) = (self.walk.fiber.inner().strides[0], positions.len() / STRIPES);
        let (from, stride) = (tile.from.step(positions.start, step), step.wrapping_mul(STRIPES as isize));
        let (width, groups, group_stride) = match self.regime {
            Regime::Along => (STRIPES, tile.cells, self.walk.cells.inner().strides[0]),
            _ => (tile.cells, STRIPES, step),
        };
        stripes.take_rows(rows, Stripes::block_rows(width, 2, stride), |done, rows, slot| {
            let from = from.step(done, stride);
            // SAFETY: the rows are among the positions, the plan found them contiguous, they are at least 16 wide, and the
            // slot has 16 elements for each cell.
            unsafe { leaf(&Tree { from, rows, stride, width, groups, group_stride, slot }) }
        })?;
        Ok(positions.start + rows * STRIPES)
    }

    /// Whether a tile is one contiguous fiber of a tree, which needs no conversion, and whose pieces begin at rows.
    fn reads_pages_in_place(&self, tree: &Pages, tile: Tile<'_>) -> bool {
        let row_bytes = STRIPES * self.leaves.size;
        let is_one_run = tile.cells == 1 && self.walk.fiber.len() == 1;
        let is_contiguous = self.walk.fiber.inner().strides[0] == self.leaves.size as isize;
        let meets_rows = tree.geometry().page_len() >= STRIPES && tile.from.addr().is_multiple_of(row_bytes);
        !self.converts && is_one_run && is_contiguous && meets_rows
    }

    /// Feeds the whole rows of a tree's dense pieces where they lie, and the rest through the stage.
    #[inline(never)]
    unsafe fn feed_pages(
        &self,
        tree: &Pages,
        tile: Tile<'_>,
        mut positions: Range<usize>,
        stripes: &mut Stripes,
    ) -> Result<()> {
        let (size, origin) = (self.leaves.size, tile.from.addr() / self.leaves.size);
        while !positions.is_empty() {
            let index = origin + positions.start;
            let (covered, piece) = tree.piece_at(index).expect("the layout is within the tree");
            let mut len = positions.len().min(covered.end - index);
            // SAFETY: the piece holds `len` aligned elements from `index`. Pieces begin at
            // rows, so only the fiber's last row is short, and only that one is padded.
            unsafe {
                match piece {
                    Piece::Dense(bytes) if len >= STRIPES => {
                        len -= len % STRIPES;
                        let from = bytes[(index - covered.start) * size..].as_ptr();
                        self.feed_along(from, 1, 0, len / STRIPES, stripes)?;
                    }
                    _ => self.feed_staged(tile, positions.start..positions.start + len, stripes)?,
                }
            }
            positions.start += len;
        }
        Ok(())
    }

    /// Feeds `rows` rows of 16 contiguous elements for each of `cells` cells.
    unsafe fn feed_along(
        &self,
        from: *const u8,
        cells: usize,
        group_stride: isize,
        rows: usize,
        stripes: &mut Stripes,
    ) -> Result<()> {
        let stride = (STRIPES * self.leaves.size) as isize;
        stripes.take_rows(rows, Stripes::block_rows(STRIPES, self.leaves.size, stride), |done, rows, slot| {
            let from = from.step(done, stride);
            // SAFETY: the caller gives these rows, and the slot has 16 elements for each cell.
            unsafe {
                (self.leaves.tree)(&Tree {
                    from,
                    rows,
                    stride,
                    width: STRIPES,
                    groups: cells,
                    group_stride,
                    slot,
                })
            }
        })
    }

    /// Feeds positions through the stage, and pads a last short row with the identity.
    #[inline(never)]
    unsafe fn feed_staged(
        &self,
        tile: Tile<'_>,
        positions: Range<usize>,
        stripes: &mut Stripes,
    ) -> Result<()> {
        let mut stage = Stage::<STAGE_BYTES>::new();
        let (stage, size) = (stage.start(), self.leaves.size);
        let most = 1 << (STAGE_BYTES / size / tile.cells).ilog2();
        positions.clone().step_by(most).try_for_each(|first| {
            let len = most.min(positions.end - first);
            let padded = len.next_multiple_of(STRIPES);
            let stride = (padded * size) as isize;
            // SAFETY: `most` is a multiple of 16 that fits the stage for each cell.
            unsafe {
                if padded > len {
                    self.leaves.fill_identity(stage, padded * tile.cells);
                }
                self.walk.stage(self.reader, tile, first..first + len, stage, [stride, size as isize]);
                self.feed_along(stage, tile.cells, stride, padded / STRIPES, stripes)
            }
        })
    }

    /// Feeds one cell's positions through a slab of up to `most` steps.
    #[inline(never)]
    unsafe fn feed_crossed(
        &self,
        tile: Tile<'_>,
        mut positions: Range<usize>,
        most: usize,
        stripes: &mut Stripes,
    ) -> Result<()> {
        let (steps, size) = (self.walk.steps(), self.leaves.size);
        let mut slab = Buffer::new(most * steps.len * size)?;
        let (slab, strides) =
            (slab.bytes_mut().as_mut_ptr(), [steps.len * size, size].map(|bytes| bytes as isize));
        let ends = Ends { pages: tile.pages, from: tile.from, to: tile.to };
        steps.for_tiles(ends, positions.start / steps.len..positions.end.div_ceil(steps.len), most, |part| {
            let skipped = positions.start % steps.len;
            let len = positions.len().min(part.cells * steps.len - skipped);
            positions.start += len;
            // SAFETY: the steps are the fiber's, and fit the slab.
            unsafe {
                steps.stage(self.reader, part, 0..steps.len, slab, strides);
                stripes.feed(slab.add(skipped * size), len)
            }
        })
    }

    /// Feeds whole rows in place, through a table of where each run starts that all the cells share.
    #[inline(never)]
    unsafe fn feed_spliced(
        &self,
        tile: Tile<'_>,
        positions: Range<usize>,
        stripes: &mut Stripes,
    ) -> Result<()> {
        let leaf = self.leaves.spliced.expect("the plan found a leaf");
        let cell_stride = self.walk.cells.inner().strides[0];
        // A block reads from about four long runs, or more short ones, each of which is a stream across the cells.
        let (Loop { extent: run, .. }, cells) = (self.walk.fiber.inner(), tile.cells);
        let most = if cells == 1 { MAX_SPLICES } else { (run / 4).clamp(16, MAX_SPLICES / 2) };
        let outer: Loops<1> = self.walk.fiber[..self.walk.fiber.len() - 1].iter().copied().collect();
        let mut table = [MaybeUninit::<isize>::uninit(); MAX_SPLICES + 1];
        stripes.take_rows(positions.len() / STRIPES, 1 << most.ilog2(), |before, count, slot| {
            let mut done = 0;
            // The leaf takes powers of two, which unordered monoids do not ask for.
            while done < count {
                let (rows, first) =
                    (1 << (count - done).ilog2(), positions.start + (before + done) * STRIPES);
                let mut entries = table.iter_mut();
                for_runs(&outer, first / run..(first + rows * STRIPES).div_ceil(run), |[at], len| {
                    let starts = (0..len as isize).map(|i| at + i * outer.inner().strides[0]);
                    starts.zip(&mut entries).for_each(|(start, entry)| _ = entry.write(start));
                });
                let slot = if done == 0 { slot } else { Slot { carries: 1, ..slot } };
                let (from, starts, skipped) = (tile.from, table.as_ptr().cast(), first % run);
                // SAFETY: runs have 16 elements, so the rows reach at most one more run than they number, and all are listed.
                unsafe {
                    leaf(&SplicedTree { from, starts, run, skipped, count: rows, cells, cell_stride, slot })
                };
                done += rows;
            }
        })
    }

    /// Writes the results of stripes that have taken a tile's whole fibers.
    pub unsafe fn finish(&self, tile: Tile<'_>, stripes: &mut Stripes) {
        let ((from, rows), cells) = (stripes.collapse(), tile.cells);
        let stride = (STRIPES * self.leaves.size) as isize;
        // SAFETY: the stripes lie as `accumulate` fed them.
        unsafe {
            self.write(tile, |to| match self.regime {
                Regime::Across(_) | Regime::Crossed(_) => self.leaves.fold_rows(from, rows, cells, to),
                _ => (self.leaves.fibers)(&Fibers { from, len: STRIPES, cells, stride, to }),
            });
        }
    }
}
