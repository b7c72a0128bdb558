//! Writes at indices.

use std::array::from_fn;
use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_scalar::Monoid;
use abaca_scalar::lanes::{Job, Lanes, Simd, dispatch};
use abaca_shape::Bounds;
use abaca_threads::{Cost, Team};
use smallvec::SmallVec;

use super::line::Line;
use super::resolve::ALL;
use super::rows::{RowsLeaf, Widening, combining, moving};
use super::{CACHED_BYTES, CHUNK, Indexing, Pairs, apply, mixed_types};
use crate::leaf::{LINE, Stage, check_output, share_of};
use crate::reduce::check_monoid;
use crate::{Bases, DType, Kernel, Operand, Result};

const NAME: &str = "scatter";

/// Combines updates into an array, in place, at the positions that a [`Gather`](crate::Gather) would read.
///
/// The inputs are the updates and then the indices. It costs what the updates do, however large the
/// target is. Running fails as a gather does; some updates may then have been applied.
///
/// # Order
/// Updates reach a cell in row-major order, each as `cell = cell ⊕ update`; with no monoid the last one
/// wins. A sum of `f32` or halves starts from the cell widened to `f64`, and is rounded once after its
/// last update. Everything else is rounded to the element type after each update. Updates of `f32` or halves can
/// also be summed into a target of `f64`, which so carries their sums from one scatter to the next.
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
pub(super) struct Territory<'a> {
    pub slots: Range<usize>,
    pub row: Range<usize>,
    /// If there are any, the update that each pick stands for.
    pub sources: Option<Line<'a>>,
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
        let method = match (combine, Widening::of(updates.dtype)) {
            (Some(Monoid::Sum), Some(leaves)) if target.dtype == DType::F64 => Method::InPlace(leaves.add),
            _ if target.dtype != updates.dtype => return Err(mixed_types(NAME, &updates, &target)),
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

    /// Calls `visit` with the picks that fall in a territory, a chunk at a time.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline]
    pub(super) unsafe fn for_owned(
        &self,
        bases: Bases<'_>,
        Territory { slots: owned, sources, .. }: &Territory<'_>,
        mut visit: impl FnMut(Pairs<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut picked = [MaybeUninit::uninit(); CHUNK];
        let mut rooms = [(); 2].map(|()| Stage::<{ CHUNK * size_of::<usize>() }>::new());
        let (room, plan) = (rooms.each_mut().map(|room| room.start().cast::<usize>()), &self.indexing);
        let sought = if owned.len() == plan.slots.count() { &ALL } else { owned };
        // SAFETY: the picks are all of the plan's. Each room holds a chunk, and `Keep` writes as many as it says.
        unsafe {
            plan.resolver.for_chunks(bases, 0..plan.picks.count(), sought, |first, slots, is_owned| {
                let mut pairs = Pairs::in_order(slots, first);
                if !is_owned
                    && let kept = dispatch(Keep { slots, room, owned })
                    && kept < slots.len()
                {
                    [pairs.slots, pairs.picks] = room.map(|room| std::slice::from_raw_parts(room, kept));
                }
                if let Some(sources) = sources {
                    (pairs.first, pairs.picks) = (0, sources.pick(first, pairs.picks, &mut picked));
                }
                visit(pairs)
            })
        }
    }

    /// Whether neighbouring picks have nearby slots, as where the indices are sorted.
    ///
    /// # Safety
    /// As for [`Kernel::run`], and there is a pick.
    unsafe fn is_clustered(&self, bases: Bases<'_>) -> bool {
        let plan = &self.indexing;
        // SAFETY: these are the first picks.
        let line = unsafe { plan.resolver.line(bases, plan.resolver.chunk(0..plan.picks.count())) };
        line.and_then(Line::span).is_some_and(|span| span.len() <= plan.slots.count() / 8)
    }

    /// The slots from the least that it updates to the greatest, if it has one line of indices, all in range.
    ///
    /// # Safety
    /// Its indices are readable, and there is a pick.
    pub(crate) unsafe fn span(&self, bases: Bases<'_>) -> Option<Range<usize>> {
        // SAFETY: these are all its picks.
        unsafe { self.indexing.resolver.line(bases, 0..self.indexing.picks.count()) }?.span()
    }

    /// Does the updates that reach some slots, on this thread.
    ///
    /// # Safety
    /// As for [`Kernel::run`], but other threads may use the target's other slots.
    pub(crate) unsafe fn run_on_slots(&self, bases: Bases<'_>, slots: Range<usize>) -> Result<()> {
        let (slots, row) =
            (slots.start..slots.end.min(self.indexing.slots.count()), 0..self.indexing.row.count());
        // SAFETY: the territory is this thread's.
        unsafe { self.run_in(bases, Territory { slots, row, sources: None }) }
    }

    /// The threads that the scatter is worth. Each must find its own picks among all. If they are clustered that is quick,
    /// and otherwise it takes longer than the update of a few bytes that are in the cache.
    fn team(&self, is_clustered: bool) -> Team {
        let (plan, cost) = (&self.indexing, self.indexing.cost());
        let (picks, slots, row_bytes) =
            (plan.picks.count(), plan.slots.count(), plan.row.count().saturating_mul(plan.size));
        match is_clustered {
            true => Team::with_overhead(Cost::cycles(picks / 4), cost),
            false if row_bytes <= LINE / 4 && slots.saturating_mul(row_bytes) <= CACHED_BYTES => {
                Team::of_at_most(1, cost)
            }
            false => Team::with_overhead(Cost::cycles(picks.saturating_mul(2)), cost),
        }
    }

    /// # Safety
    /// As for [`Kernel::run`]. With `sources`, there is one for each pick, and the updates that they number are those that exist.
    pub(super) unsafe fn run_from(&self, bases: Bases<'_>, sources: Option<Line<'_>>) -> Result<()> {
        let plan = &self.indexing;
        let (slots, row) = (plan.slots.count(), plan.row.count());
        // SAFETY: work that is worth sharing has a pick.
        let is_clustered = plan.cost().is_worth_sharing() && unsafe { self.is_clustered(bases) };
        let team = self.team(is_clustered);
        let threads = team.size();
        // A thread that has some columns of every slot need not find its picks. Where its sums are its own, a vector will do.
        let has_own_sums = || matches!(self.method, Method::Widened(_)) && self.streams(slots, row / threads);
        let unit = match plan.picks_innermost {
            true => 1,
            false if !is_clustered && has_own_sums() => 8,
            false => 16 * LINE / plan.size,
        };
        let across =
            (1..=threads.min(row / unit)).rfind(|&across| threads.is_multiple_of(across)).unwrap_or(1);
        let territory = |share| Territory {
            slots: share_of(slots, 1, share / across, threads / across),
            row: share_of(row, unit.min(LINE), share % across, across),
            sources,
        };
        // SAFETY: territories do not overlap.
        unsafe {
            match threads {
                1 => self.run_in(bases, Territory { slots: 0..slots, row: 0..row, sources }),
                _ => team.try_run(threads, |share| self.run_in(bases, territory(share))),
            }
        }
    }

    /// # Safety
    /// As for [`Kernel::run`]; no other thread has cells of this territory.
    unsafe fn run_in(&self, bases: Bases<'_>, territory: Territory<'_>) -> Result<()> {
        let plan = &self.indexing;
        // SAFETY: the slots that are kept are in bounds.
        unsafe {
            match self.method {
                _ if territory.slots.is_empty() || territory.row.is_empty() => {
                    self.for_owned(bases, &Territory { slots: 0..0, ..territory }, |_| Ok(()))
                }
                Method::Widened(leaves) => self.add_widened(bases, leaves, &territory),
                Method::InPlace(leaf) => self.for_owned(bases, &territory, |pairs| {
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
        // SAFETY: the bases are this kernel's.
        unsafe { self.run_from(bases, None) }
    }
}
