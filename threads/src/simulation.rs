//! What some work would take on more cores than there are.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::cost::hand_over;
use crate::job::edge;
use crate::limit;

thread_local! {
    /// The threads that are being simulated, or 0.
    static THREADS: Cell<usize> = const { Cell::new(0) };
    /// The time spent so far in shares, and the time that they would have taken side by side.
    static SHARED: Cell<[Duration; 2]> = const { Cell::new([Duration::ZERO; 2]) };
    /// The part of the former that went to replaying schedules.
    static REPLAYING: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// The time that the current call's shares have spent in [turns](crate::Turns).
    static IN_TURNS: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The times of one run of [`simulate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Simulation {
    /// What it took on this one thread, cut as it would be for many.
    pub work: Duration,
    /// The part of that which was in no share.
    pub serial: Duration,
    /// What it would take on those threads.
    pub time: Duration,
}

/// Runs `work` on this thread, cut into the shares that `threads` would get. It times each share and each serial
/// stretch, and replays the schedule with every helper awake.
///
/// It knows nothing of memory bandwidth or of data that moves between caches, so it flatters work that is bound by
/// those.
///
/// ```
/// use std::{thread, time::Duration};
///
/// let (_, times) = abaca_threads::simulate(16, || abaca_threads::run(16, |_| thread::sleep(Duration::from_millis(1))));
/// assert!(times.work >= Duration::from_millis(16) && times.time < times.work);
/// ```
pub fn simulate<R>(threads: usize, work: impl FnOnce() -> R) -> (R, Simulation) {
    let (outer, before, start) = (SHARED.take(), REPLAYING.get(), Instant::now());
    let result = limit::with(&THREADS, threads.max(1), work);
    let (work, [in_shares, side_by_side]) = (start.elapsed(), SHARED.replace(outer));
    let serial = work.saturating_sub(in_shares);
    (
        result,
        Simulation {
            work: work.saturating_sub(REPLAYING.get() - before),
            serial,
            time: serial + side_by_side,
        },
    )
}

/// The time. Inside [`simulate`] it passes as it would on the simulated threads, so a part of the work can be timed.
pub fn now() -> Instant {
    let [in_shares, side_by_side] = SHARED.get();
    Instant::now() + side_by_side - in_shares
}

/// The threads that are being simulated on this one, if any are.
pub(crate) fn threads() -> Option<usize> {
    Some(THREADS.get()).filter(|&threads| threads > 0)
}

/// Runs a section that no other share can run beside.
pub(crate) fn in_turn(section: impl FnOnce()) {
    let start = threads().map(|_| now());
    section();
    IN_TURNS.set(IN_TURNS.get() + start.map_or(Duration::ZERO, |start| now() - start));
}

/// Runs shares one after another, and counts the time that `threads` would take.
pub(crate) fn run(threads: usize, shares: usize, work: &(dyn Fn(usize) + Sync)) {
    let (start, [in_shares, side_by_side], outer) = (Instant::now(), SHARED.get(), IN_TURNS.take());
    let timed = |share| {
        let start = now();
        work(share);
        now() - start
    };
    let times: Vec<_> = limit::with_limit(threads / shares, || (0..shares).map(timed).collect());
    let (end, time) = (Instant::now(), replay(&times, threads.min(shares)).max(IN_TURNS.replace(outer)));
    REPLAYING.set(REPLAYING.get() + end.elapsed());
    SHARED.set([in_shares + start.elapsed(), side_by_side + time]);
}

/// When shares of these lengths end, if they are dealt as a `Job` deals them.
fn replay(times: &[Duration], workers: usize) -> Duration {
    let range = |worker| edge(times.len(), worker, workers)..edge(times.len(), worker + 1, workers);
    let mut ranges: Vec<_> = (0..workers).map(range).collect();
    let mut free_at = vec![Duration::ZERO; workers];
    for _ in times {
        let worker = (0..workers).min_by_key(|&worker| free_at[worker]).expect("there is a worker");
        let share = (0..workers).find_map(|distance| ranges[(worker + distance) % workers].next());
        free_at[worker] += times[share.expect("a share is left for each turn")];
    }
    free_at.into_iter().max().unwrap_or_default() + hand_over(workers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_that_runs_out_takes_anothers_shares() {
        let span = |times: &[u64], workers| {
            let times: Vec<_> = times.iter().copied().map(Duration::from_secs).collect();
            (replay(&times, workers) - hand_over(workers)).as_secs()
        };
        assert_eq!(
            [span(&[1; 8], 4), span(&[1; 9], 4), span(&[5, 1, 1, 1], 2), span(&[1, 5, 1, 1], 2)],
            [2, 3, 5, 6]
        );
    }
}
