"""Where an export goes, and what is left when it fails."""

import gzip
import os
import pty
import resource
import shutil
import signal
import subprocess

import pytest
from support import IN_NO_SAMPLE, JTRACE, JTRACE_FAILED, ROOT, build, jtrace

FORMATS = ["html", "perfetto", "sqlite", "pprof", "folded", "parquet"]


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    program = build(ROOT / "tests/programs/deeds.c", folder)
    jtrace("-q", "-o", folder / "run.jtrace", "--", program, "loop", "2000000")
    return folder / "run.jtrace"


def test_the_name_and_the_format_follow_from_each_other(hostile, tmp_path):
    shutil.copy(hostile.files[0], tmp_path / "run.jtrace")
    assert "wrote run.html" in jtrace("export", "run.jtrace", cwd=tmp_path).stderr
    jtrace("export", "run.jtrace", "--format", "SQLite", cwd=tmp_path)
    assert (tmp_path / "run.sqlite").read_bytes().startswith(b"SQLite format 3")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("run.jtrace -o old.html", "--force"),
        ("run.jtrace -o run.jtrace --format html --force", "would replace the run"),
        ("run.jtrace -o nowhere/run.html", "make its folder"),
        ("run.jtrace -o run.xyz", "add --format"),
        ("run.jtrace --format sqlite -o -", "name a file"),
        ("run.jtrace --format parquet -o old.html", "is a folder"),
        ("old.html -o new.html", "not a jtrace file"),
        ("/dev/stdin -o new.html", "cannot be a pipe"),
    ],
)
def test_a_mistake_gets_its_advice_and_changes_nothing(hostile, tmp_path, arguments, advice):
    shutil.copy(hostile.files[0], tmp_path / "run.jtrace")
    (tmp_path / "old.html").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert advice in jtrace("export", *arguments.split(), cwd=tmp_path, status=JTRACE_FAILED, input="").stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("form", FORMATS)
def test_a_write_that_fails_leaves_the_old_export(pipeline, tmp_path, form):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    out = pipeline.export(tmp_path / "out", "--format", form)
    before = {name: (tmp_path / name).read_bytes() for name in files_in(tmp_path)}
    arguments = ["export", *pipeline.files, "--format", form, "-o", out, "--force"]
    assert "cannot" in jtrace(*arguments, preexec_fn=limit, status=JTRACE_FAILED).stderr
    assert {name: (tmp_path / name).read_bytes() for name in files_in(tmp_path)} == before


@pytest.mark.parametrize("form", FORMATS)
def test_a_cut_run_is_exported_with_a_warning(long_run, tmp_path, form):
    (tmp_path / "cut.jtrace").write_bytes(long_run.read_bytes()[:200_000])
    assert "it was cut" in jtrace("export", "cut.jtrace", "--format", form, cwd=tmp_path).stderr
    assert len(files_in(tmp_path)) > 1


def test_a_terminal_shows_progress_and_a_signal_leaves_no_file(long_run, tmp_path):
    terminal, its_end = pty.openpty()
    command = [JTRACE, "export", long_run, "-o", tmp_path / "run.sqlite"]
    child = subprocess.Popen(command, stderr=its_end, env=os.environ | {"TERM": "xterm"})
    os.close(its_end)
    shown = b""
    while b"writing [==" not in shown:
        shown += os.read(terminal, 100)
    assert [name.endswith(".part") for name in files_in(tmp_path)] == [True]
    child.terminate()
    assert (child.wait(), files_in(tmp_path)) == (-signal.SIGTERM, [])


@pytest.mark.parametrize("form", ["html", "sqlite", "pprof", "parquet"])
def test_an_export_with_command_lines_says_so(pipeline, tmp_path, form):
    arguments = ["export", *pipeline.files, "--format", form, "-o", tmp_path / "out", "--force"]
    assert "holds command lines" in jtrace(*arguments).stderr
    assert "command lines" not in jtrace(*arguments, "--no-arguments").stderr


@pytest.mark.parametrize("form", ["sqlite", "pprof"])
def test_an_export_keeps_the_note_on_its_filters(pipeline, tmp_path, form):
    data = pipeline.export(tmp_path / "out", "--format", form, "--thread", "capture").read_bytes()
    assert b"left out by --thread" in (gzip.decompress(data) if form == "pprof" else data)


def test_filters_narrow_an_export_as_they_do_stats(pipeline):
    options = ["--thread", "capture", "--to", "100ms"]
    folded = pipeline.folded(*options)
    rows = [row for row in pipeline.stats(*options)["wall_sum"] if row["name"] not in IN_NO_SAMPLE]
    assert "cam::grab" in folded and "isp::" not in folded
    assert sum(int(line.split()[-1]) for line in folded.splitlines()) == sum(row["self_ns"] for row in rows)
