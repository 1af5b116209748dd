"""What tracing costs whole programs."""

import math
import os
import random
import shutil
from pathlib import Path

from .measure import JTRACE, Command, best, build, jtrace, printed, report, row, run, uftrace

SQL = """create table t(id integer primary key, name text, score real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 400000)
insert into t select i, hex(i * 2654435761 % 1000003), i % 977 from n;
create index by_name on t(name); select count(distinct name), sum(score) from t;"""

PYTHON = """import json, os, re
for n in range(60):
    text = json.dumps([{"id": i, "name": f"item{i}"} for i in range(8000)])
    with open("items.json", "w") as out: out.write(text)
    with open("items.json") as back: json.load(back)
    re.findall(r"item[0-9]+7", text), os.listdir("/usr/bin")"""

REDIS = """rm -f redis.sock; "$@" redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null &
until redis-cli -s redis.sock ping >/dev/null 2>&1; do sleep 0.01; done
redis-benchmark -s redis.sock -t set -n 150000 --csv | awk -F'"' 'END { print 1 / $4 }'
redis-cli -s redis.sock shutdown; wait"""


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
        run(
            [
                "objcopy",
                "--remove-section=.group",
                "--redefine-sym",
                f"_Z4unitPKc=unit{n}",
                "-G",
                f"unit{n}",
                "unit.o",
                f"unit{n}.o",
            ]
        )
    calls = "".join(f'int unit{n}(const char *); unit{n}("some text7");' for n in units)
    Path("big.c").write_text(f"int main(void) {{ {calls} }}")
    run(["cc", "-g", "big.c", *(f"unit{n}.o" for n in units), "-lstdc++", "-o", "big"])
    result = run([*jtrace("-o", "big.jtrace", "--force"), "./big"])
    after = result.seconds - report("big.jtrace", "run_info")[0]["duration_ns"] / 1e9
    row(f"summary after exit, with a {os.path.getsize('big') / 1e6:.0f} MB program", after, "s", 2)
    row("memory", result.peak_mb, "MB", 500)


def debug_bytes(file: str) -> int:
    sections = (line.split() for line in run(["size", "-A", file]).stdout.splitlines())
    return sum(
        int(words[1])
        for words in sections
        if words and words[0].startswith(".debug") and "str" not in words[0]
    )


def workloads() -> dict[str, Command]:
    words = random.Random(1)
    Path("lines").write_text("".join(f"{words.getrandbits(48):x}\n" for _ in range(4_000_000)))
    Path("tiny").mkdir(exist_ok=True)
    for n in range(100):
        Path(f"tiny/f{n}.c").write_text(
            f'#include <stdio.h>\nint f{n}(int x) {{ return printf("%d", x * {n}); }}\n'
        )
    Path("tiny/Makefile").write_text("all: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    return {
        "sqlite3": ["sh", "-c", 'rm -f bench.db; exec sqlite3 bench.db "$0"', SQL],
        "pigz": ["pigz", "-kf", "lines"],
        "python3": ["/usr/bin/python3", "-c", PYTHON],
        "redis-server": [],
        "sort": ["sort", "-o", "sorted", "lines"],
        "make -j2": ["make", "-sBj2", "-C", "tiny"],
    }


def slowdown() -> None:
    """how much slower real programs run, with default options"""
    tracers = {
        "control": ["env"],
        "again": ["env"],
        "jtrace": jtrace(),
        "timer": jtrace("--sample", "timer"),
        "perf": ["perf", "record", "-q", "-F", "500", "--call-graph", "dwarf", "-o", "perf.data"],
        "gprofng": ["gprofng", "collect", "app", "-O", "test.er"],
        "uftrace": uftrace(),
    }
    wanted = os.environ.get("TRACERS", " ".join(tracers)).split()
    tracers = {name: prefix for name, prefix in tracers.items() if name in wanted and shutil.which(prefix[0])}
    ratios = []
    for name, command in workloads().items():
        if command:
            program = [shutil.which(command[0]) or command[0], *command[1:]]
            times = best({tracer: [*prefix, *program] for tracer, prefix in tracers.items()})
        else:
            times = best(
                {tracer: ["sh", "-c", REDIS, "sh", *prefix] for tracer, prefix in tracers.items()}, printed
            )
        percent = {tracer: 100 * (time / times["control"] - 1) for tracer, time in times.items()}
        others = ", ".join(
            f"{tracer} {value:.0f}"
            for tracer, value in percent.items()
            if tracer not in ("control", "jtrace")
        )
        row(name, percent["jtrace"], "%", 10, others)
        ratios += [] if name == "make -j2" else [times["jtrace"] / times["control"]]
    row("geometric mean, without make", 100 * (math.prod(ratios) ** (1 / len(ratios)) - 1), "%", 5)


def growth() -> None:
    """time and memory at ten times the threads, processes and libraries"""
    program = build("crowd.c")
    run(["cc", "-shared", "-xc", "/dev/null", "-o", "empty.so"])
    for n in range(1000):
        shutil.copy("empty.so", f"plugin{n}.so")
    for kind, few in (("threads", 1000), ("processes", 1000), ("libraries", 100)):
        small, large = (run([JTRACE, "--", program, kind, str(count)]) for count in (few, 10 * few))
        control = run([program, kind, str(10 * few)]).seconds / run([program, kind, str(few)]).seconds
        beside = f"{large.seconds:.2f} s, {large.peak_mb:.0f} MB; untraced {control:.1f} times"
        row(
            f"time at {10 * few:,} {kind} over {few:,}",
            large.seconds / small.seconds,
            "times",
            max(10, control),
            beside,
        )
        row("memory, likewise", large.peak_mb / small.peak_mb, "times", 10)
