use std::path::Path;
use std::process::Command;

use abaca_bench_suite::results::Results;

use crate::{row, run};

/// Whether the command succeeded, and all that it printed.
fn suite(folder: &Path, arguments: &[&str]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_abaca-bench-suite"))
        .args(arguments)
        .current_dir(folder)
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn save(folder: &Path, name: &str, micros: f64) {
    std::fs::write(
        folder.join(name),
        serde_json::to_string(&run([row("extra/nn/o/x", micros, &[])])).unwrap(),
    )
    .unwrap();
}

#[test]
fn a_run_times_its_contestants_and_merges_other_rows() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), "extra.json", 1.0);
    let rows = ["snapshot_write f32[10000]", "map/add f32[65536] f32[65536]"];
    let options = ["run", "--quick", "--no-peers", "--random", "0", "--merge", "extra.json", "--out", "out"];
    let (succeeded, said) = suite(folder.path(), &[&options[..], &rows].concat());
    assert!(succeeded && said.contains("[2/2]"), "{said}");

    let results = Results::read(&folder.path().join("out/results.json")).unwrap();
    let [add, snapshot, extra] = &results.rows[..] else { panic!("{:?}", results.rows) };
    assert!(add.limit.is_some() && add.backends.contains_key("portable") && add.threads.contains_key(&1));
    assert!(add.simulated.keys().eq(&[2, 8, 16, 64]));
    assert_eq!((snapshot.lead().unwrap().0, extra.id().as_str()), ("plain", "extra/x"));
    assert!(results.date.as_ref().is_some_and(|date| humantime::parse_rfc3339(date).is_ok()));
    assert!(results.peers["torch"].is_none() && results.limits.len() >= 6);
    let page = std::fs::read_to_string(folder.path().join("out/index.html")).unwrap();
    assert!(page.contains("extra/x") && page.contains("16 threads, simulated"));
}

#[test]
fn compare_fails_on_a_regression_alone() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), "fast.json", 1.0);
    save(folder.path(), "slow.json", 2.0);
    let (succeeded, said) = suite(folder.path(), &["compare", "fast.json", "slow.json"]);
    assert!(!succeeded && said.contains("2.00x slower"), "{said}");
    let (succeeded, said) = suite(folder.path(), &["compare", "slow.json", "fast.json"]);
    assert!(succeeded && said.contains("2.00x faster"), "{said}");
}

#[test]
fn bad_input_is_named() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("bad.json"), "[").unwrap();
    for (arguments, cause) in [
        (&["summary", "missing.json"][..], "cannot read missing.json"),
        (&["run", "--merge", "bad.json"], "bad.json is not a results file"),
        (&["run", "no such row"], "no row's name contains"),
        (&["run", "--python", "./nowhere"], "there is no program at ./nowhere"),
    ] {
        let (succeeded, said) = suite(folder.path(), arguments);
        assert!(!succeeded && said.contains(cause), "{said}");
    }
}
