"""Whether a fix saves what jtrace says that it would. Each fix is made, and timed."""

import os
import shutil
from collections.abc import Mapping
from typing import Any, NamedTuple

from .measure import ROOT, Command, best, build, jtrace, printed, report, row, run, run_weighed

PROGRAMS = ROOT / "tests/programs"
FILE = "savings.jtrace"
ROUNDS = int(os.environ.get("ROUNDS", "3"))
SAMPLERS = ("perf", "timer")
# Of the run's length, in percent.
MOST_ERROR = 5

# Each script, and the functions in it that `FREE=name` can make take no time.
SCENES = {
    "./scenes semaphores": "capture infer draw",
    "./scenes shared_memory": "capture infer draw",
    "./scenes socket_pair": "compose answer tidy_up",
    "./scenes loopback": "compose answer tidy_up",
    "./scenes visits": "compose answer",
    "./scenes event_loop": "fetch_tile blend",
    "./scenes futures": "query parse lay_out combine",
    "./scenes pool": "query parse combine",
    "./scenes futex_lock": "hash_block commit",
    "./scenes bystanders": "train validate nap",
    "./scenes spinning": "short_side long_side reduce",
    "./scenes crowded": "left right settle",
    "./scenes many_small": "optimise draw",
    "./scenes source | ./scenes middle | ./scenes sink": "generate look_up render",
    "make -s -j2 -f scenes.mk": "compile_large compile_small link_all",
}


def on_two_processors(script: str) -> Command:
    processors = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    return ["taskset", "-c", processors, "sh", "-c", script]


def seconds_of(scripts: Mapping[str, str]) -> dict[str, float]:
    return best({name: on_two_processors(script) for name, script in scripts.items()}, rounds=ROUNDS)


def trace(script: str, sampler: str) -> None:
    run([*jtrace("-q", "-o", FILE, "--force", "--sample", sampler), *on_two_processors(script)])


def predicted_shares() -> dict[str, float]:
    """In percent of the traced run, by function."""
    length = report(FILE, "run_info")[0]["duration_ns"]
    shares = {line["name"]: 100 * (line["saves_ns"] or 0) / length for line in report(FILE, "critical_path")}
    stages = [finding for finding in report(FILE, "findings") if finding["kind"] == "stage"]
    return shares | {stage["function"]: 100 * (stage["saves_ns"] or 0) / length for stage in stages}


def top_finding() -> Any:
    return next(iter(report(FILE, "findings")), {"function": "nothing", "kind": "", "saves_ns": 0})


def check_scene(script: str, functions: list[str]) -> None:
    seconds = seconds_of({"unfixed": script} | {name: f"export FREE={name}; {script}" for name in functions})
    true = {name: 100 * (1 - seconds[name] / seconds["unfixed"]) for name in functions}
    for sampler in SAMPLERS:
        trace(script, sampler)
        predicted = predicted_shares()
        top = top_finding()["function"]
        is_best = true.get(top, 0) >= max(true.values()) - 1
        pairs = ", ".join(f"{name} {predicted.get(name, 0):.0f}/{true[name]:.0f}" for name in functions)
        error = max(abs(predicted.get(name, 0) - true[name]) for name in functions)
        beside = f"{pairs}; first is {top}{'' if is_best else ', MISSED'}"
        row(f"{script.removeprefix('./scenes ')[:40]}, {sampler}", error, "points", MOST_ERROR, beside)


def savings() -> None:
    """the greatest error in each scene's savings, with predicted/true in percent of the run"""
    build(str(PROGRAMS / "scenes.cpp"))
    shutil.copy(PROGRAMS / "scenes.mk", ".")
    for script, functions in SCENES.items():
        if os.environ.get("SCENE", "") in script:
            check_scene(script, functions.split())


class Fix(NamedTuple):
    name: str
    before: str
    after: str
    # Of the finding that it fixes. The default is the first finding.
    kind: str = ""


def real_fixes() -> list[Fix]:
    video = "gst-launch-1.0 -q videotestsrc num-buffers=90 ! video/x-raw,width=640,height=480 ! queue"
    rest = "queue ! jpegenc ! fakesink"
    ffmpeg = "ffmpeg -v error -f lavfi -i testsrc2=s=1280x720:d=4 {} -c:v mpeg4 -f null -"
    tar = "tar -cf - -C /usr/include c++ linux | gzip -{} > /dev/null"
    fixes = [
        Fix("GStreamer, a slow stage", f"{video} ! identity sleep-time=25000 ! {rest}", f"{video} ! {rest}"),
        Fix("ffmpeg, a slow filter", ffmpeg.format("-vf unsharp=7:7"), ffmpeg.format("")),
        Fix("tar | gzip, -9 to -1", tar.format(9), tar.format(1)),
    ]
    for compiler in filter(shutil.which, ("gcc", "clang")):
        program = f"./teams-{compiler}"
        run([compiler, "-O2", "-g", "-fopenmp", str(ROOT / "tests/host_only/teams.c"), "-o", program])
        fixes.append(Fix(f"OpenMP, {compiler}, a serial part", program, f"FREE=histogram {program}"))
        fixes.append(
            Fix(f"OpenMP, {compiler}, an unbalanced loop", program, f"FREE=balance {program}", "imbalance")
        )
    return fixes


def fixes() -> None:
    """the error in the first finding's saving on real programs, with predicted/true in percent of the run"""
    for fix in real_fixes():
        program = fix.before.split()[0]
        if not shutil.which(program):
            print(f"  {fix.name}: NOT MEASURED, since {program} is not installed")
            continue
        seconds = seconds_of({"before": fix.before, "after": fix.after})
        true = 100 * (1 - seconds["after"] / seconds["before"])
        for sampler in SAMPLERS:
            trace(fix.before, sampler)
            wanted = [finding for finding in report(FILE, "findings") if finding["kind"] == fix.kind]
            finding = wanted[0] if wanted else top_finding()
            predicted = 100 * (finding["saves_ns"] or 0) / report(FILE, "run_info")[0]["duration_ns"]
            beside = f"{finding['kind']} {finding['function']} {predicted:.0f}/{true:.0f} of {seconds['before']:.2f} s"
            row(f"{fix.name}, {sampler}", abs(predicted - true), "points", MOST_ERROR, beside)


def waits() -> None:
    """the time and memory that following very many waits takes, beside a run with no sampler, which follows none"""
    program = build("handoffs.c")
    for count in (100_000, 1_000_000):
        results = [run_weighed([*jtrace(), program, str(count)]) for _ in range(ROUNDS)]
        plain = run_weighed([*jtrace("--sample", "off"), program, str(count)])
        outside = min(result.seconds - printed(result) for result in results)
        row(f"{count:,} waits: time before and after the program", outside, "s", 0.3)
        row(f"{count:,} waits: memory added", results[0].peak_mb - plain.peak_mb, "MB", 50)
    for kind in ("condition", "semaphore", "futex", "pipe"):
        command = [build("wakes.c"), kind, "1000000"]
        ns = best({"plain": command, "traced": [*jtrace(), *command]}, printed, ROUNDS)
        row(f"added to a call on a {kind} that wakes nobody", ns["traced"] - ns["plain"], "ns")
