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
    /// Calls in one sample, or 0 until that is known.
    calls: u64,
    samples: Vec<f64>,
}

impl Tally {
    fn take_turn(&mut self, worker: &mut Worker, pace: Pace) -> Result<()> {
        if self.calls == 0 {
            let (mut calls, mut each) = (1, worker.time(1)?);
            while each * (calls as f64) < pace.sample / 4.0 {
                calls *= 4;
                each = worker.time(calls)?;
            }
            self.calls = (pace.sample / each).ceil() as u64;
            if each > LONG_CALL {
                self.samples.push(each);
                return Ok(());
            }
        } else if self.best() < LONG_CALL {
            // The turns of others have emptied the caches.
            worker.time(self.calls)?;
        }
        self.samples.push(worker.time(self.calls)?);
        Ok(())
    }

    fn best(&self) -> f64 {
        self.samples.iter().copied().fold(f64::INFINITY, f64::min)
    }

    fn spent(&self) -> f64 {
        self.samples.iter().sum::<f64>() * self.calls as f64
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
            if tally.spent() > pace.patience && tally.best() > FAR_BEHIND * standard {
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
