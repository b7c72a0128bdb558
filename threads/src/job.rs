//! Deals the shares of one call among its workers, and collects their panics.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;

use crate::sync::AtomicUsize;

/// Calls of a closure, numbered from 0, that each run once.
pub(crate) struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    /// Each worker starts on a range of its own, so a repeated call finds its data in the same core's cache.
    cursors: SmallVec<[Cursor; 8]>,
    /// The shares that panicked, with their payloads. Dropping a payload can panic, so no worker drops one.
    panics: Mutex<Vec<(usize, Box<dyn Any + Send>)>>,
}

/// The shares of one range that nobody has claimed, alone in a cache line.
#[repr(align(64))]
struct Cursor {
    next: AtomicUsize,
    end: usize,
}

impl<'a> Job<'a> {
    pub fn new(shares: usize, workers: usize, work: &'a (dyn Fn(usize) + Sync)) -> Self {
        let cursor = |worker| Cursor {
            next: AtomicUsize::new(edge(shares, worker, workers)),
            end: edge(shares, worker + 1, workers),
        };
        Self { work, cursors: (0..workers).map(cursor).collect(), panics: Mutex::default() }
    }

    /// Runs a worker's own shares, and then others'. When worker 0 returns, none is unclaimed. It never unwinds.
    pub fn work(&self, worker: usize) {
        let workers = self.cursors.len();
        let claim_from = |distance: usize| self.claim_all(&self.cursors[(worker + distance) % workers]);
        claim_from(0);
        // If every worker read every cursor, 64 would take 4,096 cache misses to end a job. So the others
        // first sample the cursors at distances of 1, 2, 4, …
        let samples = std::iter::successors(Some(1), |distance| Some(2 * distance));
        if worker == 0 || samples.take_while(|&distance| distance < workers).any(claim_from) {
            (1..workers).for_each(|distance| _ = claim_from(distance));
        }
    }

    /// Runs what is left of a range, and tells whether there was any. A panic ends the range.
    fn claim_all(&self, cursor: &Cursor) -> bool {
        let mut has_claimed = false;
        while cursor.next.load(Relaxed) < cursor.end {
            let share = cursor.next.fetch_add(1, Relaxed);
            if share < cursor.end {
                has_claimed = true;
                if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (self.work)(share))) {
                    cursor.next.store(cursor.end, Relaxed);
                    self.panics.lock().unwrap_or_else(PoisonError::into_inner).push((share, payload));
                }
            }
        }
        has_claimed
    }

    /// Resumes the panic of the lowest share that had one.
    pub fn finish(self) {
        let mut panics = self.panics.into_inner().unwrap_or_else(PoisonError::into_inner);
        panics.sort_by_key(|(share, _)| *share);
        let mut payloads = panics.into_iter().map(|(_, payload)| payload);
        let Some(first) = payloads.next() else { return };
        for payload in payloads {
            // The payload of a panic in `drop` could panic in its turn.
            std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        }
        resume_unwind(first);
    }
}

/// Where part `part` starts, when `0..len` is cut into `parts` that differ in length by at most 1.
pub(crate) fn edge(len: usize, part: usize, parts: usize) -> usize {
    len / parts * part + (len % parts * part) / parts
}
