"""What `--trace memory` costs and how true it is, beside heaptrack."""

import os
import statistics
from collections import Counter
from pathlib import Path

from .controls import ratios_to_controls
from .measure import JTRACE, ROOT, Command, best, build, jtrace, printed, report, row, run, run_weighed
from .real_programs import PYTHON, SQL, interval, percent

ROUNDS = int(os.environ.get("ROUNDS", "21"))
HEAPTRACK_ROUNDS = 3
TRACED = jtrace("-t", "memory")
SAVED = jtrace("-t", "memory", "-q", "--force", "-o", "memory.jtrace")
HEAPTRACK = ["heaptrack", "-o", "heap"]

NUMPY = """import numpy as np
frames, cache = [], {}
def remember(): frames.append(np.ones((300, 300)))
def look_up(key): cache[key % 60] = np.zeros(100_000)
for step in range(200): remember(), look_up(step), np.random.rand(100_000).sum()"""

GSTREAMER = """gst-launch-1.0 -q videotestsrc num-buffers=200 ! video/x-raw,format=I420,width=1280,height=720
! queue max-size-buffers=0 max-size-bytes=0 max-size-time=0 ! identity sleep-time=20000 ! fakesink"""


def slowdowns(prefix: Command, command: Command, rounds: int) -> list[float]:
    return ratios_to_controls(lambda: run(command).seconds, lambda: run([*prefix, *command]).seconds, rounds)


def memory_cost() -> None:
    """what -t memory adds to an allocation and to real programs"""
    program = build("allocations.c")
    loop = [program, "30000000"]
    times = best({"control": loop, "jtrace": [*TRACED, *loop]}, printed)
    peer_output = run([*HEAPTRACK, program, "3000000"]).stdout
    peer_ns = next(float(line) for line in peer_output.splitlines() if line[:1].isdigit())
    peer = peer_ns - times["control"]
    row("added to a malloc and free", times["jtrace"] - times["control"], "ns", 10, f"heaptrack {peer:.0f}")
    programs = {
        "sqlite3": ["sqlite3", ":memory:", SQL],
        "python3": ["/usr/bin/python3", "-c", PYTHON],
        "clang": ["clang++", "-std=c++17", "-O2", "-c", str(ROOT / "tests/programs/pipeline.cpp")],
    }
    for name, command in programs.items():
        own = slowdowns(TRACED, command, ROUNDS)
        usual = percent(statistics.median(slowdowns(jtrace(), command, ROUNDS)))
        peer = percent(statistics.median(slowdowns(HEAPTRACK, command, HEAPTRACK_ROUNDS)))
        beside = f"{interval(own)}; without -t memory {usual:.1f}, heaptrack {peer:.0f}"
        row(name, percent(statistics.median(own)), "%", min(5, peer / 10), beside)
    for pairs in (30_000_000, 3_000_000_000):
        result = run_weighed([*TRACED, program, str(pairs)])
        row(f"the collector's memory after {result.seconds:.0f} s of churn", result.peak_mb, "MB")


def peaks_by_heaptrack(command: Command) -> Counter[str]:
    """The bytes under each function at the peak."""
    run([*HEAPTRACK, *command])
    (recording,) = Path().glob("heap.*")
    run(["heaptrack_print", str(recording), "--flamegraph-cost-type", "peak", "-F", "heap-stacks.txt"])
    return totals(Path("heap-stacks.txt").read_text())


def totals(folded: str) -> Counter[str]:
    found: Counter[str] = Counter()
    for line in folded.splitlines():
        stack, _, size = line.rpartition(" ")
        for function in {frame.partition(" (")[0] for frame in stack.split(";")}:
            found[function] += int(size)
    return found


def memory_truth() -> None:
    """how often the stated error of -t memory holds, and whether its holders are heaptrack's"""
    program = build(str(ROOT / "tests/programs/keepers.cpp"))
    are_within = []
    for _ in range(10 * ROUNDS):
        truth = dict(line.split() for line in run([*SAVED, program, "kinds"]).stdout.splitlines())
        for entry in report("memory.jtrace", "memory_sum"):
            if entry["caller"] in truth and entry["error_pct"] > 2:
                error = abs(entry["live_bytes"] - int(truth[entry["caller"]]))
                are_within.append(error <= entry["live_bytes"] * entry["error_pct"] / 100)
    outside = 100 * are_within.count(False) / len(are_within)
    row("estimates outside their stated error", outside, "%", 5, f"of {len(are_within)}")

    # A line break in an argument spoils heaptrack's file, which then has wrong stacks.
    Path("arrays.py").write_text(NUMPY)
    programs = {
        "GStreamer": GSTREAMER.split(),
        "sqlite3": ["sqlite3", ":memory:", SQL.replace("\n", " ")],
        "numpy": ["/usr/bin/python3", "arrays.py"],
    }
    for name, command in programs.items():
        theirs = peaks_by_heaptrack(command)
        run([*SAVED, *command])
        export = [JTRACE, "export", "memory.jtrace", "--format", "folded", "--weight", "peak", "--all-frames"]
        ours = totals(run([*export, "-o", "-"]).stdout)
        # Only heaptrack's native names can be compared, and it calls all stripped code by one.
        most = max(theirs.values())
        holders = [function for function, size in theirs.items() if size > most / 10 and function in ours]
        worst = max(holders, key=lambda function: abs(ours[function] - theirs[function]))
        difference = 100 * abs(ours[worst] - theirs[worst]) / most
        beside = (
            f"{len(holders)} functions; {worst}: {ours[worst] / 1e6:.1f} and {theirs[worst] / 1e6:.1f} MB"
        )
        row(f"{name}: largest difference, of the peak", difference, "%", beside=beside)
