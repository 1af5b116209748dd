"""What tracing costs a CUDA program, and how true its savings are."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Mapping
from subprocess import DEVNULL, PIPE

from .measure import HERE, ROOT, ROUNDS, Command, best, jtrace, printed, report, row, run

TESTS = ROOT / "tests/gpu"
# The most that each may add to a launch in microseconds, and to the model's step in percent.
MODES = {"cupti": (3.5, 25.0), "events": (8.0, 30.0)}
TURNS = 16
STEPS_IN_TURN = "7"
# Each problem of the pipeline, with the kind and the function of its finding.
PROBLEMS = {
    "decode": ("cpu", "decode_frame"),
    "pageable": ("copy", "upload_frame"),
    "allocation": ("allocation", "use_scratch"),
    "launches": ("launch", "normalise"),
    "sync": ("sync", "clean_frame"),
    "kernel": ("kernel", "detect<1>(int)"),
}


def has_gpu() -> bool:
    if not shutil.which("nvcc"):
        print("  NOT MEASURED: it needs a GPU, nvcc and PyTorch")
        return False
    print(" ", run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]).stdout.strip())
    return True


def each_way(*command: str) -> dict[str, Command]:
    """Untraced, and in each mode. A traced run is saved under its mode's name."""
    traced = {mode: [*jtrace("--cuda", mode, "--force", "-o", f"{mode}.jtrace"), *command] for mode in MODES}
    return {"plain": command, **traced}


def build_pipeline() -> None:
    run(["nvcc", "-O2", "-g", "-arch=native", str(TESTS / "pipeline.cu"), "-o", "pipeline"])


def gpu() -> None:
    """time added to a kernel launch, to a CUDA pipeline and to a PyTorch model"""
    if has_gpu():
        launch_cost()
        pipeline_cost()
        model_cost()


def launch_cost() -> None:
    run(["nvcc", "-O2", "-arch=native", str(HERE / "launches.cu"), "-o", "launches"])
    launch = best(each_way("./launches"), printed, rounds=3)
    row("an empty launch", launch["plain"], "us")
    for mode, (target, _) in MODES.items():
        kernels = report(f"{mode}.jtrace", "cuda_gpu_kern_sum")
        seen = f"{sum(kernel['calls'] for kernel in kernels):,} of 110,000 kernels of {kernels[0]['avg_ns']:.0f} ns"
        row(f"added with {mode}", launch[mode] - launch["plain"], "us", target, seen)


def pipeline_cost() -> None:
    build_pipeline()
    commands = each_way("./pipeline", "worse-launches")
    plain: list[float] = []
    infos: dict[str, list[dict[str, int]]] = {mode: [] for mode in MODES}
    for _ in range(ROUNDS):
        plain.append(run(commands["plain"]).seconds)
        for mode in MODES:
            run(commands[mode])
            infos[mode] += report(f"{mode}.jtrace", "run_info")
    for mode in MODES:
        measured = statistics.median(info["duration_ns"] for info in infos[mode]) / 1e9 - statistics.median(
            plain
        )
        stated = statistics.median(info["added_ns"] for info in infos[mode]) / 1e9
        factor = max(stated / measured, measured / stated)
        beside = f"{stated:.2f} s against {measured:.2f} s, of {statistics.median(plain):.2f} s"
        row(f"the pipeline's stated cost is off with {mode} by", factor, "times", 1.5, beside)


def steps_in_turn(commands: Mapping[str, Command], turns: int) -> dict[str, list[float]]:
    """All copies of the model stay alive and run a few steps in turn, so that a drift in speed hits each alike."""
    models = {
        name: subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True, bufsize=1)
        for name, command in commands.items()
    }

    def step_seconds(model: subprocess.Popen[str], ask: str) -> float:
        assert model.stdin and model.stdout
        model.stdin.write(ask)
        return float(json.loads(model.stdout.readline())["seconds"])

    for model in models.values():
        step_seconds(model, ask="")
    results = [{name: step_seconds(model, ask="\n") for name, model in models.items()} for _ in range(turns)]
    for model in models.values():
        model.communicate()
    return {name: [result[name] for result in results] for name in commands}


def model_cost() -> None:
    # Without compiled modules, each run would spend most of its time on imports.
    os.environ["PYTHONPYCACHEPREFIX"] = os.path.abspath("pycache")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    model = [sys.executable, str(TESTS / "model.py")]
    commands = {**each_way(*model, "plain", STEPS_IN_TURN), "torch": [*model, "profiled", STEPS_IN_TURN]}
    commands["control"] = commands["plain"]
    # One process may be a few percent slower than the next for all its life, so there are several.
    sets = [steps_in_turn(commands, TURNS) for _ in range(ROUNDS)]
    steps = {name: [seconds for each in sets for seconds in each[name]] for name in commands}
    row("a step of the model", statistics.median(steps["plain"]) * 1000, "ms")
    targets = {"control": None, "torch": None, **{mode: target for mode, (_, target) in MODES.items()}}
    for name, target in targets.items():
        added = [100 * (mine / plain - 1) for mine, plain in zip(steps[name], steps["plain"], strict=True)]
        low, _, high = statistics.quantiles(added)
        row(
            f"slowed with {name}",
            statistics.median(added),
            "%",
            target,
            f"quartiles {low:.0f} and {high:.0f}",
        )
    # Copies that start together share the GPU, which lengthens their kernels.
    for mode in MODES:
        run(each_way(*model, "plain", "60")[mode])
    kernel_ns = {
        mode: sum(kernel["total_ns"] for kernel in report(f"{mode}.jtrace", "cuda_gpu_kern_sum"))
        for mode in MODES
    }
    ratio = kernel_ns["events"] / kernel_ns["cupti"]
    row(
        "its kernel time by events differs from CUPTI's by",
        100 * abs(ratio - 1),
        "%",
        10,
        f"{ratio:.3f} times",
    )


def gpu_savings() -> None:
    """the savings that are promised on a CUDA pipeline, against making each fix"""
    if has_gpu():
        build_pipeline()
        for worst in os.environ.get("PROBLEMS", " ".join(PROBLEMS)).split():
            compare_savings(["./pipeline", f"worse-{worst}"])


def compare_savings(scene: list[str]) -> None:
    fixed = {name: [*scene, f"fix-{name}"] for name in PROBLEMS}
    seconds = best({"plain": scene, **fixed}, printed, rounds=min(ROUNDS, 2))
    truth = {name: seconds["plain"] - seconds[name] for name in PROBLEMS}
    print(
        f"  {scene[1]}, {seconds['plain']:.2f} s:", *(f"{name} {saved:.2f}" for name, saved in truth.items())
    )
    for mode in MODES:
        run(each_way(*scene)[mode])
        findings = report(f"{mode}.jtrace", "findings")
        saves = {
            (finding["kind"], finding["function"]): (finding["saves_ns"] or 0) / 1e9 for finding in findings
        }
        promised = {name: saves.get(key, 0) for name, key in PROBLEMS.items()}
        is_best = next(iter(saves)) == PROBLEMS[max(truth, key=truth.__getitem__)]
        error = 100 * max(abs(promised[name] - truth[name]) for name in PROBLEMS) / seconds["plain"]
        beside = " ".join(f"{saved:.2f}" for saved in promised.values())
        beside += "; the best fix is first" if is_best else "; MISSED: the best fix is not first"
        row(f"the worst saving is off with {mode} by", error, "points", 10, beside)
