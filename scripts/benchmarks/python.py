"""What Python frames cost, and whether their shares agree with py-spy's."""

import re
import statistics
from collections import Counter
from pathlib import Path

from .controls import ratios_to_controls
from .measure import HERE, JTRACE, ROOT, Command, jtrace, printed, report, row, run
from .real_programs import ROUNDS, interval, percent

PYTHON = "/usr/bin/python3"
PLANTED = str(ROOT / "tests/host_only/python/planted.py")

# Each prints its own time, which leaves out the start and the summaries.
TIMED = "import time\nbegan = time.perf_counter()\n{}\nprint(time.perf_counter() - began)"
WORKLOADS = {
    "recursion": "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(33)",
    "difflib": "import difflib\ntext = open(difflib.__file__).readlines()\n"
    "for _ in range(4): list(difflib.ndiff(text[:900], [line.replace('e', 'a') for line in text[:900]]))",
    "4 threads on the GIL": "import threading\ndef work(): sum(n * n % 7 for n in range(2_000_000))\n"
    "all = [threading.Thread(target=work) for _ in range(4)]\n[t.start() for t in all], [t.join() for t in all]",
}


def slowdowns(command: Command) -> list[float]:
    return ratios_to_controls(
        lambda: printed(run(command)), lambda: printed(run([*jtrace(), *command])), ROUNDS
    )


def python_cost() -> None:
    """how much slower CPU-bound Python runs"""
    for name, source in WORKLOADS.items():
        ratios = slowdowns([PYTHON, "-c", TIMED.format(source)])
        row(name, percent(statistics.median(ratios)), "%", 3, interval(ratios))


def shares_by_py_spy(command: list[str], script: str, counts_idle: bool) -> dict[str, float]:
    """Each function of the script has the samples in which it is the script's innermost."""
    options = ["--subprocesses", "--format", "raw", "--rate", "200", "-o", "spy.txt"]
    if counts_idle:
        options.append("--idle")
    run(["sh", "-c", '"$@" || test -s spy.txt', "sh", "env/bin/py-spy", "record", *options, "--", *command])
    samples = Counter[str]()
    for line in Path("spy.txt").read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        functions = re.findall(rf"([^; ]+) \([^;]*{script}:", stack)
        if functions:
            samples[functions[-1].split(".")[-1]] += int(count)
    return {name: 100 * count / samples.total() for name, count in samples.items()}


def shares_by_jtrace(script: Path, counts_idle: bool) -> dict[str, float]:
    """By the same rule, from folded stacks."""
    defined = {"<module>", "<lambda>", "<genexpr>", *re.findall(r"def (\w+)", script.read_text())}
    weight = "wall" if counts_idle else "cpu"
    folded = run([JTRACE, "export", "run.jtrace", "--format", "folded", "--weight", weight, "-o", "-"])
    times = Counter[str]()
    for line in folded.stdout.splitlines():
        stack, ns = line.rsplit(" ", 1)
        names = [frame.split("@")[0].split(".")[-1] for frame in stack.split(";")]
        functions = [name for name in names if name in defined]
        if functions:
            times[functions[-1]] += int(ns)
    return {name: 100 * ns / times.total() for name, ns in times.items()}


def python_shares() -> None:
    """the largest difference from py-spy in a function's share, and the top finding"""
    run([PYTHON, "-m", "venv", "env"])
    run(["env/bin/pip", "install", "-q", "numpy", "opencv-python-headless", "py-spy"])
    for name, arguments, counts_idle in [
        ("numpy and OpenCV", [str(HERE / "vision.py")], False),
        ("threads on the GIL", [PLANTED, "gil_bound"], False),
        ("multiprocessing", [PLANTED, "pool", "fork"], False),
        ("asyncio that blocks", [PLANTED, "event_loop"], True),
    ]:
        command = ["env/bin/python", "-B", *arguments]
        script = Path(arguments[0])
        run([*jtrace("--force", "-o", "run.jtrace"), *command])
        ours = shares_by_jtrace(script, counts_idle)
        theirs = shares_by_py_spy(command, script.name, counts_idle)
        difference = max(abs(ours.get(function, 0) - theirs.get(function, 0)) for function in ours | theirs)
        top = report("run.jtrace", "findings")[0]
        function = top["function"].split(".")[-1]
        beside = f"{top['function']} at {Path(top['source']).name}: {ours[function]:.0f}%, py-spy {theirs[function]:.0f}%"
        row(name, difference, "points", 5, beside)
