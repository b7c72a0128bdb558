//! Divides a product among threads.

use std::ops::Range;

use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use super::plan::{Feed, Product};
use super::reader::Factors;
use super::task::{Matrices, Part, Worker};
use crate::leaf::{LINE, Shared, Step, share_of};
use crate::reduce::add_rows_in_order;
use crate::{Bases, Result};

/// A streamed operand's rows are not cut narrower than this many bytes while its blocks can be dealt out instead,
/// since the prefetchers would never get going.
const NARROWEST_STREAM: usize = 2048;

/// With this many blocks of the inner axis to deal out, it is better to leave threads idle than to cut a small result into
/// slivers that each read a whole operand.
const ENOUGH_BLOCKS: usize = 16;

/// A part with this many results, such as 48 by 64, spends under a fifth of its time reading its operands.
const LEAST_ROWS: usize = 48;
const LEAST_PART: usize = LEAST_ROWS * 64;

impl Product {
    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), on the operands that this was planned for.
    #[inline]
    pub unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let team = Team::for_work(Cost::cycles(self.cycles));
        // SAFETY: the bases are the plan's, and the one thread or the team does each item once.
        unsafe {
            match team.size() {
                1 => self.run_batch(bases, 0..self.batch.count()),
                _ => self.run_threaded(bases, &team),
            }
        }
    }

    #[inline(always)]
    fn matrices(&self, bases: Bases<'_>, item: usize) -> Matrices {
        let (offsets, left) = (self.batch.at(item), usize::from(self.swapped));
        let at = |base: usize, operand: usize| {
            bases.get::<u8>(base).step(1, self.origins[operand]).step(1, offsets[operand])
        };
        let factors = self.run.map(|run| Factors {
            scaled: bases.get(1),
            start: bases.get(2),
            run: run.saturating_mul(self.readers[1].stored.size()),
        });
        Matrices {
            lhs: at(left, 0),
            rhs: at(1 - left, 1),
            out: at(2 + usize::from(factors.is_some()), 2),
            factors,
        }
    }

    #[inline]
    fn whole(&self) -> Part {
        let [rows, inner, columns] = self.extents;
        Part { rows: 0..rows, columns: 0..columns, blocks: 0..inner.div_ceil(self.block).max(1) }
    }

    /// # Safety
    /// As for `run`; no other thread does these items.
    #[inline]
    unsafe fn run_batch(&self, bases: Bases<'_>, items: Range<usize>) -> Result<()> {
        if let Some(small) = &self.small {
            // SAFETY: `small` was made for this plan, and no other thread has these items.
            items.for_each(|item| unsafe { small.multiply(self, self.matrices(bases, item)) });
            return Ok(());
        }
        // SAFETY: the items are passed on as they came.
        unsafe { self.run_blocked(bases, items) }
    }

    /// # Safety
    /// As for `run_batch`.
    #[inline(never)]
    unsafe fn run_blocked(&self, bases: Bases<'_>, mut items: Range<usize>) -> Result<()> {
        let whole = self.whole();
        Worker::with(self, |worker| {
            if items.len() < self.batch.count() {
                worker.own_bytes = items.len().saturating_mul(self.batch.inner().strides[2].unsigned_abs());
            }
            // SAFETY: the matrices are one item's, which no other thread has, and the part is all of it.
            items.try_for_each(|item| unsafe { worker.multiply(self.matrices(bases, item), &whole) })
        })
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_threaded(&self, bases: Bases<'_>, team: &Team) -> Result<()> {
        let threads = team.size();
        let (items, whole, [rows, _, columns]) = (self.batch.count(), self.whole(), self.extents);
        // Items that share their left operand are panels of one wide matrix, and a tall product is cut across those.
        let are_panels = items > 1 && self.batch.iter().all(|step| step.strides[0] == 0);
        if are_panels && rows >= (items * columns).max(LEAST_ROWS * threads) {
            return team.try_run(threads, |share| {
                let part = Part { rows: share_of(rows, 6, share, threads), ..self.whole() };
                Worker::with(self, |worker| {
                    // SAFETY: shares have different rows of every item.
                    let multiply = |item| unsafe { worker.multiply(self.matrices(bases, item), &part) };
                    (0..items).try_for_each(multiply)
                })
            });
        }
        if items >= 4 * threads || items.is_multiple_of(threads) {
            // SAFETY: shares have different items.
            return team.try_run(threads, |share| unsafe {
                self.run_batch(bases, share_of(items, 1, share, threads))
            });
        }
        let line = LINE / self.working.size();
        let few_tiles =
            rows < 24 * threads && columns < 2 * line * threads && rows * columns < LEAST_PART * threads;
        let is_shredded =
            self.feed == Feed::Streamed && columns * self.working.size() < NARROWEST_STREAM * threads;
        if few_tiles && whole.blocks.len() >= threads.min(ENOUGH_BLOCKS) && self.feed != Feed::Transposed
            || is_shredded && threads > 2 * items && whole.blocks.len() > 1
        {
            // SAFETY: the items are the batch's, and each is finished before the next.
            return (0..items).try_for_each(|item| unsafe { self.run_split_inner(bases, item, team) });
        }
        // Columns meet at lines, or at panels if there are many. A part has a whole vector on any back end.
        let unit = if columns >= 8 * self.panel * threads { self.panel } else { line }.max(16);
        let units = (columns / unit).max(1);
        let cost = |&(row_parts, column_parts): &(usize, usize)| {
            let (rows, lines) = (rows.div_ceil(row_parts), units.div_ceil(column_parts) * unit / line);
            let rounds = (items * row_parts * column_parts).div_ceil(threads);
            // Each part multiplies, reads its columns and reads its rows.
            (rows + 8).saturating_mul(4 * lines + 1).saturating_mul(rounds)
        };
        // A grid may leave a few threads idle: with 43 of them, 6 by 7 parts pack far less than 43 by 1.
        let even = (1..=threads).find(|parts| (items * parts).is_multiple_of(threads)).unwrap_or(threads);
        let grids = [even, threads / items]
            .into_iter()
            .flat_map(|parts| (1..=parts).map(move |n| (n.min(rows), (parts / n).min(units))));
        let (row_parts, column_parts) = grids.min_by_key(cost).unwrap_or((1, 1));
        team.try_run(items * row_parts * column_parts, |task| {
            let (item, row_part, column_part) =
                (task / (row_parts * column_parts), task / column_parts % row_parts, task % column_parts);
            let mut part = Part {
                rows: share_of(rows, 1, row_part, row_parts),
                columns: share_of(units * unit, unit, column_part, column_parts),
                ..self.whole()
            };
            if column_part + 1 == column_parts {
                part.columns.end = columns;
            }
            Worker::with(self, |worker| {
                if column_parts > 1 || are_panels {
                    worker.own_bytes = part.columns.len() * self.working.size();
                }
                // SAFETY: tasks have different parts of the output.
                unsafe { worker.multiply(self.matrices(bases, item), &part) }
            })
        })
    }

    /// Gives each thread some blocks of the inner axis, and adds their sums in order afterwards.
    ///
    /// # Safety
    /// As for `run`.
    unsafe fn run_split_inner(&self, bases: Bases<'_>, item: usize, team: &Team) -> Result<()> {
        let threads = team.size();
        let ([rows, _, columns], blocks) = (self.extents, self.whole().blocks.len());
        let stride = columns * self.working.size();
        let bytes = (rows * stride).next_multiple_of(LINE);
        // Threads beyond the number of blocks take other columns, whole lines and no more than a stream holds.
        let (inner_parts, unit) = (threads.min(blocks), (LINE / self.working.size()).max(16));
        let column_parts = (threads / inner_parts)
            .min(stride / (NARROWEST_STREAM / 2))
            .max(stride.div_ceil(2 * NARROWEST_STREAM));
        let column_parts = if self.feed == Feed::Streamed { column_parts } else { 1 };
        // The first share adds up its own blocks, and each later block keeps its sum apart.
        let head = share_of(blocks, 1, 0, inner_parts).end;
        let mut sums = Buffer::new((1 + blocks - head).saturating_mul(bytes))?;
        let sums = Shared::new(sums.bytes_mut());
        team.try_run(inner_parts * column_parts, |task| {
            let (share, columns) =
                (task / column_parts, share_of(columns, unit, task % column_parts, column_parts));
            let (matrices, own) = (self.matrices(bases, item), share_of(blocks, 1, share, inner_parts));
            Worker::with(self, |worker| {
                let step = if share == 0 { head } else { 1 };
                own.step_by(step).try_for_each(|first| {
                    let out = sums
                        .start()
                        .step(first + step - head, bytes as isize)
                        .step(columns.start, self.working.size() as isize);
                    let part = Part { blocks: first..first + step, columns: columns.clone(), ..self.whole() };
                    // SAFETY: each task has its own columns of its own sums.
                    unsafe { worker.accumulate(Matrices { out, ..matrices }, &part, Some(stride as isize)) }
                })
            })
        })?;
        let (size, len) = (self.working.size(), rows * columns);
        let adders =
            team.size().min(Cost::per_line(bytes * (blocks - head), 8).threads()).min(len.div_ceil(unit));
        team.run(adders, |share| {
            let own = share_of(len, unit, share, adders);
            let first = sums.start().step(own.start, size as isize);
            // SAFETY: every sum was written, and each share adds its own elements.
            unsafe { add_rows_in_order(self.working, first, blocks - head, bytes as isize, own.len()) };
        });
        // SAFETY: the first sum is `rows` rows that are `stride` apart.
        unsafe {
            self.write_out(sums.start(), stride as isize, self.matrices(bases, item).out, &self.whole())
        };
        Ok(())
    }
}
