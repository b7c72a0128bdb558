//! How the suite talks to a contestant: one line of JSON each way, on the standard streams.
//!
//! The Rust peers compile this file too, and `peers/python/worker.py` is its counterpart.

use std::hint::black_box;
use std::io::stdin;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::row::Row;

/// About how many elements of each result are compared.
const SAMPLED: usize = 2048;
/// How long each spelling of a row is tried for at a time.
const TRIAL: Duration = Duration::from_millis(3);
/// How many times. Threads that have just woken can share one core for some milliseconds.
const TRIALS: usize = 3;
/// A spelling whose calls take this long is tried only once.
const SLOW: Duration = Duration::from_millis(20);

/// What a contestant is asked.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// To forget its last row, and do this one once.
    Prepare {
        /// The row.
        row: Box<Row>,
        /// Holds the inputs, and any files that the row writes.
        folder: PathBuf,
    },
    /// To do its row this many times.
    Time(u64),
}

/// What a contestant says.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// Its first line.
    Version(String),
    /// The results of the row that it has prepared.
    Ready(Vec<Sample>),
    /// It has no way to do the row.
    Unsupported,
    /// It met an error.
    Failed(String),
    /// The time of all the calls.
    Seconds(f64),
}

/// Evenly spaced elements of one result, in row-major order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// How many elements the result has.
    pub len: usize,
    /// Those that were picked, with `None` for any that is not finite.
    pub values: Vec<Option<f64>>,
}

impl Sample {
    /// Samples a result.
    pub fn of<T: Copy>(elements: &[T], widen: impl Fn(T) -> f64) -> Self {
        // An odd stride meets every column of a matrix whose width is a power of two.
        let picked = elements.iter().step_by((elements.len() / SAMPLED) | 1).map(|&x| widen(x));
        Self { len: elements.len(), values: picked.map(|x| x.is_finite().then_some(x)).collect() }
    }
}

/// A row that is ready to be timed.
pub struct Work {
    /// What its first call gave.
    pub results: Vec<Sample>,
    repeat: Box<dyn FnMut(u64) -> Result<()>>,
}

impl Work {
    /// Calls `call` once, and keeps what `read` makes of its result.
    pub fn new<R, E: Into<anyhow::Error>>(
        mut call: impl FnMut() -> Result<R, E> + 'static,
        read: impl FnOnce(R) -> Result<Vec<Sample>>,
    ) -> Result<Self> {
        let results = read(call().map_err(E::into)?)?;
        let repeat = move |calls| {
            (0..calls).try_for_each(|_| black_box(black_box(&mut call)()).map(drop)).map_err(E::into)
        };
        Ok(Self { results, repeat: Box::new(repeat) })
    }

    /// How long so many calls take, with dropping their results.
    pub fn time(&mut self, calls: u64) -> Result<Duration> {
        let start = Instant::now();
        (self.repeat)(calls)?;
        Ok(start.elapsed())
    }

    fn trial(&mut self) -> Result<Duration> {
        let (start, mut best) = (Instant::now(), Duration::MAX);
        while start.elapsed() < TRIAL {
            best = best.min(self.time(1)?);
        }
        Ok(best)
    }
}

/// Where the elements of an input are, as little-endian `f32`s.
pub fn input_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("{index}.f32"))
}

/// The stored elements of each input of a row.
pub fn read_inputs(row: &Row, folder: &Path) -> Result<Vec<Vec<f32>>> {
    let read = |index| {
        let bytes = std::fs::read(input_path(folder, index)).context("cannot read an input")?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    };
    (0..row.inputs.len()).map(read).collect()
}

fn fastest(mut spellings: Vec<Work>) -> Result<Option<Work>> {
    if spellings.len() < 2 {
        return Ok(spellings.pop());
    }
    let mut times = spellings.iter_mut().map(Work::trial).collect::<Result<Vec<_>>>()?;
    for _ in 1..TRIALS {
        for (work, best) in spellings.iter_mut().zip(&mut times).filter(|(_, best)| **best < SLOW) {
            *best = work.trial()?.min(*best);
        }
    }
    Ok(spellings.into_iter().zip(times).min_by_key(|(_, time)| *time).map(|(work, _)| work))
}

/// Answers requests until standard input ends. `spell` gives every way to do a row, and the fastest is timed.
pub fn serve(version: String, spell: fn(&Row, &Path) -> Result<Vec<Work>>) -> Result<()> {
    serve_timed_by(Work::time, version, spell)
}

/// [`serve`], with another way to tell how long some calls take.
pub fn serve_timed_by(
    time: impl Fn(&mut Work, u64) -> Result<Duration>,
    version: String,
    spell: fn(&Row, &Path) -> Result<Vec<Work>>,
) -> Result<()> {
    let say = |reply: Reply| serde_json::to_string(&reply).map(|line| println!("{line}"));
    say(Reply::Version(version))?;
    let mut work = None;
    for line in stdin().lines() {
        let request = serde_json::from_str(&line?)?;
        let answer = || match request {
            Request::Prepare { row, folder } => {
                work = None;
                work = fastest(spell(&row, &folder)?)?;
                Ok(work.as_ref().map_or(Reply::Unsupported, |work| Reply::Ready(work.results.clone())))
            }
            Request::Time(calls) => {
                Ok(Reply::Seconds(time(work.as_mut().context("no row is prepared")?, calls)?.as_secs_f64()))
            }
        };
        let reply = catch_unwind(AssertUnwindSafe(answer)).unwrap_or_else(|panic| {
            Err(anyhow!("it panicked: {}", panic.downcast_ref::<String>().map_or("", String::as_str)))
        });
        say(reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}"))))?;
    }
    Ok(())
}
