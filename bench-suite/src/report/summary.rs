//! The figures that Abaca's aims are stated in, as Markdown.

use std::collections::BTreeMap;

use super::{FLOOR, duration, percent, times, worst_first};
use crate::results::{Measured, Results};
use crate::row::Mode;

/// Some rows, and the libraries to hold them against, in each release and form that ran. No libraries means all.
struct Claim {
    what: &'static str,
    covers: fn(&Measured) -> bool,
    peers: &'static [&'static str],
}

const CLAIMS: [Claim; 12] = [
    Claim {
        what: "Every row that another library has, against the fastest",
        covers: |row| !row.peers.contains_key("plain"),
        peers: &[],
    },
    Claim {
        what: "The eager API, against the faster of candle and burn",
        covers: |row| row.mode != Mode::Compiled,
        peers: &["candle", "burn"],
    },
    Claim {
        what: "Eager gradients, against PyTorch",
        covers: |row| row.gradient && row.mode == Mode::Eager,
        peers: &["torch"],
    },
    Claim {
        what: "Compiled gradients, against the fastest peer",
        covers: |row| row.gradient && row.mode == Mode::Compiled,
        peers: &[],
    },
    Claim {
        what: "Compiled gradients, against the fastest of JAX and PyTorch",
        covers: |row| row.gradient && row.mode == Mode::Compiled,
        peers: &["jax", "torch"],
    },
    Claim {
        what: "Reductions, against the fastest of NumPy, JAX and PyTorch",
        covers: |row| row.family.ends_with("reduce"),
        peers: &["numpy", "jax", "torch"],
    },
    Claim {
        what: "Reductions, against the fastest of ndarray, candle and burn",
        covers: |row| row.family.ends_with("reduce"),
        peers: &["ndarray", "candle", "burn"],
    },
    Claim {
        what: "Combinators, against plain loops",
        covers: |row| row.family == "combinators",
        peers: &["plain"],
    },
    Claim {
        what: "Users' own operators, against one plain thread",
        covers: |row| row.family == "operators",
        peers: &["plain"],
    },
    Claim {
        what: "Algebra and FFTs, against the fastest of NumPy, JAX and PyTorch",
        covers: |row| row.family == "algebra",
        peers: &["numpy", "jax", "torch"],
    },
    Claim {
        what: "Simulations, against the fastest JAX",
        covers: |row| row.family == "simulation",
        peers: &["jax"],
    },
    Claim {
        what: "Simulations, against the fastest of JAX and plain Rust",
        covers: |row| row.family == "simulation",
        peers: &[],
    },
];

/// Some rows' ratios to their peers or limits. There is at least one.
pub(super) struct Mean {
    pub what: String,
    /// Each row's name and ratio.
    pub ratios: Vec<(String, f64)>,
}

impl Mean {
    fn of(what: &str, ratios: impl Iterator<Item = (String, f64)>) -> Option<Self> {
        Some(Self { what: what.into(), ratios: ratios.collect() }).filter(|mean| !mean.ratios.is_empty())
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.ratios.iter().map(|(_, ratio)| *ratio)
    }

    pub fn mean(&self) -> f64 {
        (self.values().map(f64::ln).sum::<f64>() / self.ratios.len() as f64).exp()
    }

    pub fn least(&self) -> f64 {
        self.values().fold(f64::INFINITY, f64::min)
    }

    pub fn greatest(&self) -> f64 {
        self.values().fold(0.0, f64::max)
    }
}

/// The means for which the run has the rows and the peers.
pub(super) fn claims(results: &Results) -> Vec<Mean> {
    let rows = || results.rows.iter();
    let against_peers = |claim: &Claim| {
        let counts = |peer: &str| {
            claim.peers.is_empty()
                || claim.peers.iter().any(|&library| peer.split([' ', '.']).next() == Some(library))
        };
        let covered = rows().filter(|row| (claim.covers)(row));
        Mean::of(claim.what, covered.filter_map(|row| Some((row.id(), row.lead_over(counts)?.1.median))))
    };
    let large_sums = rows().filter(|row| row.operation == "sum" && row.bytes >= 4_000_000);
    let shares = large_sums.filter_map(|row| Some((row.id(), row.share_of_limit()?.median)));
    let against_limit = Mean::of("Sums from 4 MB up, against a plain pass over as many bytes", shares);
    CLAIMS.iter().filter_map(against_peers).chain(against_limit).collect()
}

/// Each family's leads over the fastest peer, the worst family first. The random rows are one family.
pub(super) fn families(results: &Results) -> Vec<Mean> {
    let mut leads = BTreeMap::<&str, Vec<_>>::new();
    for row in &results.rows {
        let family = if row.family.starts_with("random ") { "random shapes" } else { &row.family };
        leads.entry(family).or_default().extend(row.lead().map(|(_, lead)| (row.id(), lead.median)));
    }
    let mut means: Vec<_> =
        leads.into_iter().filter_map(|(family, leads)| Mean::of(family, leads.into_iter())).collect();
    means.sort_by(|a, b| a.mean().total_cmp(&b.mean()));
    means
}

/// Text that stays text in a cell of a Markdown table.
fn cell(text: &str) -> String {
    let escaped = |c: char| match c {
        '\\' | '|' | '`' | '*' | '_' | '<' | '[' | '&' => format!("\\{c}"),
        _ if c.is_control() => " ".into(),
        _ => c.into(),
    };
    text.chars().map(escaped).collect()
}

fn table(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let top = [heads.iter().map(|head| cell(head)).collect(), vec!["---".into(); heads.len()]];
    top.into_iter().chain(rows.map(|row| row.iter().map(|text| cell(text)).collect())).map(line).collect()
}

fn means(head: &str, means: Vec<Mean>) -> String {
    let row = |mean: Mean| {
        vec![mean.what.clone(), mean.ratios.len().to_string(), times(mean.mean()), times(mean.least())]
    };
    table(&[head, "Rows", "Geometric mean", "Worst"], means.into_iter().map(row))
}

fn loss(row: &Measured) -> Option<Vec<String>> {
    let (peer, lead) = row.lead().filter(|(_, lead)| lead.median < FLOOR)?;
    Some(vec![
        row.id() + if row.excused { " (excused)" } else { "" },
        duration(row.ours.median),
        format!("{peer}, {}", duration(row.ours.median * lead.median)),
        times(lead.median),
        row.share_of_limit().map_or_else(String::new, |share| percent(share.median)),
    ])
}

/// For each sweep, the neighbours whose times for one operation are furthest apart.
fn steepest_steps(results: &Results) -> Vec<Vec<String>> {
    let points: Vec<_> = results.rows.iter().filter(|row| row.swept_operations > 0).collect();
    let each = |row: &Measured| row.ours.median / row.swept_operations as f64;
    let steepest = |sweep: &[&Measured]| {
        let steps = sweep.windows(2).flat_map(|pair| [(pair[0], pair[1]), (pair[1], pair[0])]);
        let steps = steps.map(|(dear, cheap)| (each(dear) / each(cheap), dear, cheap));
        let (ratio, dear, cheap) = steps.max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(vec![dear.series.clone()?, times(ratio), dear.name.clone(), cheap.name.clone()])
    };
    points.chunk_by(|a, b| a.series == b.series).filter_map(steepest).collect()
}

/// The geometric means of a run, the rows that it loses and its sweeps' steepest steps, as Markdown.
pub fn summary(results: &Results) -> String {
    let mut parts = vec![
        means("Abaca's speed", claims(results)),
        means("Family, against the fastest peer", families(results)),
    ];
    let losses: Vec<_> = worst_first(&results.rows).into_iter().filter_map(loss).collect();
    let raced = results.rows.iter().filter_map(Measured::lead).count();
    parts.push(format!(
        "Rows under {FLOOR}x their fastest peer: {} of the {raced} that have one.\n",
        losses.len()
    ));
    if !losses.is_empty() {
        parts.push(table(&["Row", "Abaca", "Fastest peer", "Speed", "Of the limit"], losses.into_iter()));
    }
    let steps = steepest_steps(results);
    if !steps.is_empty() {
        parts.push(table(&["Sweep", "Steepest step", "Dearer", "Its neighbour"], steps.into_iter()));
    }
    let absent: Vec<_> =
        results.peers.iter().filter(|(_, version)| version.is_none()).map(|(name, _)| cell(name)).collect();
    if !absent.is_empty() {
        parts.push(format!("Absent peers: {}.\n", absent.join(", ")));
    }
    parts.join("\n")
}
