"""What exports, merges and the regression gate cost."""

import contextlib
import itertools
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .measure import JTRACE, ROOT, ROUNDS, Run, best, build, jtrace, row, run, run_weighed, wall

FORMATS = ("html", "perfetto", "sqlite", "pprof", "folded", "parquet")
SLOW_FORMATS = ("sqlite", "parquet")
MILLION = 1_000_000


def record(file: str, calls: int, *prefix: str) -> None:
    run([*prefix, *jtrace("-q", "-o", file), build("many_calls.c"), str(calls)])


def export(file: str, form: str, out: Path) -> Run:
    run(["rm", "-rf", str(out)])
    return run_weighed([JTRACE, "export", file, "--format", form, "-o", str(out)])


def size_mb(path: Path) -> float:
    files = path.rglob("*.parquet") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files) / 1e6


def opening_seconds(page: Path) -> float:
    """From the request until the first frame after every view is drawn, in a browser that is running."""
    command = [
        str(ROOT / "target/python/bin/python"),
        str(Path(__file__).with_name("open_page.py")),
        str(page),
    ]
    return min(float(run(command).stdout) for _ in range(min(ROUNDS, 3)))


def exports() -> None:
    """the time, memory and size of each export of 100 million calls, beside 25 million"""
    for millions in (25, 100):
        record(f"{millions}.jtrace", millions * MILLION)
    for form in FORMATS:
        out = Path(f"exported.{form}")
        rounds = range(1 if form in SLOW_FORMATS else min(ROUNDS, 3))
        pairs = [[export(f"{millions}.jtrace", form, out) for millions in (25, 100)] for _ in rounds]
        quarter = min((quarter for quarter, _ in pairs), key=wall)
        whole = min((whole for _, whole in pairs), key=wall)
        row(f"{form}: memory", whole.peak_mb, "MB", 300, f"{quarter.peak_mb:.0f} at 25 million")
        row(f"{form}: time", whole.seconds, "s", beside=f"{quarter.seconds:.2f} at 25 million")
        row(f"{form}: time a call, against 25 million", whole.seconds / quarter.seconds / 4, "times", 1.25)
        row(f"{form}: size", size_mb(out), "MB", 20 if form == "html" else None)
        if form == "html":
            row("html: opening in Chromium", opening_seconds(out), "s", 2)
        run(["rm", "-rf", str(out)])


def page() -> None:
    """opening the page of 20 million calls, and that of a build of 300 processes"""
    record("calls.jtrace", 20 * MILLION)
    units = Path("units")
    units.mkdir()
    # Each takes a driver, a compiler and an assembler.
    for unit in range(100):
        (units / f"{unit}.c").write_text(
            f"#include <stdio.h>\nint print{unit}(void) {{ return puts(__func__); }}\n"
        )
    (units / "Makefile").write_text("all: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    run([*jtrace("-q", "-o", "build.jtrace"), "make", "-s", "-j2", "-C", str(units), "CFLAGS=-O2"])
    for name, file in (("20 million calls", "calls.jtrace"), ("300 processes", "build.jtrace")):
        out = Path(file).with_suffix(".html")
        made = export(file, "html", out)
        beside = f"{size_mb(out):.1f} MB, made in {made.seconds:.1f} s and {made.peak_mb:.0f} MB"
        row(f"{name}: opening in Chromium", opening_seconds(out), "s", 1, beside)


def ranks() -> None:
    """merging 1,000 rank files of 100,000 calls each"""
    files = [f"rank.{rank}.jtrace" for rank in range(1000)]
    for rank, file in enumerate(files):
        record(file, 100_000, "env", f"PMI_RANK={rank}")
    merge = [JTRACE, "stats", *files]
    times = best({"all": merge, "one": ["env", "RAYON_NUM_THREADS=1", *merge]}, rounds=min(ROUNDS, 3))
    row("jtrace stats", times["all"], "s", 10, f"{times['one']:.2f} on one thread")
    row("its memory", run_weighed(merge).peak_mb, "MB")
    page = run_weighed([JTRACE, "export", *files, "-o", "ranks.html"])
    row("their page: memory", page.peak_mb, "MB", beside=f"in {page.seconds:.1f} s")
    row("their page: size", size_mb(Path("ranks.html")), "MB")
    row("their page: opening in Chromium", opening_seconds(Path("ranks.html")), "s")


@contextlib.contextmanager
def rivals(count: int) -> Iterator[None]:
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def gate() -> None:
    """how often jtrace diff --fail-above 10 fails between like runs of pipeline.cpp, under changing load"""
    files = [f"like.{repeat}.jtrace" for repeat in range(15)]
    for repeat, file in enumerate(files):
        # From none to two for each processor.
        with rivals(repeat % 5 * len(os.sched_getaffinity(0)) // 2):
            run([*jtrace("-q", "-o", file), build("../../tests/programs/pipeline.cpp"), "truth.json"])
    folders = [f"repeats.{first}" for first in range(5)]
    for first, folder in enumerate(folders):
        os.mkdir(folder)
        for file in files[first::5]:
            shutil.copy(file, folder)
    for name, sides in (("one run", files), ("three runs", folders)):
        commands = [
            [JTRACE, "diff", *pair, "--fail-above", "10"] for pair in itertools.permutations(sides, 2)
        ]
        failed = sum(
            subprocess.run(each, capture_output=True, check=False).returncode != 0 for each in commands
        )
        row(f"false alarms with {name} a side", failed, "pairs", beside=f"of {len(commands)}")
