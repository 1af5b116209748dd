"""The HTML page, driven in headless Chromium with the network off."""

import re
import shutil
from collections import Counter

import pytest
from playwright.sync_api import expect, sync_playwright
from support import HOSTILE, ROOT, Saved, build, jtrace, printable

LABEL_WIDTH, RULER_HEIGHT = 160, 24


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert program, "no Chromium; run scripts/setup"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser, tmp_path):
    """Fails the test on anything in the console, and on any request but that for the file."""
    trouble, pages = [], []

    def opened(saved, *options, **settings):
        address = saved.export(tmp_path / "run.html", *options).as_uri()
        page = browser.new_page(offline=True, **settings)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url == address or trouble.append(request.url))
        page.goto(address)
        if settings.get("java_script_enabled", True):
            expect(page.locator("#table th").first).to_be_attached()
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert trouble == []


def frame(page, name):
    return page.locator(f'.frame[aria-label^="{name},"]')


def column(page, title):
    """Exact values, by the first cell of each row."""
    index = page.locator("#table th").all_text_contents().index(title)
    rows = page.evaluate(
        "[...document.querySelectorAll('#table tbody tr')].map(row => [...row.cells].map(cell => cell.title || cell.textContent))"
    )
    return [(row[0], int(re.sub(r",| ns", "", row[index]))) for row in rows]


def test_totals_equal_those_of_stats(open_page, saved):
    page = open_page(saved)
    for report, title, key in [
        ("wall_sum", "Total", "total_ns"),
        ("wall_sum", "Self", "self_ns"),
        ("wall_sum", "Wait", "wait_ns"),
        ("osrt_sum", "Total Time", "total_ns"),
    ]:
        page.locator(f"#tabs [name={report}]").click()
        expected = {printable(name): ns for name, ns in saved.totals(report, key).items()}
        assert +Counter(dict(column(page, title))) == expected
    expect(page.locator(".finding")).to_have_count(len(saved.reports["findings"]))


def test_search_marks_frames_and_filters_tables(open_page, pipeline):
    page = open_page(pipeline)
    page.keyboard.press("/")
    page.keyboard.type("BUS_settle")
    expect(page.locator(".frame.match")).to_have_count(2)
    ((name, ns),) = column(page, "Total")
    assert name == "cam::bus_settle"
    share = float(re.search(r"matches: .*\((.*)%\)", page.inner_text("#flame-status"))[1])
    idle = sum(
        row["idle_ns"]
        for row in pipeline.stats("--report", "call_tree")["call_tree"]
        if len(row["path"]) == 1
    )
    assert share == pytest.approx(
        100 * ns / (pipeline.totals("wall_sum", "self_ns").total() - idle), abs=0.06
    )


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
    for level, name in enumerate(["all", "usleep", "cam::bus_settle", "cam::i2c_xfer"], 1):
        expect(frame(page, name)).to_have_attribute("aria-level", str(level))


def test_a_finding_leads_to_its_callers_and_the_tree_opens_by_keyboard(open_page, pipeline):
    page = open_page(pipeline)
    page.locator(".finding", has_text=re.compile("bus_settle.*slept")).press("Enter")
    expect(page.locator(".callers button")).to_have_text(["cam::i2c_xfer"])
    for _ in range(2):
        page.locator(".callers button").press("Enter")
    expect(page.locator(".callers button")).to_have_text(["cam::set_exposure", "cam::set_focus"])
    rows = page.locator("#tree .tree-row")
    opened = rows.count()
    page.press("#tree", "ArrowLeft")
    assert rows.count() < opened
    page.press("#tree", "ArrowRight")
    assert rows.count() == opened


def test_tables_sort_both_ways(open_page, pipeline):
    page = open_page(pipeline)
    page.click("#tabs [name=osrt_sum]")
    page.get_by_role("button", name="Num Calls").click()
    expected = sorted(row["calls"] for row in pipeline.reports["osrt_sum"])
    assert [calls for _, calls in column(page, "Num Calls")] == expected[::-1]
    page.keyboard.press("Enter")
    assert [calls for _, calls in column(page, "Num Calls")] == expected


def test_the_timeline_zooms_and_pans(open_page, hostile):
    page = open_page(hostile)
    expect(page.locator("#window")).to_have_text("100 ms from 0 ms")
    page.press("#timeline", "w")
    expect(page.locator("#window")).to_have_text("50.0 ms from 25.0 ms")
    box = page.locator("#timeline").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 5, box["y"] + 80)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 5 - (box["width"] - LABEL_WIDTH) / 5, box["y"] + 80)
    page.mouse.up()
    expect(page.locator("#window")).to_have_text("50.0 ms from 35.0 ms")
    page.keyboard.down("Control")
    page.mouse.wheel(0, 40)
    expect(page.locator("#window")).to_contain_text("74.4 ms")


def test_selecting_a_span_filters_the_rest(open_page, hostile):
    page = open_page(hostile)
    page.locator("#timeline").scroll_into_view_if_needed()
    box = page.locator("#timeline").bounding_box()
    # The third step's range, in the first lane of the first thread. One sample of 0.8 ms is inside it.
    x = LABEL_WIDTH + (box["width"] - LABEL_WIDTH) * 0.0245
    page.click("#timeline", position={"x": x, "y": RULER_HEIGHT + 22 + 22 + 8})
    expect(page.locator("#selection")).to_contain_text("=cmd() on")
    assert dict(column(page, "Total")) == dict.fromkeys(HOSTILE[:3], 800_000)
    expect(page.locator(".frame")).to_have_count(4)
    expect(page.locator("#tree .tree-row")).to_have_count(3)
    page.click("#tabs [name=spans]")
    assert ("cudaLaunchKernel", 5000) in column(page, "Time Inside")

    page.press("#timeline", "ArrowRight")
    page.press("#timeline", "Enter")
    expect(page.locator(".frame")).to_have_count(5)
    page.keyboard.press("Escape")
    expect(page.locator(".frame")).to_have_count(1 + len(HOSTILE))


def test_hostile_names_are_shown_as_text(open_page, hostile):
    page = open_page(hostile)
    for tab in page.locator("#tabs button").all():
        tab.click()
    frame(page, "=cmd()").hover()
    expect(page.locator("#tooltip .title")).to_have_text("=cmd()")
    assert page.locator(".frame").all_text_contents() == ["all", *map(printable, HOSTILE)]
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_a_thinned_page_says_so_and_keeps_its_totals(open_page, pipeline):
    page = open_page(pipeline, "--max-spans", "500")
    expect(page.locator("#thinning")).to_contain_text("thinned to the longest 500 of")
    page.click("#tabs [name=osrt_sum]")
    assert dict(column(page, "Num Calls")) == pipeline.totals("osrt_sum", "calls")


def test_a_file_of_limited_size_keeps_its_totals_and_says_what_it_lacks(open_page, tmp_path):
    program, file = build(ROOT / "tests/programs/deeds.c", tmp_path), tmp_path / "run.jtrace"
    jtrace("-q", "-o", file, "--max-size", "1M", "--", program, "loop", "2000000")
    saved = Saved(file)
    page = open_page(saved)
    expect(page.locator("#warnings")).to_contain_text("--max-size dropped")
    assert dict(column(page, "Total")) == saved.totals("wall_sum")
    assert "that --max-size kept" in jtrace("export", file, "--format", "perfetto").stderr


def test_the_theme_follows_the_system_and_the_button(open_page, hostile):
    page = open_page(hostile, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 22)")
    page.press("#theme", "Enter")
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")


def test_without_scripts_the_summary_is_there_as_text(open_page, pipeline):
    expect(open_page(pipeline, java_script_enabled=False).get_by_text("isp::gamma_correct")).to_be_visible()


def test_a_run_without_samples_says_why_it_has_no_flame_graph(open_page, tmp_path):
    jtrace("-q", "--sample", "off", "-o", tmp_path / "run.jtrace", "--", "true")
    expect(open_page(Saved(tmp_path / "run.jtrace")).locator("#flame")).to_contain_text("--sample off")
