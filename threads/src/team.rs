//! The threads of one call.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use abaca_scalar::DefaultFloatMode;
use smallvec::SmallVec;

use crate::cost::{Cost, Streak};
use crate::job::{Job, edge};
use crate::pool::Pool;
use crate::{limit, mailbox, simulation};

/// Uneven work is first tried on this fraction of its items.
const FIRST_PART: usize = 64;

/// The caller, and the helpers that one piece of work can count on.
///
/// Its size depends on which helpers are awake, so results must not depend on it. Keep it until the work
/// ends, even if that runs on one thread: the time until then is what pays for waking helpers.
pub struct Team {
    cost: Cost,
    members: Members,
}

enum Members {
    /// The work is small, or threads are capped at one.
    Caller,
    Real(Helpers),
    Simulated(usize),
}

struct Helpers {
    crew: Crew,
    /// Whether an outer call lent them, and so counts their time.
    are_lent: bool,
    /// The wakes that the streak pays for once work is shared. Until then a team inside this one may use them.
    unpaid: Cell<usize>,
    /// The time of a call is counted in its own thread's streak.
    thread: PhantomData<*const ()>,
}

/// Some helpers of a pool.
struct Crew {
    pool: Arc<Pool>,
    chosen: SmallVec<[u16; 8]>,
}

thread_local! {
    /// The helpers that the share on this thread has to itself.
    static LENT: RefCell<Option<Crew>> = const { RefCell::new(None) };
}

impl Team {
    /// The team for work of this cost.
    #[inline]
    pub fn for_work(cost: Cost) -> Self {
        Self::of_at_most(usize::MAX, cost)
    }

    /// The team for work in which each thread repeats `overhead`. See [`Cost::threads_with`].
    #[inline]
    pub fn with_overhead(overhead: Cost, cost: Cost) -> Self {
        Self::of_at_most(if cost.is_worth_sharing() { cost.threads_with(overhead) } else { 1 }, cost)
    }

    /// The team for work that has no use for more than `threads`.
    #[inline]
    pub fn of_at_most(threads: usize, cost: Cost) -> Self {
        let choose = || Members::choose(threads.min(cost.threads()), cost);
        Self { cost, members: if cost.is_worth_sharing() { choose() } else { Members::Caller } }
    }

    /// How many threads it has, the caller among them.
    #[inline]
    pub fn size(&self) -> usize {
        match &self.members {
            Members::Caller => 1,
            Members::Real(helpers) => 1 + helpers.crew.chosen.len(),
            Members::Simulated(threads) => *threads,
        }
    }

    /// Calls `work` once with each number in `0..shares`, and returns when all calls have.
    ///
    /// A share that runs beside others has the default floating-point mode. Its own calls have its part of the
    /// team: with 2 shares and 8 threads that is 4. If shares panic, others may be left out, and the lowest one's panic resumes in the caller.
    #[inline]
    pub fn run(&self, shares: usize, work: impl Fn(usize) + Sync) {
        match &self.members {
            Members::Real(Helpers { crew, unpaid, .. }) if shares > 1 && !crew.chosen.is_empty() => {
                Streak::pay_for_wakes(unpaid.take());
                crew.run(shares, &work)
            }
            &Members::Simulated(threads) if shares > 1 => simulation::run(threads, shares, &work),
            _ => (0..shares).for_each(work),
        }
    }

    /// [`run`](Self::run) for work that can fail.
    ///
    /// # Errors
    /// That of the lowest share that failed. Higher ones may be left out.
    #[inline]
    pub fn try_run<E: Send>(
        &self,
        shares: usize,
        work: impl Fn(usize) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        if shares == 1 || self.size() == 1 {
            return (0..shares).try_for_each(work);
        }
        let first = Mutex::new(None::<(usize, E)>);
        self.run(shares, |share| {
            if let Err(error) = work(share) {
                let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
                if first.as_ref().is_none_or(|(other, _)| share < *other) {
                    *first = Some((share, error));
                }
            }
        });
        first.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Cuts `0..len` into as many ranges as keep the team evenly busy, and calls `work` with each.
    ///
    /// # Errors
    /// As for [`try_run`](Self::try_run).
    #[inline]
    pub fn try_split<E: Send>(
        &self,
        len: usize,
        work: impl Fn(Range<usize>) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let shares = match self.size() {
            1 => return work(0..len),
            threads if len < threads => len,
            threads => threads * self.cost.shares_each(threads).min(len / threads),
        };
        self.try_split_in(shares, len, work)
    }

    /// [`try_split`](Self::try_split) into this many ranges, whose lengths differ by at most 1.
    ///
    /// # Errors
    /// As for [`try_run`](Self::try_run).
    #[inline]
    pub fn try_split_in<E: Send>(
        &self,
        shares: usize,
        len: usize,
        work: impl Fn(Range<usize>) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        self.try_run(shares, |share| work(edge(len, share, shares)..edge(len, share + 1, shares)))
    }
}

impl Members {
    fn choose(most: usize, cost: Cost) -> Self {
        match limit::available().min(most) {
            0 | 1 => Self::Caller,
            threads if simulation::threads().is_some() => Self::Simulated(threads),
            threads => Helpers::choose(threads - 1, cost).map_or(Self::Caller, Self::Real),
        }
    }
}

impl Helpers {
    fn choose(wanted: usize, cost: Cost) -> Option<Self> {
        let part = |crew: &Crew| crew.part(0..wanted.min(crew.chosen.len()));
        if let Ok(Some(crew)) = LENT.try_with(|lent| lent.borrow().as_ref().map(part)) {
            return Some(Self { crew, are_lent: true, unpaid: Cell::new(0), thread: PhantomData });
        }
        let (pool, now, is_eager) = (Pool::current()?, Instant::now(), limit::has_eager_helpers());
        let (streak, mut late, mut chosen) = (Streak::resume(now), cost.late_helpers(), SmallVec::new());
        let (affordable, mut unpaid, mut probes) = (streak.affordable_wakes(cost), 0, 0);
        for (index, helper) in (0..u16::MAX).zip(&pool.helpers) {
            if chosen.len() == wanted {
                break;
            }
            let wakes = usize::from(helper.is_asleep() && !is_eager);
            if unpaid + probes + wakes > affordable {
                continue;
            }
            let is_busy = !is_eager && pool.is_busy(helper, now);
            if is_busy && late == 0 {
                // Whether it comes tells later calls whether the pool is still busy.
                pool.wake(index.into());
                probes += wakes;
            } else {
                chosen.push(index);
                (late, unpaid) = (late - usize::from(is_busy), unpaid + wakes);
            }
        }
        let worked = streak.worked_each(1 + chosen.len());
        chosen.iter().for_each(|&index| pool.helpers[usize::from(index)].set_worked(worked));
        streak.keep();
        Streak::pay_for_wakes(probes);
        Some(Self {
            crew: Crew { pool, chosen },
            are_lent: false,
            unpaid: Cell::new(unpaid),
            thread: PhantomData,
        })
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        if !self.are_lent {
            Streak::end_call(Instant::now(), 1 + self.crew.chosen.len());
        }
    }
}

impl Crew {
    fn part(&self, helpers: Range<usize>) -> Self {
        Self { pool: self.pool.clone(), chosen: self.chosen[helpers].into() }
    }

    /// Of the caller and the helpers, in that order, every `each`th is a worker and has those up to the next for its crew.
    fn run(&self, shares: usize, work: &(dyn Fn(usize) + Sync)) {
        let threads = 1 + self.chosen.len();
        let (workers, each) = (threads.min(shares), (threads / shares).max(1));
        let others = (1..workers).map(|worker| usize::from(self.chosen[worker * each - 1]));
        let job = Job::new(shares, workers, work);
        let work = |worker| {
            let _mode = DefaultFloatMode::enter();
            let lend = |crew| LENT.try_with(|lent| lent.replace(crew)).ok();
            let outer =
                (each > 1).then(|| lend(Some(self.part(worker * each..(worker + 1) * each - 1)))).flatten();
            limit::with_limit(each, || job.work(worker));
            outer.map(lend);
        };
        let mailboxes = others.clone().map(|index| &self.pool.helpers[index].mailbox);
        let was_helped = mailbox::offer(mailboxes, &work, || {
            others.for_each(|index| self.pool.wake(index));
            work(0);
        });
        if was_helped {
            crate::trial::count_shared_call();
        }
        job.finish();
    }
}

/// [`Team::try_split`] for items whose times differ, and which may take far longer than `guess`.
///
/// Every helper that is awake takes part. While others sleep it goes a part at a time, and wakes them if the rest proves long.
/// With few items no part is short, so the guess decides.
///
/// # Errors
/// That of the lowest range that failed.
pub fn try_split_uneven<E: Send>(
    guess: Cost,
    len: usize,
    work: impl Fn(Range<usize>) -> Result<(), E> + Sync,
) -> Result<(), E> {
    if limit::available() == 1 {
        return work(0..len);
    }
    let (start, mut done, mut part) = (Instant::now(), 0, len / FIRST_PART);
    while done < len {
        let left = len - done;
        let cost = match (part, done) {
            (0, _) => guess,
            (_, 0) => Cost::cycles(0),
            _ => Cost::of(start.elapsed().mul_f64(left as f64 / done as f64)),
        };
        let team = Team { cost, members: Members::choose(left, cost) };
        let (threads, first) = (team.size(), done);
        let is_whole = part == 0 || threads == limit::available().min(left);
        let count = if is_whole { left } else { part.max(threads).min(left) };
        part = (2 * part).min(len / 4);
        let shares = if threads == 1 { 1 } else { count.min(threads * guess.uneven_shares_each(threads)) };
        team.try_split_in(shares, count, |part| work(first + part.start..first + part.end))?;
        done += count;
    }
    Ok(())
}

/// [`Team::run`] for shares that are each worth waking a thread.
pub fn run(shares: usize, work: impl Fn(usize) + Sync) {
    Team::of_at_most(shares, Cost::UNBOUNDED).run(shares, work);
}

/// [`Team::try_run`] for shares that are each worth waking a thread.
///
/// # Errors
/// That of the lowest share that failed.
pub fn try_run<E: Send>(shares: usize, work: impl Fn(usize) -> Result<(), E> + Sync) -> Result<(), E> {
    Team::of_at_most(shares, Cost::UNBOUNDED).try_run(shares, work)
}
