"""Whether jtrace's picture of real programs agrees with perf's and callgrind's.

The programs come from conda-forge, whose builds keep their symbols.
"""

import bisect
import json
import os
import re
from collections import Counter
from pathlib import Path

from .measure import JTRACE, Command, jtrace, report, row, run
from .real_programs import REDIS, SQL, workloads

TOP = 5
LUA = """local t = {} for i = 1, 20000 do t[i] = tostring(i * 7919 % 1009) end
print(select(2, pcall(error, "caught")), coroutine.wrap(function() coroutine.yield(#table.concat(t)) end)())"""
DUCKDB = """set threads = 3; select sum(i * i % 7), count(distinct i % 1000) from range(500000) t(i);
select try(ln(i - 1)) from range(3) t(i);"""


def installed(name: str) -> str:
    if not os.path.exists("real"):
        packages = ["sqlite", "lua", "duckdb-cli", "redis-server", "pigz", "make", "ripgrep"]
        channel = ["--override-channels", "-c", "conda-forge"]
        run(["micromamba", "create", "-y", "-p", "./real", *channel, *packages])
    return os.path.abspath(f"real/bin/{name}")


def by_unwind_entry(program: str, offsets: Counter[str]) -> Counter[str]:
    """perf gives addresses in stripped code. readelf tells which function each is in."""
    entries = re.findall(r" pc=(\w+)\.\.", run(["readelf", "--debug-dump=frames", program]).stdout)
    segments = run(["readelf", "-lW", program]).stdout
    code_offset, code_address = re.findall(r"LOAD +(\w+) (\w+) .* R E ", segments)[0]
    # perf counts from the start of the file.
    shift = int(code_address, 16) - int(code_offset, 16)
    starts = sorted(int(start, 16) for start in entries)
    named = Counter[str]()
    for name, count in offsets.items():
        if name.startswith("0x"):
            address = int(name, 16) + shift
            start = starts[bisect.bisect(starts, address) - 1]
            name = f"{Path(program).name}+{start:#x}"
        named[name] += count
    return named


def perf_samples() -> Counter[str]:
    options = ["--stdio", "--no-children", "--no-inline", "-g", "none", "-n", "--sort", "sym"]
    samples = Counter[str]()
    for count, name in re.findall(r"% +(\d+) +\[\.\] (.*\S)", run(["perf", "report", *options]).stdout):
        samples[name] += int(count)
    return samples


def jtrace_user_time() -> Counter[str]:
    """By innermost frame, as perf has it. Time in traced calls is mostly the kernel's, and is left out."""
    options = ["--all-frames", "--report", "wall_sum", "--format", "json"]
    rows = json.loads(run([JTRACE, "stats", "run.jtrace", *options]).stdout)["wall_sum"]
    times = Counter[str]()
    for function in rows:
        times[function["name"]] += function["self_ns"] if function["module"] else 0
    return times


def stacks() -> None:
    """the hottest functions beside perf's, and the share of whole stacks"""
    # This writes the files that the commands read.
    workloads()
    os.environ["PATH"] = f"{Path(installed('redis-server')).parent}:{os.environ['PATH']}"
    rustc = run(["rustup", "which", "rustc"]).stdout.strip()
    Path("big.rs").write_text(
        "".join(f'pub fn f{n}() -> String {{ format!("{{}}", {n}) }}\n' for n in range(9000))
    )
    commands: dict[str, Command] = {
        "sqlite3": ["sqlite3", ":memory:", f"{SQL} drop table t;" * 3],
        "pigz": ["pigz", "-kf", "lines"],
        "zstd, stripped": ["/usr/bin/zstd", "-qf9", "lines"],
        "redis-server": [],
        "ripgrep, stripped": [installed("rg"), "-c", r"(\w)*a[0-9a-f]{9}\b", *["lines"] * 8],
        "rustc": [rustc, "--crate-type=lib", "--emit=metadata", "big.rs"],
        "make -j2": ["make", "-sBj2", "-C", "tiny"],
    }
    perf = ["perf", "record", "-q", "-o", "perf.data", "-e", "cpu-clock:u"]
    perf += ["-F", "1000", "--call-graph", "dwarf"]
    for name, command in commands.items():
        saving = jtrace("--frequency", "1000", "-o", "run.jtrace", "--force")
        for prefix in (perf, saving):
            run([*prefix, *command] if command else ["sh", "-c", REDIS, "sh", *prefix])
        ours = jtrace_user_time()
        theirs = perf_samples()
        if "stripped" in name:
            theirs = by_unwind_entry(command[0], theirs)
        # perf cannot name what is stripped, and the two shorten C++ and Rust names differently.
        shared = [function for function, _ in theirs.most_common() if ours[function]][:TOP]
        shares = [(100 * ours[each] / ours.total(), 100 * theirs[each] / theirs.total()) for each in shared]
        tops = ", ".join(f"{each[:40]} {a:.0f}/{b:.0f}" for each, (a, b) in zip(shared, shares, strict=True))
        row(f"{name}: widest gap in the top {TOP}", max(abs(a - b) for a, b in shares), "points", None, tops)
        usual = jtrace("-o", "run.jtrace", "--force")
        run([*usual, *command] if command else ["sh", "-c", REDIS, "sh", *usual])
        row("  stacks that are cut", 100 - report("run.jtrace", "run_info")[0]["whole_stacks_pct"], "%", 1)


def callgrind_calls(command: Command) -> Counter[str]:
    options = ["--callgrind-out-file=callgrind.out", "--compress-strings=no", "--separate-recs=1"]
    run(["valgrind", "--tool=callgrind", *options, *command])
    calls = Counter[str]()
    for name, count in re.findall(r"^cfn=(.*)\ncalls=(\d+)", Path("callgrind.out").read_text(), re.MULTILINE):
        if ".cold" in name:
            continue
        function = name.split(".")[0]
        if ".part." in name:
            function += " [part]"
        calls[function] += int(count)
    return calls


def patched() -> None:
    """all functions of real programs chosen with -f: output, share patched, and counts beside callgrind's"""
    programs: dict[str, tuple[Command, str]] = {
        "sqlite3": ([installed("sqlite3"), ":memory:", SQL.replace("400000", "5000")], "libsqlite3.so.0"),
        "pigz": ([installed("pigz"), "-cp1", installed("make")], "libz.so.1"),
        "lua": ([installed("lua"), "-e", LUA], ""),
        "duckdb": ([installed("duckdb"), "-c", DUCKDB], "libduckdb.so"),
    }
    for name, (command, library) in programs.items():
        chosen = ["-f", "*", *(["-f", f"*@{library}"] if library else [])]
        traced = run([*jtrace(*chosen, "-o", "run.jtrace", "--force"), *command])
        if traced.stdout != run(command).stdout:
            raise SystemExit(f"the output of {name} changed")
        symbols = run(["nm", command[0], *([f"real/lib/{library}"] if library else [])]).stdout
        functions = len(set(re.findall(r"^(\w+) [tTW] (?!.*\.cold)", symbols, re.MULTILINE)))
        notes = [
            note for note in report("run.jtrace", "run_info")[0]["notes"] if note.startswith("left alone")
        ]
        left = sum(note.split(": ", 1)[1].count(", ") + 1 for note in notes)
        left += sum(int(more) for more in re.findall(r" and (\d+) more\.", " ".join(notes)))
        row(f"{name}: functions left alone", 100 * left / functions, "%", 1, f"{left} of {functions:,}")
        # Lua seeds its hashes by the time, and DuckDB's threads share its work by chance.
        if name not in ("lua", "duckdb"):
            ours = report("run.jtrace", "func_sum")
            theirs = callgrind_calls(command)
            differ = [
                f"{each['name']} {each['calls']}/{theirs[each['name']]}"
                for each in ours
                if each["calls"] != theirs[each["name"]]
            ]
            row(f"  counts unlike callgrind's, of {len(ours)}", len(differ), "", 0, ", ".join(differ[:8]))
