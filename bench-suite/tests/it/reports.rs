use abaca_bench_suite::report::{overview, page, summary};
use abaca_bench_suite::results::Measured;

use crate::{example, row, run};

#[test]
fn names_stay_text_in_the_page_and_the_chart() {
    for text in [page(&example(), &[example()]).unwrap(), overview(&example()).unwrap()] {
        assert!(text.contains("img src=x") && !text.contains("<img") && !text.contains("onerror=\""));
    }
}

#[test]
fn names_stay_text_in_markdown() {
    let text = summary(&example());
    assert!(text.contains("\\<img") && text.contains("a\\|b") && !text.contains("a|b"));
}

#[test]
fn the_page_loads_nothing_and_opens_on_the_worst_row() {
    let text = page(&example(), &[example()]).unwrap();
    assert!(["<link", " src=\"", "url(", "@import", "href=\"http"].iter().all(|way| !text.contains(way)));
    assert!(["map/behind", "reduce/ahead", "tree/alone"].map(|id| text.find(id).unwrap()).is_sorted());
    assert!(text.contains("<th>candle</th><td>absent</td>"));
}

#[test]
fn the_summary_has_geometric_means_and_lost_rows() {
    let text = summary(&example());
    // 8 and 2 against burn, with candle absent.
    assert!(text.contains("candle and burn | 2 | 4.00x | 2.00x |"), "{text}");
    assert!(
        text.contains("2 of the 3")
            && text.contains("| map/behind | 10.0 µs | torch, 5.00 µs | 0.50x | 90% |"),
        "{text}"
    );
    assert!(!text.contains("reduce/ahead") && text.contains("Absent peers: candle."));
}

#[test]
fn a_claim_against_a_library_counts_its_fastest_release_and_form() {
    let peers = [("jax", 80.0), ("jax 0.4.31", 40.0), ("torch.compile", 30.0), ("plain", 10.0)];
    let text = summary(&run([row("simulation/c/o/x", 10.0, &peers), row("algebra/c/o/x", 10.0, &peers)]));
    assert!(
        text.contains("the fastest JAX | 1 | 4.00x |") && text.contains("JAX and PyTorch | 1 | 3.00x |"),
        "{text}"
    );
}

#[test]
fn the_summary_has_each_sweeps_steepest_step_for_one_operation() {
    let point = |(series, name, time, swept_operations): (&str, &str, f64, u64)| Measured {
        series: Some(series.into()),
        swept_operations,
        ..row(&format!("sweep/c/o/{name}"), time, &[])
    };
    let points = [
        ("a", "3", 9.0, 9),
        ("a", "5", 75.0, 25),
        ("a", "7", 98.0, 49),
        ("b", "1", 60.0, 1),
        ("b", "2", 48.0, 1),
    ];
    let text = summary(&run(points.map(point)));
    assert!(text.contains("| a | 3.00x | 5 | 3 |\n| b | 1.25x | 1 | 2 |\n"), "{text}");
}

#[test]
fn a_run_with_no_peers_has_a_page_but_no_chart() {
    let alone = run([row("f/c/o/x", 1.0, &[])]);
    assert!(page(&alone, &[]).unwrap().contains("no peer"));
    assert!(overview(&alone).unwrap_err().to_string().contains("no row has a peer"));
}
