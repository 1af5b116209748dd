"""Runs other people's software plain, under each sampler and with memory tracing, and compares the results.

Usage: run.py [quick | SUITE...]. JTRACE names the binary. Started by root, it runs all but nginx as `nobody`.
These variables are for a slow machine:
  MOST_SECONDS  A suite that takes longer untraced is not tested.
  PROGRESS      If it is set, each traced run prints a line.
  TOKIO_APP     It names tokio.rs already built.
"""

import concurrent.futures
import glob
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
MOST_SECONDS = int(os.environ.get("MOST_SECONDS", "900"))
TOKIO_BUILD = 'install -D "$TOKIO_APP" bin/app' if "TOKIO_APP" in os.environ else f"{HERE}/build-tokio.sh"


class Outcome(NamedTuple):
    status: int
    results: list[str]
    seconds: float


class Comparison(NamedTuple):
    result_count: int
    differs: bool


class Suite(NamedTuple):
    command: str
    build: str = ""
    # The lines that are its results. Others may hold times or addresses.
    results: str = ".*"
    quick: bool = False
    as_root: bool = False


def cpython(name, quick=False):
    # A result may follow other output, and so stand on a line of its own.
    # The line that names a failed test comes first in the pattern, or only its first word would match.
    results = r"^(?:FAIL|ERROR): .*|(?:^|(?<= \.\.\. ))(?:ok|skipped|FAIL|ERROR|expected failure)\b"
    # Where the kernel lacks UDP-Lite, those tests fail in threads, whose output mingles by chance.
    return Suite(f"/usr/bin/python3 -m test -v -i '*UDPLITE*' test_{name}", results=results, quick=quick)


def glib_tests():
    for description in sorted(glob.glob("/usr/share/installed-tests/glib/*.test")):
        command = re.search(r"^Exec=(.*)", Path(description).read_text(), re.MULTILINE)[1]
        # The rest are GIO's, which talk to D-Bus and the network.
        program = next(word for word in command.split() if word.startswith("/usr/libexec"))
        needs = subprocess.run(["readelf", "-d", program], check=False, capture_output=True, text=True).stdout
        if "libglib" in needs and "libgio" not in needs:
            yield f"glib/{Path(description).stem}", Suite(command, results=r"^(?:not )?ok \d+ [^\s:]+")


def sanitized(kind):
    build = f"c++ -g -O1 -fsanitize={kind} -pthread {HERE}/faulty.cpp -o app"
    return Suite("./app", build, r"^SUMMARY: .*|^sum .*", quick=True)


SUITES = {
    **{f"cpython/{name}": cpython(name, quick=True) for name in ["select", "fcntl", "mmap"]},
    **{f"cpython/{name}": cpython(name) for name in ["os", "threading", "signal", "subprocess", "socket"]},
    **{f"cpython/multiprocessing_{how}": cpython(f"multiprocessing_{how}") for how in ["fork", "spawn"]},
    **dict(glib_tests()),
    "go": Suite("./app", f"GOCACHE=$PWD/cache go build -o app {HERE}/cgo.go"),
    "java": Suite("java Threads.java", f"cp {HERE}/Threads.java ."),
    "node": Suite("node workers.js", f"cp {HERE}/workers.js ."),
    "tokio": Suite("bin/app", TOKIO_BUILD),
    "openmp": Suite("./app", f"cc -O2 -fopenmp {HERE}/openmp.c -o app", quick=True),
    "nginx": Suite("sh nginx.sh", f"cp {HERE}/nginx.sh .", as_root=True),
    "bash": Suite("/usr/bin/python3 job_control.py", f"cp {HERE}/job_control.py .", quick=True),
    "gdb": Suite(
        "gdb -q -batch -ex 'break add' -ex run -ex 'bt 1' -ex delete -ex continue ./app",
        f"c++ -g -pthread {HERE}/faulty.cpp -o app",
        r"^#0 +\w+|^sum .*|exited normally|received signal.*",
        quick=True,
    ),
    "asan": sanitized("address"),
    "tsan": sanitized("thread"),
}


def outcome(suite, folder, prefix, most_seconds):
    is_root = os.getuid() == 0 and not suite.as_root
    user = {"user": 65534, "group": 65534, "extra_groups": []} if is_root else {}
    start = time.monotonic()
    done = subprocess.run(
        ["timeout", "-k", "5", str(most_seconds), *prefix, "sh", "-c", f"exec {suite.command}"],
        cwd=folder,
        check=False,
        env={"PATH": os.environ["PATH"], "HOME": folder, "LANG": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        **user,
    )
    results = [line for line in re.findall(suite.results, done.stdout, re.MULTILINE) if line]
    return Outcome(done.returncode, results, time.monotonic() - start)


def difference(plain, traced, summary):
    if (traced.status, traced.results) != (plain.status, plain.results):
        changed = sorted(set(traced.results) ^ set(plain.results))[:6]
        return f"status {traced.status} for {plain.status}; {changed}"
    if not json.loads(summary.read_text())["osrt_sum"]:
        return "nothing was recorded"
    return None


def compare(name):
    """Returns None if the suite is too slow."""
    suite = SUITES[name]
    differs = False
    with tempfile.TemporaryDirectory(prefix="jtrace-suite-") as folder:
        os.chmod(folder, 0o777)
        subprocess.run(["sh", "-ec", suite.build], cwd=folder, check=True)
        plain = outcome(suite, folder, [], MOST_SECONDS)
        # Two runs that are both cut short would agree, and show nothing.
        if plain.seconds >= MOST_SECONDS:
            print(f"NOT TESTED: {name}, which takes over {MOST_SECONDS} s untraced", flush=True)
            return None
        print(
            f"{name}: {len(plain.results)} results, status {plain.status}, {plain.seconds:.0f} s", flush=True
        )
        # The limit is only there to end a hang. Under emulation, tracing can make a suite several times slower.
        most_seconds = 120 + 20 * plain.seconds
        for mode, choice in MODES.items():
            options = [*choice, "--wait", "root", "--format", "json", "--log-file", mode]
            traced = outcome(suite, folder, [JTRACE, *options, "--"], most_seconds)
            if fault := difference(plain, traced, Path(folder, mode)):
                print(f"  DIFFERS {name}, {mode}, {traced.seconds:.0f} s: {fault}", flush=True)
                differs = True
            elif os.environ.get("PROGRESS"):
                print(f"  same {name}, {mode}, {traced.seconds:.0f} s", flush=True)
    return Comparison(len(plain.results), differs)


asked = sys.argv[1:]
names = [
    name
    for name, suite in SUITES.items()
    if not asked or {name, name.split("/")[0], suite.quick and "quick"} & set(asked)
]
if not names:
    sys.exit(f"no such suite; use quick, or some of: {sorted({name.split('/')[0] for name in SUITES})}")
with tempfile.TemporaryDirectory(prefix="jtrace-suites-") as common:
    os.chmod(common, 0o755)
    JTRACE = shutil.copy(os.environ["JTRACE"], common)
    MODES = {"perf": ["--sample", "perf"], "timer": ["--sample", "timer"]}
    if asked != ["quick"]:
        MODES["memory"] = ["--trace", "memory"]
    if outcome(Suite("true"), common, [JTRACE, "--sample", "perf", "--"], MOST_SECONDS).status:
        print("NOT TESTED: the perf sampler, which this machine bars")
        del MODES["perf"]
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        compared = [each for each in pool.map(compare, names) if each is not None]
results = sum(each.result_count for each in compared)
differing = sum(each.differs for each in compared)
too_slow = len(names) - len(compared)
print(f"{len(compared)} suites with {results} results; {differing} differ; {too_slow} too slow to test")
sys.exit(bool(differing or too_slow))
