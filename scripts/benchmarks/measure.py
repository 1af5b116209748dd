"""Running commands fairly: interleaved, best of several, beside a control."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
JTRACE = os.environ.get("JTRACE", str(ROOT / "target/release/jtrace"))
ROUNDS = int(os.environ.get("ROUNDS", "7"))
Command = Sequence[str]


class Run(NamedTuple):
    seconds: float
    stdout: str
    peak_mb: float = float("nan")


def run(command: Command) -> Run:
    began = time.perf_counter()
    with open("stderr.txt", "wb") as errors:
        done = subprocess.run(
            command, check=False, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        )
    seconds = time.perf_counter() - began
    if done.returncode:
        raise SystemExit(
            f"{' '.join(command)} failed:\n{Path('stderr.txt').read_text(errors='replace')[-2000:]}"
        )
    return Run(seconds, done.stdout.decode(errors="replace"))


def run_weighed(command: Command) -> Run:
    """With the peak memory of its largest process. A child of ours would start with our own as its peak."""
    result = run(["time", "-f", "%M", "-o", "peak.txt", *command])
    return result._replace(peak_mb=int(Path("peak.txt").read_text()) / 1024)


def wall(result: Run) -> float:
    return result.seconds


def printed(result: Run) -> float:
    return float(result.stdout.split()[-1])


def best(
    commands: Mapping[str, Command], figure: Callable[[Run], float] = wall, rounds: int = ROUNDS
) -> dict[str, float]:
    """Noise only ever adds time, so the least of the rounds is the truest. A missing peer reads as NaN."""
    results: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            if shutil.which(command[0]):
                results[name].append(figure(run(command)))
    return {name: min(figures, default=float("nan")) for name, figures in results.items()}


def jtrace(*options: str) -> list[str]:
    return [JTRACE, *options, "--"]


def uftrace(*options: str) -> list[str]:
    return ["uftrace", "record", "--force", "--no-event", "-d", "uftrace.data", *options]


def report(file: str, name: str) -> Any:
    return json.loads(run([JTRACE, "stats", file, "--report", name, "--format", "json"]).stdout)[name]


def build(source: str, *flags: str) -> str:
    program = f"./{Path(source).stem}"
    if not os.path.exists(program):
        run(
            [
                "c++" if source.endswith(".cpp") else "cc",
                "-O2",
                "-g",
                "-pthread",
                str(HERE / source),
                "-o",
                program,
                *flags,
            ]
        )
    return program


def row(figure: str, value: float, unit: str, target: float | None = None, beside: str = "") -> None:
    """`target` is an upper limit."""
    verdict = "" if target is None else f"{'met' if value <= target else 'MISSED'}: at most {target:.3g}"
    print(f"  {figure:<52} {value:>9.2f} {unit:<7} {verdict:<24} {beside}".rstrip(), flush=True)
