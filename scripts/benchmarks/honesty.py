"""Whether what jtrace says of a run is true: its stated cost, and how much of the time it explains."""

import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .measure import Command, build, jtrace, report, row
from .real_programs import timed, workloads

ROUNDS = int(os.environ.get("ROUNDS", "9"))
FILE = "stated.jtrace"


def saving(*options: str) -> list[str]:
    return jtrace("-q", "-o", FILE, "--force", *options)


def run_info() -> Any:
    return report(FILE, "run_info")[0]


def own_seconds(command: Command) -> Callable[[Command], float]:
    """The stated cost is of the program's own run, so jtrace's start and its summaries are not timed."""

    def by_stopwatch(prefix: Command) -> float:
        timed(command)([*prefix, build("stopwatch.c")])
        return float(Path("seconds.txt").read_text())

    # The empty command stands for redis-server, whose figure leaves those out already.
    return by_stopwatch if command else timed(command)


def cost_of(command: Command) -> tuple[float, float]:
    """The stated and the measured slowdown in percent, as medians. A traced run stands between two controls."""
    seconds = own_seconds(command)
    stated = []
    measured = []
    before = seconds(["env"])
    for _ in range(ROUNDS):
        traced = seconds(saving())
        info = run_info()
        stated.append(100 * info["added_ns"] / (info["duration_ns"] - info["added_ns"]))
        after = seconds(["env"])
        measured.append(100 * (2 * traced / (before + after) - 1))
        before = after
    return statistics.median(stated), statistics.median(measured)


def cost() -> None:
    """the stated cost against the measured slowdown"""
    crowded = {
        "3,000 forks": [build("crowd.c"), "processes", "3000"],
        "90 threads": [build("loops.c"), "mixed", "100000", "90"],
    }
    for name, command in {**workloads(), **crowded}.items():
        stated, measured = cost_of(command)
        is_close = abs(stated - measured) <= 3 or (measured > 0 and 1 / 1.5 <= stated / measured <= 1.5)
        verdict = "met" if is_close else "MISSED"
        row(name, stated, "%", beside=f"measured {measured:.1f}; {verdict}: 3 points or 1.5 times")


def explained() -> None:
    """the share of the threads' time that is not explained, with each sampler"""
    for name, command in workloads().items():
        for sampler in ("perf", "timer"):
            shares = []
            for _ in range(3):
                timed(command)(saving("--sample", sampler))
                shares.append(100 - run_info()["explained_pct"])
            row(f"{name}, {sampler}", statistics.median(shares), "%", 5)
