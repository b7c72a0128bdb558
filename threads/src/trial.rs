//! Whether a loop of short steps is quicker on threads, found by timing a few trips each way.
//!
//! Where some steps are shared and others are not, each trip moves its arrays between cores. That costs little if those
//! share a cache, and otherwise more than the steps do. No cost model knows which it is.

use std::cell::Cell;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::with_limit;

/// The runs for which a verdict stands. Threads can be moved to other cores.
const RUNS: i32 = 64;
/// The least time of this many trips counts, of which the first may find its data in another cache.
const TIMED_TRIPS: usize = 3;
/// Calls that take longer than this on threads repay any move of their data, which is at most an L2 cache's.
const SHORT_CALL: Duration = Duration::from_micros(250);

thread_local! {
    /// How many calls from this thread a helper has come to. One that is still waking has not.
    static SHARED_CALLS: Cell<u32> = const { Cell::new(0) };
}

#[inline]
pub(crate) fn count_shared_call() {
    SHARED_CALLS.set(SHARED_CALLS.get().wrapping_add(1));
}

/// What one loop has learnt of threads. Keep it with the loop, from run to run.
#[derive(Debug, Default)]
pub struct Trial {
    /// The runs that are left before the next trial. They are negative if the loop runs alone.
    verdict: AtomicI32,
}

impl Trial {
    /// Calls `trip` until it says that the loop is over. Its calls get no helpers if that has proved quicker.
    ///
    /// # Errors
    /// The first of `trip`.
    #[inline]
    pub fn repeat<E>(&self, trip: impl FnMut() -> Result<bool, E>) -> Result<(), E> {
        self.repeat_by(Instant::now, trip)
    }

    #[inline]
    fn repeat_by<E>(
        &self,
        clock: impl Fn() -> Instant,
        mut trip: impl FnMut() -> Result<bool, E>,
    ) -> Result<(), E> {
        match self.verdict.load(Relaxed) {
            0 => {
                let before = SHARED_CALLS.get();
                while SHARED_CALLS.get() == before {
                    if !trip()? {
                        return Ok(());
                    }
                }
                if !self.try_both(&clock, &mut trip)? {
                    return Ok(());
                }
            }
            runs => self.verdict.store(runs - runs.signum(), Relaxed),
        }
        with_limit(if self.verdict.load(Relaxed) < 0 { 1 } else { usize::MAX }, || {
            while trip()? {}
            Ok(())
        })
    }

    /// Gives a verdict, and says whether any trips are left.
    #[cold]
    fn try_both<E>(
        &self,
        clock: &dyn Fn() -> Instant,
        trip: &mut dyn FnMut() -> Result<bool, E>,
    ) -> Result<bool, E> {
        // A loop that ends meanwhile is not tried at every run.
        self.verdict.store(RUNS, Relaxed);
        let mut least = |hopeless: Duration| {
            let mut least = Duration::MAX;
            for _ in 0..TIMED_TRIPS {
                let start = clock();
                if !trip()? {
                    return Ok(None);
                }
                least = least.min(clock() - start);
                if least > hopeless {
                    break;
                }
            }
            Ok(Some(least))
        };
        let before = SHARED_CALLS.get();
        let Some(shared) = least(Duration::MAX)? else { return Ok(false) };
        if shared * TIMED_TRIPS as u32 <= SHORT_CALL * SHARED_CALLS.get().wrapping_sub(before) {
            let Some(alone) = with_limit(1, || least(shared * 3 / 2))? else { return Ok(false) };
            self.verdict.store(if alone < shared * 9 / 10 { -RUNS } else { RUNS }, Relaxed);
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each of some runs of a loop whose trips take these times, how many of its trips had one thread.
    fn trips_alone(runs: usize, trips: usize, [shared, alone]: [u64; 2]) -> Vec<usize> {
        let (trial, now) = (Trial::default(), Cell::new(Instant::now()));
        let run = |_| {
            let (mut left, mut count) = (trips, 0);
            let trip = || {
                let Some(rest) = left.checked_sub(1) else { return Ok::<_, ()>(false) };
                let is_alone = crate::available() == 1;
                (left, count) = (rest, count + usize::from(is_alone));
                if !is_alone {
                    count_shared_call();
                }
                now.set(now.get() + Duration::from_micros(if is_alone { alone } else { shared }));
                Ok(true)
            };
            trial.repeat_by(|| now.get(), trip).unwrap();
            assert_eq!(left, 0);
            count
        };
        crate::simulate(4, || (0..runs).map(run).collect()).0
    }

    #[test]
    fn a_loop_keeps_to_the_quicker_way_and_tries_again_later() {
        let losing = trips_alone(66, 20, [40, 16]);
        assert_eq!((&losing[..2], losing[65]), (&[16, 20][..], 16));
        assert_eq!(trips_alone(2, 20, [20, 25]), [3, 0]);
        assert_eq!(trips_alone(2, 20, [20, 70]), [1, 0], "a hopeless trial stops at once");
        assert_eq!(trips_alone(2, 20, [900, 800]), [0, 0], "long calls are not tried");
        assert_eq!(trips_alone(2, 5, [40, 16]), [1, 0], "nor is a loop that ends in its trial, at every run");
    }
}
