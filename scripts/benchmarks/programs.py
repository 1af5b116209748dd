"""What tracing costs programs of an extreme shape."""

import math
import os
import re
import shutil
from pathlib import Path

from .measure import JTRACE, ROOT, best, build, jtrace, printed, report, row, run, run_weighed


def sampling() -> None:
    """what each sampler adds to a program that only computes"""
    loop = [build("loops.c"), "compute", "500000000"]
    tracers = {
        "control": [],
        "again": [],
        "perf": jtrace("--sample", "perf"),
        "timer": jtrace("--sample", "timer"),
    }
    times = best({name: [*prefix, *loop] for name, prefix in tracers.items()}, printed)
    percent = {name: 100 * (time / times["control"] - 1) for name, time in times.items()}
    for name in ("perf", "timer"):
        row(f"added by the {name} sampler", percent[name], "%", 2, f"a second control {percent['again']:.1f}")


def debug_info() -> None:
    """the wait for the summary, and the memory, with 100 MB of debug information"""
    Path("unit.cpp").write_text(
        "#include <regex>\n#include <map>\n"
        'int UNIT(const char *text) { std::map<std::string, std::regex> all{{text, std::regex("[a-z]+[0-9]")}};'
        " int n = 0; for (int i = 0; i < 9000; i++) n += std::regex_search(text, all[text]); return n; }"
    )
    run(["c++", "-O2", "-g", "-fno-gnu-unique", "-DUNIT=unit", "-c", "unit.cpp"])
    units = range(math.ceil(105e6 / debug_bytes("unit.o")))
    for n in units:
        renaming = ["--redefine-sym", f"_Z4unitPKc=unit{n}", "-G", f"unit{n}"]
        run(["objcopy", "--remove-section=.group", *renaming, "unit.o", f"unit{n}.o"])
    calls = "".join(f'int unit{n}(const char *); unit{n}("some text7");' for n in units)
    Path("big.c").write_text(f"int main(void) {{ {calls} }}")
    run(["cc", "-g", "big.c", *(f"unit{n}.o" for n in units), "-lstdc++", "-o", "big"])
    result = run_weighed([*jtrace("-o", "big.jtrace", "--force"), "./big"])
    after = result.seconds - report("big.jtrace", "run_info")[0]["duration_ns"] / 1e9
    row(f"summary after exit, with a {os.path.getsize('big') / 1e6:.0f} MB program", after, "s", 2)
    row("memory", result.peak_mb, "MB", 500)


def debug_bytes(file: str) -> int:
    """Without the strings, of which the linker keeps only one copy."""
    sections = re.findall(r"^(\.debug\S*) +(\d+)", run(["size", "-A", file]).stdout, re.MULTILINE)
    return sum(int(size) for name, size in sections if "str" not in name)


def growth() -> None:
    """time and memory at ten times the threads, processes, libraries and calls"""
    program = build("crowd.c")
    run(["cc", "-shared", "-xc", "/dev/null", "-o", "empty.so"])
    for n in range(1000):
        shutil.copy("empty.so", f"plugin{n}.so")
    for kind, few in (("threads", 1000), ("processes", 1000), ("libraries", 100), ("calls", 1_000_000)):
        small = [program, kind, str(few)]
        large = [program, kind, str(10 * few)]
        times = best(
            {"small": [*jtrace(), *small], "large": [*jtrace(), *large], "few": small, "many": large}
        )
        untraced = times["many"] / times["few"]
        beside = f"{times['large']:.2f} s; untraced {times['many']:.2f} s, {untraced:.1f} times"
        row(
            f"time at {10 * few:,} {kind} over {few:,}",
            times["large"] / times["small"],
            "times",
            max(10, untraced),
            beside,
        )
        less, more = (run_weighed([*jtrace(), *command]).peak_mb for command in (small, large))
        row("memory, likewise", more / less, "times", 10, f"{more:.0f} MB")


def variety() -> None:
    """memory for a million distinct stacks, range names or files"""
    program = build("variety.c", f"-I{ROOT}/target/nvidia/12/nvidia/nvtx/include/nvtx3", "-ldl")
    for kind in ("stacks", "names", "files"):
        recording = run_weighed([*jtrace("-o", "variety.jtrace", "--force"), program, kind, "1000000"])
        readers = {
            "stats": ["stats", "variety.jtrace"],
            "export": ["export", "variety.jtrace", "--force"],
            "diff": ["diff", "variety.jtrace", "variety.jtrace"],
        }
        peaks = (f"{name} {run_weighed([JTRACE, *command]).peak_mb:.0f}" for name, command in readers.items())
        row(f"the collector, for {kind}", recording.peak_mb, "MB", 300, ", ".join(peaks))
