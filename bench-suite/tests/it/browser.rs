use std::process::Command;

use abaca_bench_suite::report::page;
use serde_json::{Value, json};

use crate::{HOSTILE, example};

/// What `probe.js` finds when it uses the page in Chromium, which is `$CHROMIUM` or else on the path.
fn probe(page: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("index.html");
    let script = format!("<script>{}</script></body>", include_str!("probe.js"));
    std::fs::write(&path, page.replace("</body>", &script)).unwrap();
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-quic",
        "--disable-sync",
        "--dump-dom",
    ]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    // Chromium's sandbox does not start as root.
    #[cfg(unix)]
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let output = chromium.arg(&path).output().expect("Chromium is installed");
    let dom = String::from_utf8(output.stdout).unwrap();
    let bytes = dom.split('"').skip_while(|part| !part.ends_with("data-findings=")).nth(1);
    let bytes = bytes
        .unwrap_or_else(|| panic!("the probe did not finish: {}", String::from_utf8_lossy(&output.stderr)));
    serde_json::from_slice(&bytes.split(',').map(|byte| byte.parse().unwrap()).collect::<Vec<u8>>()).unwrap()
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_sorts_and_filters_and_keeps_names_as_text() {
    let hostile = format!("{HOSTILE}/{HOSTILE}");
    let expected = json!({
        "opening": ["map/behind", hostile, "reduce/ahead", "tree/alone"],
        "byLimit": ["reduce/ahead", "map/behind", hostile, "tree/alone"],
        "ofCrate": ["reduce/ahead", "map/behind"],
        "ofOperation": ["map/behind"],
        "ofName": ["tree/alone"],
        "count": "1 of 4 rows",
        "cards": [3, 0],
        "hasErrorBars": true,
        "title": "Abaca benchmarks",
        "images": 0,
        "requests": 0,
    });
    assert_eq!(probe(&page(&example()).unwrap()), expected);
}
