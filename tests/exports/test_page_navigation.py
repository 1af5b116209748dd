"""Search, links between views, the address, small screens and accessibility."""

import re

import pytest
from page_reading import (
    OVERFLOW,
    WIDTHS,
    assert_is_accessible,
    assert_selection_agrees,
    click_span,
    column,
    frame,
    search_until,
    table,
)
from playwright.sync_api import expect
from support import HERE, Saved, made_up


def test_enter_steps_through_the_matches_in_every_view(open_page, scenes):
    page = open_page(scenes("frames"))
    page.fill("#search", "render_frame")
    page.press("#search", "Enter")
    count = int(page.inner_text("#search-status").removeprefix("1 of "))
    sections = set()
    for _ in range(count):
        page.keyboard.press("Enter")
        page.keyboard.press("Escape")
        expect(page.locator("section:focus, section :focus")).to_be_in_viewport()
        sections.add(page.evaluate("document.activeElement.closest('section').id"))
        page.keyboard.press("/")
    assert sections >= {f"{view}-section" for view in ["flame", "timeline", "loops", "tree", "tables"]}
    page.keyboard.press("Shift+Enter")
    expect(page.locator("#search-status")).to_have_text(f"{count} of {count}")


def test_typing_does_not_scroll(open_page, pipeline):
    page = open_page(pipeline)
    for view in ["Timeline", "Tables"]:
        page.locator("nav a", has_text=view).click()
        before = page.evaluate("scrollY")
        page.keyboard.press("/")
        page.keyboard.type("bus_settle")
        assert page.evaluate("scrollY") == before > 0


def test_a_process_is_found_by_its_command_pid_or_tid_and_has_one_track_across_exec(open_page, scenes):
    saved = scenes("build")
    page = open_page(saved)
    (row,) = [row for row in saved.reports["thread_sum"] if row["command"].endswith("unit37.c")]
    for text in ["unit37.c", f"pid {row['pid']}"]:
        search_until(page, text, "#timeline-cursor")
        expect(page.locator("#span-details .facts")).to_contain_text(
            re.compile(f"pid {row['pid']} .* 1 track$")
        )
        expect(page.locator("#span-details .command")).to_have_text([row["command"]])
    box = page.locator("#timeline-cursor").bounding_box()
    page.mouse.click(box["x"] + 300, box["y"] + 5)
    selected = assert_selection_agrees(page, saved)
    assert selected["work"]["total_ns"] < saved.row("wall_sum", "work")["total_ns"]
    threads = page.locator("#figures div", has_text="Threads").locator("dd")
    expect(threads).to_have_text(str(len({row["tid"] for row in saved.reports["thread_sum"]})))


def test_a_thread_is_found_by_name_or_tid_and_its_row_leads_to_its_track(open_page, scenes):
    saved = scenes("crowd")
    page = open_page(saved)
    for name, key in [("pool-21", "name"), ("pool-3", "tid")]:
        row = saved.row("thread_sum", name)
        page.locator("nav a", has_text="Timeline").click()
        search_until(page, str(row[key]), "#timeline-cursor")
        expect(page.locator("#span-details .title")).to_have_text(f"{name} ({row['tid']})")
    page.fill("#search", "")
    page.click("#tabs [name=thread_sum]")
    page.click("#table th[data-key=name] button")
    assert [row["name"] for row in table(page)][1:] == [f"pool-{index}" for index in range(24)]
    page.locator("#table button", has_text="pool-17").click()
    expect(page.locator("#timeline-cursor")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator("#selection")).to_contain_text("pool-17")


def test_narrow_frames_share_a_box_that_zooms(open_page, scenes):
    page = open_page(scenes("shapes"), width=390, fragment="#inverted=true")
    widths = "frames => frames.reduce((sum, frame) => sum + parseFloat(frame.style.width), 0)"
    assert page.locator("#flame [aria-level='2']").evaluate_all(widths) > 99
    rest = page.locator("#flame .rest[aria-level='2']")
    expect(rest).to_have_attribute("aria-label", re.compile(r"^\d+ smaller functions"))
    before = frame(page, "all").locator("..").locator("[aria-label^=small_]").count()
    rest.click()
    assert page.locator("#flame [aria-label^=small_]").count() > before
    # Another function of the scene may be among them.
    assert page.locator("#flame .frame:not(.rest)[aria-level='3']").count() >= 20


@pytest.mark.parametrize("width", WIDTHS)
def test_a_deep_row_is_opened_scrolled_to_indented_and_readable(open_page, scenes, width):
    page = open_page(scenes("shapes"), width=width)
    search_until(page, "at_the_bottom", "#tree .cursor.match")
    row = page.locator("#tree .cursor")
    assert int(row.get_attribute("aria-level")) > 60
    expect(row).to_be_in_viewport(ratio=1)
    assert row.locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
    indent = "row => row.querySelector('.twisty').getBoundingClientRect().x"
    assert row.evaluate(indent) > row.locator("xpath=preceding-sibling::*[1]").evaluate(indent)


def test_the_focus_follows_a_finding_and_back_returns(open_page, scenes):
    page = open_page(scenes("shapes"))
    page.locator(".finding", has_text="save (").press("Enter")
    expect(page.locator("#tree")).to_be_focused()
    expect(page.locator("#panel .title")).to_be_in_viewport()
    page.press(".callers button", "Enter")
    expect(page.locator("#panel .title")).to_have_text("shapes")
    page.go_back()
    expect(page.locator("#panel .title")).to_have_text("save")
    page.go_back()
    expect(page.locator("#command")).to_be_in_viewport()


def test_a_link_names_a_view_and_a_wrong_one_does_no_harm(open_page, scenes):
    page = open_page(scenes("frames"))
    page.click("#inverted")
    click_span(page, "render_frame")
    page.locator("#tabs [name=spans]").click()
    page.locator("nav a", has_text="Timeline").click()
    again = open_page(scenes("frames"), fragment="#" + page.evaluate("location.href").split("#")[1])
    expect(again.locator("#timeline")).to_be_in_viewport()
    for part in ["#flame-status", "#window", "#span-details", "#selection-details", "#tree", "#table"]:
        assert again.text_content(part) == page.text_content(part)
    wrong = (
        "#view=<x>&span=99999&row=999&loop=0&round=999&tracks=77,-1&stretch=9,1&zoom=-99,x&shown=1,2&table=%"
    )
    assert column(open_page(scenes("frames"), fragment=wrong), "total_ns")["render_frame"] > 0


def test_a_frames_numbers_are_in_sight_by_touch_and_by_keyboard(open_page, scenes):
    page = open_page(scenes("shapes"), width=390, has_touch=True, fragment="#view=flame")
    frame(page, "save").tap()
    expect(page.locator("#flame-details")).to_contain_text(re.compile(r"^save.*%.*Self"))
    expect(page.locator("#flame-details")).to_be_in_viewport(ratio=1)
    page.press("#flame", "ArrowUp")
    expect(page.locator("#flame-details .title")).to_have_text("shapes")


def test_a_long_name_leaves_room_on_a_phone(open_page, tmp_path):
    name = "std::vector<" + "std::pair<int, float>, " * 120 + ">::grow"
    page = open_page(Saved(made_up(tmp_path / "run.jtrace", kernel_ns=600_000, names=[name])), width=390)
    page.locator(".finding", has_text="all kernel time").click()
    page.keyboard.press("Enter")
    heights = "parts => Math.max(...parts.map(part => part.offsetHeight))"
    assert (
        page.locator("nav, header, .finding, .details, #panel .title, .caption").evaluate_all(heights) < 400
    )
    assert page.evaluate(OVERFLOW) == 0


@pytest.mark.parametrize("width, theme", [(390, "light"), (900, "dark"), (1400, "light")])
def test_no_view_overflows_or_has_a_serious_fault_of_accessibility(open_page, scenes, width, theme):
    page = open_page(scenes("frames"), "--source-dir", HERE, "--from", "1ms", width=width, color_scheme=theme)
    page.press(".rounds >> nth=0", "Enter")
    page.locator(".chart .busiest button", has_text="collect_garbage").click()
    page.fill("#search", "garbage")
    expect(page.locator(".listing")).to_be_visible()
    assert_is_accessible(page)
