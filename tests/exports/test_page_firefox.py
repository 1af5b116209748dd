"""The page's main paths in Firefox."""

import json
from collections import namedtuple

from page_reading import (
    FIGURE_KEYS,
    OVERFLOW,
    READ_FIGURES,
    READ_TABLE,
    WIDTHS,
    assert_same_rows,
    exact,
    stats_by,
)
from support import HERE, ROOT, find_browser, run

# What the `read` steps of `main_paths` give, in their order.
Readings = namedtuple("Readings", "whole late figures wait command selected overflow")


def text_of(selector):
    return f"document.querySelector('{selector}').textContent"


def main_paths(address, width):
    """From the tables through a late round to its waker and a function, by search to a span, and back."""
    return [
        ["open", address, width],
        ["read", READ_TABLE],
        ["click", ".rounds"],
        ["press", "Enter"],
        ["read", text_of(".chart .details:not(:empty)")],
        ["click", "#flame [aria-label^=rebuild_tree]"],
        ["click", "#flame-details button"],
        ["read", READ_FIGURES],
        ["press", "Escape"],
        ["press", "/"],
        ["type", "sem_wait"],
        ["run", "document.querySelector('#timeline-section').scrollIntoView()"],
        ["press", "Enter"],
        ["click", "#timeline-cursor"],
        ["read", text_of("#span-details")],
        ["read", text_of("#selection-details code")],
        ["run", "const box = document.querySelector('#search'); box.value = ''; box.oninput()"],
        ["read", READ_TABLE],
        ["read", OVERFLOW],
        ["run", "history.back()"],
        ["until", "document.querySelector('#selection').hidden"],
    ]


def test_the_main_paths_work_at_each_width_and_agree_with_stats(address_of, scenes):
    firefox = find_browser("firefox-esr", "firefox")
    saved = scenes("jobs")
    steps = [step for width in WIDTHS for step in main_paths(address_of(saved), width)]
    done = run("node", HERE / "firefox.mjs", ROOT / "target/node", firefox, input=json.dumps(steps))
    readings = json.loads(done.stdout)
    count = len(Readings._fields)
    assert len(readings) == count * len(WIDTHS)
    for first in range(0, len(readings), count):
        seen = Readings(*readings[first : first + count])
        assert_same_rows(seen.whole, saved.reports["wall_sum"])
        assert "was late" in seen.late and "rebuild_tree" in seen.late
        assert seen.figures.keys() == FIGURE_KEYS.keys() and exact(seen.figures["Self"]) > 100e6
        assert "woken by worker" in seen.wait
        selected = stats_by(seen.command, saved, "wall_sum")["wall_sum"]
        assert_same_rows(seen.selected, selected, is_in_order=False)
        assert seen.overflow == 0
