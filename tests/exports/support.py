"""Runs jtrace, and reads what `jtrace stats` says, which every export is held to."""

import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug"
JTRACE = os.environ.get("JTRACE_TEST_BIN", BUILT / "jtrace")

# The exit code for a failure of jtrace itself.
JTRACE_FAILED = 125

# The rows of wall_sum that no export has.
IN_NO_SAMPLE = ("(queued)", "(stopped)", "(tracing)", "(unexplained)")

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror=window.hacked=1>",
    "=cmd()",
    "'\"); DROP TABLE StringIds; --",
    "two\nlines",
    "semi;colon 12",
    "\x1b[2J\x1b]0;title\x07",
    "../../up @@script@@ é",
    "# comment",
]


def printable(name):
    return name.replace("\n", "\\n").replace("\x1b", "\\u{1b}").replace("\x07", "\\u{7}")


def find_browser(*names):
    """A snap will not do, since it cannot read the tests' folders. Ubuntu's /usr/bin/firefox only starts one."""
    installed = (shutil.which(name) for name in names if not Path("/snap/bin", name).exists())
    program = next(filter(None, installed), None)
    if not program:
        stop = pytest.fail if os.environ.get("JTRACE_TEST_ALL") else pytest.skip
        stop(f"NOT TESTED: needs {' or '.join(names)}, which scripts/setup installs on Debian")
    return program


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False, **options)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-2000:]
    return done


def jtrace(*arguments, **options):
    return run(JTRACE, *arguments, **options)


def made_up(path, rank=0, kernel_ns=200_000, names=(), late_ns=0):
    run(BUILT / "examples/made_up_run", path, str(rank), str(kernel_ns), str(late_ns), *names)
    return path


def build(source, folder):
    run(ROOT / "tests/build-program", source, folder)
    return folder / source.stem


def totals(rows, column, key="name"):
    """Without the zeros, so that an absent row equals an empty one."""
    sums = Counter()
    for row in rows:
        sums[row[key]] += row[column] or 0
    return +sums


class Saved:
    """One or more saved runs."""

    def __init__(self, *files):
        self.files = files
        self.reports = self.stats()

    def stats(self, *options):
        return json.loads(jtrace("stats", *self.files, "--format", "json", *options).stdout)

    def row(self, report, name):
        (row,) = [row for row in self.reports[report] if row["name"] == name]
        return row

    def totals(self, report, column="total_ns"):
        return totals([row for row in self.reports[report] if row.get("name") not in IN_NO_SAMPLE], column)

    def export(self, output, *options):
        jtrace("export", *self.files, "-o", output, *options)
        return output

    def folded(self, *options):
        return jtrace("export", *self.files, "--format", "folded", "-o", "-", *options).stdout


def record(file, command, options=(), env=None):
    """Runs the command in the file's folder."""
    jtrace("-q", "-o", file.name, *options, "--", *command, cwd=file.parent, env=env)
    return Saved(file)
