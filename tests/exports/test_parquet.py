"""Parquet folders, read by DuckDB and by Spark with the queries that the docs give."""

import functools
import re

import duckdb
import pytest
from pyspark.sql import SparkSession
from support import HERE, HOSTILE, JTRACE_FAILED, ROOT, Saved, build, jtrace, record, totals

DOCS = (ROOT / "docs/parquet.md").read_text()
QUERIES = dict(re.findall(r"^-- (\w+_sum)\b.*?\n(.*?);$", DOCS, re.MULTILINE | re.DOTALL))
DOMAINS = {"osrt_sum": "os", "func_sum": "user", "malloc_sum": "allocator", "cuda_api_sum": "cuda_runtime"}


@pytest.fixture(scope="module")
def cluster(pipeline, recursion, hostile, tmp_path_factory):
    """Each file is exported on its own, as each node would."""
    elsewhere = tmp_path_factory.mktemp("buffered")
    buffered = record(elsewhere / "run.jtrace", [build(HERE / "buffered.c", elsewhere)])
    files = [*pipeline.files, *recursion.files, *hostile.files, *buffered.files]
    folder = tmp_path_factory.mktemp("cluster")
    for file in files:
        jtrace("export", file, "-o", folder / "job.parquet")
    return folder, Saved(*files)


def connect(engine, **names):
    """Runs the docs' own lines for that engine."""
    (lines,) = [block for block in re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL) if engine in block]
    exec(lines, names)  # noqa: S102


def check(ask, saved):
    ask = functools.cache(ask)

    def same(rows, report, *columns):
        for column in columns:
            expected = saved.totals(report, column)
            is_rounded = column in ("avg_ns", "stddev_ns")
            close_enough = pytest.approx(expected, rel=1e-9 if is_rounded else 0, abs=1e-6)
            assert totals(rows, column) == close_enough, (report, column)
        assert rows

    assert set(QUERIES) == {
        "osrt_sum",
        "wall_sum",
        "file_sum",
        "lock_sum",
        "nvtx_sum",
        "cuda_gpu_kern_sum",
        "rank_sum",
    }
    for report, domain in DOMAINS.items():
        rows = ask(QUERIES["osrt_sum"].replace("'os'", f"'{domain}'"))
        same(rows, report, "total_ns", "calls", "min_ns", "max_ns", "avg_ns", "stddev_ns")
    same(ask(QUERIES["wall_sum"]), "wall_sum", "total_ns", "self_ns", "cpu_ns", "wait_ns", "idle_ns")
    same(ask(QUERIES["file_sum"]), "file_sum", "calls", "errors", "read_bytes", "written_bytes", "total_ns")
    same(ask(QUERIES["nvtx_sum"]), "nvtx_sum", "calls", "total_ns")
    same(ask(QUERIES["cuda_gpu_kern_sum"]), "cuda_gpu_kern_sum", "calls", "total_ns")
    for key in ("lock", "waiter", "holder"):
        expected = totals(saved.reports["lock_sum"], "total_ns", key)
        assert (
            totals(ask(QUERIES["lock_sum"]), "total_ns", key)
            == expected
            == totals(saved.reports["lock_sum"], "total_ns", key)
        )
    for column in ("queued_ns", "faults", "unexplained_ns", "sampled_cpu_ns"):
        same(ask("SELECT * FROM threads"), "thread_sum", column)
    # Only one of the runs has this rank.
    rank = 7
    work_by_rank = totals(ask(QUERIES["rank_sum"]), "work_ns", "rank")
    assert work_by_rank[rank] == totals(saved.reports["rank_sum"], "work_ns", "rank")[rank]
    places = {(row["host"], row["rank"]) for row in ask("SELECT host, rank FROM runs")}
    assert {(HOSTILE[0], 0), (HOSTILE[rank].replace("é", "\\u{e9}"), rank)} < places


def test_duckdb_gives_the_reports(cluster, monkeypatch):
    folder, saved = cluster
    monkeypatch.chdir(folder)
    connect("duckdb")

    def ask(query):
        result = duckdb.sql(query)
        return [dict(zip(result.columns, row)) for row in result.fetchall()]

    check(ask, saved)
    assert [path.name for path in folder.iterdir()] == ["job.parquet"]


def test_spark_gives_the_reports(cluster, monkeypatch):
    folder, saved = cluster
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    # The data is small, so whatever prepares for large data only takes time.
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.sql.shuffle.partitions": 1,
        "spark.sql.adaptive.enabled": False,
        "spark.sql.codegen.wholeStage": False,
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        connect("spark", spark=spark)
        check(lambda query: [row.asDict() for row in spark.sql(query).collect()], saved)


def test_a_run_that_is_there_already_is_not_counted_twice(hostile, tmp_path):
    folder = hostile.export(tmp_path / "job.parquet")
    files = sorted(folder.rglob("*"))
    assert "--force" in jtrace("export", *hostile.files, "-o", folder, status=JTRACE_FAILED).stderr
    assert sorted(hostile.export(folder, "--force").rglob("*")) == files
