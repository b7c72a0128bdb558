use abaca_bench_suite::report::{overview, page, summary};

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
fn a_run_with_no_peers_has_a_page_but_no_chart() {
    let alone = run([row("f/c/o/x", 1.0, &[])]);
    assert!(page(&alone, &[]).unwrap().contains("no peer"));
    assert!(overview(&alone).unwrap_err().to_string().contains("no row has a peer"));
}
