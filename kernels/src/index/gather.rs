//! Reads at indices.

use std::ops::Range;

use abaca_shape::Bounds;
use abaca_threads::Team;
use smallvec::SmallVec;

use super::resolve::ALL;
use super::rows::moving;
use super::{Indexing, Pairs, apply, mixed_types};
use crate::leaf::{check_output, share_of};
use crate::{Bases, Kernel, Operand, Result};

const NAME: &str = "gather";

/// Replaces `k` neighbouring axes of an array by the shape of `k` arrays of indices, which broadcast.
///
/// The inputs are the array and then the indices, of any integer types. Running fails with the first
/// index that [`Bounds::Check`] refuses, or that there is no position to clamp to; the output is then
/// unspecified.
#[derive(Debug)]
pub struct Gather {
    inputs: SmallVec<[Operand; 2]>,
    output: Operand,
    indexing: Indexing,
}

impl Gather {
    /// The plan for indices into the axes of `input` from `axis` on.
    ///
    /// # Errors
    /// If the shapes or types do not fit, or the output overlaps itself.
    pub fn new(
        input: Operand,
        indices: &[Operand],
        axis: usize,
        bounds: Bounds,
        output: Operand,
    ) -> Result<Self> {
        let indexing = Indexing::new(NAME, &input, &output, indices, axis, bounds, false)?;
        check_output(NAME, &output)?;
        if input.dtype != output.dtype {
            return Err(mixed_types(NAME, &input, &output));
        }
        Ok(Self { inputs: [input].into_iter().chain(indices.iter().cloned()).collect(), output, indexing })
    }

    /// # Safety
    /// As for [`Kernel::run`]; no other thread does this part of the row for these picks.
    unsafe fn run_part(&self, bases: Bases<'_>, picks: Range<usize>, row: Range<usize>) -> Result<()> {
        let (plan, arrays) = (&self.indexing, [bases.get(0), bases.get(self.inputs.len())]);
        let leaf = moving::<true>(plan.size);
        // SAFETY: the picks are the plan's, and their slots are in bounds or dropped.
        unsafe {
            plan.resolver.for_chunks(bases, picks, &ALL, |first, slots, _| {
                plan.for_runs(arrays, row.clone(), usize::MAX, |run| {
                    apply(leaf, run, [&plan.slots, &plan.picks], Pairs::in_order(slots, first));
                    Ok(())
                })
            })
        }
    }
}

// SAFETY: the loops are made from the operands' layouts, slots are checked, and `new` checked the output.
unsafe impl Kernel for Gather {
    fn inputs(&self) -> &[Operand] {
        &self.inputs
    }

    fn outputs(&self) -> &[Operand] {
        std::slice::from_ref(&self.output)
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let (picks, row) = (self.indexing.picks.count(), self.indexing.row.count());
        let team = Team::for_work(self.indexing.cost());
        let threads = team.size();
        let by_picks = picks >= 4 * threads && !(self.indexing.picks_innermost && row >= 4 * threads);
        // SAFETY: shares have different parts of the output.
        unsafe {
            match threads {
                1 => self.run_part(bases, 0..picks, 0..row),
                _ if by_picks => team.try_run(threads, |share| {
                    self.run_part(bases, share_of(picks, 1, share, threads), 0..row)
                }),
                _ => team.try_run(threads, |share| {
                    self.run_part(bases, 0..picks, share_of(row, 1, share, threads))
                }),
            }
        }
    }
}
