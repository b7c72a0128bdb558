//! The one model of what threads cost. A kernel states its work in cycles, and all else is decided here.
//!
//! | Step | Cost | So |
//! | --- | --- | --- |
//! | Handing a share to a helper that is awake | about 1 µs, and the data's move to another cache | a share is at least [`SHARE`], and twice that beyond two threads |
//! | Making one more offer | a cache miss, on the caller | `k` threads need `k²` times [`OFFER`] |
//! | Waking a helper, which then polls before it sleeps again | up to 250 µs of CPU in a virtual machine | the first [`WAKE`] of work in a streak pays for one, and each two more for another |

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sync::SPIN;

/// The fewest cycles that are worth a share.
const SHARE: usize = 12_000;
/// The cycles that the caller spends on each helper.
const OFFER: usize = 300;
/// Work of this many cycles for each thread is cut in two, so that a thread that is held up loses a part
/// to the others. Shorter work gains more from finding its data in the same cache.
const BALANCED_SHARE: usize = 800_000;
const CYCLES_A_NANOSECOND: usize = 3;

/// The work that pays for waking the first helper, which so adds a quarter to the CPU time at most. Later ones cost twice that,
/// as they gain less and poll through the same serial stretches.
const WAKE: Duration = Duration::from_micros(1000);
/// Calls this close together are one streak, and no helper polls for longer.
pub(crate) const GAP: Duration = Duration::from_micros(250);

/// A guess at how long some work takes on one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(usize);

impl Cost {
    /// Work that is worth every thread.
    pub const UNBOUNDED: Self = Self(usize::MAX);

    /// Work of this many cycles.
    #[inline]
    pub const fn cycles(cycles: usize) -> Self {
        Self(cycles)
    }

    /// Work that spends `cycles` on each cache line of `bytes`.
    #[inline]
    pub const fn per_line(bytes: usize, cycles: usize) -> Self {
        Self((bytes / 64).saturating_mul(cycles))
    }

    /// Whether it is worth a second thread.
    #[inline]
    pub const fn is_worth_sharing(self) -> bool {
        self.0 >= 2 * SHARE
    }

    /// The most threads that it is worth, on any machine. Plans may depend on this, and on nothing else here.
    ///
    /// ```
    /// use abaca_threads::Cost;
    ///
    /// assert_eq!([1_000, 100_000, 10_000_000].map(|cycles| Cost::cycles(cycles).threads()), [1, 4, 182]);
    /// ```
    pub fn threads(self) -> usize {
        // The time `work / k + k * OFFER` is least at this root.
        let quickest = (self.0 / OFFER).isqrt();
        (self.0 / (2 * SHARE)).min(quickest).max(1 + usize::from(self.is_worth_sharing()))
    }

    /// The most threads that it is worth when each one more repeats `overhead`, such as reading all of an index.
    /// Beyond the second, they add at most a quarter to the work.
    ///
    /// ```
    /// use abaca_threads::Cost;
    ///
    /// assert_eq!(Cost::cycles(4_000_000).threads_with(Cost::cycles(100_000)), 11);
    /// ```
    pub fn threads_with(self, overhead: Self) -> usize {
        self.threads().min((1 + self.0 / 4 / overhead.0.max(1)).max(2))
    }

    /// How many shares each of `threads` gets, if shares are free to make.
    pub(crate) fn shares_each(self, threads: usize) -> usize {
        (2 * (self.0 / threads / BALANCED_SHARE)).clamp(1, 8)
    }

    /// The same, if items differ in their times.
    pub(crate) fn uneven_shares_each(self, threads: usize) -> usize {
        (self.0 / threads / SHARE).clamp(2, 16)
    }

    /// How many helpers it is worth cutting a share for, though they are busy and may never come.
    pub(crate) fn late_helpers(self) -> usize {
        times(self.duration(), 4 * WAKE)
    }

    pub(crate) fn of(time: Duration) -> Self {
        Self(usize::try_from(time.as_nanos()).unwrap_or(usize::MAX).saturating_mul(CYCLES_A_NANOSECOND))
    }

    fn duration(self) -> Duration {
        Duration::from_nanos((self.0 / CYCLES_A_NANOSECOND) as u64)
    }
}

/// One thread's recent calls, each within [`GAP`] of the one before.
///
/// A call of 100 µs once a millisecond is a streak of its own, and wakes nobody. Back to back, the tenth
/// such call has a helper, and the work that they then do together soon pays for all the others.
#[derive(Clone, Copy)]
pub(crate) struct Streak {
    last: Instant,
    /// The time that it has lasted, counted for each thread that worked.
    worked: Duration,
    woken: usize,
}

thread_local! {
    static STREAK: Cell<Option<Streak>> = const { Cell::new(None) };
}

impl Streak {
    /// This thread's streak, if it has not ended.
    pub fn current(now: Instant) -> Option<Self> {
        STREAK.get().filter(|streak| now - streak.last < GAP)
    }

    /// The streak that a call at `now` belongs to.
    pub fn resume(now: Instant) -> Self {
        match Self::current(now) {
            Some(streak) => Self { last: now, worked: streak.worked + (now - streak.last), ..streak },
            None => Self { last: now, worked: Duration::ZERO, woken: 0 },
        }
    }

    /// How many more helpers it can wake for work of this cost.
    pub fn affordable_wakes(&self, cost: Cost) -> usize {
        times(self.worked + cost.duration(), WAKE).div_ceil(2).saturating_sub(self.woken)
    }

    /// Counts some wakes in this thread's streak.
    pub fn pay_for_wakes(wakes: usize) {
        if wakes > 0 {
            STREAK.set(STREAK.get().map(|streak| Self { woken: streak.woken + wakes, ..streak }));
        }
    }

    /// The work so far, for each of `threads`.
    pub fn worked_each(&self, threads: usize) -> Duration {
        self.worked / threads as u32
    }

    /// Makes it this thread's streak.
    pub fn keep(self) {
        STREAK.set(Some(self));
    }

    /// Counts a call that `threads` have just ended.
    pub fn end_call(now: Instant, threads: usize) {
        if let Some(streak) = STREAK.get() {
            Self { last: now, worked: streak.worked + (now - streak.last) * threads as u32, ..streak }.keep();
        }
    }
}

/// How long a helper polls for the next call, when it and the streak's other threads have each worked so long.
pub(crate) fn patience(worked: Duration) -> Duration {
    (worked / 8).clamp(SPIN, GAP)
}

/// What it adds to a call to hand shares to the others of `threads`, and to hear that they are done.
pub(crate) fn hand_over(threads: usize) -> Duration {
    Duration::from_micros(1) + Cost(OFFER * threads).duration()
}

fn times(whole: Duration, part: Duration) -> usize {
    usize::try_from(whole.as_micros() as u64 / part.as_micros() as u64).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The helpers that each call wakes, when calls take `length` and start every `period`.
    fn wakes(length: u64, period: u64) -> [usize; 6] {
        let (start, cost) = (Instant::now(), Cost::cycles(length as usize * 1000 * CYCLES_A_NANOSECOND));
        STREAK.set(None);
        std::array::from_fn(|call| {
            let now = start + Duration::from_micros(period * call as u64);
            let streak = Streak::resume(now);
            let woken = streak.affordable_wakes(cost).min(63);
            streak.keep();
            Streak::pay_for_wakes(woken);
            Streak::end_call(now + Duration::from_micros(length), 1);
            woken
        })
    }

    #[test]
    fn work_pays_for_each_wake() {
        assert_eq!(wakes(110, 1000), [0; 6]);
        assert_eq!(wakes(180, 180), [0, 0, 0, 0, 0, 1]);
        assert_eq!(wakes(2000, 3000), [1; 6]);
        assert_eq!(wakes(5000, 6000), [3; 6]);
        assert_eq!(wakes(200_000, 300_000), [63; 6]);
    }
}
