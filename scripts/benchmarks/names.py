"""Names in large Debian programs: whether they agree with other tools, and what finding them costs."""

import json
import random
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from .measure import ROOT, ROUNDS, jtrace, row, run, run_weighed

ADDRESSES = 10_000
UNPACKED = ROOT / "target/debian"
DEBUG = UNPACKED / "usr/lib/debug"
CEPH = ["ceph-osd", "ceph-osd-dbg"]
PROGRAMS = {
    "usr/bin/ceph-osd": CEPH,
    "usr/lib/jvm/*/lib/server/libjvm.so": ["openjdk-17-jre-headless", "openjdk-17-dbg"],
    "usr/bin/python3.??": ["python3.11-minimal", "python3.11-dbg"],
}


class Frame(NamedTuple):
    function: str
    file: str
    line: int


def unpacked(pattern: str, packages: list[str]) -> Path:
    UNPACKED.mkdir(parents=True, exist_ok=True)
    for package in packages:
        done = UNPACKED / f"{package}.unpacked"
        if not done.exists():
            run(["apt-get", "download", package])
            run(["dpkg", "-x", str(next(Path().glob(f"{package}_*.deb"))), str(UNPACKED)])
            done.touch()
    return next(UNPACKED.glob(pattern))


def debug_file(program: Path) -> Path:
    build_id = run(["readelf", "-n", str(program)]).stdout.split("Build ID: ")[1].split()[0]
    return DEBUG / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"


def some_addresses(debug: Path) -> list[int]:
    """Every byte of every function is as likely as any other."""
    listing = run(["nm", "-S", "--defined-only", str(debug)]).stdout
    functions = re.findall(r"^(\w+) (\w+) [tTW] \S+$", listing, re.MULTILINE)
    code = sorted({(int(start, 16), int(size, 16)) for start, size in functions})
    chance = random.Random(1)
    chosen = chance.choices(code, weights=[size for _, size in code], k=ADDRESSES)
    return [start + chance.randrange(size) for start, size in chosen]


def answers(command: list[str], addresses: list[int]) -> list[str]:
    text = "".join(f"{address:#x}\n" for address in addresses)
    return subprocess.run(
        command, input=text, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()


def parse_frames(line: str) -> list[Frame]:
    """A line of `name_addresses` has three fields for each frame."""
    fields = line.split("\t")
    frames = zip(fields[::3], fields[1::3], fields[2::3], strict=True)
    return [Frame(function, file, int(number)) for function, file, number in frames]


def by_jtrace(program: Path, addresses: list[int]) -> list[list[Frame]]:
    command = [str(ROOT / "target/release/examples/name_addresses"), str(program), str(DEBUG)]
    return [parse_frames(line) for line in answers(command, addresses)]


def by_llvm(debug: Path, addresses: list[int]) -> list[list[Frame]]:
    lines = answers(["llvm-symbolizer", "--output-style=JSON", f"--obj={debug}"], addresses)
    found = (json.loads(line)["Symbol"] for line in lines)
    return [[Frame(f["FunctionName"], f["FileName"], f["Line"]) for f in frames] for frames in found]


GDB_SCRIPT = """
import json
for address in %s:
    place = gdb.find_pc_line(address)
    file, line, frames = place.symtab.filename if place.symtab else "", place.line, []
    block = gdb.block_for_pc(address)
    while block and not block.is_static:
        if block.function:
            frames.append([block.function.print_name, file, line])
            file, line = block.function.symtab.filename, block.function.line
        block = block.superblock
    print("frames", json.dumps(frames))
"""


def by_gdb(debug: Path, addresses: list[int]) -> list[list[Frame]]:
    Path("ask.py").write_text(GDB_SCRIPT % addresses)
    setting = f"set debug-file-directory {DEBUG}"
    command = ["gdb", "-nx", "-batch", "-iex", setting, "-x", "ask.py", str(debug)]
    lines = (line.split(" ", 1)[1] for line in run(command).stdout.splitlines() if line.startswith("frames "))
    return [[Frame(*frame) for frame in json.loads(line)] for line in lines]


def is_same_function(our: str, their: str) -> bool:
    """We leave out parameters and template arguments, and add scopes that the others may not know."""
    own = our.rpartition("::")[2]
    if "lambda" in own or own.startswith("operator"):
        return "operator" in their or "lambda" in their
    return re.search(rf"(?<!\w){re.escape(own)}(?!\w)", their) is not None


def has_same_functions(our: list[Frame], their: list[Frame]) -> bool:
    pairs = zip(our, their, strict=False)
    return len(our) == len(their) and all(is_same_function(a.function, b.function) for a, b in pairs)


def has_same_lines(our: list[Frame], their: list[Frame]) -> bool:
    return [(Path(f.file).name, f.line) for f in our] == [(Path(f.file).name, f.line) for f in their]


def differences(found: dict[int, list[Frame]], debug: Path) -> dict[str, list[int]]:
    """Each peer has its faults: llvm-symbolizer names no function under LTO, and gdb skips some rows of lines."""
    # The addresses at which no peer so far has our functions, and those at which none has our lines.
    functions = list(found)
    lines = list(found)
    for peer in (by_llvm, by_gdb):
        asked = sorted({*functions, *lines})
        theirs = dict(zip(asked, peer(debug, asked), strict=True))
        functions = [
            address for address in functions if not has_same_functions(found[address], theirs[address])
        ]
        lines = [address for address in lines if not has_same_lines(found[address], theirs[address])]
    return {
        "another function": functions,
        "another line": [address for address in lines if address not in functions],
    }


def names() -> None:
    """function, file and line of every frame at 10,000 addresses, against llvm-symbolizer and then gdb"""
    example = ["--package", "jtrace", "--package", "jtrace-symbols", "--example", "name_addresses"]
    run(["cargo", "build", "--release", "--manifest-path", str(ROOT / "Cargo.toml"), *example])
    for pattern, packages in PROGRAMS.items():
        program = unpacked(pattern, packages)
        debug = debug_file(program)
        addresses = some_addresses(debug)
        found = dict(zip(addresses, by_jtrace(program, addresses), strict=True))
        folded = {address for address, frames in found.items() if " or " in frames[-1].function}
        differing = differences({a: frames for a, frames in found.items() if a not in folded}, debug)
        share = 100 * sum(map(len, differing.values())) / len(found)
        row(f"{program.name}: addresses that differ from both", share, "%", 0.1)
        print(
            f"    {len(folded)}: functions share the address, so we name them all where the others choose one"
        )
        for reason, some in differing.items():
            print(f"    {len(some)}: {reason}", *map(hex, some[:8]))


def naming_cost() -> None:
    """the time and the memory of a short run of a program with a very large debug file"""
    program = unpacked("usr/bin/ceph-osd", CEPH)
    command = ["env", f"JTRACE_DEBUG_DIR={DEBUG}", *jtrace(), str(program), "--version"]
    results = [run_weighed(command) for _ in range(ROUNDS)]
    row("ceph-osd --version", min(result.seconds for result in results), "s", 2.5)
    row("memory", max(result.peak_mb for result in results), "MB", 400)
