"""How much slower real programs run.

A shared machine's speed drifts by more than what is measured. So each traced run stands between two controls and is
compared with their mean, and the figure is the median of many such ratios.
"""

import math
import os
import random
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .measure import Command, build, jtrace, printed, row, run, uftrace

ROUNDS = int(os.environ.get("ROUNDS", "41"))
# Each of the others takes part until it has had so many rounds or seconds with a program.
OTHERS_ROUNDS = int(os.environ.get("OTHERS_ROUNDS", "9"))
OTHERS_SECONDS = 30
CPU_ROUNDS = 5
OTHERS: dict[str, Command] = {
    "timer": jtrace("--sample", "timer"),
    "control": ["env"],
    "perf": ["perf", "record", "-q", "-F", "250", "--call-graph", "dwarf", "-o", "perf.data"],
    "gprofng": ["gprofng", "collect", "app", "-O", "test.er"],
    "uftrace": uftrace(),
}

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

REDIS = """rm -f redis.sock; "$@" "$(command -v redis-server)" --port 0 --unixsocket redis.sock --save '' >/dev/null &
until redis-cli -s redis.sock ping >/dev/null 2>&1; do kill -0 $! || exit 1; sleep 0.01; done
redis-benchmark -s redis.sock -t set -n 150000 --csv | awk -F'"' 'END { print 1 / $4 }'
redis-cli -s redis.sock shutdown; wait"""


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


def timed(command: Command) -> Callable[[Command], float]:
    """The empty command stands for redis-server, whose figure is the time that a request takes."""
    if not command:
        return lambda prefix: printed(run(["sh", "-c", REDIS, "sh", *prefix]))
    return lambda prefix: run([*prefix, shutil.which(command[0]) or command[0], *command[1:]]).seconds


def others_for(program: str) -> dict[str, Command]:
    """The installed tracers to run beside jtrace."""
    if OTHERS_ROUNDS == 0:
        return {}
    others = {name: prefix for name, prefix in OTHERS.items() if shutil.which(prefix[0])}
    if program == "sort":
        # uftrace records every comparison, which writes more than 7 GB in one run.
        others.pop("uftrace", None)
    return others


def ratios(time_once: Callable[[Command], float], others: dict[str, Command]) -> dict[str, list[float]]:
    """A tracer that fails has no ratios."""

    def time_under(prefix: Command) -> float:
        # What one run wrote must not be flushed during the next.
        os.sync()
        return time_once(prefix)

    tracers = {"jtrace": jtrace(), **others}
    found: dict[str, list[float]] = {name: [] for name in tracers}
    seconds_left = {name: float(OTHERS_SECONDS) for name in tracers}
    before = time_under(["env"])
    for turn in range(ROUNDS):
        for name, prefix in tracers.items():
            if name != "jtrace" and (turn >= OTHERS_ROUNDS or seconds_left[name] <= 0):
                continue
            began = time.monotonic()
            try:
                traced = time_under(prefix)
            except SystemExit:
                if name == "jtrace":
                    raise
                found[name], seconds_left[name] = [], 0
                continue
            seconds_left[name] -= time.monotonic() - began
            after = time_under(["env"])
            found[name].append(2 * traced / (before + after))
            before = after
    return found


def percent(ratio: float) -> float:
    return 100 * (ratio - 1)


def interval(found: list[float]) -> str:
    """The median's 95% confidence interval, by the ranks around it."""
    ordered = sorted(found)
    rank = max(0, math.floor((len(found) - 1.96 * math.sqrt(len(found))) / 2))
    return f"{percent(ordered[rank]):.1f} to {percent(ordered[-1 - rank]):.1f}"


def cpu_ms(command: Command) -> tuple[float, float]:
    """Of the process itself, and of the children that it waited for. The kernel gives both in ticks."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    own_user, own_system, user, system = (
        int(ticks) * 1000 / os.sysconf("SC_CLK_TCK") for ticks in fields[11:15]
    )
    return own_user + own_system, user + system


def print_cpu_times(command: Command) -> None:
    pairs = [(sum(cpu_ms(command)), *cpu_ms([*jtrace(), *command])) for _ in range(CPU_ROUNDS)]
    plain, collector, program = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(
        f"    CPU time: {plain:.0f} ms untraced, {program:.0f} traced, and {collector:.0f} in the collector"
    )


def added_at_start(command: Command) -> tuple[list[float], float]:
    """The ratios of a short program's own length, and that length untraced."""

    def seconds_under(prefix: Command) -> float:
        run([*prefix, build("stopwatch.c"), *command])
        return float(Path("seconds.txt").read_text())

    plain = [seconds_under([])]
    found = []
    for _ in range(ROUNDS):
        traced = seconds_under(jtrace())
        plain.append(seconds_under([]))
        found.append(2 * traced / sum(plain[-2:]))
    return found, statistics.median(plain)


def runtime_starts() -> None:
    """what tracing adds to the start of Node, and of an MPICH rank"""
    found, _ = added_at_start(["node", "-e", "0"])
    row("Node's start", percent(statistics.median(found)), "%", 5, interval(found))
    Path("rank.c").write_text("#include <mpi.h>\nint main(void) { MPI_Init(0, 0); return MPI_Finalize(); }")
    run(["mpicc.mpich", "rank.c", "-o", "rank"])
    found, seconds = added_at_start(["./rank"])
    row("added to an MPICH rank's start", (statistics.median(found) - 1) * seconds * 1000, "ms", 50)


def slowdown() -> None:
    """how much slower real programs run, with default options"""
    medians = {}
    for name, command in workloads().items():
        found = ratios(timed(command), others_for(name))
        own = found.pop("jtrace")
        medians[name] = statistics.median(own)
        others = (
            f"{tracer} {percent(statistics.median(theirs)):.0f}" if theirs else f"{tracer} fails"
            for tracer, theirs in found.items()
        )
        target = 8 if name == "make -j2" else 4
        row(name, percent(medians[name]), "%", target, f"{interval(own)}; {', '.join(others)}")
        if command:
            print_cpu_times(command)
    del medians["make -j2"]
    row("geometric mean, without make", percent(statistics.geometric_mean(medians.values())), "%", 2)
