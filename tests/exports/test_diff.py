"""`jtrace diff`: a fix comes first, and noise passes the gate."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from support import HOSTILE, JTRACE_FAILED, ROOT, build, jtrace, made_up

# The sleep is long enough for its removal to outweigh any drift in the machine's speed.
SOURCE = (ROOT / "tests/programs/pipeline.cpp").read_text().replace("usleep(400)", "usleep(3000)")


class Sides(NamedTuple):
    """Each is a folder of three runs."""

    before: Path
    again: Path
    after: Path


def changes(*arguments, **options):
    return json.loads(jtrace("diff", *arguments, "--format", "json", **options).stdout)["diff"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The fix is in a program of another name, whose lines and addresses have all moved."""
    folder = tmp_path_factory.mktemp("diff")
    fixed = "\n\n" + SOURCE.replace("return usleep(3000) + 1;", 'asm volatile(""); return 1;')
    (folder / "bin").mkdir()
    for name, source in [("pipeline.cpp", SOURCE), ("fixed.cpp", fixed)]:
        (folder / name).write_text(source)
        build(folder / name, folder / "bin")
    sides = {"before": "pipeline", "again": "pipeline", "after": "fixed"}
    # In turns, so that a busy spell of the machine widens the noise instead of failing the gate.
    for repeat in range(3):
        for side, program in sides.items():
            (folder / side).mkdir(exist_ok=True)
            jtrace(
                "-q", "-o", f"{side}/{repeat}.jtrace", "--", f"bin/{program}", "truth.json", "800", cwd=folder
            )
    return Sides(**{side: folder / side for side in sides})


def test_the_fix_comes_first(runs):
    first = changes(runs.before / "0.jtrace", runs.after / "0.jtrace")[:2]
    assert {(row["kind"], row["name"], row["verdict"]) for row in first} == {
        ("function", "cam::bus_settle", "faster"),
        ("call", "usleep", "faster"),
    }
    assert (
        "cam::bus_settle" in jtrace("diff", runs.after, runs.before, "--fail-above", "25%", status=1).stderr
    )


def test_like_runs_pass_the_gate(runs):
    rows = changes(runs.before, runs.again, "--fail-above", "25")
    assert {"function", "call", "lock", "file", "run"} == {row["kind"] for row in rows}
    assert not any(row["name"] in ("pthread_join", "pthread_cond_wait") for row in rows)


def test_the_gate_needs_both_the_percentage_and_more_than_noise(tmp_path):
    old, slower, barely = (
        made_up(tmp_path / f"{ns}.jtrace", kernel_ns=ns) for ns in (600_000, 900_000, 640_000)
    )
    first = changes(old, slower, "--fail-above", "51")[0]
    assert (first["kind"], first["name"]) == ("kernel", "blur(float*)")
    assert (first["change_ns"], first["change_pct"]) == (30e6, 50)
    failed = jtrace("diff", old, slower, "--fail-above", "49", status=1)
    assert "kernel blur(float*) +30.0 ms (+50%)" in failed.stderr
    assert "Nothing changed" in jtrace("diff", old, barely, "--fail-above", "0").stdout
    jtrace("diff", slower, old, "--fail-above", "0")


def folder_of(path, times, ranks=(0,)):
    path.mkdir()
    for rank in ranks:
        for repeat, ns in enumerate(times):
            made_up(path / f"{rank}.{repeat}.jtrace", rank, ns)
    return path


def test_repeats_measure_the_noise_and_ranks_are_added_up(tmp_path):
    steady = folder_of(tmp_path / "steady", [899_000, 900_000, 901_000], ranks=(0, 1))
    slower = folder_of(tmp_path / "slower", [959_000, 960_000, 961_000], ranks=(0, 1))
    wild = folder_of(tmp_path / "wild", [600_000, 1_200_000, 1_800_000], ranks=(0, 1))
    first = changes(steady, slower, "--fail-above", "5", status=1)[0]
    assert (first["old_ns"], first["new_ns"], first["new_calls"]) == (180e6, 192e6, 200)
    assert changes(steady, wild, "--fail-above", "5")[0]["verdict"] == "noise"


def test_a_cut_run_cannot_pass_the_gate(runs, tmp_path):
    cut = tmp_path / "cut.jtrace"
    shutil.copy(runs.before / "0.jtrace", cut)
    with cut.open("r+b") as file:
        file.truncate(cut.stat().st_size // 2)
    assert (
        "record it again"
        in jtrace("diff", runs.before, cut, "--fail-above", "5", status=JTRACE_FAILED).stderr
    )
    assert "such as 5" in jtrace("diff", cut, cut, "--fail-above", "-5", status=JTRACE_FAILED).stderr


@pytest.mark.parametrize("form", ["table", "csv"])
def test_hostile_names_stay_text(tmp_path, form):
    old, new = (made_up(tmp_path / f"{ns}.jtrace", kernel_ns=ns, names=HOSTILE) for ns in (1000, 9_000_000))
    done = jtrace("diff", old, new, "--format", form, "--fail-above", "5", status=1)
    assert all(line.isprintable() for line in (done.stdout + done.stderr).split("\n"))
    assert "two\\nlines" in done.stdout and ",=cmd()" not in done.stdout
