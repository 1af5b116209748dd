"""The page leads from a wait to what ended it, and from a late round to its cause."""

import re

import pytest
from page_reading import assert_selection_agrees, click_span, find_span, milliseconds, table
from playwright.sync_api import expect

# For each row of pixels that has the critical path's colour, the part of the width beside the labels that it takes.
PATH_PIXELS = """() => {
    const canvas = document.querySelector('#timeline');
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
    copy.drawImage(canvas, 0, 0);
    const { data, width } = copy.getImageData(0, 0, canvas.width, canvas.height);
    const rows = {};
    for (let at = 0; at < data.length; at += 4) {
        if (`${data.subarray(at, at + 4)}` === '176,32,155,255') (rows[Math.floor(at / 4 / width)] ??= []).push(at / 4 % width);
    }
    return Object.values(rows).map(columns => columns.length / (width - 160));
}"""
DETAILS_ALONG_LANE = """() => {
    const seen = new Set();
    for (const key of [...Array(100).fill('ArrowLeft'), ...Array(200).fill('ArrowRight')]) {
        document.querySelector('#timeline').dispatchEvent(new KeyboardEvent('keydown', { key }));
        seen.add(document.querySelector('#span-details').innerText);
    }
    return [...seen];
}"""
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def as_rounded(ms):
    """The page shows three digits."""
    return pytest.approx(ms, rel=0.006)


def test_a_lock_wait_names_each_holder_in_turn_and_steps_to_it(open_page, scenes):
    saved = scenes("relay")
    page = open_page(saved)
    page.click("#tabs [name=lock_sum]")
    page.locator("#table button", has_text="serve_request").first.click()
    page.get_by_role("button", name="Its longest call in the timeline").click()
    expect(page.locator("#span-details .facts")).to_contain_text(re.compile("relay_mutex.*on third"))
    holders = page.locator("#span-details .holder")
    expect(holders).to_have_text(
        [re.compile("compact_db .* on page_scenes"), re.compile("flush_cache .* on second")]
    )
    waited = {
        row["holder"]: row["total_ns"] / 1e6
        for row in saved.reports["lock_sum"]
        if (row["lock"], row["waiter"]) == ("relay_mutex", "serve_request")
    }
    first, second = holders.all_text_contents()
    assert milliseconds(first) == as_rounded(waited["compact_db"])
    assert milliseconds(second) == as_rounded(waited["flush_cache"])
    assert waited["compact_db"] > 89
    assert waited["flush_cache"] > 59
    # The second holder's turn starts where the first one's ends.
    assert milliseconds(first.split(" to ")[1]) == pytest.approx(milliseconds(second.split(", ")[1]), abs=0.1)

    holders.last.locator(".step").click()
    expect(page.locator("#selection")).to_contain_text("second")
    assert assert_selection_agrees(page, saved)["flush_cache"]["wait_ns"] > 30e6


def test_each_short_wait_names_its_lock(open_page, scenes):
    page = open_page(scenes("relay"))
    find_span(page, "brief_mutex")
    seen = page.evaluate(DETAILS_ALONG_LANE)
    waits = [text for text in seen if text.startswith("pthread_mutex_lock")]
    assert len(waits) == 11
    assert all(
        re.search("lock wait · (brief|relay)_mutex.*[Hh]eld by.*page_scenes", text, re.DOTALL)
        for text in waits
    )


def test_a_futex_call_is_a_lock_wait_only_where_it_waits(open_page, scenes):
    page = open_page(scenes("futex"), fragment="#stretch=0,100000000000")
    (row,) = [row for row in table(page, "spans") if row["name"] == "futex"]
    assert row["calls"] == "2" and "lock wait" in row["kind"] and "call" in row["kind"]
    find_span(page, "futex_lock")
    expect(page.locator("#span-details .holder")).to_contain_text("hold_futex")


def test_each_call_of_a_long_wait_for_the_gil_names_its_holder(open_page, scenes):
    page = open_page(scenes("gil"))
    find_span(page, "pthread_cond_timedwait")
    assert sum("Held by hog" in text for text in page.evaluate(DETAILS_ALONG_LANE)) >= 3


def test_a_wait_steps_to_its_waker_by_keyboard(open_page, scenes):
    page = open_page(scenes("jobs"))
    click_span(page, "render_frame")
    page.locator("#selection-details .partners button").first.click()
    expect(page.locator("#span-details .title")).to_have_text("sem_wait")
    expect(page.locator("#span-details .waker")).to_contain_text(
        re.compile("woken by worker .* in do_jobs.*rebuild_tree")
    )
    page.keyboard.press("c")
    expect(page.locator("#selection-details .busiest")).to_contain_text("rebuild_tree")
    assert "render_frame" not in assert_selection_agrees(page, scenes("jobs"))


def test_the_critical_path_passes_to_the_worker_for_the_slow_frame(open_page, scenes):
    page = open_page(scenes("jobs"))
    page.evaluate(PAINTED)
    # A stripe is three pixels high.
    shares = page.evaluate(PATH_PIXELS)
    assert len(shares) >= 6 and 0.5 < sum(shares) / 3 <= 1.01
    click_span(page, "render_frame")
    page.keyboard.press("Escape")
    page.evaluate(PAINTED)
    # The frame takes two thirds of what is shown, and the worker's row is the last.
    assert page.evaluate(PATH_PIXELS)[-1] > 0.4
    page.click("#path")
    page.evaluate(PAINTED)
    assert page.evaluate(PATH_PIXELS) == []


def test_a_run_with_no_critical_path_says_why(open_page, ranks):
    page = open_page(ranks)
    expect(page.locator("#path")).to_be_hidden()
    expect(page.locator("#path-note")).to_contain_text("several runs are merged")


@pytest.mark.parametrize("scene, cause", [("frames", "collect_garbage"), ("jobs", "rebuild_tree")])
def test_a_click_on_a_late_round_shows_its_cause(open_page, scenes, scene, cause):
    saved = scenes(scene)
    deadline = ("--deadline", "140ms")
    page = open_page(saved, *deadline)
    (row,) = [row for row in saved.stats(*deadline)["loop_sum"] if row["name"] == "render_frame"]
    chart = page.locator(".chart", has=page.locator("code", has_text="render_frame"))
    expect(chart.locator(".caption")).to_contain_text(row["text"])
    expect(chart.locator(".rounds")).to_have_attribute("aria-valuemax", "24")
    expect(chart.locator(".rounds .late")).to_have_count(row["late"])
    max(chart.locator(".rounds .late").all(), key=lambda bar: bar.bounding_box()["height"]).click()
    expect(chart.locator(".details")).to_contain_text("Round 14 took")
    assert milliseconds(chart.locator(".details").inner_text()) == as_rounded(row["max_ns"] / 1e6)
    expect(chart.locator(".cause")).to_contain_text(cause)
    assert cause in assert_selection_agrees(page, saved)
    chart.locator(".cause button").click()
    expect(page.locator("#panel .title")).to_have_text(cause)


def test_a_finding_on_a_slow_frame_leads_to_that_round(open_page, scenes):
    page = open_page(scenes("frames"), "--deadline", "140ms")
    page.locator(".finding", has=page.locator(".kind", has_text=re.compile("Late|Slow"))).first.press("Enter")
    expect(page.locator(".rounds:focus")).to_have_attribute("aria-valuetext", re.compile("was late"))
    expect(page.locator(".chart .cause")).to_be_in_viewport()
    expect(page.locator(".chart .cause")).to_contain_text("collect_garbage")
