//! Timing several contestants turn about, so that a slow moment of the machine falls on them all.

use anyhow::Result;

use super::worker::Worker;
use crate::results::Timing;

/// How long a row is timed for.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Samples of each contestant.
    pub rounds: usize,
    /// Seconds of calls in one sample.
    pub sample: f64,
    /// Seconds after which a contestant that is far behind takes no more turns.
    pub patience: f64,
}

impl Pace {
    /// For a run of a few minutes.
    pub const QUICK: Self = Self { rounds: 7, sample: 0.003, patience: 0.04 };
    /// For figures to publish.
    pub const FULL: Self = Self { rounds: 15, sample: 0.02, patience: 1.0 };
}

/// A call this long is not changed much by cold caches and sleeping threads.
const LONG_CALL: f64 = 0.02;
/// A contestant that takes this many times as long as the first is far behind.
const FAR_BEHIND: f64 = 3.0;

#[derive(Default)]
struct Tally {
    samples: Vec<f64>,
    /// The seconds of all the samples.
    spent: f64,
}

impl Tally {
    fn take_turn(&mut self, worker: &mut Worker, pace: Pace) -> Result<()> {
        let calls_of = |each: f64| (pace.sample / each).ceil() as u64;
        let calls = if self.samples.is_empty() {
            let (mut calls, mut each) = (1, worker.time(1)?);
            while each * (calls as f64) < pace.sample / 4.0 {
                calls *= 4;
                each = worker.time(calls)?;
            }
            if each > LONG_CALL {
                self.add(1, each);
                return Ok(());
            }
            calls_of(each)
        } else {
            // The first calls may have compiled something, so their count is not kept.
            let calls = calls_of(self.best());
            if self.best() < LONG_CALL {
                // The turns of others have emptied the caches.
                worker.time(calls)?;
            }
            calls
        };
        self.add(calls, worker.time(calls)?);
        Ok(())
    }

    fn add(&mut self, calls: u64, each: f64) {
        self.samples.push(each);
        self.spent += each * calls as f64;
    }

    fn best(&self) -> f64 {
        self.samples.iter().copied().fold(f64::INFINITY, f64::min)
    }
}

/// The time of one call for each of `workers`, which have their rows prepared. The first sets the standard.
pub(super) fn time_in_turn(workers: &mut [&mut Worker], pace: Pace) -> Vec<Result<Timing>> {
    let mut tallies: Vec<Result<Tally>> = workers.iter().map(|_| Ok(Tally::default())).collect();
    for _ in 0..pace.rounds {
        let standard =
            tallies.first().and_then(|first| first.as_ref().ok()).map_or(f64::INFINITY, Tally::best);
        for (worker, state) in workers.iter_mut().zip(&mut tallies) {
            let Ok(tally) = state else { continue };
            if tally.spent > pace.patience && tally.best() > FAR_BEHIND * standard {
                continue;
            }
            if let Err(error) = worker.awake(|worker| tally.take_turn(worker, pace)) {
                *state = Err(error);
            }
        }
    }
    let quartiles = |tally: Tally| Timing::of(tally.samples).ok_or_else(|| anyhow::anyhow!("it had no turn"));
    tallies.into_iter().map(|tally| tally.and_then(quartiles)).collect()
}
