//! Charts, as SVG. Places are percentages and text has a fixed size, so a chart fits any width and stays readable.

use anyhow::{Context, Result};
use askama::Template;

use super::summary::families;
use super::{duration, figures, times};
use crate::results::{Results, Timing};

const ABACA: &str = "#0b5cad";
const BEHIND: &str = "#c0392b";
const INK: &str = "#22262b";
const OTHERS: [&str; 10] = [
    "#e69f00", "#009e73", "#cc79a7", "#8c564b", "#56b4e9", "#999933", "#d55e00", "#7b4fc9", "#17707a",
    "#8a929c",
];
/// More labels than this would touch on a phone.
const MOST_TICKS: usize = 6;
/// One row can be ahead by thousands, and would squeeze the rest into a corner.
const SHOWN_RATIOS: [f64; 2] = [1.0 / 16.0, 32.0];
pub(super) const OVERVIEW_KEY: &str =
    "A small dot is a row, and a large one its family's geometric mean. « and » are beyond the axis.";

/// Percentages from the left and from the top.
type Place = (f64, f64);

#[derive(Default, Template)]
#[template(path = "plot.svg", escape = "html")]
pub(super) struct Plot {
    width: &'static str,
    height: usize,
    /// Labels, each with its place along that side.
    below: Vec<(f64, String)>,
    left: Vec<(f64, String)>,
    right: Vec<(f64, String)>,
    segments: Vec<Segment>,
    dots: Vec<Dot>,
}

struct Segment {
    from: Place,
    to: Place,
    colour: &'static str,
    width: u8,
}

struct Dot {
    at: Place,
    colour: &'static str,
    radius: u8,
    opacity: f32,
    /// What a reader who points at it is told.
    says: String,
    /// Drawn instead, if its true place is off the axis.
    beyond: Option<char>,
}

/// A logarithmic axis.
#[derive(Clone, Copy)]
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone, room: f64) -> Self {
        Self {
            low: values.clone().fold(f64::INFINITY, f64::min) / room,
            high: values.fold(0.0, f64::max) * room,
        }
    }

    fn across(self, value: f64) -> f64 {
        rounded(100.0 * (value / self.low).ln() / (self.high / self.low).ln())
    }

    fn down(self, value: f64) -> f64 {
        rounded(100.0 - self.across(value))
    }

    /// Round numbers on it, as many as fit.
    fn ticks(self) -> Vec<f64> {
        let decades = self.low.log10().floor() as i32..=self.high.log10().ceil() as i32;
        let within = |factors: &[f64]| -> Vec<f64> {
            let all = decades
                .clone()
                .flat_map(|power| factors.iter().map(move |factor| factor * 10f64.powi(power)));
            all.filter(|tick| (self.low..=self.high).contains(tick)).collect()
        };
        let choices = [within(&[1.0, 1.5, 2.0, 3.0, 5.0, 7.0]), within(&[1.0, 2.0, 5.0])];
        let ticks =
            choices.into_iter().find(|ticks| ticks.len() <= MOST_TICKS).unwrap_or_else(|| within(&[1.0]));
        ticks.iter().copied().step_by(ticks.len().div_ceil(MOST_TICKS).max(1)).collect()
    }
}

fn rounded(percent: f64) -> f64 {
    (percent * 100.0).round() / 100.0
}

fn short(number: f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| number >= scale * 0.999).unwrap_or((1.0, ""));
    format!("{}{unit}", (number / scale * 1e3).round() / 1e3)
}

impl Plot {
    /// Joins points, and gives each a dot.
    fn add_line(&mut self, points: Vec<(Place, String)>, colour: &'static str, width: u8) {
        self.segments.extend(points.windows(2).map(|ends| Segment {
            from: ends[0].0,
            to: ends[1].0,
            colour,
            width,
        }));
        let dot = |(at, says)| Dot { at, colour, radius: 3, opacity: 1.0, says, beyond: None };
        self.dots.extend(points.into_iter().map(dot));
    }
}

/// Whose line it is, which decides its colour.
#[derive(Clone, Copy)]
pub(super) enum Ink {
    Abaca,
    Limit,
    Other(usize),
}

/// Rates with error bars, in the order of their sizes.
pub(super) struct Line {
    pub name: String,
    pub ink: Ink,
    /// Each row's name, size and rate.
    pub points: Vec<(String, f64, Timing)>,
}

impl Line {
    pub fn colour(&self) -> &'static str {
        match self.ink {
            Ink::Abaca => ABACA,
            Ink::Limit => INK,
            Ink::Other(index) => OTHERS[index % OTHERS.len()],
        }
    }
}

/// Lines on two logarithmic axes. At least one has a point.
pub(super) fn lines(lines: &[Line], unit: &str) -> Plot {
    let points = lines.iter().flat_map(|line| &line.points);
    let xs = Axis::around(points.clone().map(|(_, x, _)| *x), 1.4);
    let ys = Axis::around(points.flat_map(|(_, _, y)| [y.low, y.high]), 1.4);
    let mut plot = Plot {
        width: "100%",
        height: 260,
        below: xs.ticks().into_iter().map(|tick| (xs.across(tick), short(tick))).collect(),
        left: ys.ticks().into_iter().map(|tick| (ys.down(tick), short(tick))).collect(),
        ..Plot::default()
    };
    for line in lines {
        let (colour, mut points) = (line.colour(), Vec::new());
        for (row, size, rate) in &line.points {
            let [low, median, high] =
                [rate.low, rate.median, rate.high].map(|y| (xs.across(*size), ys.down(y)));
            plot.segments.push(Segment { from: low, to: high, colour, width: 1 });
            points.push((median, format!("{}: {} {unit} on {row}", line.name, figures(rate.median))));
        }
        plot.add_line(points, colour, if matches!(line.ink, Ink::Abaca) { 3 } else { 1 });
    }
    plot
}

/// A row's time in each of several runs, which are named. Up is faster.
pub(super) fn history(runs: &[(&str, Option<f64>)]) -> Plot {
    // With this much room, a change of a few percent stays flat.
    let seconds = Axis::around(runs.iter().filter_map(|run| run.1), 1.25);
    let point = |(index, &(name, time)): (usize, &(&str, Option<f64>))| {
        let x = rounded(100.0 * index as f64 / (runs.len() - 1).max(1) as f64);
        time.map(|time| ((x, seconds.across(time)), format!("{name}: {}", duration(time))))
    };
    let mut plot = Plot { width: "80", height: 20, ..Plot::default() };
    plot.add_line(runs.iter().enumerate().filter_map(point).collect(), ABACA, 1);
    plot
}

/// Each family's speed as a multiple of the fastest peer's, if any row has a peer.
pub(super) fn leads(results: &Results) -> Option<Plot> {
    let families = Some(families(results)).filter(|families| !families.is_empty())?;
    let shown = |ratio: f64| ratio.clamp(SHOWN_RATIOS[0], SHOWN_RATIOS[1]);
    let ends = families.iter().flat_map(|family| [family.least(), family.greatest()]).chain([1.0]);
    let xs = Axis::around(ends.map(shown), 1.2);
    let doublings = if xs.high / xs.low > 32.0 { 2 } else { 1 };
    let ticks = (-4..=5).step_by(doublings).filter(|&power| (xs.low..=xs.high).contains(&2f64.powi(power)));
    let label =
        |power: i32| if power < 0 { format!("1/{}", 1 << -power) } else { format!("{}x", 1 << power) };
    let mut plot = Plot {
        width: "100%",
        height: 24 * families.len(),
        below: ticks.map(|power| (xs.across(2f64.powi(power)), label(power))).collect(),
        segments: vec![Segment {
            from: (xs.across(1.0), 0.0),
            to: (xs.across(1.0), 100.0),
            colour: INK,
            width: 1,
        }],
        ..Plot::default()
    };
    for (place, family) in families.iter().enumerate() {
        let y = rounded(100.0 * (place as f64 + 0.5) / families.len() as f64);
        let dot = |what: &str, ratio: f64, radius, opacity| Dot {
            at: (xs.across(shown(ratio)), y),
            colour: if ratio < 1.0 { BEHIND } else { ABACA },
            radius,
            opacity: if shown(ratio) == ratio { opacity } else { 1.0 },
            says: format!("{what}: {}", times(ratio)),
            beyond: (shown(ratio) != ratio).then_some(if ratio < 1.0 { '«' } else { '»' }),
        };
        plot.dots.extend(family.ratios.iter().map(|(row, ratio)| dot(row, *ratio, 3, 0.35)));
        plot.dots.push(dot(&format!("{}, by geometric mean", family.what), family.mean(), 6, 1.0));
        plot.left.push((y, family.what.clone()));
        plot.right.push((y, times(family.mean())));
    }
    Some(plot)
}

/// Each family's speed as a multiple of the fastest peer's, as a file of SVG.
pub fn overview(results: &Results) -> Result<String> {
    #[derive(Template)]
    #[template(path = "overview.svg", escape = "html")]
    struct Overview {
        plot: Plot,
        key: &'static str,
    }
    let plot = leads(results).context("no row has a peer, so there is nothing to chart")?;
    Ok(Overview { plot: Plot { width: "560", ..plot }, key: OVERVIEW_KEY }.render()?)
}
