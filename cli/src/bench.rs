//! Timing.

use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

use abaca_autograd::AnyTensor;
use abaca_storage::threads::now;
use anyhow::Result;

use crate::job::Job;

/// Calls are timed in batches about this long, so that reading the clock adds nothing.
const BATCH: Duration = Duration::from_millis(2);
const LEAST_SAMPLES: usize = 3;

pub struct Timing {
    compile: Duration,
    /// The seconds that a call took in each batch, rising.
    samples: Vec<f64>,
    calls: usize,
}

pub fn measure<'a>(
    compile: impl FnOnce() -> Result<Job<'a>>,
    inputs: &[AnyTensor],
    duration: Duration,
) -> Result<Timing> {
    let start = Instant::now();
    let job = compile()?;
    let compile = start.elapsed();
    let time = |calls: usize| {
        let start = now();
        (0..calls).try_for_each(|_| job.call(black_box(inputs)).map(|outputs| drop(black_box(outputs))))?;
        anyhow::Ok((now() - start).as_secs_f64() / calls as f64)
    };
    // The first calls fill the caches and the pool of memory.
    time(2)?;
    let batch = (BATCH.as_secs_f64() / time(1)?).clamp(1.0, 1e6) as usize;
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < LEAST_SAMPLES || start.elapsed() < duration {
        samples.push(time(batch)?);
    }
    samples.sort_by(f64::total_cmp);
    Ok(Timing { compile, calls: batch * samples.len(), samples })
}

impl Timing {
    fn median(&self) -> f64 {
        self.samples[self.samples.len() / 2]
    }

    pub fn to_json(&self) -> String {
        let (median, least, compile, calls) =
            (self.median(), self.samples[0], self.compile.as_secs_f64(), self.calls);
        format!(
            r#"{{"median_seconds": {median:e}, "min_seconds": {least:e}, "compile_seconds": {compile:e}, "calls": {calls}}}"#
        )
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least] = [self.median(), self.samples[0]].map(Duration::from_secs_f64);
        write!(
            f,
            "median {median:.2?}, least {least:.2?}, over {} calls; compiled in {:.2?}",
            self.calls, self.compile
        )
    }
}
