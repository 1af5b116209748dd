"""The runs that the exports are made from."""

import os

import pytest
from support import HOSTILE, ROOT, Saved, build, jtrace, made_up


@pytest.fixture(scope="session")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    program = build(ROOT / "tests/programs/pipeline.cpp", folder)
    options = ["-f", "isp::*", "-f", "cam::*"]
    jtrace("-q", "-o", "run.jtrace", *options, "--", program, "truth.json", "240", cwd=folder)
    return Saved(folder / "run.jtrace")


@pytest.fixture(scope="session")
def recursion(tmp_path_factory):
    """Chosen functions that call themselves, the allocator, and a name that is not UTF-8."""
    folder = tmp_path_factory.mktemp("recursion")
    program = build(ROOT / "tests/exports/recursion.c", folder)
    options = ["-f", "descend", "-f", "leaf", "-t", "osrt,malloc"]
    jtrace("-q", "-o", "run.jtrace", *options, "--", program, os.fsdecode(b"bad\xff\xfe"), cwd=folder)
    return Saved(folder / "run.jtrace")


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Two ranks with GPU work, the same pids, and hostile names for everything."""
    folder = tmp_path_factory.mktemp("hostile")
    return Saved(*(made_up(folder / f"{rank}.jtrace", rank, names=HOSTILE) for rank in (0, 7)))


@pytest.fixture(params=["pipeline", "recursion", "hostile"])
def saved(request):
    return request.getfixturevalue(request.param)
