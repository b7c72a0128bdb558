//! Writes at indices.

use std::array::from_fn;
use std::ops::Range;

use abaca_scalar::Monoid;
use abaca_scalar::lanes::{Job, Lanes, Simd, dispatch};
use abaca_shape::Bounds;
use abaca_threads::{Cost, Team};
use smallvec::SmallVec;

use super::rows::{RowsLeaf, Widening, combining, moving};
use super::{CHUNK, Indexing, Pairs, apply};
use crate::leaf::{LINE, Stage, check_output, share_of};
use crate::reduce::check_monoid;
use crate::{Bases, Kernel, Operand, Result};

const NAME: &str = "scatter";
/// A target of this size stays in an L2 cache.
const CACHED_BYTES: usize = 512 << 10;

/// Combines updates into an array, in place, at the positions that a [`Gather`](crate::Gather) would read.
///
/// The inputs are the updates and then the indices. It costs what the updates do, however large the
/// target is. Running fails as a gather does; some updates may then have been applied.
///
/// # Order
/// Updates reach a cell in row-major order, each as `cell = cell ⊕ update`; with no monoid the last one
/// wins. A sum of `f32` or halves starts from the cell widened to `f64`, and is rounded once after its
/// last update. Everything else is rounded to the element type after each update.
#[derive(Debug)]
pub struct Scatter {
    inputs: SmallVec<[Operand; 2]>,
    target: Operand,
    pub(super) indexing: Indexing,
    method: Method,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    InPlace(RowsLeaf),
    Widened(Widening),
}

/// The cells that one thread owns.
pub(super) struct Territory {
    pub slots: Range<usize>,
    pub row: Range<usize>,
}

/// Copies the slots that are owned, writes the numbers of their picks, and says how many there are. Whose a slot is
/// cannot be predicted, so nothing branches on it.
struct Keep<'a> {
    slots: &'a [usize],
    /// Room for as many slots, and for as many numbers.
    room: [*mut usize; 2],
    owned: &'a Range<usize>,
}

impl Job for Keep<'_> {
    type Output = usize;

    #[inline(always)]
    fn run<S: Simd>(self) -> usize {
        let (Self { slots: given, room: [slots, picks], owned }, lanes) = (self, S::F64::LANES);
        let (len, mut kept) = (given.len(), 0);
        let whole = if lanes > 2 && usize::BITS == 64 { len - len % lanes } else { 0 };
        let word = |number: usize| S::F64::from_word(number as u64);
        let mut numbers = S::F64::from_array(&from_fn(|lane| f64::from_bits(lane as u64)));
        // SAFETY: no more are kept than were read, so no store passes the end of the room.
        unsafe {
            for at in (0..whole).step_by(lanes) {
                let vector = S::F64::load(given.as_ptr().add(at).cast());
                // With their signs flipped, unsigned numbers compare as signed ones do.
                let sign = S::F64::constant(-0.0);
                let is_owned = (vector.sub_bits(word(owned.start)) ^ sign).lt_bits(word(owned.len()) ^ sign);
                vector.compress(is_owned).store(slots.add(kept).cast());
                numbers.compress(is_owned).store(picks.add(kept).cast());
                numbers = numbers.add_bits(word(lanes));
                kept += S::F64::mask_bits(is_owned).count_ones() as usize;
            }
            for (at, &slot) in given.iter().enumerate().skip(whole) {
                slots.add(kept).write(slot);
                picks.add(kept).write(at);
                kept += usize::from(slot.wrapping_sub(owned.start) < owned.len());
            }
        }
        kept
    }
}

impl Scatter {
    /// The plan for indices into the axes of `target` from `axis` on.
    ///
    /// # Errors
    /// If the shapes or types do not fit, or the target overlaps itself.
    pub fn new(
        updates: Operand,
        indices: &[Operand],
        axis: usize,
        bounds: Bounds,
        combine: Option<Monoid>,
        target: Operand,
    ) -> Result<Self> {
        let indexing = Indexing::new(NAME, &target, &updates, indices, axis, bounds, true)?;
        check_output(NAME, &target)?;
        combine.map_or(Ok(()), |monoid| check_monoid(NAME, monoid, target.dtype))?;
        let method = match (combine, Widening::of(target.dtype)) {
            (None, _) => Method::InPlace(moving::<false>(indexing.size)),
            // A sum of two is the same whether or not it is first rounded to `f64`.
            (Some(Monoid::Sum), Some(leaves)) if indexing.picks.count() > 1 || target.dtype.is_half() => {
                Method::Widened(leaves)
            }
            (Some(monoid), _) => Method::InPlace(combining(monoid, target.dtype)),
        };
        Ok(Self {
            inputs: [updates].into_iter().chain(indices.iter().cloned()).collect(),
            target,
            indexing,
            method,
        })
    }

    /// The starts of the target and of the updates.
    pub(super) fn arrays(&self, bases: Bases<'_>) -> [*mut u8; 2] {
        [bases.get(self.inputs.len()), bases.get(0)]
    }

    /// Calls `visit` with the picks that fall in `owned`, a chunk at a time.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline]
    pub(super) unsafe fn for_owned(
        &self,
        bases: Bases<'_>,
        owned: &Range<usize>,
        mut visit: impl FnMut(Pairs<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut rooms = [(); 2].map(|()| Stage::<{ CHUNK * size_of::<usize>() }>::new());
        let (room, plan) = (rooms.each_mut().map(|room| room.start().cast::<usize>()), &self.indexing);
        // SAFETY: the picks are all of the plan's. Each room holds a chunk, and `Keep` writes as many as it says.
        unsafe {
            plan.resolver.for_chunks(bases, 0..plan.picks.count(), owned, |first, slots, is_owned| {
                if is_owned {
                    return visit(Pairs::in_order(slots, first));
                }
                let kept = dispatch(Keep { slots, room, owned });
                let [slots, picks] = room.map(|room| std::slice::from_raw_parts(room, kept));
                visit(if kept == CHUNK {
                    Pairs::in_order(slots, first)
                } else {
                    Pairs { slots, first, picks }
                })
            })
        }
    }

    /// The threads that the scatter is worth. Each must find its own picks among all. Where neighbours have nearby slots
    /// that is quick, and otherwise it takes longer than the update of a few bytes that are in the cache.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn team(&self, bases: Bases<'_>) -> Team {
        let (plan, cost) = (&self.indexing, self.indexing.cost());
        let (picks, slots, row_bytes) =
            (plan.picks.count(), plan.slots.count(), plan.row.count().saturating_mul(plan.size));
        // SAFETY: work that is worth sharing has a pick.
        let line = cost
            .is_worth_sharing()
            .then(|| unsafe { plan.resolver.line(bases, 0..picks.min(CHUNK)) })
            .flatten();
        let near = |slot: usize| slot.saturating_sub(slots / 8)..slot.saturating_add(slots / 8);
        match line.is_some_and(|line| line.is_within(near(line.first()))) {
            true => Team::with_overhead(Cost::cycles(picks / 4), cost),
            false if row_bytes <= LINE / 4 && slots.saturating_mul(row_bytes) <= CACHED_BYTES => {
                Team::of_at_most(1, cost)
            }
            false => Team::with_overhead(Cost::cycles(picks.saturating_mul(2)), cost),
        }
    }

    /// # Safety
    /// As for [`Kernel::run`]; no other thread has cells of this territory.
    unsafe fn run_in(&self, bases: Bases<'_>, territory: Territory) -> Result<()> {
        let plan = &self.indexing;
        // SAFETY: the slots that are kept are in bounds.
        unsafe {
            match self.method {
                _ if territory.slots.is_empty() || territory.row.is_empty() => {
                    self.for_owned(bases, &(0..0), |_| Ok(()))
                }
                Method::Widened(leaves) => self.add_widened(bases, leaves, territory),
                Method::InPlace(leaf) => self.for_owned(bases, &territory.slots, |pairs| {
                    plan.for_runs(self.arrays(bases), territory.row.clone(), usize::MAX, |run| {
                        apply(leaf, run, [&plan.slots, &plan.picks], pairs);
                        Ok(())
                    })
                }),
            }
        }
    }
}

// SAFETY: the loops are made from the operands' layouts, slots are checked, and `new` checked the target.
unsafe impl Kernel for Scatter {
    fn inputs(&self) -> &[Operand] {
        &self.inputs
    }

    fn outputs(&self) -> &[Operand] {
        std::slice::from_ref(&self.target)
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let plan = &self.indexing;
        let (slots, row) = (plan.slots.count(), plan.row.count());
        // SAFETY: the bases are this kernel's.
        let team = unsafe { self.team(bases) };
        let threads = team.size();
        let unit = if plan.picks_innermost { 1 } else { 16 * LINE / plan.size };
        let territory = |share| match row / unit >= threads {
            true => Territory { slots: 0..slots, row: share_of(row, unit.min(LINE), share, threads) },
            false => Territory { slots: share_of(slots, 1, share, threads), row: 0..row },
        };
        // SAFETY: territories do not overlap.
        unsafe {
            match threads {
                1 => self.run_in(bases, Territory { slots: 0..slots, row: 0..row }),
                _ => team.try_run(threads, |share| self.run_in(bases, territory(share))),
            }
        }
    }
}
