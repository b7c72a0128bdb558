use abaca_bench_suite::report::compare;
use abaca_bench_suite::results::{Measured, Timing};

use crate::{row, run};

#[test]
fn lists_changes_beyond_the_threshold_worst_first() {
    let runs = |times: [f64; 4], only| {
        let names = ["f/c/o/faster", "f/c/o/same", "f/c/o/slower", "f/c/o/slowest"].into_iter().zip(times);
        run(names.chain([(only, 1.0)]).map(|(name, time)| row(name, time, &[])).collect::<Vec<_>>())
    };
    let comparison = compare(&runs([10.0; 4], "f/c/o/old"), &runs([5.0, 10.9, 12.0, 30.0], "f/c/o/new"), 0.1);
    let ids: Vec<_> = comparison.changes.iter().map(|change| change.id.as_str()).collect();
    assert_eq!(ids, ["f/slowest", "f/slower", "f/faster"]);
    assert!(comparison.to_string().ends_with("2 slower, 1 faster, 1 within noise, 2 in one run only"));
}

#[test]
fn a_change_within_the_noise_of_either_run_is_none() {
    let noisy = run([Measured {
        ours: Timing { low: 8e-6, median: 15e-6, high: 16e-6 },
        ..row("f/c/o/x", 1.0, &[])
    }]);
    let steady = |time| run([row("f/c/o/x", time, &[])]);
    assert_eq!(compare(&steady(10.0), &noisy, 0.1).changes, []);
    assert_eq!(compare(&noisy, &steady(20.0), 0.1).changes, []);
    assert_eq!(compare(&noisy, &steady(25.0), 0.1).regressions(), 1);
}
