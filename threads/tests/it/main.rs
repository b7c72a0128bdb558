//! Real threads: panics, nesting, oversubscription, busy pools and systems with no threads.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use abaca_threads::{self as threads, Cost, Team};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

fn assert_each_runs_once(shares: usize) {
    let counts: Vec<_> = (0..shares).map(|_| AtomicUsize::new(0)).collect();
    threads::run(shares, |share| _ = counts[share].fetch_add(1, SeqCst));
    assert!(counts.iter().all(|count| count.load(SeqCst) == 1));
}

#[test]
fn far_more_threads_and_callers_than_cores() {
    let calls = || (0..200).for_each(assert_each_runs_once);
    pool(64).install(calls);
    pool(16).install(|| (0..32).into_par_iter().for_each(|_| calls()));
    thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(calls)));
}

#[test]
fn every_thread_of_the_callers_pool_takes_a_share() {
    let (pool, meeting, seen) = (pool(5), Barrier::new(5), Mutex::new(Vec::new()));
    pool.install(|| {
        threads::run(5, |_| {
            seen.lock().unwrap().push(pool.current_thread_index());
            meeting.wait();
        })
    });
    let mut seen = seen.into_inner().unwrap();
    seen.sort();
    assert_eq!(seen, [0, 1, 2, 3, 4].map(Some));
}

#[test]
fn shares_nest_and_use_rayon() {
    let total = AtomicUsize::new(0);
    pool(4).install(|| {
        threads::run(8, |_| {
            assert_eq!(threads::available(), 1);
            threads::run(8, |_| {
                (0..8).into_par_iter().for_each(|_| threads::run(8, |_| _ = total.fetch_add(1, SeqCst)))
            });
        })
    });
    assert_eq!(total.into_inner(), 8 * 8 * 8 * 8);
}

#[test]
fn threads_that_get_no_share_help_those_that_do() {
    let (pool, meeting, seen) = (pool(7), Barrier::new(6), Mutex::new(Vec::new()));
    pool.install(|| {
        Team::for_work(Cost::UNBOUNDED).run(2, |_| {
            assert_eq!(threads::available(), 3);
            threads::run(3, |_| {
                seen.lock().unwrap().push(pool.current_thread_index());
                meeting.wait();
            });
        });
        assert_eq!(threads::available(), 7);
    });
    assert_eq!(std::collections::HashSet::<_>::from_iter(seen.into_inner().unwrap()).len(), 6);
}

#[test]
fn work_that_proves_longer_than_its_guess_wakes_helpers() {
    let (pool, seen) = (pool(3), Mutex::new(Vec::new()));
    let work = |items: std::ops::Range<usize>| {
        thread::sleep(Duration::from_millis(2 * items.len() as u64));
        seen.lock().unwrap().extend(items.map(|item| (item, pool.current_thread_index())));
        Ok::<(), ()>(())
    };
    pool.install(|| threads::try_split_uneven(Cost::cycles(100), 101, work)).unwrap();
    let mut seen = seen.into_inner().unwrap();
    seen.sort();
    assert!(seen.iter().map(|(item, _)| *item).eq(0..101));
    assert!(seen.iter().any(|(_, thread)| *thread != seen[0].1));
}

#[test]
fn a_call_waits_for_every_share_though_payloads_panic_when_dropped() {
    struct Bomb(usize);
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic_any(Bomb(self.0));
        }
    }
    // Each share in turn is the slow one, so that it is on the caller once and on each helper once.
    for slow in 0..4 {
        let (meeting, has_ended) = (Barrier::new(4), AtomicBool::new(false));
        let work = |share| {
            meeting.wait();
            if share != slow {
                panic_any(Bomb(share));
            }
            thread::sleep(Duration::from_millis(30));
            has_ended.store(true, SeqCst);
        };
        pool(4).install(|| {
            let payload = Box::leak(catch_unwind(AssertUnwindSafe(|| threads::run(4, work))).unwrap_err());
            assert!(has_ended.load(SeqCst));
            assert_eq!(payload.downcast_ref::<Bomb>().unwrap().0, usize::from(slow == 0));
            assert_each_runs_once(100);
        });
    }
}

#[test]
fn the_error_is_that_of_the_lowest_share() {
    let fail = |share: usize| if share % 10 == 7 { Err(share) } else { Ok(()) };
    for threads in [1, 2, 7] {
        assert_eq!(pool(threads).install(|| threads::try_run(100, fail)), Err(7));
    }
}

#[test]
fn ranges_cover_the_whole_evenly() {
    pool(6).install(|| {
        for (len, cycles, shares) in
            [(0, 1 << 30, 0), (4, 1 << 30, 4), (1000, 100, 1), (1000, 100_000, 4), (1000, 1 << 30, 48)]
        {
            let (team, ranges) =
                (threads::with_eager_helpers(|| Team::for_work(Cost::cycles(cycles))), Mutex::new(vec![]));
            let keep = |range| {
                ranges.lock().unwrap().push(range);
                Ok::<(), ()>(())
            };
            team.try_split(len, keep).unwrap();
            let mut ranges = ranges.into_inner().unwrap();
            ranges.sort_by_key(|range| range.start);
            assert_eq!(ranges.len(), shares);
            assert!(ranges.iter().all(|range| range.len().abs_diff(len / shares) <= 1));
            assert!(ranges.into_iter().flatten().eq(0..len));
        }
    });
}

#[test]
fn short_calls_far_apart_wake_nobody() {
    pool(16).install(|| {
        for _ in 0..20 {
            assert_eq!(Team::for_work(Cost::cycles(330_000)).size(), 1);
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(Team::for_work(Cost::cycles(1 << 30)).size(), 16);
    });
}

#[test]
fn a_team_that_shares_nothing_leaves_its_wakes_to_one_inside_it() {
    pool(2).install(|| {
        // It pays for one wake, and not for two.
        let cost = Cost::cycles(4_000_000);
        let outer = Team::for_work(cost);
        outer.run(1, |_| assert_eq!(Team::for_work(cost).size(), 2));
    });
}

#[test]
fn short_calls_in_a_row_come_to_have_helpers() {
    let caller = thread::current().id();
    let is_helped = || {
        let (team, helped) = (Team::for_work(Cost::cycles(100_000)), AtomicBool::new(false));
        team.run(2, |_| {
            thread::sleep(Duration::from_micros(30));
            helped.fetch_or(thread::current().id() != caller, SeqCst);
        });
        helped.into_inner()
    };
    assert_eq!((0..100_000).any(|_| is_helped()), threads::available() > 1);
}

#[test]
fn work_is_not_cut_for_a_pool_that_is_busy() {
    let meeting = Barrier::new(4);
    let sizes = pool(4).broadcast(|_| {
        meeting.wait();
        threads::run(4, |_| {});
        thread::sleep(Duration::from_millis(1));
        let size = Team::for_work(Cost::cycles(3_000_000)).size();
        meeting.wait();
        size
    });
    assert_eq!(sizes, [1; 4]);
}

/// No system has room for the stack that each new thread then asks for.
#[test]
#[cfg(target_pointer_width = "64")]
fn works_alone_if_no_thread_can_start() {
    const STACK: (&str, &str) = ("RUST_MIN_STACK", "1152921504606846976");
    if std::env::var(STACK.0).is_ok_and(|size| size == STACK.1) {
        assert!(thread::Builder::new().spawn(|| {}).is_err());
        assert_each_runs_once(100);
        return assert_eq!(threads::available(), 1);
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child
        .args(["works_alone", "--nocapture"])
        .envs([STACK, ("RAYON_NUM_THREADS", "4")])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("1 passed") && output.stderr.is_empty(),
        "{output:?}"
    );
}
