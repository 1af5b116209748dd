"""The HTML page's controls, driven in headless Chromium with the network off."""

import re

import pytest
from page_reading import HEADING_HEIGHT, LABEL_WIDTH, LANE_HEIGHT, RULER_HEIGHT, column, frame
from playwright.sync_api import expect
from support import HOSTILE, ROOT, build, jtrace, printable, record


def test_search_marks_frames_and_filters_tables(open_page, pipeline):
    page = open_page(pipeline)
    page.keyboard.press("/")
    page.keyboard.type("BUS_settle")
    expect(page.locator(".frame.match")).to_have_count(2)
    ((name, ns),) = column(page, "total_ns").items()
    assert name == "cam::bus_settle"
    share = float(re.search(r"matches: .*\((.*)%\)", page.inner_text("#flame-status"))[1])
    tree = pipeline.stats("--report", "call_tree")["call_tree"]
    idle = sum(row["idle_ns"] for row in tree if len(row["path"]) == 1)
    busy = sum(row["self_ns"] for row in pipeline.reports["wall_sum"]) - idle
    assert share == pytest.approx(100 * ns / busy, abs=0.06)


def test_the_flame_graph_zooms_inverts_and_changes_its_metric(open_page, pipeline):
    page = open_page(pipeline)
    whole = frame(page, "all").bounding_box()["width"]
    assert frame(page, "cam::grab").bounding_box()["width"] < whole / 2
    frame(page, "cam::grab").click()
    assert frame(page, "cam::grab").bounding_box()["width"] == whole
    expect(frame(page, "isp::process_frame")).to_have_count(0)
    assert set(page.locator(".callees button").all_text_contents()) >= {"cam::set_exposure", "cam::set_focus"}
    page.keyboard.press("0")
    expect(frame(page, "isp::process_frame")).to_have_count(1)
    page.get_by_role("button", name="Wait", exact=True).first.click()
    expect(frame(page, "isp::gamma_correct")).to_have_count(0)
    page.click("#inverted")
    for level, name in enumerate(["all", "cam::bus_settle", "cam::i2c_xfer"], 1):
        expect(frame(page, name)).to_have_attribute("aria-level", str(level))


def test_a_frame_leads_to_its_callers_and_the_tree_opens_by_keyboard(open_page, pipeline):
    page = open_page(pipeline)
    frame(page, "cam::bus_settle").first.dispatch_event("click")
    page.press("#flame-details button", "Enter")
    expect(page.locator(".callers button")).to_have_text(["cam::i2c_xfer"])
    for _ in range(2):
        page.locator(".callers button").press("Enter")
    expect(page.locator(".callers button")).to_have_text(["cam::set_exposure", "cam::set_focus"])
    rows = page.locator("#tree .tree-row")
    opened = rows.count()
    page.press("#tree", "ArrowUp")
    page.press("#tree", "ArrowLeft")
    assert rows.count() < opened
    page.press("#tree", "ArrowRight")
    assert rows.count() == opened


def test_tables_sort_both_ways(open_page, pipeline):
    page = open_page(pipeline)
    page.click("#tabs [name=osrt_sum]")
    page.get_by_role("button", name="Num Calls").click()
    expected = sorted(row["calls"] for row in pipeline.reports["osrt_sum"])
    assert list(column(page, "calls").values()) == expected[::-1]
    page.keyboard.press("Enter")
    assert list(column(page, "calls").values()) == expected


def test_the_timeline_zooms_and_pans(open_page, hostile):
    page = open_page(hostile)
    expect(page.locator("#window")).to_have_text("100 ms from 0 µs")
    page.locator("#timeline-section").evaluate("section => section.scrollIntoView()")
    page.press("#timeline", "w")
    expect(page.locator("#window")).to_have_text("50.0 ms from 25.00 ms")
    box = page.locator("#timeline").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 5, box["y"] + 80)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 5 - (box["width"] - LABEL_WIDTH) / 5, box["y"] + 80)
    page.mouse.up()
    expect(page.locator("#window")).to_have_text("50.0 ms from 35.00 ms")
    page.keyboard.down("Control")
    page.mouse.wheel(0, 40)
    expect(page.locator("#window")).to_contain_text("74.4 ms")


def test_selecting_a_span_filters_the_rest(open_page, hostile):
    page = open_page(hostile)
    page.locator("#timeline").scroll_into_view_if_needed()
    box = page.locator("#timeline").bounding_box()
    # The third step's range, in the first lane of the first thread. One sample of 0.8 ms is inside it.
    x = LABEL_WIDTH + (box["width"] - LABEL_WIDTH) * 0.0245
    above_lanes = 24
    y = RULER_HEIGHT + HEADING_HEIGHT + above_lanes + LANE_HEIGHT // 2
    page.click("#timeline", position={"x": x, "y": y})
    expect(page.locator("#span-details .title")).to_have_text("=cmd()")
    assert column(page, "total_ns") == {**dict.fromkeys(HOSTILE[:3], 800_000), "(unexplained)": 100_000}
    expect(page.locator(".frame")).to_have_count(5)
    expect(page.locator("#tree .tree-row")).to_have_count(4)
    assert column(page, "inside_ns", "spans")["cudaLaunchKernel"] == 5000

    page.press("#timeline", "ArrowRight")
    page.press("#timeline", "Enter")
    expect(page.locator(".frame")).to_have_count(6)
    page.keyboard.press("Escape")
    expect(page.locator(".frame")).to_have_count(3 + len(HOSTILE))


def test_hostile_names_are_shown_as_text(open_page, hostile):
    page = open_page(hostile)
    for tab in page.locator("#tabs button").all():
        tab.click()
    frame(page, "=cmd()").hover()
    expect(page.locator("#tooltip .title")).to_have_text("=cmd()")
    assert set(page.locator(".frame").all_text_contents()) >= set(map(printable, HOSTILE))
    for name in HOSTILE:
        page.fill("#search", printable(name))
        for _ in range(4):
            page.press("#search", "Enter")
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_a_thinned_page_says_so_and_keeps_its_totals(open_page, pipeline):
    page = open_page(pipeline, "--max-spans", "500")
    expect(page.locator("#thinning")).to_contain_text("thinned to the longest 500 of")
    assert column(page, "calls", "osrt_sum") == pipeline.totals("osrt_sum", "calls")


def test_a_file_of_limited_size_keeps_its_totals_and_says_what_it_lacks(open_page, tmp_path):
    program = build(ROOT / "tests/programs/deeds.c", tmp_path)
    file = tmp_path / "run.jtrace"
    saved = record(file, [program, "loop", "2000000"], ["--max-size", "1M"])
    page = open_page(saved)
    expect(page.locator("#warnings")).to_contain_text("--max-size dropped")
    assert column(page, "total_ns") == {row["name"]: row["total_ns"] for row in saved.reports["wall_sum"]}
    assert "that --max-size kept" in jtrace("export", file, "--format", "perfetto").stderr


def test_the_theme_follows_the_system_and_then_the_button_even_after_a_reload(open_page, hostile):
    page = open_page(hostile, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 22)")
    page.press("#theme", "Enter")
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")


def test_without_scripts_the_summary_is_there_as_text(open_page, pipeline):
    expect(open_page(pipeline, java_script_enabled=False).get_by_text("isp::gamma_correct")).to_be_visible()


def test_a_run_without_samples_says_why_it_has_no_flame_graph(open_page, tmp_path):
    saved = record(tmp_path / "run.jtrace", ["true"], ["--sample", "off"])
    expect(open_page(saved).locator("#flame")).to_contain_text("--sample off")
