//! Scattered sums that are kept in `f64` until their last update.
//!
//! If the owned slots are few, they are all widened, and updates stream into them. Otherwise the updates
//! are sorted by slot, and only the slots that they touch are widened, a few at a time.

use std::ops::Range;

use abaca_shape::{Loop, Loops};
use abaca_storage::Buffer;

use super::rows::Widening;
use super::scatter::{Scatter, Territory};
use super::{IN_ORDER, Pairs, Run, apply};
use crate::leaf::{Mover, Plane, Step};
use crate::{Bases, DType, Kernel, Result};

/// The longest run that is widened at once.
const LONGEST_RUN: usize = 1024;
/// The most sums that updates stream into, which should fit an L2 cache, unless rows are too short to sort.
const STREAMED_SUMS: usize = 64 << 10;
/// A run this short costs less to add in a far cache than to sort.
const SHORT_RUN: usize = 16;
/// The most sums and updates in a batch of sorted ones. The sums should fit an L1 cache.
const BATCH_SUMS: usize = 2048;
const BATCH: usize = 128;

fn words(count: usize) -> Result<Buffer> {
    Ok(Buffer::new(count.saturating_mul(size_of::<usize>()))?)
}

/// Rows of `f64` sums for one run of the row.
struct Sums<'a> {
    scatter: &'a Scatter,
    leaves: Widening,
    run: Run,
    start: *mut u8,
    loops: Loops<1>,
}

impl<'a> Sums<'a> {
    fn new(scatter: &'a Scatter, leaves: Widening, run: Run, room: &mut Buffer) -> Self {
        let loops = [Loop { extent: usize::MAX, strides: [8 * run.len as isize] }].into_iter().collect();
        Self { scatter, leaves, run, start: room.bytes_mut().as_mut_ptr(), loops }
    }

    /// Widens these slots into the rows from `first`, or if `back`, rounds those rows into them.
    ///
    /// # Safety
    /// The slots are owned and at most a batch, and the rows exist.
    unsafe fn transfer(&self, first: usize, slots: &[usize], back: bool) {
        let (Run { cells, len, strides: [stride, _], .. }, rows) = (self.run, &IN_ORDER[..slots.len()]);
        let (sums, cell_loops) = (self.start.step(first * len, 8), &self.scatter.indexing.slots);
        // SAFETY: no other thread has the slots' cells, and the room has a row of `len` sums for each from `first`.
        unsafe {
            if back {
                apply(
                    self.leaves.store,
                    Run { cells, picked: sums, len, strides: [stride, 8] },
                    [cell_loops, &self.loops],
                    Pairs::in_order(slots, 0),
                );
            } else {
                apply(
                    self.leaves.load,
                    Run { cells: sums, picked: cells, len, strides: [8, stride] },
                    [&self.loops, cell_loops],
                    Pairs { slots: rows, first: 0, picks: slots },
                );
            }
        }
    }

    /// [`transfer`](Self::transfer) for all the owned slots.
    ///
    /// # Safety
    /// There is a row for each.
    unsafe fn transfer_all(&self, owned: &Range<usize>, back: bool) {
        let (Run { cells, len, strides: [stride, _], .. }, dtype) =
            (self.run, self.scatter.outputs()[0].dtype);
        if let [Loop { strides: [step], .. }] = self.scatter.indexing.slots[..] {
            let mut sides =
                [(cells.step(owned.start, step), [step, stride]), (self.start, [8 * len as isize, 8])];
            sides.rotate_left(back.into());
            let [(from, from_strides), (to, to_strides)] = sides;
            let mover = if back { Mover::new(DType::F64, dtype) } else { Mover::new(dtype, DType::F64) };
            // SAFETY: the slots are evenly spaced and owned, and each has a row.
            return unsafe {
                mover.run(Plane { extents: [owned.len(), len], from, from_strides, to, to_strides })
            };
        }
        for first in owned.clone().step_by(BATCH) {
            let slots = std::array::from_fn::<_, BATCH, _>(|i| first + i);
            // SAFETY: the batch is among the owned slots, each of which has a row.
            unsafe { self.transfer(first - owned.start, &slots[..BATCH.min(owned.end - first)], back) };
        }
    }

    /// Adds updates to the rows of their slots, where the first row is that of the slot `lowest`.
    ///
    /// # Safety
    /// The rows and the picks exist.
    unsafe fn add(&self, lowest: usize, pairs: Pairs<'_>) {
        let cells = self.start.step(lowest, -8 * self.run.len as isize);
        let run = Run { cells, strides: [8, self.run.strides[1]], ..self.run };
        // SAFETY: the room has the rows, the updates have the picks, and none is dropped.
        unsafe { apply(self.leaves.add, run, [&self.loops, &self.scatter.indexing.picks], pairs) }
    }

    /// Adds updates that are sorted by slot, counting from `lowest`, with room for `most` rows.
    ///
    /// # Safety
    /// The slots are owned, the picks exist, and so do that many rows.
    unsafe fn add_sorted(&self, mut updates: &[[usize; 2]], lowest: usize, most: usize) {
        let (mut slots, mut rows, mut picks) = ([0; BATCH + 1], [0; BATCH], [0; BATCH]);
        // Whether the first row still holds a slot that the last batch did not finish.
        let mut open = false;
        while let [[first, _], ..] = *updates {
            let (mut row, mut taken) = (0, 0);
            slots[0] = lowest + first;
            for &[slot, pick] in updates.iter().take(BATCH) {
                let next = row + usize::from(lowest + slot != slots[row]);
                if next == most {
                    break;
                }
                (row, slots[next], rows[taken], picks[taken]) = (next, lowest + slot, next, pick);
                taken += 1;
            }
            updates = &updates[taken..];
            let loaded = usize::from(std::mem::replace(
                &mut open,
                updates.first().is_some_and(|next| lowest + next[0] == slots[row]),
            ));
            // SAFETY: `row` is below `most`.
            unsafe {
                self.transfer(loaded, &slots[loaded..=row], false);
                self.add(0, Pairs { slots: &rows[..taken], first: 0, picks: &picks[..taken] });
                self.transfer(0, &slots[..row + usize::from(!open)], true);
                if open {
                    self.start.copy_from(self.start.step(row * self.run.len, 8), 8 * self.run.len);
                }
            }
        }
    }
}

impl Scatter {
    /// Whether there are enough updates to widen every slot, and this many rows of sums stay in the cache.
    pub(super) fn streams(&self, slots: usize, len: usize) -> bool {
        self.indexing.slots.count() / 2 <= self.indexing.picks.count()
            && slots.saturating_mul(len) <= STREAMED_SUMS
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run); the territory is not empty, and is this thread's alone.
    pub(super) unsafe fn add_widened(
        &self,
        bases: Bases<'_>,
        leaves: Widening,
        territory: &Territory<'_>,
    ) -> Result<()> {
        let (owned, row) = (&territory.slots, territory.row.clone());
        let (plan, arrays) = (&self.indexing, self.arrays(bases));
        let len =
            if plan.picks_innermost { 1 } else { plan.row.inner().extent.min(row.len()).min(LONGEST_RUN) };
        if self.streams(owned.len(), len) || len <= SHORT_RUN && self.streams(0, 0) {
            let mut room = Buffer::new(owned.len().saturating_mul(8 * len))?;
            // SAFETY: there is a row for each owned slot.
            return plan.for_runs(arrays, row, len, |run| unsafe {
                let sums = Sums::new(self, leaves, run, &mut room);
                sums.transfer_all(owned, false);
                self.for_owned(bases, territory, |pairs| {
                    sums.add(owned.start, pairs);
                    Ok(())
                })?;
                sums.transfer_all(owned, true);
                Ok(())
            });
        }
        // SAFETY: the bases are the kernel's, so its indices are readable.
        let (sorted, count) = unsafe { self.sorted_updates(bases, territory)? };
        let most = (BATCH_SUMS / len).min(BATCH).min(count.max(1));
        let mut room = Buffer::new(8 * most * len)?;
        plan.for_runs(arrays, row, len, |run| {
            let updates = &bytemuck::cast_slice(sorted.bytes())[..count];
            // SAFETY: there is room for `most` rows.
            unsafe { Sums::new(self, leaves, run, &mut room).add_sorted(updates, owned.start, most) };
            Ok(())
        })
    }

    /// The `[slot, pick]` of each update in a territory, in order of slots that are counted from its start, and how many there are.
    ///
    /// # Safety
    /// As for `add_widened`.
    unsafe fn sorted_updates(&self, bases: Bases<'_>, territory: &Territory<'_>) -> Result<(Buffer, usize)> {
        let owned = &territory.slots;
        let (mut buffer, mut count) = (words(self.indexing.picks.count().saturating_mul(2))?, 0);
        let updates: &mut [[usize; 2]] = bytemuck::cast_slice_mut(buffer.bytes_mut());
        // SAFETY: the indices are readable, and the buffer has a pair for each pick.
        unsafe {
            self.for_owned(bases, territory, |Pairs { slots, first, picks }| {
                updates[count..]
                    .iter_mut()
                    .zip(slots.iter().zip(picks))
                    .for_each(|(update, (&slot, &pick))| *update = [slot - owned.start, first + pick]);
                count += slots.len();
                Ok(())
            })?;
        }
        let updates = &mut updates[..count];
        if updates.is_sorted_by_key(|update| update[0]) {
            return Ok((buffer, count));
        } else if owned.len() / 16 > count {
            updates.sort_by_key(|update| update[0]);
            return Ok((buffer, count));
        }
        let (mut sorted, mut starts) = (words(2 * count)?, words(owned.len())?);
        let (to, starts): (&mut [[usize; 2]], &mut [usize]) =
            (bytemuck::cast_slice_mut(sorted.bytes_mut()), bytemuck::cast_slice_mut(starts.bytes_mut()));
        starts.fill(0);
        updates.iter().for_each(|&[slot, _]| starts[slot] += 1);
        starts.iter_mut().fold(0, |before, start| before + std::mem::replace(start, before));
        for &update in &*updates {
            to[starts[update[0]]] = update;
            starts[update[0]] += 1;
        }
        Ok((sorted, count))
    }
}
