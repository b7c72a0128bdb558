//! Ways to show results.

mod charts;
mod compare;
mod page;
mod summary;

pub use charts::overview;
pub use compare::{Change, Comparison, compare};
pub use page::page;
pub use summary::summary;

use crate::results::{Measured, Outcome};

/// A row that is less than this many times as fast as a peer is lost.
const FLOOR: f64 = 0.9;

/// A number to three figures, or under 1 to two.
fn figures(number: f64) -> String {
    let decimals = [99.95, 9.995, 0.0995, 0.00995].iter().filter(|&&bound| number < bound).count();
    format!("{number:.decimals$}")
}

fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| seconds >= *scale).unwrap_or((1e-9, "ns"));
    format!("{} {unit}", figures(seconds / scale))
}

fn times(ratio: f64) -> String {
    format!("{}x", figures(ratio))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// The rows that have a peer, from the least lead to the greatest, and then the others.
fn worst_first(rows: &[Measured]) -> Vec<&Measured> {
    let lead = |row: &Measured| row.lead().map_or(f64::INFINITY, |(_, lead)| lead.median);
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by(|a, b| lead(a).total_cmp(&lead(b)));
    rows
}

/// What went wrong with a peer, if anything did.
fn trouble(outcome: &Outcome) -> Option<(&'static str, &str)> {
    match outcome {
        Outcome::Timed(_) => None,
        Outcome::Differs(how) => Some(("differs", how)),
        Outcome::Failed(why) => Some(("failed", why)),
    }
}

/// A row, for a terminal.
pub(crate) fn one_line(row: &Measured) -> String {
    let lead = row.lead().map(|(peer, lead)| format!(", {} {peer}", times(lead.median)));
    let share = row.share_of_limit().map(|share| format!(", {} of the limit", percent(share.median)));
    let troubles =
        row.peers.iter().filter_map(|(peer, outcome)| Some(format!("; {peer} {}", trouble(outcome)?.0)));
    let notes: String = lead.into_iter().chain(share).chain(troubles).collect();
    format!("{}: {}{notes}", row.id(), duration(row.ours.median))
}
