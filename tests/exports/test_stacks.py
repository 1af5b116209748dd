"""pprof and folded stacks, read by pprof and by inferno."""

import re
from collections import Counter
from xml.etree import ElementTree

import pytest
from support import BUILT, HOSTILE, printable, run

SVG = "{http://www.w3.org/2000/svg}"
INFERNO = "{http://github.com/jonhoo/inferno}"


def as_printed(totals):
    return Counter({printable(name): ns for name, ns in totals.items()})


def pprof_top(profile, kind):
    """Each function's own time, and its total time."""
    options = ["-top", "-unit=ns", "-nodefraction=0", "-nodecount=0", f"-sample_index={kind}"]
    done = run("go", "tool", "pprof", *options, profile)
    assert done.stderr == ""
    rows = re.findall(r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+% +(.*)$", done.stdout, re.MULTILINE)
    own = Counter({name: int(ns) for ns, _, name in rows})
    total = Counter({name: int(ns) for _, ns, name in rows})
    # The plus drops the zeros.
    return +own, +total


def test_pprof_gives_the_times_of_wall_sum(saved, tmp_path):
    profile = saved.export(tmp_path / "run.pprof")
    own, total = pprof_top(profile, "wall")
    assert own and own == as_printed(saved.totals("wall_sum", "self_ns"))
    assert total == as_printed(saved.totals("wall_sum"))
    for kind in ("cpu", "wait", "idle"):
        _, total = pprof_top(profile, kind)
        assert total == as_printed(saved.totals("wall_sum", f"{kind}_ns"))


def inferno_frames(folded):
    """Each frame's name, start and width."""
    drawing = ElementTree.fromstring(run(BUILT / "examples/inferno", input=folded).stdout)
    frames = []
    for group in drawing.iter(f"{SVG}g"):
        if (title := group.find(f"{SVG}title")) is not None:
            start, width = (int(group.find(f"{SVG}rect").get(INFERNO + size)) for size in "xw")
            frames.append((title.text.rpartition(" (")[0], start, width))
    return frames


@pytest.mark.parametrize("weight", ["wall", "cpu"])
def test_inferno_draws_the_times_of_wall_sum(saved, weight):
    folded = saved.folded("--weight", weight)
    drawn = Counter()
    reached = Counter()
    for name, start, width in sorted(inferno_frames(folded), key=lambda frame: (frame[1], -frame[2])):
        # A frame inside another of its name is recursion.
        drawn[name] += width if start >= reached[name] else 0
        reached[name] = max(reached[name], start + width)
    assert drawn.pop("all") == sum(int(line.rpartition(" ")[2]) for line in folded.splitlines())
    expected = as_printed(saved.totals("wall_sum", "total_ns" if weight == "wall" else "cpu_ns"))
    unescaped = {
        re.sub(r"\\x(3b|20|23)", lambda code: chr(int(code[1], 16)), name): ns for name, ns in drawn.items()
    }
    assert unescaped and unescaped == expected


def test_a_hostile_name_is_one_frame_of_one_line(hostile):
    lines = hostile.folded().splitlines()
    assert [line.count(";") for line in lines] == list(range(len(HOSTILE)))
    assert all(line.isprintable() for line in lines)
