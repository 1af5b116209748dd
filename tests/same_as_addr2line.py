"""Usage: same_as_addr2line.py UNSTRIPPED < LOCATIONS

Fails unless each of the AArch64 program's addresses, as list_locations prints them, has addr2line's frames.
It asks LLVM's addr2line, because GNU's gives an inlined function with no linkage name the name of its outermost caller.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

program = Path(sys.argv[1])


def is_same_function(ours, theirs):
    if ours.startswith(f"{program.name}+"):
        return theirs == ""
    *scopes, name = re.sub(r"\{lambda(#\d+)?\}", "operator()", ours).split("::")
    # GCC names an inherited constructor after the base class, and LLVM after the class that inherits it.
    is_constructor = bool(scopes) and re.search(
        rf"\b{re.escape(scopes[-1])}<.*>::{re.escape(scopes[-1])}\b", theirs
    )
    return name in theirs or is_constructor


def place(file, line):
    """Start-up code has no lines. For that, LLVM gives the name of its object file."""
    return f"{Path(file).name}:{line}" if int(line) else None


ours_by_address = {}
for row in sys.stdin:
    module, address, *fields = row.rstrip("\n").split("\t")
    if Path(module).name == program.name and not fields[0].endswith("@plt"):
        ours_by_address[address] = list(zip(fields[::3], fields[1::3], fields[2::3], strict=True))
assert len(ours_by_address) >= 20, ours_by_address

command = ["llvm-addr2line", "--inlines", "--functions", "--demangle", "--output-style=JSON", "-e", program]
answers = subprocess.run(
    command, input="\n".join(ours_by_address), check=True, capture_output=True, text=True
)
for (address, ours), answer in zip(ours_by_address.items(), answers.stdout.splitlines(), strict=True):
    theirs = json.loads(answer)["Symbol"]
    assert len(ours) == len(theirs), (address, ours, theirs)
    for (function, file, line), their in zip(ours, theirs, strict=True):
        # The compiler's annobin plugin leaves marks between functions, which LLVM takes for names.
        their_function = re.sub(r"^\.annobin.*", "", their["FunctionName"])
        assert is_same_function(function, their_function), (address, ours, theirs)
        assert place(file, line) == place(their["FileName"], their["Line"]), (address, ours, theirs)
print(f"ok: {len(ours_by_address)} addresses have the same functions and lines")
