//! Takes blocks through their stages, on threads.

use std::ops::Range;
use std::slice;
use std::sync::{Mutex, PoisonError};

use abaca_scalar::Monoid;
use abaca_shape::Axes;
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};
use smallvec::SmallVec;

use super::partial::Partial;
use super::{Blocks, Place, Stage, folds, scatters};
use crate::leaf::{Mover, Plane};
use crate::{Bases, Operand, Result, Scatter};

/// What the threads of one run share.
pub struct Run<'a> {
    pub plan: &'a Blocks,
    /// A scatter's target has the start of its sums, if it has any.
    operands: Bases<'a>,
    parts: Mutex<SmallVec<[Stretches; 4]>>,
}

/// The stretch of each fold that some blocks gave, after the number of the first.
type Stretches = (usize, Vec<Partial>);

/// One block's part of a scatter.
pub struct Update<'a> {
    pub kernel: &'a Scatter,
    /// The number of the block, and that of the scatter among the block's.
    pub time: [usize; 2],
}

impl Blocks {
    /// # Safety
    /// As for [`run`](crate::Kernel::run).
    pub(super) unsafe fn run_all(&self, bases: Bases<'_>) -> Result<()> {
        let widened =
            || scatters(&self.stages[0]).filter(|(sums, target)| sums.dtype != self.operands[*target].dtype);
        let (mut starts, mut rooms) = (SmallVec::<[_; 16]>::new(), Vec::new());
        for (sums, target) in widened() {
            starts.extend_from_slice(&bases.0[starts.len()..]);
            rooms.push(Buffer::new(sums.bytes())?);
            starts[target] = rooms.last_mut().expect("it was pushed").bytes_mut().as_mut_ptr();
            // SAFETY: the room is new, and has a sum for each element of the target.
            unsafe { convert((&self.operands[target], bases.get(target)), (sums, starts[target])) };
        }
        let operands = if rooms.is_empty() { bases } else { Bases(&starts) };
        let run = Run { plan: self, operands, parts: Mutex::default() };
        // SAFETY: the operands are the caller's, or rooms that outlive the run. Each result is written after all shares end.
        unsafe {
            run.share_out()?;
            for (sums, target) in widened() {
                convert((sums, starts[target]), (&self.operands[target], bases.get(target)));
            }
            let mut parts = run.parts.into_inner().unwrap_or_else(PoisonError::into_inner);
            parts.sort_unstable_by_key(|part| part.0);
            for (fold, (_, _, operand)) in folds(&self.stages[0]).enumerate() {
                let cells = slice::from_raw_parts_mut(bases.get(operand), self.operands[operand].bytes());
                Partial::join(
                    &mut parts.iter_mut().map(|part| &mut part.1[fold]).collect::<SmallVec<[_; 4]>>(),
                    cells,
                )?;
            }
        }
        Ok(())
    }

    /// The bytes of the 16 stripes that a stretch of blocks has for each fold.
    pub(super) fn stripe_bytes(&self) -> usize {
        folds(&self.stages[0]).map(|(_, _, operand)| 16 * self.operands[operand].bytes()).sum()
    }
}

/// # Safety
/// Both arrays are contiguous, apart and of one shape, and the second is writable.
unsafe fn convert((source, from): (&Operand, *mut u8), (target, to): (&Operand, *mut u8)) {
    let [from_stride, to_stride] = [source, target].map(|array| array.dtype.size() as isize);
    // SAFETY: the row has each element of both once.
    unsafe {
        Mover::new(source.dtype, target.dtype).run(Plane::row(
            source.shape().count(),
            from,
            from_stride,
            to,
            to_stride,
        ))
    }
}

impl Run<'_> {
    /// # Safety
    /// As for [`run`](crate::Kernel::run).
    unsafe fn share_out(&self) -> Result<()> {
        let (plan, blocks, cost) = (self.plan, self.plan.grid.blocks(), Cost::cycles(self.plan.cycles));
        let team = Team::for_work(cost);
        if team.size() > 1 && scatters(&plan.stages[0]).next().is_some() {
            // SAFETY: these are all the blocks.
            return unsafe { self.in_turns(&team) };
        }
        // SAFETY: no two shares have a block in common, and with scatters there is only one.
        let work = |blocks: Range<usize>| unsafe {
            self.run_blocks(blocks, &mut self.scratch(1)?, 1, |update, bases| {
                update.kernel.run_on_slots(bases, 0..usize::MAX)
            })
        };
        if plan.stripe_bytes() == 0 {
            return team.try_split(blocks, work);
        }
        // Stripes are made and joined at 16 cycles a line. Shares that start at round positions have few subtrees to hand over.
        let join = Cost::per_line(plan.stripe_bytes(), 16);
        let each = blocks.div_ceil(team.size().min(1 << cost.threads_with(join).ilog2()));
        let each = each.next_multiple_of((each / 16).next_power_of_two());
        team.try_run(blocks.div_ceil(each), |share| work(share * each..blocks.min((share + 1) * each)))
    }

    /// A thread's own bytes, if it holds the updates of this many blocks at once.
    pub fn scratch(&self, held: usize) -> Result<Buffer> {
        let lines = self.plan.scratch.div_ceil(64).saturating_mul(64);
        Ok(Buffer::scratch(lines.saturating_add(self.plan.held_bytes.saturating_mul(held)))?)
    }

    /// Runs some of the blocks but for their scatters, which it gives to `scatter`. What those read lasts for `held` blocks.
    ///
    /// # Safety
    /// As for [`run`](crate::Kernel::run), for those blocks. The [`scratch`](Self::scratch) is for `held`.
    pub unsafe fn run_blocks<'a>(
        &'a self,
        blocks: Range<usize>,
        scratch: &mut Buffer,
        held: usize,
        mut scatter: impl FnMut(Update<'a>, Bases<'_>) -> Result<()>,
    ) -> Result<()> {
        let (Self { plan, operands, .. }, grid, first) = (self, &self.plan.grid, blocks.start);
        let start = |(monoid, per_row, operand): (Monoid, usize, usize)| {
            Partial::new(monoid, &plan.operands[operand], grid.first_row(first) * per_row)
        };
        let mut accumulators = folds(&plan.stages[0]).map(start).collect::<Result<Vec<_>>>()?;
        let scratch = scratch.bytes_mut().as_mut_ptr();
        let start = |place: &Place| {
            if let Place::Scratch(range) = place { scratch.wrapping_add(range.start) } else { scratch }
        };
        let mut starts: SmallVec<[*mut u8; 64]> = plan.places.iter().map(start).collect();
        let mut bases = SmallVec::<[*mut u8; 32]>::from_elem(scratch, plan.widest);
        let (starts, bases) = (&mut starts[..], &mut bases[..]);
        for block in blocks {
            let mut row = grid.first_row(block);
            let mut position = Axes::from_slice(&grid.shape);
            position.iter_mut().rev().for_each(|extent| (*extent, row) = (row % *extent, row / *extent));
            for (start, place) in starts.iter_mut().zip(&plan.places) {
                if let Place::Window(operand, strides) = place {
                    let shift = position
                        .iter()
                        .zip(strides)
                        .fold(0usize, |shift, (i, &stride)| shift.wrapping_add(i.wrapping_mul(stride)));
                    *start = operands
                        .get::<u8>(*operand)
                        .wrapping_add(shift.wrapping_mul(plan.operands[*operand].dtype.size()));
                }
            }
            for &(place, offset) in &plan.held {
                starts[place] = scratch.wrapping_add(
                    plan.scratch.next_multiple_of(64) + block % held * plan.held_bytes + offset,
                );
            }
            let rows = grid.step.min(grid.last() - position[position.len() - 1]);
            let (mut accumulators, mut number) = (accumulators.iter_mut(), 0);
            for stage in &plan.stages[usize::from(rows < grid.step)] {
                match *stage {
                    Stage::Launch(ref kernel, ref places) => {
                        let bases = &mut bases[..places.len()];
                        bases.iter_mut().zip(places).for_each(|(base, &place)| *base = starts[place]);
                        // SAFETY: `check` bounded each place and kept it apart from other blocks' writes.
                        unsafe { kernel.run(Bases(bases)) }?;
                    }
                    Stage::Fold { place, per_row, operand, .. } => {
                        let bytes = rows * per_row * plan.operands[operand].bytes();
                        // SAFETY: `check` bounded the place, and nothing writes it meanwhile.
                        let chunk = unsafe { slice::from_raw_parts(starts[place], bytes) };
                        accumulators.next().expect("each variant has the same folds").feed(chunk)?;
                    }
                    Stage::Scatter { ref kernel, ref places, operand } => {
                        bases.iter_mut().zip(places).for_each(|(base, &place)| *base = starts[place]);
                        bases[places.len()] = operands.get(operand);
                        scatter(Update { kernel, time: [block, number] }, Bases(&bases[..=places.len()]))?;
                        number += 1;
                    }
                }
            }
        }
        if !accumulators.is_empty() {
            self.parts.lock().unwrap_or_else(PoisonError::into_inner).push((first, accumulators));
        }
        Ok(())
    }
}
