//! Scatters among threads, in the order of one thread.
//!
//! A thread computes the next few blocks and holds their updates. When all earlier blocks have been scattered it has its
//! turn, while the others compute. Updates above every earlier slot need no turn, so sorted indices hardly ever wait.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use abaca_threads::{Team, Ticket, Turns};
use smallvec::SmallVec;

use super::run::{Run, Update};
use super::{Stage, scatters};
use crate::{Bases, Error, Kernel, Result};

/// Updates that are held should stay in the L2 cache, beside the tables.
const MOST_HELD_BYTES: usize = 256 << 10;
/// Each turn moves the target to another core, and a fold's stripes are joined for it. It has this many times their bytes.
const UPDATES_A_TURN: usize = 4;

/// The turns at one scatter's target.
#[derive(Default)]
struct Order {
    /// In one of these a thread raises `end` past its slots.
    claims: Turns,
    end: AtomicUsize,
    updates: Turns,
}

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
    fn note(&self, time: [usize; 2], outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        let mut first = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if first.as_ref().is_none_or(|(other, _)| time < *other) {
            *first = Some((time, error));
        }
        false
    }
}

impl Run<'_> {
    /// How many blocks a turn has.
    fn turn(&self, threads: usize) -> usize {
        let wanted = self.plan.stages[0].iter().map(|stage| {
            let Stage::Scatter { kernel, .. } = stage else { return 1 };
            let (target, updates) = (&kernel.outputs()[0], kernel.inputs()[0].shape().count());
            let moves = UPDATES_A_TURN.saturating_mul(target.shape().count()).div_ceil(updates);
            let joins = UPDATES_A_TURN
                .saturating_mul(self.plan.stripe_bytes())
                .div_ceil(updates * target.dtype.size());
            moves.min(MOST_HELD_BYTES / self.plan.held_bytes.max(1)).max(joins)
        });
        wanted.fold(1, usize::max).min(self.plan.grid.blocks().div_ceil(2 * threads))
    }

    /// Runs all the blocks.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    pub unsafe fn in_turns(&self, team: &Team) -> Result<()> {
        let (blocks, each) = (self.plan.grid.blocks(), self.turn(team.size()));
        let orders: Vec<_> = scatters(&self.plan.stages[0]).map(|_| Order::default()).collect();
        let (next, error) = (AtomicUsize::new(0), FirstError::default());
        team.try_run(team.size(), |_| {
            let (mut scratch, mut held, mut is_fine) = (self.scratch(each)?, Vec::new(), true);
            while is_fine
                && let turn = next.fetch_add(1, Relaxed)
                && turn * each < blocks
            {
                let tickets = |turns: fn(&Order) -> &Turns| -> SmallVec<[Ticket<'_>; 4]> {
                    orders.iter().map(|order| turns(order).ticket(turn)).collect()
                };
                let (updates, claims) = (tickets(|order| &order.updates), tickets(|order| &order.claims));
                let own = turn * each..blocks.min((turn + 1) * each);
                held.clear();
                // SAFETY: no other thread has these blocks, and the scratch holds them all. No scatter is empty.
                let computed = unsafe {
                    self.run_blocks(own.clone(), &mut scratch, each, |update, bases| {
                        held.push(Held { span: update.kernel.span(bases), update, bases: bases.0.into() });
                        Ok(())
                    })
                };
                is_fine = error.note([own.end - 1, usize::MAX], computed);
                let of = |number: usize| held.iter().filter(move |held| held.update.time[1] == number);
                let claim = |(number, ticket): (usize, Ticket<'_>)| {
                    let end = of(number).try_fold(0, |end, held| Some(held.span.as_ref()?.end.max(end)));
                    ticket.wait();
                    let floor = orders[number].end.fetch_max(end.unwrap_or(usize::MAX), Relaxed);
                    end.map_or(usize::MAX..usize::MAX, |end| floor..end)
                };
                let claimed: SmallVec<[_; 4]> = claims.into_iter().enumerate().map(claim).collect();
                let mut scatter = |number: usize, slots: Range<usize>| {
                    let meets = |held: &&Held<'_>| {
                        let span = held.span.clone().unwrap_or(0..usize::MAX);
                        span.start.max(slots.start) < span.end.min(slots.end)
                    };
                    // SAFETY: no earlier turn has a claimed slot. A later one waits for this turn's end before it touches
                    // one, and so does this turn for the earlier ones before it touches a lower slot.
                    is_fine &= of(number).filter(meets).all(|Held { update, bases, .. }| unsafe {
                        error.note(update.time, update.kernel.run_on_slots(Bases(bases), slots.clone()))
                    });
                };
                for (number, (ticket, claimed)) in updates.into_iter().zip(claimed).enumerate() {
                    scatter(number, claimed.clone());
                    ticket.wait();
                    scatter(number, 0..claimed.start);
                }
            }
            Result::<_>::Ok(())
        })?;
        error.0.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
    }
}
