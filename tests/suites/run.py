"""Runs other people's software plain, under each sampler and with memory tracing, and compares the results.

Usage: run.py [quick | SUITE...]. JTRACE names the binary. Started by root, it runs all but nginx as `nobody`.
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
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


class Suite(NamedTuple):
    command: str
    build: str = ""
    # The lines that are its results. Others may hold times or addresses.
    results: str = ".*"
    quick: bool = False
    as_root: bool = False


def cpython(name, quick=False):
    # A result may follow other output, and so stand on a line of its own.
    results = r"(?:^|(?<= \.\.\. ))(?:ok|skipped|FAIL|ERROR|expected failure)\b|^(?:FAIL|ERROR): .*"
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
    "tokio": Suite(
        "./app/target/release/app",
        f"cargo new -q --vcs none app; cd app; cp {HERE}/tokio.rs src/main.rs; cargo add -q tokio -F full;"
        " cargo build -q --release",
    ),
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


def outcome(suite, folder, prefix):
    is_root = os.getuid() == 0 and not suite.as_root
    user = {"user": 65534, "group": 65534, "extra_groups": []} if is_root else {}
    done = subprocess.run(
        ["timeout", "-k", "5", "900", *prefix, "sh", "-c", f"exec {suite.command}"],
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
    return done.returncode, [line for line in re.findall(suite.results, done.stdout, re.MULTILINE) if line]


def compare(name):
    """Returns the number of results, and what differed."""
    suite, faults = SUITES[name], []
    with tempfile.TemporaryDirectory(prefix="jtrace-suite-") as folder:
        os.chmod(folder, 0o777)
        subprocess.run(["sh", "-ec", suite.build], cwd=folder, check=True)
        plain = outcome(suite, folder, [])
        for mode, choice in MODES.items():
            options = [*choice, "--wait", "root", "--format", "json", "--log-file", mode]
            traced = outcome(suite, folder, [JTRACE, *options, "--"])
            if traced != plain:
                changed = sorted(set(traced[1]) ^ set(plain[1]))[:6]
                faults.append(f"{name}, {mode}: status {traced[0]} for {plain[0]}; {changed}")
            elif not json.loads(Path(folder, mode).read_text())["osrt_sum"]:
                faults.append(f"{name}, {mode}: nothing was recorded")
    print(f"{name}: {len(plain[1])} results, status {plain[0]}", *faults, sep="\n  DIFFERS ", flush=True)
    return len(plain[1]), faults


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
    if outcome(Suite("true"), common, [JTRACE, "--sample", "perf", "--"])[0]:
        print("NOT TESTED: the perf sampler, which this machine bars")
        del MODES["perf"]
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        counts, faults = zip(*pool.map(compare, names), strict=True)
print(f"{len(names)} suites with {sum(counts)} results; {sum(map(bool, faults))} differ")
sys.exit(any(faults))
