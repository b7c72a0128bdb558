"""The dashboard, used in Chromium as a reader would. `$ABACA_SUITE` is the suite's program."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

SUITE = Path(os.environ.get("ABACA_SUITE", Path(__file__).parents[3] / "target/debug/abaca-bench-suite"))
HOSTILE = "</text></title></td></script><img src=x onerror=\"document.title='owned'\"> a|b & 'c'"
PHONE: Any = {"width": 390, "height": 800}

Json = dict[str, Any]


def micros(time: float) -> Json:
    return {"low": time * 0.99e-6, "median": time * 1e-6, "high": time * 1.01e-6}


def row(path: str, ours: float, peers: dict[str, float], **rest: Any) -> Json:
    names = dict(zip(["family", "crate", "operation", "name"], path.split("/", 3), strict=True))
    timed = {peer: {"timed": micros(time)} for peer, time in peers.items()}
    return {**names, "ours": micros(ours), "peers": timed, **rest}


def run(date: str, slowed: float = 1) -> Json:
    sums = [
        row(
            f"reduce/kernels/sum/sum f32[{size}] over 0",
            size / 1000,
            {"torch": size / 400, "numpy": size / 200},
            bytes=4 * size,
            series="sum of a vector",
            limit=micros(size / 10_000),
        )
        for size in (10_000, 1_000_000, 100_000_000)
    ]
    hostile = row(f"odd/nn/odd/{HOSTILE}", 10, {HOSTILE: 8}, series=HOSTILE, bytes=1000)
    hostile["backends"] = {HOSTILE: micros(10)}
    rows = [
        *sums,
        *(row(f"map/kernels/add/add {index}", 10, {"torch": 11 + index}) for index in range(80)),
        row("map/kernels/add/behind", 10 * slowed, {"torch": 5}, limit=micros(9), bytes=1 << 20),
        row("tree/storage/write/far ahead", 1, {"plain": 3000}, bytes=1 << 20),
        hostile,
    ]
    return {"format": 1, "date": date, "commit": "abc1234", "peers": {"burn": None}, "rows": rows}


def dashboard(folder: Path, *runs: Json) -> str:
    files = [folder / f"{index}.json" for index in range(len(runs))]
    for file, results in zip(files, runs, strict=True):
        file.write_text(json.dumps(results))
    subprocess.run([SUITE, "page", *files, "--out", folder], check=True)
    return (folder / "index.html").as_uri()


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Chromium is neither $CHROMIUM nor on the path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture(scope="module")
def address(tmp_path_factory: pytest.TempPathFactory) -> str:
    return dashboard(tmp_path_factory.mktemp("page"), run("2026-03-01T10:00:00Z"))


@pytest.fixture
def page(browser: Browser, address: str) -> Iterator[Page]:
    page, errors = browser.new_page(viewport={"width": 1280, "height": 800}), list[Exception]()
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address)
    yield page
    page.close()
    assert not errors


def view(page: Page) -> tuple[list[str], list[str]]:
    """The controls' values, and the names of the rows that are shown."""
    values = [control.input_value() for control in page.locator("#filter [name]").all()]
    return values, page.locator("#entries .name:visible").all_text_contents()


def test_a_view_survives_a_reload_a_link_and_going_back(page: Page, browser: Browser, address: str) -> None:
    opening = view(page)
    page.select_option("[name=crate]", "kernels")
    page.select_option("[name=order]", "share")
    page.fill("[name=words]", "SUM f32[10000")
    chosen = view(page)
    assert chosen[0] == ["kernels", "", "SUM f32[10000", "share"] and len(chosen[1]) == 3
    page.reload()
    assert view(page) == chosen
    with browser.new_page() as other:
        other.goto(page.url)
        assert view(other) == chosen
    page.goto("about:blank")
    page.go_back()
    assert view(page) == chosen
    page.click("nav >> text=Sizes")
    page.fill("[name=words]", "behind")
    page.go_back()
    expect(page.locator("[name=words]")).to_have_value("SUM f32[10000")
    assert view(page) == chosen
    page.goto(f"{address}?crate=gone&order=nothing")
    assert view(page) == opening


@pytest.mark.parametrize(
    ("control", "value", "worst"), [("crate", "kernels", "map/behind"), ("order", "share", "reduce/sum")]
)
def test_the_worst_row_comes_into_view(page: Page, control: str, value: str, worst: str) -> None:
    page.evaluate("scroller.scrollTop = 900; scrollBy(0, 200)")
    page.select_option(f"[name={control}]", value)
    first = page.locator("#entries .name:visible").first
    expect(first).to_contain_text(worst)
    is_uncovered = """cell => {
        const box = cell.getBoundingClientRect();
        return cell.contains(document.elementFromPoint(box.x + 20, box.y + box.height / 2));
    }"""
    assert first.evaluate(is_uncovered)


def test_a_phone_shows_a_name_with_its_peer_and_readable_charts(page: Page) -> None:
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    first = page.locator("#entries tr").first
    for part in (first.locator(".name"), first.locator(".lead").get_by_text("torch")):
        expect(part).to_be_in_viewport(ratio=1)
    boxes = page.locator(".plot text").evaluate_all("all => all.map(x => x.getBoundingClientRect().toJSON())")
    assert len(boxes) > 20
    assert all(box["height"] >= 12 and box["left"] >= 0 and box["right"] <= PHONE["width"] for box in boxes)


def test_a_chart_is_found_by_its_title_and_tells_its_values(page: Page) -> None:
    page.fill("[name=words]", "sum of a vector")
    expect(page.locator("#sizes figcaption:visible")).to_have_text(["sum of a vector"])
    points = page.locator("#sizes figure:visible .point")
    points.last.hover()
    expect(page.locator("#readout")).to_have_text("Abaca: 4.00 GB/s on sum f32[100000000] over 0")
    points.first.focus()
    expect(page.locator("#readout")).to_have_text("numpy: 0.80 GB/s on sum f32[10000] over 0")


def test_a_ratio_beyond_the_axis_is_marked(page: Page) -> None:
    marked = page.locator("#overview .point:has(.beyond)")
    assert marked.locator("title").all_text_contents() == [
        "tree/far ahead: 3000x",
        "tree, by geometric mean: 3000x",
    ]
    expect(page.locator("#entries tr", has_text="far ahead").locator(".lead .track.over")).to_be_visible()


def test_the_page_explains_itself(page: Page) -> None:
    expect(page.locator("#run")).to_have_text("2026-03-01T10:00:00Z, commit abc1234")
    for word in ("Red", "Blue", ".step(2)"):
        expect(page.locator("#key")).to_contain_text(word)
    for name, reason in [("add 79", "no simple bound"), ("far ahead", "not measured"), ("odd/", "too small")]:
        expect(page.locator("#entries tr", has_text=name).locator(".share")).to_have_text(reason)
    columns = page.locator("#rows th").all_text_contents()
    assert "torch" in columns and "burn" not in columns and "History" not in columns
    expect(page.locator("#machine tr", has_text="burn")).to_contain_text("absent")


def test_an_empty_filter_says_so(page: Page) -> None:
    opening, message = view(page), page.get_by_text("No row matches")
    expect(message).to_be_hidden()
    page.fill("[name=words]", "nothing like it")
    expect(message).to_be_visible()
    page.click("#clear")
    assert view(page) == opening and "?" not in page.url


def test_names_stay_text_and_nothing_is_loaded(page: Page) -> None:
    page.fill("[name=words]", HOSTILE)
    page.reload()
    assert view(page)[1] == [f"odd/{HOSTILE}"]
    page.locator("#sizes figure:visible .point").first.focus()
    expect(page.locator("#readout")).to_contain_text(HOSTILE)
    assert page.title() == "Abaca benchmarks"
    assert page.evaluate("document.images.length + performance.getEntriesByType('resource').length") == 0


def test_several_runs_give_each_row_a_history(page: Page, tmp_path: Path) -> None:
    undated = {"format": 1, "rows": [row("map/kernels/add/behind", 40, {})]}
    page.goto(dashboard(tmp_path, undated, run("2026-02-01T10:00:00Z", 2), run("2026-03-01T10:00:00Z")))

    def history(name: str) -> list[str]:
        return list(page.locator("#entries tr", has_text=name).locator(".history title").all_text_contents())

    assert history("behind") == [
        "run 1: 40.0 µs",
        "2026-02-01T10:00:00Z at abc1234: 20.0 µs",
        "2026-03-01T10:00:00Z at abc1234: 10.0 µs",
    ]
    assert len(history("far ahead")) == 2


# A contestant that fails as candle, gives a wrong sum as ndarray, and is no other library.
UNSOUND_PEER = """
import json, sys
replies = {"candle": {"failed": "it ran out of wax"}, "ndarray": {"ready": [{"len": 1, "values": [1e9]}]}}
if sys.argv[1] in replies:
    print(json.dumps({"version": "0"}), flush=True)
    for _ in sys.stdin:
        print(json.dumps(replies[sys.argv[1]]), flush=True)
"""


def test_a_peer_that_fails_or_differs_is_marked_and_does_not_count(page: Page, tmp_path: Path) -> None:
    peer = tmp_path / "peer"
    peer.write_text(f"#!{sys.executable}{UNSOUND_PEER}")
    peer.chmod(0o755)
    peers = ["--rust-peers", str(peer), "--python", str(peer), "--other-jax", str(peer)]
    options = ["--quick", "--random", "0", "--out", str(tmp_path)]
    subprocess.run([SUITE, "run", "slice_sum f32[64]", *peers, *options], check=True)
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator("#entries .lead")).to_contain_text("plain")
    for whose, word, reason in [("candle", "failed", "ran out of wax"), ("ndarray", "differs", "where ours")]:
        cell = page.locator(f"[data-whose={whose}]")
        expect(cell).to_have_text(word)
        cell.focus()
        expect(page.locator("#readout")).to_contain_text(reason)
