"""Usage: same_as_addr2line.py UNSTRIPPED < LOCATIONS

Fails unless each of the AArch64 program's addresses, as list_locations prints them, has addr2line's frames.
It asks LLVM's addr2line, because GNU's gives an inlined function with no linkage name the name of its outermost caller.
"""

import subprocess
import sys
from pathlib import Path

program = Path(sys.argv[1])
rows = [line.rstrip("\n").split("\t") for line in sys.stdin]
compared = 0
for module, address, *fields in rows:
    ours = list(zip(fields[::3], fields[1::3], fields[2::3], strict=True))
    if Path(module).name != program.name or ours[0][0] == "_start" or ours[0][0].endswith("@plt"):
        continue
    command = ["llvm-addr2line", "--inlines", "--functions", "--demangle", "-e", program, address]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    theirs = list(zip(lines[::2], lines[1::2], strict=True))
    assert len(ours) == len(theirs), (address, ours, theirs)
    for (function, file, line), (their_function, their_place) in zip(ours, theirs, strict=True):
        name = function.rpartition("::")[2].replace("{lambda}", "operator()")
        assert name in their_function, (address, ours, theirs)
        assert Path(their_place.split(" (")[0]).name == f"{Path(file).name}:{line}", (address, ours, theirs)
    compared += 1
assert compared >= 20, rows
print(f"ok: {compared} addresses have the same functions and lines")
