//! What changed between two runs.

use std::collections::BTreeMap;
use std::fmt;

use super::{duration, times};
use crate::results::{Results, Timing};

/// A row whose time changed by more than its noise.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The row.
    pub id: String,
    /// Its median seconds in the first run.
    pub before: f64,
    /// Its median seconds in the second.
    pub after: f64,
}

/// The differences between two runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparison {
    /// The worst first.
    pub changes: Vec<Change>,
    /// How many rows both runs have.
    pub common: usize,
    /// How many rows only one has.
    pub unmatched: usize,
}

impl Comparison {
    /// How many rows became slower.
    pub fn regressions(&self) -> usize {
        self.changes.iter().filter(|change| change.after > change.before).count()
    }
}

fn exceeds_noise(a: Timing, b: Timing, threshold: f64) -> bool {
    let noise = (a.high - a.low) + (b.high - b.low);
    (a.median - b.median).abs() > noise.max(threshold * a.median.min(b.median))
}

/// Compares Abaca's times. A change counts if the medians are further apart than the two interquartile
/// ranges together, and than `threshold` times the smaller.
pub fn compare(before: &Results, after: &Results, threshold: f64) -> Comparison {
    let by_id = |run: &Results| run.rows.iter().map(|row| (row.id(), row.ours)).collect::<BTreeMap<_, _>>();
    let (before, after) = (by_id(before), by_id(after));
    let pairs: Vec<_> = before.iter().filter_map(|(id, old)| Some((id, *old, *after.get(id)?))).collect();
    let changed = pairs.iter().filter(|(_, old, new)| exceeds_noise(*old, *new, threshold));
    let mut changes: Vec<_> = changed
        .map(|&(id, old, new)| Change { id: id.clone(), before: old.median, after: new.median })
        .collect();
    changes.sort_by(|a, b| (a.before / a.after).total_cmp(&(b.before / b.after)));
    Comparison { changes, common: pairs.len(), unmatched: before.len() + after.len() - 2 * pairs.len() }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Change { id, before, after } in &self.changes {
            let (word, factor) =
                if after > before { ("slower", after / before) } else { ("faster", before / after) };
            writeln!(
                f,
                "{:>7} {word}  {:>8} -> {:>8}  {id}",
                times(factor),
                duration(*before),
                duration(*after)
            )?;
        }
        let (slower, changed) = (self.regressions(), self.changes.len());
        let (faster, same) = (changed - slower, self.common - changed);
        write!(f, "{slower} slower, {faster} faster, {same} within noise, {} in one run only", self.unmatched)
    }
}
