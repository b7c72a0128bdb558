//! Tests of the benchmark suite. None depends on how long anything takes. `../browser` uses the dashboard.

mod command;
mod compare;
mod reports;
mod results;
mod rows;

use abaca_bench_suite::results::{FORMAT, Measured, Outcome, Results, Timing};

/// A name that would run code, or break a table, wherever it was not kept as text.
const HOSTILE: &str = "</text></td></script><img src=x onerror=\"document.title='owned'\"> a|b & 'c'";

/// So many microseconds, give or take 1%.
fn micros(median: f64) -> Timing {
    Timing { low: median * 0.99e-6, median: median * 1e-6, high: median * 1.01e-6 }
}

/// A row from `family/crate/operation/name`, with microseconds for Abaca and for its peers.
fn row(path: &str, ours: f64, peers: &[(&str, f64)]) -> Measured {
    let [family, package, operation, name] =
        path.splitn(4, '/').map(String::from).collect::<Vec<_>>().try_into().unwrap();
    let peers = peers.iter().map(|&(peer, time)| (peer.into(), Outcome::Timed(micros(time)))).collect();
    Measured { family, package, operation, name, ours: micros(ours), peers, ..Measured::default() }
}

fn run(rows: impl Into<Vec<Measured>>) -> Results {
    Results { format: FORMAT, rows: rows.into(), ..Results::default() }
}

/// A run with [`HOSTILE`] in every place that holds text, in its last row.
fn example() -> Results {
    let hostile = || String::from(HOSTILE);
    let mut results = run([
        Measured {
            limit: Some(micros(2.0)),
            ..row("reduce/kernels/sum/ahead", 10.0, &[("torch", 40.0), ("burn", 80.0)])
        },
        Measured {
            limit: Some(micros(9.0)),
            ..row("map/kernels/add/behind", 10.0, &[("torch", 5.0), ("burn", 20.0)])
        },
        row("tree/storage/replay/alone", 10.0, &[]),
        Measured {
            family: hostile(),
            package: hostile(),
            operation: hostile(),
            name: hostile(),
            series: Some(hostile()),
            bytes: 1000,
            backends: [(hostile(), micros(10.0))].into(),
            threads: [(1, micros(18.0)), (2, micros(10.0))].into(),
            ..row("///", 10.0, &[(HOSTILE, 8.0)])
        },
    ]);
    results.rows[3].peers.insert("jax".into(), Outcome::Failed(hostile()));
    (results.date, results.commit) = (Some(hostile()), Some(hostile()));
    results.about = vec![(hostile(), hostile())];
    results.peers = [("candle".into(), None), (hostile(), Some(hostile()))].into();
    results
}
