"""What tracing costs a CUDA program."""

import json
import shutil
import sys

from .measure import HERE, ROOT, best, jtrace, printed, report, row, run

MODES = {"cupti": 3.5, "events": 8.0}


def gpu() -> None:
    """time added to a kernel launch and to a PyTorch model"""
    if not shutil.which("nvcc"):
        print("  NOT MEASURED: it needs a GPU, nvcc and PyTorch")
        return
    print(" ", run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]).stdout.strip())
    run(["nvcc", "-O2", "-arch=native", str(HERE / "launches.cu"), "-o", "launches"])
    tracers = {mode: jtrace("--cuda", mode, "--force", "-o", f"{mode}.jtrace") for mode in MODES}
    launch = best(
        {name: [*prefix, "./launches"] for name, prefix in {"plain": [], **tracers}.items()}, printed
    )
    row("an empty launch", launch["plain"], "us")
    for mode, target in MODES.items():
        seen = sum(kernel["calls"] for kernel in report(f"{mode}.jtrace", "cuda_gpu_kern_sum"))
        row(
            f"added with {mode}", launch[mode] - launch["plain"], "us", target, f"{seen:,} of 110,000 kernels"
        )

    model = [sys.executable, str(ROOT / "tests/gpu/model.py")]
    commands = {name: [*prefix, *model, "plain", "100"] for name, prefix in {"plain": [], **tracers}.items()}
    commands["torch"] = [*model, "profiled", "100"]
    step = best(commands, lambda result: float(json.loads(result.stdout)["seconds"]), rounds=1)
    slowed = {name: 100 * (seconds / step["plain"] - 1) for name, seconds in step.items()}
    row("a step of the model", step["plain"] * 1000, "ms")
    for mode in MODES:
        row(f"slowed with {mode}", slowed[mode], "%", slowed["torch"], "the target is torch.profiler's")
