"""Memory in the page and in Perfetto."""

import re
from collections import Counter

import pytest
from page_reading import assert_is_accessible, exact
from perfetto_reading import ask
from playwright.sync_api import expect
from support import totals

# Each frame's name and its own bytes, as its tooltip has them.
OWN_BYTES = """frames => frames.map(frame => {
    frame.dispatchEvent(new MouseEvent('mousemove'));
    return ['.title', '.own'].map(part => document.querySelector(`#tooltip ${part}`).title);
})"""


@pytest.fixture
def holders(scenes):
    return scenes("memory")


def megabytes(text, label):
    number, unit = re.search(rf"{label}\s+([\d.]+) (\w?)B", text).groups()
    return float(number) * {"": 1e-6, "k": 1e-3, "M": 1, "G": 1e3}[unit]


def about(size):
    """As the page rounds it."""
    return pytest.approx(size / 1e6, abs=0.51)


@pytest.mark.parametrize("metric, key", [("At end", "live"), ("At peak", "peak"), ("Allocated", "allocated")])
def test_the_flame_graph_has_the_bytes_of_memory_sum(open_page, holders, metric, key):
    page = open_page(holders)
    page.get_by_role("button", name=metric, exact=True).click()
    shown = Counter()
    for name, own in page.locator("#memory-flame .frame:not(.rest)").evaluate_all(OWN_BYTES):
        shown[name] += exact(own)
    expected = totals(holders.reports["memory_sum"], f"{key}_bytes", "caller")
    for name in ["fill_cache", "load_model", "decode"]:
        assert shown[name] == expected[name]
    assert shown["fill_cache"] == pytest.approx(60 << 20, rel=0.01)
    assert megabytes(page.inner_text("#memory-details"), "all") == pytest.approx(
        expected.total() / 1e6, rel=0.05
    )


def test_a_finding_leads_to_its_frame_and_its_line_in_the_chart(open_page, holders):
    page = open_page(holders, width=390)
    finding = next(row for row in holders.reports["findings"] if row["total_ns"] == 0 and row["function"])
    name = finding["function"]
    page.locator(".finding", has_text=finding["text"]).press("Enter")
    expect(page.locator("#memory-flame")).to_be_focused()
    expect(page.locator("#memory-details .title")).to_have_text(name)
    row = next(row for row in holders.reports["memory_sum"] if row["caller"] == name)
    levels = page.inner_text("#memory-levels")
    assert megabytes(levels, f"{row['kind']} of {name}") == about(row["live_bytes"])
    heap = sum(row["live_bytes"] for row in holders.reports["memory_sum"] if row["kind"] == "heap")
    assert megabytes(levels, "live heap") == about(heap)
    page.press("#memory-plot", "Home")
    assert megabytes(page.inner_text("#memory-levels"), "live heap") < 1
    assert_is_accessible(page)


def test_any_run_has_its_resident_size(open_page, scenes):
    page = open_page(scenes("faults"))
    (row,) = scenes("faults").reports["resident_sum"]
    assert row["peak_resident_bytes"] > 200e6
    assert megabytes(page.inner_text("#memory-status"), "size") == about(row["peak_resident_bytes"])
    assert megabytes(page.inner_text("#figures"), "Peak memory") == about(row["peak_resident_bytes"])
    expect(page.locator("#memory-lines path")).to_have_count(1)
    expect(page.locator("#memory-untraced")).to_be_visible()


def test_perfetto_has_counters_of_resident_and_live_bytes(holders, tmp_path):
    query = """
        SELECT name, unit, value FROM counter JOIN process_counter_track track ON track.id = track_id ORDER BY ts, counter.id"""
    (points,) = ask(holders.export(tmp_path / "run.pftrace"), query)
    assert {unit for _, unit, _ in points} == {"bytes"}
    last = {name: value for name, _, value in points}
    assert 0 < last.pop("resident memory") <= holders.reports["run_info"][0]["peak_resident_bytes"]
    live = totals(holders.reports["memory_sum"], "live_bytes", "kind")
    assert last == {f"live {kind} memory": size for kind, size in live.items()}
