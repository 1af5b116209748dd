"""Memory in each export, read by that format's real reader."""

import re
import sqlite3
from collections import Counter

import duckdb
import pytest
from support import ROOT, build, record, run, totals


@pytest.fixture(scope="module")
def keepers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keepers")
    program = build(ROOT / "tests/programs/keepers.cpp", folder)
    return record(folder / "run.jtrace", [program, "kinds"], ["-t", "memory"])


def by_caller(keepers, column):
    return totals(keepers.reports["memory_sum"], column, "caller")


@pytest.mark.parametrize(
    ("kind", "column"),
    [("inuse_space", "live_bytes"), ("alloc_space", "allocated_bytes"), ("peak_space", "peak_bytes")],
)
def test_pprof_gives_the_bytes_of_memory_sum(keepers, tmp_path, kind, column):
    options = ["-top", "-unit=B", "-nodefraction=0", "-nodecount=0", f"-sample_index={kind}"]
    text = run("go", "tool", "pprof", *options, keepers.export(tmp_path / "run.pprof")).stdout
    rows = re.findall(r"^ *(\d+)B +\S+% +\S+% +\d+B +\S+% +(.*)$", text, re.MULTILINE)
    assert rows and {name: int(size) for size, name in rows} == by_caller(keepers, column)


@pytest.mark.parametrize("weight", ["live", "peak", "allocated"])
def test_folded_stacks_give_the_bytes_of_memory_sum(keepers, weight):
    folded = keepers.folded("--weight", weight)
    leaves = Counter()
    for line in folded.splitlines():
        stack, _, size = line.rpartition(" ")
        leaves[stack.rpartition(";")[2]] += int(size)
    assert leaves and leaves == by_caller(keepers, f"{weight}_bytes")


def test_the_tables_add_up_to_what_was_never_freed(keepers, tmp_path):
    never_freed = by_caller(keepers, "live_bytes").total() - by_caller(keepers, "freed_at_exit_bytes").total()
    peak = keepers.reports["run_info"][0]["peak_resident_bytes"]
    database = sqlite3.connect(keepers.export(tmp_path / "run.sqlite"))
    assert database.execute("SELECT sum(bytes) FROM JTRACE_ALLOCATIONS").fetchone() == (never_freed,)
    readings = database.execute("SELECT bytes FROM JTRACE_RESIDENT ORDER BY time, bytes").fetchall()
    assert readings and all(0 < size <= peak for (size,) in readings)

    folder = keepers.export(tmp_path / "run.parquet")
    query = f"SELECT sum(bytes) FROM '{folder}/allocations/**/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(never_freed,)]
    query = f"SELECT bytes FROM '{folder}/resident/**/*.parquet' ORDER BY time_ns, bytes"
    assert duckdb.sql(query).fetchall() == readings
