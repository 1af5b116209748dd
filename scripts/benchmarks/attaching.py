"""What `jtrace --pid` and `jtrace top` cost, and whether they agree with perf."""

import contextlib
import os
import re
import signal
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from .controls import ratios_to_controls
from .measure import JTRACE, ROOT, Command, build, row, run
from .real_programs import ROUNDS, SQL, interval, percent

USUAL_SECONDS = 10
PAUSE_SECONDS = 0.1
REDIS = ["redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", ""]
REDIS_LOAD = ["redis-benchmark", "-s", "redis.sock", "-r", "200000", "-t", "set,get", "-q"]
NGINX = """daemon off; worker_processes 2; pid nginx.pid; events {}
http { access_log off; gzip on; gzip_types *; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
uwsgi_temp_path .; scgi_temp_path .; server { listen 127.0.0.1:18473; root /usr/share/common-licenses; } }"""


@contextlib.contextmanager
def started(command: Command, settle_seconds: float = 0.5) -> Iterator[subprocess.Popen[bytes]]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            time.sleep(settle_seconds)
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def watched(pid: int) -> Iterator[None]:
    with subprocess.Popen([JTRACE, "--pid", str(pid)], stderr=subprocess.PIPE) as watcher:
        assert watcher.stderr and b"watching" in watcher.stderr.readline()
        yield
        watcher.send_signal(signal.SIGINT)
        watcher.communicate()


def slowdown(name: str, pid: int, work: Callable[[], float]) -> None:
    def after_pause() -> float:
        """Work that follows a pause is slower, and attaching is one. So each has the same."""
        time.sleep(PAUSE_SECONDS)
        return work()

    def while_watched() -> float:
        with watched(pid):
            return after_pause()

    ratios = ratios_to_controls(after_pause, while_watched, ROUNDS)
    row(name, percent(statistics.median(ratios)), "%", 2, interval(ratios))


def attach_cost() -> None:
    """how much slower a process runs while --pid watches it"""
    with subprocess.Popen(["sqlite3"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sqlite:

        def query() -> float:
            assert sqlite.stdin and sqlite.stdout
            began = time.perf_counter()
            print(f"drop table if exists t; {SQL}", file=sqlite.stdin, flush=True)
            sqlite.stdout.readline()
            return time.perf_counter() - began

        query()
        slowdown("sqlite3", sqlite.pid, query)
    with started(REDIS) as redis:
        slowdown(
            "redis-server, for each request", redis.pid, lambda: run([*REDIS_LOAD, "-n", "25000"]).seconds
        )


class Usage(NamedTuple):
    percent_of_core: float
    peak_mb: float


def usage_of(command: Command) -> Usage:
    run(["time", "-f", "%U %S %e %M", "-o", "usage.txt", *command])
    user, system, seconds, kilobytes = map(float, Path("usage.txt").read_text().split())
    return Usage(percent_of_core=100 * (user + system) / seconds, peak_mb=kilobytes / 1024)


def seconds_to_first_view(pid: int) -> float:
    began = time.perf_counter()
    with subprocess.Popen([JTRACE, "top", "--pid", str(pid)], stdout=subprocess.PIPE) as viewer:
        assert viewer.stdout and viewer.stdout.readline()
        seconds = time.perf_counter() - began
        viewer.terminate()
        viewer.communicate()
    return seconds


def top() -> None:
    """the first view, the CPU time and the memory of top and --pid, with 100 threads"""
    program = build(str(ROOT / "tests/programs/running.c"))
    for pause_ms in 20, 2:
        with started([program, "crowd", "100", str(pause_ms * 1000)]) as crowd:
            usage = usage_of([JTRACE, "top", "--pid", str(crowd.pid), "--duration", str(USUAL_SECONDS)])
            row(f"top's CPU time, if each wakes every {pause_ms} ms", usage.percent_of_core, "%", 5)
    with started([program, "crowd", "100", "20000"]) as crowd:
        row("the first view", max(seconds_to_first_view(crowd.pid) for _ in range(5)), "s", 1)
        for name, command in ("top", ["top"]), ("--pid", ["--force", "-o", "run.jtrace"]):
            usual, longer = (
                usage_of([JTRACE, *command, "--pid", str(crowd.pid), "--duration", str(seconds)]).peak_mb
                for seconds in (USUAL_SECONDS, 10 * USUAL_SECONDS)
            )
            row(
                f"{name}'s memory over ten times as long",
                longer / usual,
                "times",
                1.2,
                f"{usual:.0f} MB, {longer:.0f} MB",
            )


def shares(weights: Counter[str]) -> dict[str, float]:
    return {name: 100 * weight / weights.total() for name, weight in weights.items()}


def samples_by_perf() -> Counter[str]:
    """libc is left out, since with permission jtrace charges it with the kernel's time."""
    samples = Counter[str]()
    for line in run(["perf", "script", "-i", "perf.data", "-F", "ip,sym,dso"]).stdout.splitlines():
        found = re.fullmatch(r"\s*\w+ (?P<function>.+) \((?P<module>.*)\)", line)
        if found and not re.search(r"libc\.so|vdso", found["module"]):
            is_named = found["function"] != "[unknown]"
            samples[found["function"] if is_named else Path(found["module"]).name] += 1
    return samples


def cpu_time_by_jtrace(functions: set[str]) -> Counter[str]:
    """By innermost frame, as perf has it."""
    export = [JTRACE, "export", "run.jtrace", "--format", "folded", "--weight", "cpu", "--all-frames"]
    times = Counter[str]()
    for line in run([*export, "-o", "-"]).stdout.splitlines():
        stack, ns = line.rsplit(" ", 1)
        function = stack.split(";")[-1].split("+0x")[0]
        if function in functions:
            times[function] += int(ns)
    return times


def compare_with_perf(name: str, pid: int, pids: list[int]) -> None:
    """Both sample at once: jtrace the process `pid` with its children, and perf those in `pids`."""
    perf = ["perf", "record", "-q", "-e", "cpu-clock:u", "-F", "1000", "-o", "perf.data"]
    watcher = [JTRACE, "--frequency", "1000", "--force", "-o", "run.jtrace"]
    with subprocess.Popen([*perf, "-p", ",".join(map(str, pids)), "--", "sleep", "8"]):
        run([*watcher, "--pid", str(pid), "--duration", "8"])
    theirs = samples_by_perf()
    their_shares = shares(theirs)
    our_shares = shares(cpu_time_by_jtrace(set(theirs)))
    hottest = [function for function, _ in theirs.most_common(5)]
    gap = max(abs(their_shares[function] - our_shares.get(function, 0)) for function in hottest)
    beside = ", ".join(
        f"{function} {our_shares.get(function, 0):.0f} ({their_shares[function]:.0f})" for function in hottest
    )
    row(name, gap, "points", 5, beside)


def attach_shares() -> None:
    """the widest gap between --pid's and perf's shares of perf's five hottest functions"""
    with started(REDIS) as redis, started([*REDIS_LOAD, "-n", "400000", "-P", "16", "-l"]):
        compare_with_perf("redis-server", redis.pid, [redis.pid])
    Path("nginx.conf").write_text(NGINX)
    load = ["wrk", "-t1", "-c8", "-d30", "http://127.0.0.1:18473/BSD"]
    with started(["nginx", "-p", os.getcwd(), "-c", "nginx.conf", "-e", "nginx.log"]) as nginx, started(load):
        workers = run(["pgrep", "-P", str(nginx.pid)]).stdout.split()
        compare_with_perf("nginx, with two workers", nginx.pid, [int(worker) for worker in workers])
