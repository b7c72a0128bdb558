use abaca_bench_suite::results::{Results, Timing};

use crate::{example, micros, row, run};

const LEAST: &str = r#"{"format": 1, "rows": [{
    "family": "gpt2", "crate": "nn", "operation": "decode", "name": "one token",
    "ours": {"low": 0.25, "median": 0.5, "high": 1.0},
    "peers": {"torch": {"timed": {"low": 1.0, "median": 1.0, "high": 2.0}}}
}]}"#;

#[test]
fn a_run_survives_its_file() {
    let read = Results::parse(&serde_json::to_string(&example()).unwrap()).unwrap();
    assert_eq!((&read.about, &read.peers), (&example().about, &example().peers));
    for (read, written) in read.rows.iter().zip(&example().rows) {
        assert_eq!(
            (read.id(), read.peers.len(), read.threads.len()),
            (written.id(), written.peers.len(), written.threads.len())
        );
        assert!((read.ours.median / written.ours.median - 1.0).abs() < 1e-12);
    }
    assert_eq!(read.rows.len(), 4);
}

#[test]
fn a_file_needs_only_names_and_times() {
    let results = Results::parse(LEAST).unwrap();
    assert_eq!(results.rows[0].lead(), Some(("torch", Timing { low: 1.0, median: 2.0, high: 8.0 })));
}

#[test]
fn a_bad_file_is_told_why() {
    for (from, to, cause) in [
        ("\"format\": 1", "\"format\": 9", "its format is 9"),
        ("\"ours\"", "\"mine\"", "missing field `ours`"),
        ("0.25", "0", "gpt2/one token"),
        ("0.25", "0.75", "low <= median"),
        ("\"high\": 2.0", "\"high\": 1e300", "gpt2/one token"),
        ("}]}", "", "EOF"),
    ] {
        let error = Results::parse(&LEAST.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn merging_adds_rows_and_replaces_those_of_the_same_name() {
    let mut results = run([row("f/c/o/kept", 1.0, &[]), row("f/c/o/replaced", 2.0, &[])]);
    results.merge(run([row("f/c/o/replaced", 3.0, &[]), row("g/c/o/kept", 4.0, &[])]));
    assert_eq!(results.rows.iter().map(|row| row.ours).collect::<Vec<_>>(), [1.0, 3.0, 4.0].map(micros));
}

#[test]
fn quartiles_ignore_an_outlier() {
    assert_eq!(
        Timing::of(vec![900.0, 2.0, 1.0, 4.0, 3.0]),
        Some(Timing { low: 2.0, median: 3.0, high: 4.0 })
    );
    assert_eq!(Timing::of(vec![1.0, 3.0]), Some(Timing { low: 1.5, median: 2.0, high: 2.5 }));
    assert_eq!(Timing::of(vec![]), None);
}

#[test]
fn a_kept_file_of_format_1_opens() {
    let results = Results::parse(include_str!("../fixtures/results-1.json")).unwrap();
    assert!(results.date.is_none() && results.limits.len() >= 6);
    assert!(results.rows.iter().any(|row| row.lead().is_some()) && !results.rows[0].simulated.is_empty());
    let page = abaca_bench_suite::report::page(&results, &[example()]).unwrap();
    assert!(page.contains("no date recorded") && results.rows.iter().all(|row| page.contains(&row.id())));
}
