"""Measures jtrace beside its peers and a control.

ROUNDS sets the repeats, OTHERS_ROUNDS those of the peers in `slowdown`, and JTRACE the binary.
"""

import argparse
import contextlib
import tempfile

from . import (
    agreement,
    attaching,
    calls,
    exports,
    gpu,
    honesty,
    instructions,
    memory,
    names,
    programs,
    python,
    real_programs,
    savings,
)

PARTS = {
    part.__name__: part
    for part in (
        calls.calls,
        calls.files,
        calls.starts,
        calls.functions,
        calls.threads,
        programs.sampling,
        programs.debug_info,
        names.naming_cost,
        names.names,
        real_programs.slowdown,
        real_programs.runtime_starts,
        python.python_cost,
        python.python_shares,
        memory.memory_cost,
        memory.memory_truth,
        attaching.attach_cost,
        attaching.attach_shares,
        attaching.top,
        honesty.cost,
        honesty.explained,
        savings.savings,
        savings.fixes,
        savings.waits,
        programs.growth,
        programs.variety,
        exports.exports,
        exports.page,
        exports.ranks,
        exports.gate,
        instructions.instructions,
        agreement.stacks,
        agreement.patched,
        gpu.gpu,
        gpu.gpu_savings,
    )
}

parser = argparse.ArgumentParser(
    prog="scripts/bench",
    description=__doc__,
    epilog="parts:\n" + "\n".join(f"  {name:<14} {part.__doc__}" for name, part in PARTS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("parts", nargs="*", metavar="PART", help="the default is all")
chosen = parser.parse_args().parts or list(PARTS)
if unknown := set(chosen) - set(PARTS):
    parser.error(f"no such part: {', '.join(sorted(unknown))}; use one of: {', '.join(PARTS)}")
with tempfile.TemporaryDirectory(prefix="jtrace-bench-") as work, contextlib.chdir(work):
    for name in chosen:
        print(f"{name}: {PARTS[name].__doc__}", flush=True)
        PARTS[name]()
