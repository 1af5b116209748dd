"""What one traced call costs on both processors, in instructions, since emulated time means nothing."""

import json

from .measure import ROOT, row, run

CALLS = 300  # All three rounds of tests/programs/steps.c.
# Stepping stretches every call, so each would give a stack if sampling were on.
SCRIPT = """
/programs/steps/steps call >plain
jtrace --sample off --clock counter --format json --log-file report -- /programs/steps/steps call >traced
"""


def added(processor: str) -> float:
    """The library is the release's in any build of the launcher."""
    machine = f"old-{processor}"
    run([str(ROOT / "scripts/emulation/machine"), machine, SCRIPT])
    out = ROOT / "target/machines" / machine / "out"
    summary = json.loads((out / "report").read_text())["osrt_sum"]
    counted = sum(entry["calls"] for entry in summary if entry["name"] == "pthread_cond_signal")
    if counted != CALLS:
        raise SystemExit(f"{counted} of {CALLS} calls were recorded on {processor}")
    return float((out / "traced").read_text()) - float((out / "plain").read_text())


def instructions() -> None:
    """instructions added to a libc call on x86-64, and on AArch64 under emulation"""
    x86_64 = added("x86_64")
    row("added to a libc call on x86-64", x86_64, "instr")
    row("the same on AArch64", added("aarch64"), "instr", 1.3 * x86_64)
