//! Scatters among threads, in the order of one thread.
//!
//! A thread computes the next few blocks and holds their updates. When all earlier blocks have been scattered it has its
//! turn, while the others compute. Updates above every earlier slot need no turn, so sorted indices hardly ever wait. A thread
//! waits no longer than it computed, and then leaves its updates to the one before.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use abaca_storage::Buffer;
use abaca_threads::{Team, Turns};
use smallvec::SmallVec;

use super::run::{Run, Update};
use super::{Stage, scatters};
use crate::{Bases, Error, Kernel, Result};

/// Updates that are held should stay in the L2 cache, beside the tables.
const MOST_HELD_BYTES: usize = 256 << 10;
/// Each turn moves the target to another core, and a fold's stripes are joined for it. It has this many times their bytes.
const UPDATES_A_TURN: usize = 4;
/// The cycles that repay handing a turn from core to core.
const SHORTEST_TURN: usize = 40_000;
/// With these, each of two threads can compute while the other scatters.
const FEWEST_TURNS: usize = 4;
/// A thread that seems to have computed for longer may have lost its core, and so may the one that it would wait for.
const LONGEST_WAIT: Duration = Duration::from_micros(100);

/// The updates of a few blocks.
#[derive(Default)]
struct Turn<'a> {
    number: usize,
    /// What `held` points into.
    scratch: Buffer,
    held: Vec<Held<'a>>,
    /// For each scatter, the slots above those of all earlier turns, up to the last of its own.
    claimed: SmallVec<[Range<usize>; 4]>,
}

// SAFETY: its addresses are of its own scratch, or of operands that all of a run's threads may use.
unsafe impl Send for Turn<'_> {}

struct Held<'a> {
    update: Update<'a>,
    bases: SmallVec<[*mut u8; 4]>,
    /// Its slots, if they are known.
    span: Option<Range<usize>>,
}

/// The error that one thread would have met first, with its [time](Update::time).
#[derive(Default)]
struct FirstError(Mutex<Option<([usize; 2], Error)>>);

impl FirstError {
    fn note(&self, time: [usize; 2], outcome: Result<()>) {
        let Err(error) = outcome else { return };
        let mut first = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if first.as_ref().is_none_or(|(other, _)| time < *other) {
            *first = Some((time, error));
        }
    }
}

impl Turn<'_> {
    /// Raises the end of each scatter's slots past its own. Where those are not known, no turn claims any more.
    fn claim(&mut self, ends: &[AtomicUsize]) {
        for (number, all) in ends.iter().enumerate() {
            let mut own = self.held.iter().filter(|held| held.update.time[1] == number);
            let end = own.try_fold(0, |end, held| Some(held.span.as_ref()?.end.max(end)));
            let floor = all.fetch_max(end.unwrap_or(usize::MAX), Relaxed);
            self.claimed.push(end.map_or(usize::MAX..usize::MAX, |end| floor..end));
        }
    }

    /// Does the updates that reach some slots, which `part` finds from those that are claimed.
    ///
    /// # Safety
    /// No other thread uses those slots meanwhile.
    unsafe fn scatter(&self, part: fn(&Range<usize>) -> Range<usize>, error: &FirstError) {
        for Held { update, bases, span } in &self.held {
            let (slots, span) = (part(&self.claimed[update.time[1]]), span.clone().unwrap_or(0..usize::MAX));
            if span.start.max(slots.start) < span.end.min(slots.end) {
                // SAFETY: the bases are the kernel's, and the slots this thread's.
                error.note(update.time, unsafe { update.kernel.run_on_slots(Bases(bases), slots) });
            }
        }
    }
}

impl Run<'_> {
    /// How many blocks a turn has.
    fn turn(&self) -> usize {
        let wanted = self.plan.stages[0].iter().map(|stage| {
            let Stage::Scatter { kernel, .. } = stage else { return 1 };
            let (target, updates) = (&kernel.outputs()[0], kernel.inputs()[0].shape().count());
            let moves = UPDATES_A_TURN.saturating_mul(target.shape().count()).div_ceil(updates);
            let joins = UPDATES_A_TURN
                .saturating_mul(self.plan.stripe_bytes())
                .div_ceil(updates * target.dtype.size());
            moves.min(MOST_HELD_BYTES / self.plan.held_bytes.max(1)).max(joins)
        });
        let blocks = self.plan.grid.blocks();
        let fewest = blocks.div_ceil(self.plan.cycles.div_ceil(SHORTEST_TURN).max(1));
        wanted.fold(fewest, usize::max).min(blocks.div_ceil(FEWEST_TURNS))
    }

    /// Runs all the blocks.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    pub unsafe fn in_turns(&self, team: &Team) -> Result<()> {
        let (blocks, each) = (self.plan.grid.blocks(), self.turn());
        let ends: Vec<_> = scatters(&self.plan.stages[0]).map(|_| AtomicUsize::new(0)).collect();
        let (next, error) = (AtomicUsize::new(0), FirstError::default());
        let (claims, updates) = (Turns::<Turn<'_>>::default(), Turns::<Turn<'_>>::default());
        // Shares start in any order, and turns should start in theirs.
        team.run(blocks.div_ceil(each), |_| {
            let (number, start) = (next.fetch_add(1, Relaxed), Instant::now());
            let (own, mut turn) =
                (number * each..blocks.min((number + 1) * each), Turn { number, ..Turn::default() });
            let computed = self.scratch(each).and_then(|scratch| {
                turn.scratch = scratch;
                // SAFETY: no other thread has these blocks, and the scratch holds them all. No scatter is empty.
                unsafe {
                    self.run_blocks(own.clone(), &mut turn.scratch, each, |update, bases| {
                        turn.held.push(Held {
                            span: update.kernel.span(bases),
                            update,
                            bases: bases.0.into(),
                        });
                        Ok(())
                    })
                }
            });
            error.note([own.end - 1, usize::MAX], computed);
            let (patience, mut claimed) = (start.elapsed().min(LONGEST_WAIT), SmallVec::<[_; 1]>::new());
            claims.take(number, turn, patience, |mut turn| {
                turn.claim(&ends);
                claimed.push(turn);
            });
            for turn in claimed {
                // SAFETY: no earlier turn has a claimed slot, and a later one touches it only in `updates`, after this one.
                unsafe {
                    turn.scatter(Range::clone, &error);
                    updates.take(turn.number, turn, patience, |turn| {
                        turn.scatter(|claimed| 0..claimed.start, &error)
                    });
                }
            }
        });
        error.0.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
    }
}
