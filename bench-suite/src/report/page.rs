//! The dashboard. Its template escapes all text, and so do its charts.

use std::collections::{BTreeMap, BTreeSet};

use abaca_scalar::lanes::Backend;
use anyhow::Result;
use askama::Template;

use super::charts::{self, Ink, Line, OVERVIEW_KEY, Plot};
use super::summary::{Mean, claims};
use super::{FLOOR, duration, figures, percent, times, trouble, worst_first};
use crate::results::{Measured, Outcome, Results, Timing};
use crate::work::SMALLEST;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    results: &'a Results,
    means: Vec<Mean>,
    overview: Option<Plot>,
    /// The names of the runs that each row's history has, if there are several.
    runs: Vec<String>,
    crates: BTreeSet<&'a str>,
    operations: BTreeSet<&'a str>,
    peers: Vec<&'a str>,
    entries: Vec<Entry<'a>>,
    curves: Vec<Curve<'a>>,
    variants: [(&'static str, &'static str, Vec<Variants<'a>>); 2],
}

/// A number and its error bar, with their places in a track as percentages.
struct Bar {
    value: f64,
    text: String,
    range: String,
    start: f64,
    end: f64,
    low: f64,
    high: f64,
    /// The side of the track that the number lies beyond, if it does.
    beyond: &'static str,
}

impl Bar {
    /// `place` gives a number's share of the track, and the bar grows from `origin`.
    fn new(of: Timing, origin: f64, place: impl Fn(f64) -> f64, say: fn(f64) -> String) -> Self {
        let at = |number| (place(number).clamp(0.0, 1.0) * 1e3).round() / 10.0;
        Self {
            value: of.median,
            text: say(of.median),
            range: format!("{} to {}", say(of.low), say(of.high)),
            start: at(of.median.min(origin)),
            end: at(of.median.max(origin)),
            low: at(of.low),
            high: at(of.high),
            beyond: match place(of.median) {
                ..0.0 => "under",
                0.0..=1.0 => "",
                _ => "over",
            },
        }
    }
}

/// A line of the main table.
struct Entry<'a> {
    row: &'a Measured,
    lead: Option<(&'a str, Bar)>,
    /// Its share of the limit, or a word for why it has none and a sentence.
    share: Result<Bar, (&'static str, &'static str)>,
    history: Option<Plot>,
    verdict: &'static str,
    /// Abaca's, and then each peer's.
    cells: Vec<Cell<'a>>,
}

struct Cell<'a> {
    whose: &'a str,
    class: &'static str,
    text: String,
    /// What a reader who points at it is told.
    says: String,
}

/// Throughput against size.
struct Curve<'a> {
    name: &'a str,
    first: &'a Measured,
    /// All that a filter may match: its title and its rows' names.
    words: String,
    lines: Vec<Line>,
    axes: String,
    plot: Plot,
}

/// One row's times under several settings.
struct Variants<'a> {
    row: &'a Measured,
    /// Each setting, its time, and its speed as a multiple of the slowest's.
    bars: Vec<(String, String, Bar)>,
}

fn entry<'a>(row: &'a Measured, peers: &[&'a str], history: Option<Plot>) -> Entry<'a> {
    let cell = |whose, outcome: Option<&Outcome>| {
        let (class, text, says) = match (outcome, outcome.and_then(trouble)) {
            (Some(Outcome::Timed(time)), _) => {
                ("timed", duration(time.median), format!("{} to {}", duration(time.low), duration(time.high)))
            }
            (_, Some((word, why))) => ("trouble", word.into(), why.into()),
            _ => ("unspelt", "·".into(), "the suite has no spelling of this row for it".into()),
        };
        Cell { whose, class, text, says }
    };
    // From an eighth of the speed to eight times it, with parity in the middle.
    let lead = row.lead().map(|(peer, lead)| (peer, Bar::new(lead, 1.0, |x| 0.5 + x.log2() / 6.0, times)));
    let verdict = match &lead {
        Some((_, lead)) if lead.value < FLOOR => "lost",
        Some((_, lead)) if lead.value < 1.0 / FLOOR => "level",
        _ => "won",
    };
    let no_limit = match row.bytes {
        0 => ("no simple bound", "No count of bytes or multiply-adds bounds this work."),
        1..SMALLEST => ("too small", "Under 16 KiB a row's time is that of a call, not of the machine."),
        _ => ("not measured", "The results file has no limit for this row."),
    };
    let share = row.share_of_limit().map(|share| Bar::new(share, 0.0, |x| x, percent)).ok_or(no_limit);
    let theirs = peers.iter().map(|&peer| cell(peer, row.peers.get(peer)));
    let cells = [cell("Abaca", Some(&Outcome::Timed(row.ours)))].into_iter().chain(theirs).collect();
    Entry { row, lead, share, history, verdict, cells }
}

fn curve<'a>(name: &'a str, mut rows: Vec<&'a Measured>, peers: &[&str]) -> Curve<'a> {
    let is_product = rows.iter().all(|row| row.flops > 0);
    let amount = |row: &Measured| if is_product { row.flops } else { row.bytes };
    rows.sort_by_key(|row| amount(row));
    let line = |name: &str, ink, time: &dyn Fn(&Measured) -> Option<Timing>| {
        let point =
            |row: &&Measured| Some((row.name.clone(), amount(row) as f64, time(row)?.rate(amount(row))));
        Line { name: name.into(), ink, points: rows.iter().filter_map(point).collect() }
    };
    let of_peer = |(index, peer): (usize, &&str)| {
        line(peer, Ink::Other(index), &|row| Some(row.timed_peers().find(|(name, _)| name == peer)?.1))
    };
    let mut lines: Vec<_> = peers.iter().enumerate().map(of_peer).collect();
    lines.extend([
        line("limit", Ink::Limit, &|row| row.limit),
        line("Abaca", Ink::Abaca, &|row| Some(row.ours)),
    ]);
    lines.retain(|line| !line.points.is_empty());
    let (x, y) = if is_product {
        ("operations in a call", "GFLOP/s")
    } else {
        ("bytes read and written in a call", "GB/s")
    };
    let words = rows.iter().fold(name.to_owned(), |words, row| words + " " + &row.id());
    Curve {
        name,
        first: rows[0],
        words,
        axes: format!("{y} against {x}"),
        plot: charts::lines(&lines, y),
        lines,
    }
}

fn variants<'a>(row: &'a Measured, settings: Vec<(String, Timing)>) -> Option<Variants<'a>> {
    let slowest = settings.iter().map(|(_, time)| time.median).max_by(f64::total_cmp)?;
    let speed = |time: &Timing| time.speed_over(Timing { low: slowest, median: slowest, high: slowest });
    let top = settings.iter().map(|(_, time)| speed(time).high).fold(0.0, f64::max);
    let bar = |(name, time): (String, Timing)| {
        (name, duration(time.median), Bar::new(speed(&time), 0.0, |x| x / top, times))
    };
    Some(Variants { row, bars: settings.into_iter().map(bar).collect() })
}

/// A run's date and commit, or its number if its file has neither.
fn run_name((index, run): (usize, &Results)) -> String {
    let facts: Vec<_> = run.date.iter().chain(&run.commit).map(String::as_str).collect();
    if facts.is_empty() { format!("run {}", index + 1) } else { facts.join(" at ") }
}

/// The dashboard of a run, as one file of HTML. Any `earlier` runs, oldest first, give each row a history.
pub fn page(results: &Results, earlier: &[Results]) -> Result<String> {
    let rows = || results.rows.iter();
    let all = || earlier.iter().chain([results]);
    let runs: Vec<_> = all().enumerate().map(run_name).filter(|_| !earlier.is_empty()).collect();
    let history = |row: &Measured| {
        let is_same = |other: &&Measured| (&other.family, &other.name) == (&row.family, &row.name);
        let times = all().map(|run| run.rows.iter().find(is_same).map(|row| row.ours.median));
        (!runs.is_empty())
            .then(|| charts::history(&runs.iter().map(String::as_str).zip(times).collect::<Vec<_>>()))
    };
    // A peer that is absent, or has none of these rows, gets no column.
    let named = rows().flat_map(|row| row.peers.keys());
    let peers: Vec<_> = named.map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect();
    let mut series = BTreeMap::<&str, Vec<_>>::new();
    for row in rows().filter(|row| row.bytes > 0) {
        let curve = row.series.iter().filter(|_| row.swept_operations == 0);
        curve.for_each(|name| series.entry(name).or_default().push(row));
    }
    let by_threads = |row: &Measured| {
        let name = |count: usize| format!("{count} thread{}", if count == 1 { "" } else { "s" });
        let simulated =
            row.simulated.iter().map(|(count, time)| (format!("{}, simulated", name(*count)), *time));
        row.threads.iter().map(|(count, time)| (name(*count), *time)).chain(simulated).collect()
    };
    let by_backend = |row: &Measured| {
        let mut backends: Vec<_> = row.backends.clone().into_iter().collect();
        backends.sort_by_key(|(name, _)| Backend::ALL.iter().position(|backend| backend.name() == name));
        backends
    };
    let page = Page {
        results,
        means: claims(results),
        overview: charts::leads(results),
        crates: rows().map(|row| row.package.as_str()).collect(),
        operations: rows().map(|row| row.operation.as_str()).collect(),
        entries: worst_first(&results.rows).into_iter().map(|row| entry(row, &peers, history(row))).collect(),
        curves: series.into_iter().map(|(name, rows)| curve(name, rows, &peers)).collect(),
        variants: [
            ("threads", "Thread scaling", rows().filter_map(|row| variants(row, by_threads(row))).collect()),
            ("backends", "Back ends", rows().filter_map(|row| variants(row, by_backend(row))).collect()),
        ],
        peers,
        runs,
    };
    Ok(page.render()?)
}
