"""Reads the page as a user would, and compares it with `jtrace stats`."""

import json
import re
import shlex
from collections import defaultdict
from decimal import ROUND_HALF_UP, Decimal

from playwright.sync_api import expect
from support import IN_NO_SAMPLE, ROOT, jtrace, printable

expect.set_options(timeout=30_000)

WIDTHS = [390, 900, 1400]
# The timeline's measures in pixels, as in libs/export/page.
LABEL_WIDTH = 160
RULER_HEIGHT = 24
HEADING_HEIGHT = 22
LANE_HEIGHT = 17

# Each row of the table that is shown, with the exact value of each cell by its column's key.
READ_TABLE = """(() => {
    document.querySelector('#table-notes button')?.click();
    const keys = [...document.querySelectorAll('#table th')].map(heading => heading.dataset.key);
    return [...document.querySelectorAll('#table tbody tr')].map(row =>
        Object.fromEntries([...row.cells].map((cell, index) => [keys[index], cell.title || cell.textContent])));
})()"""
# Without the traced calls, which the tree of `stats` does not have.
READ_TREE = """[...document.querySelectorAll('#tree .tree-row:not(:has(.call))')].map(row =>
    [Number(row.ariaLevel), ...[...row.children].slice(0, 3).map(cell => cell.title)])"""
READ_FIGURES = """Object.fromEntries([...document.querySelectorAll('#panel .figures div')].map(figure =>
    [figure.firstChild.textContent, figure.lastChild.title]))"""
AXE = ROOT / "target/node/node_modules/axe-core/axe.min.js"
SERIOUS_FAULTS = """async () => (await axe.run({resultTypes: ['violations']})).violations
    .filter(fault => ['serious', 'critical'].includes(fault.impact))
    .map(fault => `${fault.id}: ${fault.nodes[0].html} ${fault.nodes[0].failureSummary}`)"""
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
FIGURE_KEYS = {"Total": "total_ns", "Self": "self_ns", "CPU": "cpu_ns", "Wait": "wait_ns", "Idle": "idle_ns"}


def exact(text):
    """The number in a title such as `1,234 ns`."""
    return int(re.sub(r",| ns| B", "", text) or 0)


def milliseconds(text):
    """The first time in a text."""
    number, unit = re.search(r"([\d.]+) (s|ms|µs|ns)\b", text).groups()
    return float(number) * {"s": 1e3, "ms": 1, "µs": 1e-3, "ns": 1e-6}[unit]


def frame(page, name):
    return page.locator(f'#flame .frame[aria-label^="{name},"]')


def table(page, name=None):
    if name:
        page.locator(f"#tabs [name={name}]").dispatch_event("click")
    return page.evaluate(READ_TABLE)


def column(page, key, name=None):
    """Exact values, by each row's name."""
    return {row["name"]: exact(row[key]) for row in table(page, name)}


def search_until(page, text, selector):
    """Steps through the matches of a search until an element is there and in view."""
    page.fill("#search", text)
    is_in_view = """selector => {
        const box = document.querySelector(selector)?.getBoundingClientRect();
        return box?.height > 0 && box.top >= 0 && box.bottom <= innerHeight;
    }"""
    for _ in range(40):
        page.press("#search", "Enter")
        if page.evaluate(is_in_view, selector):
            return
    raise AssertionError(f"no match of {text} led to {selector}")


def find_span(page, text):
    """Puts the timeline's cursor on the longest span with a name, and returns where that is on the screen."""
    page.fill("#search", text)
    for _ in range(40):
        page.press("#search", "Enter")
        if text in page.inner_text("#span-details").split("\nin ")[0]:
            page.fill("#search", "")
            return page.locator("#timeline-cursor").bounding_box()
    raise AssertionError(f"no span of {text}")


def click_span(page, text):
    box = find_span(page, text)
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator("#selection")).to_be_visible()


def drag_along_ruler(page, first_share, last_share):
    page.locator("#timeline-section").evaluate("section => section.scrollIntoView()")
    box = page.locator("#timeline").bounding_box()
    left = box["x"] + LABEL_WIDTH
    width = box["width"] - LABEL_WIDTH
    y = box["y"] + RULER_HEIGHT / 2
    page.mouse.move(left + width * first_share, y)
    page.mouse.down()
    page.mouse.move(left + width * last_share, y)
    page.mouse.up()


def stats_by(command, saved, reports):
    """Runs a command that the page gave."""
    words = [*shlex.split(command)[1:], "--format", "json", "--report", reports]
    return json.loads(jtrace(*words, cwd=saved.files[0].parent).stdout)


def stats_of_selection(page, saved, reports):
    return stats_by(page.text_content("#selection-details code"), saved, reports)


def as_shown(value, key):
    """What a cell's title or text must be."""
    if value is None:
        return "–"
    if isinstance(value, str | list):
        return printable(value if isinstance(value, str) else "; ".join(value))
    if re.search(r"(^|_)(pid|tid|rank)$", key):
        return str(value)
    tenths = Decimal(str(value)).quantize(Decimal("0.1"), ROUND_HALF_UP)
    return f"{tenths:,}".removesuffix(".0") + (" ns" if key.endswith("_ns") else "")


def assert_same_rows(shown, rows, is_in_order=True):
    assert shown
    expected = [{key: as_shown(row[key], key) for key in shown[0]} for row in rows]
    if is_in_order:
        assert shown == expected
    else:
        assert sorted(shown, key=json.dumps) == sorted(expected, key=json.dumps)


def assert_tree_is(page, rows):
    """Under the metric Wall. Functions of two modules may have one name, so a path may have several rows."""
    expected = defaultdict(list)
    for row in rows:
        expected[tuple(map(printable, row["path"]))].append(row)
    # For a Python library's time, the page's Self goes by `wall_sum` and not by `call_tree`.
    has_python = any("<module>" in path for path in expected)
    path = []
    roots = set()
    for level, name, total, own in page.evaluate(READ_TREE):
        path[level - 1 :] = [name]
        roots.add((path[0],))
        fits = [
            row
            for row in expected[tuple(path)]
            if row["total_ns"] == exact(total) and (has_python or row["self_ns"] == exact(own))
        ]
        assert fits or name in IN_NO_SAMPLE, path
    assert roots and roots >= {path for path in expected if len(path) == 1}


def assert_selection_agrees(page, saved):
    """The table of functions and the call tree. Returns the functions' rows by name."""
    reports = stats_of_selection(page, saved, "wall_sum,call_tree")
    page.fill("#search", "")
    assert_same_rows(table(page, "wall_sum"), reports["wall_sum"], is_in_order=False)
    metric = page.inner_text("#metrics [aria-pressed=true]")
    page.locator("#metrics button", has_text="Wall").dispatch_event("click")
    assert_tree_is(page, reports["call_tree"])
    page.locator("#metrics button", has_text=metric).dispatch_event("click")
    return {row["name"]: row for row in reports["wall_sum"]}


def assert_panel_shows(page, row):
    """A row of `wall_sum`."""
    expect(page.locator("#panel .title")).to_have_text(row["name"])
    expect(page.locator("#panel .place")).to_have_text(f"{row['source']} · {row['module']}")
    figures = {FIGURE_KEYS[name]: exact(title) for name, title in page.evaluate(READ_FIGURES).items()}
    assert figures == {key: row[key] for key in FIGURE_KEYS.values()}


def assert_is_accessible(page):
    assert page.evaluate(OVERFLOW) == 0
    page.evaluate(AXE.read_text())
    assert page.evaluate(SERIOUS_FAULTS) == []
