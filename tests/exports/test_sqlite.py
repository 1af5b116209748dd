"""SQLite files, read by SQLite's own library with the queries that users of Nsight Systems have."""

import sqlite3
from contextlib import closing

import pytest
from support import HOSTILE, totals

TIMING = "count(end) AS timed_calls, sum(end - start) AS total_ns, min(end - start) AS min_ns, max(end - start) AS max_ns"
CHOSEN = """SELECT value AS name, count(end) AS timed_calls, sum(iif(isRecursive, 0, netNs)) AS total_ns,
    min(netNs) AS min_ns, max(netNs) AS max_ns FROM JTRACE_CALLS JOIN StringIds ON id = nameId
    WHERE domainId = (SELECT id FROM StringIds WHERE value = '{}') GROUP BY 1"""
QUERIES = {
    "osrt_sum": f"SELECT value AS name, {TIMING} FROM OSRT_API JOIN StringIds ON id = nameId WHERE eventClass = 27 GROUP BY 1",
    "cuda_api_sum": f"SELECT value AS name, {TIMING} FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON id = nameId GROUP BY 1",
    "cuda_gpu_kern_sum": f"SELECT value AS name, {TIMING} FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = demangledName GROUP BY 1",
    "cuda_gpu_mem_time_sum": f"SELECT '[CUDA memcpy Host-to-Device]' AS name, {TIMING} FROM CUPTI_ACTIVITY_KIND_MEMCPY WHERE copyKind = 1",
    "func_sum": CHOSEN.format("user"),
    "malloc_sum": CHOSEN.format("allocator"),
}


def ask(database, query):
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(query)]


def test_queries_give_the_reports(saved, tmp_path):
    database = saved.export(tmp_path / "run.sqlite")
    assert ask(database, "PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    assert saved.totals("osrt_sum")
    for report, query in QUERIES.items():
        rows = ask(database, query)
        for column in ("timed_calls", "total_ns", "min_ns", "max_ns"):
            assert totals(rows, column) == saved.totals(report, column), (report, column)
        assert totals(ask(database, f"SELECT * FROM {report}"), "total_ns") == saved.totals(report)
    own = """SELECT value AS name, cpuNs + waitNs + idleNs AS ns FROM JTRACE_SAMPLES
        JOIN OSRT_CALLCHAINS c ON c.id = callchainId AND stackDepth = 0 JOIN StringIds s ON s.id = symbol"""
    assert totals(ask(database, own), "ns") == saved.totals("wall_sum", "self_ns")


def test_kernels_join_their_launches_and_ranges_their_domains(hostile, tmp_path):
    database = hostile.export(tmp_path / "run.sqlite")
    launches = """SELECT count(*) AS pairs, max(k.start - r.start) AS delay, sum(gridX * blockX) AS threads,
        max(r.globalTid >> 24 & 0xffffff) AS pid, max(r.globalTid & 0xffffff) AS tid
        FROM CUPTI_ACTIVITY_KIND_KERNEL k JOIN CUPTI_ACTIVITY_KIND_RUNTIME r USING (correlationId)
        JOIN ThreadNames USING (globalTid)"""
    assert ask(database, launches) == [
        {"pairs": 200, "delay": 7000, "threads": 204_800, "pid": 500, "tid": 500}
    ]
    ranges = """SELECT coalesce(d.text || ':', '') || e.text AS name, e.end - e.start AS ns FROM NVTX_EVENTS e
        LEFT JOIN NVTX_EVENTS d ON d.eventType = 75 AND d.domainId = e.domainId WHERE e.eventType IN (59, 60)"""
    assert totals(ask(database, ranges), "ns") == hostile.totals("nvtx_sum")
    marks = ask(database, "SELECT text FROM NVTX_EVENTS WHERE eventType = 34")
    assert {row["text"] for row in marks} == set(HOSTILE)


@pytest.mark.parametrize(
    "column", ["ThreadNames JOIN StringIds ON id = nameId", "OSRT_API JOIN StringIds ON id = fileId"]
)
def test_bytes_that_are_not_utf8_are_kept_as_escapes(recursion, tmp_path, column):
    rows = ask(recursion.export(tmp_path / "run.sqlite"), f"SELECT value FROM {column}")
    assert any(row["value"].endswith("bad\\xff\\xfe") for row in rows)
