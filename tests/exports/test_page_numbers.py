"""The page's numbers and source lines are those of `jtrace stats`, for whole runs and for selections."""

import json
import re
import subprocess
import time
from collections import Counter

import pytest
from page_reading import (
    LANE_HEIGHT,
    READ_TREE,
    assert_panel_shows,
    assert_same_rows,
    assert_selection_agrees,
    assert_tree_is,
    click_span,
    column,
    drag_along_ruler,
    exact,
    find_span,
    milliseconds,
    search_until,
    stats_of_selection,
    table,
)
from playwright.sync_api import expect
from support import HERE, JTRACE, ROOT, Saved, printable

SOURCES = ("--source-dir", HERE)


@pytest.fixture(params=["pipeline", "recursion", "hostile", "ranks", "memory", "ranges", "old"])
def any_run(request, scenes):
    if request.param == "old":
        return Saved(ROOT / "tests/samples/v1-x86_64.jtrace")
    if request.param in ["memory", "ranges"]:
        return scenes(request.param)
    return request.getfixturevalue(request.param)


def test_every_table_the_tree_and_the_findings_are_those_of_stats(open_page, any_run):
    page = open_page(any_run, fragment="#metric=wall")
    tabs = page.locator("#tabs button")
    names = tabs.evaluate_all("tabs => tabs.map(tab => tab.name)")
    listed = {name for name, rows in any_run.reports.items() if isinstance(rows, list) and rows}
    assert set(names) == listed - {"findings"}
    assert max(Counter(tabs.all_text_contents()).values()) == 1
    for name in names:
        assert_same_rows(table(page, name), any_run.reports[name])
        assert max(Counter(page.locator("#table th").all_text_contents()).values()) == 1
    trees = any_run.stats("--report", "call_tree,callers")
    assert_tree_is(page, trees["call_tree"])
    page.click("#inverted")
    assert_tree_is(
        page, [row if len(row["path"]) == 1 else {**row, "self_ns": 0} for row in trees["callers"]]
    )

    expect(page.locator(".finding")).to_have_count(len(any_run.reports["findings"]))
    for shown, row in zip(page.locator(".finding").all(), any_run.reports["findings"]):
        assert shown.locator(".sentence").text_content() == printable(row["text"])
        assert exact(shown.locator(".cost").get_attribute("title") or "") == row["total_ns"]
        saving = shown.locator(".saving").text_content()
        assert ("saves up to" in saving) == bool(row["saves_ns"])
        assert not row["saves_ns"] or milliseconds(saving) == pytest.approx(row["saves_ns"] / 1e6, rel=0.051)


def test_a_stretch_and_a_thread_agree_with_the_command_that_the_page_gives(open_page, any_run):
    page = open_page(any_run)
    drag_along_ruler(page, 0.13, 0.71)
    assert_selection_agrees(page, any_run)
    page.keyboard.press("Escape")
    page.press("#timeline", "ArrowDown")
    page.press("#timeline", "Enter")
    assert re.search("--thread|--process", page.text_content("#selection-details code"))
    assert_selection_agrees(page, any_run)


def test_the_spans_of_a_stretch_add_up_as_in_stats(open_page, pipeline):
    page = open_page(pipeline)
    drag_along_ruler(page, 0.2, 0.6)
    reports = stats_of_selection(page, pipeline, "osrt_sum,func_sum")
    rows = [row for row in reports["osrt_sum"] + reports["func_sum"] if row["timed_calls"]]
    shown = {row["name"]: row for row in table(page, "spans") if exact(row["calls"])}
    assert {name: (exact(row["calls"]), exact(row["total_ns"])) for name, row in shown.items()} == {
        row["name"]: (row["timed_calls"] + row["unfinished"], row["total_ns"]) for row in rows
    }
    kinds = {kind for row in shown.values() for kind in row["kind"].split(", ")}
    assert {"call", "chosen function"} <= kinds <= {"call", "idle call", "lock wait", "chosen function"}


def test_a_finding_leads_to_its_line_and_its_own_time_whatever_was_chosen_before(open_page, scenes):
    saved = scenes("shapes")
    page = open_page(saved, *SOURCES, fragment="#metric=cpu&stretch=0,1000")
    page.locator(".finding", has_text="save (").click()
    row = saved.row("wall_sum", "save")
    assert_panel_shows(page, row)
    assert row["self_ns"] > 300e6
    expect(page.locator(".callers button")).to_have_text(["shapes"])
    expect(page.locator("#tree .cursor")).to_contain_text("save")
    _, _, own = page.locator("#tree .cursor > span").evaluate_all(
        "cells => cells.slice(0, 3).map(cell => cell.title)"
    )
    assert exact(own) == row["self_ns"]

    read = "rows => rows.map(row => [row.cells[2].textContent, row.cells[1].title, row.cells[3].textContent])"
    listing = [
        (line, exact(own), text) for line, own, text in page.locator(".listing tbody tr").evaluate_all(read)
    ]
    lines = saved.stats("--report", "source", "--focus", "save", *SOURCES)["source"]
    assert listing == [(line["source"].split(":")[-1], line["self_ns"], line["text"]) for line in lines]
    line, _, text = max(listing, key=lambda line: line[1])
    assert row["source"].endswith(f":{line}") and "The longest line." in text


def test_self_has_one_meaning_above_a_python_library_too(open_page, scenes):
    page = open_page(scenes("ranges"), fragment="#metric=wall&function=nap")
    row = scenes("ranges").row("wall_sum", "nap")
    assert_panel_shows(page, row)
    in_tree = [exact(own) for _, name, _, own in page.evaluate(READ_TREE) if name == "nap"]
    assert in_tree == [row["self_ns"]] and row["self_ns"] > 40e6


def test_no_source_text_is_in_a_page_unless_it_is_asked_for(open_page, scenes):
    expect(open_page(scenes("shapes"), fragment="#function=save").locator(".listing")).to_have_count(0)


def test_a_cpu_finding_shows_its_time_after_wait_was_chosen(open_page, scenes):
    page = open_page(scenes("frames"))
    page.get_by_role("button", name="Wait", exact=True).first.click()
    page.locator(".finding", has_text=re.compile("between_frames.*used")).click()
    assert_panel_shows(page, scenes("frames").row("wall_sum", "between_frames"))
    expect(page.locator(".callers button")).to_have_text(["frames"])


def test_functions_of_one_name_in_two_programs_are_told_apart(open_page, scenes):
    saved = scenes("twins")
    page = open_page(saved)
    rows = [row for row in saved.reports["wall_sum"] if row["name"].startswith("work")]
    assert [row["module"] for row in rows] == ["twin", "page_scenes"]
    for index, row in enumerate(rows):
        page.locator(".finding", has_text="slept").nth(index).click()
        assert_panel_shows(page, row)
    for index, row in enumerate(rows):
        page.locator("#table button", has_text=re.compile("^work")).nth(index).click()
        assert_panel_shows(page, row)


def test_a_kernels_finding_leads_to_the_kernel_and_that_to_its_launch(open_page, ranks):
    page = open_page(ranks)
    page.locator(".finding", has_text="sharpen ran").click()
    expect(page.locator("#span-details .title")).to_have_text("sharpen")
    expect(page.locator("#span-details .facts")).to_contain_text(
        re.compile("^kernel.*GPU 0 stream 7 of rank 0")
    )
    expect(page.locator("#span-details .waker")).to_have_text(
        "Launched by blur (500) of rank 0, 7.00 µs earlier."
    )


@pytest.mark.parametrize("scene", ["faults", "frames"])
def test_a_frame_holds_all_of_its_time_and_only_what_ran_in_it(open_page, scenes, scene):
    saved = scenes(scene)
    page = open_page(saved)
    click_span(page, "render_frame")
    length = milliseconds(page.inner_text("#span-details .facts"))
    assert length == pytest.approx(saved.row("func_sum", "render_frame")["max_ns"] / 1e6, rel=0.01)
    # Samples stand for the time just before them, so neighbours may overlap a little.
    assert length <= milliseconds(page.inner_text("#flame-status")) < 1.2 * length
    rows = assert_selection_agrees(page, saved)
    assert "between_frames" not in rows
    assert rows.keys() & {"collect_garbage", "grow_pool", "(page faults)"}


def test_a_frame_that_waits_for_a_worker_shows_the_workers_time(open_page, scenes):
    page = open_page(scenes("jobs"))
    click_span(page, "render_frame")
    expect(page.locator("#selection-details .partners")).to_contain_text("for worker")
    assert milliseconds(page.inner_text("#flame-status").split("left out: idle")[1]) >= 149
    assert assert_selection_agrees(page, scenes("jobs"))["rebuild_tree"]["self_ns"] > 100e6


def test_a_recursion_counts_once_in_a_selection(open_page, scenes):
    saved = scenes("shapes")
    page = open_page(saved)
    click_span(page, "branch")
    start, end = map(float, re.findall(r"--(?:from|to) (\S+)", page.text_content("#selection-details code")))
    assert column(page, "inside_ns", "spans")["branch"] == round((end - start) * 1e9)
    assert column(page, "total_ns")["branch"] == saved.row("func_sum", "branch")["total_ns"]
    assert column(page, "calls")["branch"] == 31


def test_a_child_range_is_just_below_its_parent_and_a_mark_is_wide_and_outlasts_thinning(open_page, scenes):
    page = open_page(scenes("ranges"), "--max-spans", "30")
    expect(page.locator("#thinning")).to_contain_text("the longest 29 of")
    tops = {name: find_span(page, name)["y"] for name in ["prefetch", "foreign", "parent", "grandchild"]}
    page.press("#timeline", "ArrowUp")
    expect(page.locator("#span-details .title")).to_have_text("child")
    assert tops["grandchild"] - tops["parent"] == 2 * LANE_HEIGHT
    assert not any(tops["parent"] <= tops[name] <= tops["grandchild"] for name in ["prefetch", "foreign"])

    find_span(page, "checkpoint")
    is_wide_in_its_colour = """() => {
        const canvas = document.querySelector('#timeline');
        const [mark, all] = [document.querySelector('#timeline-cursor'), canvas].map(e => e.getBoundingClientRect());
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
        copy.drawImage(canvas, 0, 0);
        const { data } = copy.getImageData(0, mark.y + mark.height / 2 - all.y, all.width, 1);
        return data.filter((red, at) => at % 4 === 0 && `${[red, data[at + 1], data[at + 2]]}` === '15,118,110').length >= 7;
    }"""
    page.wait_for_function(is_wide_in_its_colour)


def test_the_holders_of_a_lock_take_no_room_from_the_calls(open_page, scenes):
    saved = scenes("crowd")
    calls = sum(row["timed_calls"] + row["unfinished"] for row in saved.reports["osrt_sum"])
    page = open_page(saved, "--max-spans", str(calls))
    expect(page.locator("#thinning")).to_be_hidden()
    drag_along_ruler(page, 0, 0.999)
    assert column(page, "calls", "spans")["usleep"] == saved.row("osrt_sum", "usleep")["calls"] == 24 * 8


@pytest.mark.parametrize("options", [("--thread", "work*"), ("--focus", "cam::*"), ("--from", "0.05")])
def test_a_filtered_page_says_so_at_its_top_and_agrees_with_stats(open_page, pipeline, options):
    page = open_page(pipeline, *options)
    expect(page.locator("#filters")).to_be_in_viewport()
    assert page.text_content("#filters code").replace("'", "") == " ".join(options)
    assert_same_rows(table(page), pipeline.stats(*options)["wall_sum"])
    drag_along_ruler(page, 0.1, 0.8)
    rows = stats_of_selection(page, pipeline, "wall_sum")["wall_sum"]
    # A sample that both the export and the selection cut is rounded twice.
    assert column(page, "total_ns") == pytest.approx({row["name"]: row["total_ns"] for row in rows}, abs=50)


def test_the_rulers_times_mean_the_same_to_stats_for_ranks_that_start_apart(open_page, ranks):
    page = open_page(ranks, fragment="#stretch=20000000,40000000")
    expect(page.locator("#selection-details code")).to_have_text(
        "jtrace stats 0.jtrace 1.jtrace --from 0.02 --to 0.04"
    )
    # One rank makes 20 steps in it and the other 10, each with 0.8 ms in a sample.
    assert assert_selection_agrees(page, ranks)["blur"]["total_ns"] == 30 * 800_000

    search_until(page, "rank 1", "#timeline-cursor")
    expect(page.locator("#span-details .facts")).to_contain_text("rank 1 · sharpen")
    for key in ["ArrowDown", "ArrowDown", "Enter"]:
        page.press("#timeline", key)
    expect(page.locator("#span-details .facts")).to_contain_text("900 µs, 30.0000 ms to 30.9000 ms")
    # The other rank has the same tid, so only this one's file will do.
    expect(page.locator("#selection-details code")).to_have_text(
        "jtrace stats 1.jtrace --thread 500 --from 0 --to 0.0009"
    )
    assert_selection_agrees(page, ranks)


def test_a_file_that_was_cut_has_its_open_calls_in_the_tree(open_page, tmp_path):
    file = tmp_path / "run.jtrace"
    with subprocess.Popen([JTRACE, "-q", "-o", file, "--", "cat"], stdin=subprocess.PIPE) as recording:
        # The copy is of a run that goes on, in which cat waits for input.
        def copy_with_a_wait():
            copy = tmp_path / "copy.jtrace"
            copy.write_bytes(file.read_bytes() if file.exists() else b"")
            report = subprocess.run(
                [JTRACE, "stats", copy, "--format", "json"], capture_output=True, check=False
            )
            if report.returncode == 0 and json.loads(report.stdout)["unfinished"]:
                return Saved(copy)
            return None

        deadline = time.monotonic() + 180
        while not (saved := copy_with_a_wait()):
            assert recording.poll() is None
            assert time.monotonic() < deadline, "the open call never reached the file"
            time.sleep(0.2)
    page = open_page(saved, fragment="#metric=wall")
    assert_tree_is(page, saved.stats("--report", "call_tree")["call_tree"])
    expect(
        page.locator("#flame .call", has_text=re.compile("read|splice|copy_file_range"))
    ).not_to_have_count(0)
