//! What a run measured, as it is saved.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::row::Mode;

/// The version of the format.
pub const FORMAT: u32 = 1;

/// One run. In a file, all but `format` and `rows` may be left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    /// [`FORMAT`].
    pub format: u32,
    /// When it began, as RFC 3339 in UTC.
    #[serde(default)]
    pub date: Option<String>,
    /// The commit of its sources, with `-dirty` if they had changes.
    #[serde(default)]
    pub commit: Option<String>,
    /// Facts about the machine and the run, in the order to show them.
    #[serde(default)]
    pub about: Vec<(String, String)>,
    /// The version of each peer, or `None` if it was absent.
    #[serde(default)]
    pub peers: BTreeMap<String, Option<String>>,
    /// What the machine can do at best.
    #[serde(default)]
    pub limits: Vec<Limit>,
    /// The benchmarks.
    pub rows: Vec<Measured>,
}

/// A limit of the machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    /// What was done.
    pub name: String,
    /// Billions of this each second are the limit: `GB/s` or `GFLOP/s`.
    pub unit: String,
    /// Bytes or operations in one call.
    pub amount: u64,
    /// The time of one call.
    pub time: Timing,
}

/// One benchmark. In a file, the fields after `ours` may be left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    /// Its family.
    pub family: String,
    /// The crate that it measures.
    #[serde(rename = "crate")]
    pub package: String,
    /// What it computes.
    pub operation: String,
    /// Its name within its family.
    pub name: String,
    /// Abaca's time.
    pub ours: Timing,
    /// How each peer that can do it fared.
    #[serde(default)]
    pub peers: BTreeMap<String, Outcome>,
    /// The time of the machine's limit for as many bytes or operations.
    #[serde(default)]
    pub limit: Option<Timing>,
    /// How Abaca ran it.
    #[serde(default)]
    pub mode: Mode,
    /// Whether it includes a gradient.
    #[serde(default)]
    pub gradient: bool,
    /// Whether it is the case that Abaca's speed is not held to.
    #[serde(default)]
    pub excused: bool,
    /// Bytes that it must read and write, or 0 if that is not known.
    #[serde(default)]
    pub bytes: u64,
    /// Floating-point operations, if it is a product.
    #[serde(default)]
    pub flops: u64,
    /// If it is a point of a sweep, its arithmetic operations, up to a factor that the other points share.
    #[serde(default)]
    pub swept_operations: u64,
    /// The curve of throughput against size, or the sweep, that it is a point of.
    #[serde(default)]
    pub series: Option<String>,
    /// Abaca's time on each back end.
    #[serde(default)]
    pub backends: BTreeMap<String, Timing>,
    /// Abaca's time with each number of threads.
    #[serde(default)]
    pub threads: BTreeMap<usize, Timing>,
    /// The time that each number of threads would take, by replaying the shares of one.
    #[serde(default)]
    pub simulated: BTreeMap<usize, Timing>,
}

/// How a peer fared on a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its result agreed with ours, and took this long.
    Timed(Timing),
    /// Its result differed from ours, in this way.
    Differs(String),
    /// It met this error.
    Failed(String),
}

/// The quartiles of some samples: seconds for one call, or a ratio of two such times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The lower quartile.
    pub low: f64,
    /// The median.
    pub median: f64,
    /// The upper quartile.
    pub high: f64,
}

impl Timing {
    /// The quartiles of `samples`, interpolated, or `None` if there are none.
    pub fn of(mut samples: Vec<f64>) -> Option<Self> {
        samples.sort_by(f64::total_cmp);
        let last = samples.len().checked_sub(1)? as f64;
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| {
            let at = share * last;
            let (below, above) = (samples[at.floor() as usize], samples[at.ceil() as usize]);
            below + (above - below) * at.fract()
        });
        Some(Self { low, median, high })
    }

    /// How many times as fast this is as `other`, from the worst pairing of their quartiles to the best.
    pub fn speed_over(self, other: Self) -> Self {
        Self { low: other.low / self.high, median: other.median / self.median, high: other.high / self.low }
    }

    /// Billions a second, if a call does `amount`.
    pub fn rate(self, amount: u64) -> Self {
        let billions = amount as f64 / 1e9;
        self.speed_over(Self { low: billions, median: billions, high: billions })
    }

    fn is_sound(self) -> bool {
        // No call takes less than a picosecond or more than a year, and these bounds keep ratios finite.
        [1e-12, self.low, self.median, self.high, 3e7].is_sorted()
    }
}

impl Measured {
    /// The name that no other row of a run has.
    pub fn id(&self) -> String {
        format!("{}/{}", self.family, self.name)
    }

    /// The peers whose results agreed with ours.
    pub fn timed_peers(&self) -> impl Iterator<Item = (&str, Timing)> {
        self.peers.iter().filter_map(|(name, outcome)| match outcome {
            Outcome::Timed(timing) => Some((name.as_str(), *timing)),
            _ => None,
        })
    }

    /// The fastest of the peers that `counts`, and how many times as fast Abaca is.
    pub fn lead_over(&self, counts: impl Fn(&str) -> bool) -> Option<(&str, Timing)> {
        let peers = self.timed_peers().filter(|(name, _)| counts(name));
        let (name, fastest) = peers.min_by(|a, b| a.1.median.total_cmp(&b.1.median))?;
        Some((name, self.ours.speed_over(fastest)))
    }

    /// [`lead_over`](Self::lead_over) every peer.
    pub fn lead(&self) -> Option<(&str, Timing)> {
        self.lead_over(|_| true)
    }

    /// Abaca's speed as a share of the limit.
    pub fn share_of_limit(&self) -> Option<Timing> {
        self.limit.map(|limit| self.ours.speed_over(limit))
    }
}

impl Results {
    /// Reads a file. An error names it, and says what is wrong.
    pub fn read(path: &Path) -> Result<Self> {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text).with_context(|| format!("{} is not a results file", path.display()))
    }

    /// Reads the text of a file.
    pub fn parse(text: &str) -> Result<Self> {
        let results: Self = serde_json::from_str(text)?;
        ensure!(
            results.format == FORMAT,
            "its format is {}, and this program reads {FORMAT}",
            results.format
        );
        let rule = "seconds with 0 < low <= median <= high";
        for row in &results.rows {
            let variants =
                row.backends.values().chain(row.threads.values()).chain(row.simulated.values()).copied();
            let mut times = row.timed_peers().map(|(_, time)| time).chain(variants).chain(row.limit);
            ensure!(
                row.ours.is_sound() && times.all(Timing::is_sound),
                "the times of {} are not {rule}",
                row.id()
            );
        }
        for limit in &results.limits {
            ensure!(limit.time.is_sound(), "the times of {} are not {rule}", limit.name);
        }
        Ok(results)
    }

    /// Takes in the rows of `other`, in place of any with the same names, and the peers that only it has.
    pub fn merge(&mut self, other: Self) {
        self.rows.retain(|row| other.rows.iter().all(|new| new.id() != row.id()));
        self.rows.extend(other.rows);
        for (name, version) in other.peers {
            let known = self.peers.entry(name).or_default();
            *known = known.take().or(version);
        }
    }
}
