"""Perfetto traces, read by Perfetto's trace processor."""

from collections import Counter

from perfetto_reading import ask
from support import HOSTILE, jtrace

# The time that reports give a slice: without tracing's cost, and with recursion counted once.
TIMES = """
    SELECT coalesce(extract_arg(arg_set_id, 'debug.full_name'), name), sum(iif(
        extract_arg(arg_set_id, 'debug.recursive'), 0, dur - coalesce(extract_arg(arg_set_id, 'debug.overhead_ns'), 0)
    )) FROM slice WHERE category IN ({}) GROUP BY 1"""
CATEGORIES = {
    "osrt_sum": "'os'",
    "func_sum": "'user'",
    "malloc_sum": "'allocator'",
    "cuda_api_sum": "'cuda_runtime'",
    "cuda_gpu_kern_sum": "'kernel'",
    "cuda_gpu_mem_time_sum": "'copy'",
    "nvtx_sum": "'nvtx'",
}
FLOWS = """
    SELECT a.category AS origin, b.category AS target, count(*) FROM flow
    JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in GROUP BY 1, 2"""


def test_slices_add_up_to_the_reports(saved, tmp_path):
    queries = [TIMES.format(categories) for categories in CATEGORIES.values()]
    counts = "SELECT name, count(*) FROM slice WHERE category = 'os' GROUP BY 1"
    locks = "SELECT coalesce(sum(dur), 0) FROM slice WHERE category = 'lock_wait'"
    *times, calls, waited = ask(saved.export(tmp_path / "run.pftrace"), *queries, counts, locks)
    assert [+Counter(dict(rows)) for rows in times] == [saved.totals(report) for report in CATEGORIES]
    assert calls and dict(calls) == saved.totals("osrt_sum", "timed_calls")
    assert waited == [(sum(row["total_ns"] for row in saved.reports["lock_sum"]),)]


def test_flows_lead_from_launch_to_kernel_and_ranks_keep_their_threads(hostile, tmp_path):
    threads = "SELECT name FROM thread WHERE tid != 0"
    frames = "SELECT DISTINCT name FROM stack_profile_frame"
    flows, names, functions = ask(hostile.export(tmp_path / "run.pftrace"), FLOWS, threads, frames)
    assert set(flows) == {("launch", "kernel", 200), ("launch", "copy", 200), ("lock_hold", "lock_wait", 200)}
    assert names == [(HOSTILE[0],)] * 4
    assert {name for (name,) in functions} == set(HOSTILE)


def test_calls_nest_and_flows_lead_from_holder_to_waiter(pipeline, tmp_path):
    holders = """
        SELECT thread.name FROM flow JOIN slice a ON a.id = slice_out
        JOIN thread_track t ON t.id = a.track_id JOIN thread USING (utid)
        JOIN slice b ON b.id = slice_in WHERE b.name = 'g_stats' ORDER BY b.dur DESC LIMIT 1"""
    parents = "SELECT b.name, count(*) FROM slice a JOIN slice b ON b.id = a.parent_id WHERE a.name = 'usleep' GROUP BY 1"
    holder, calls_by_parent = ask(pipeline.export(tmp_path / "run.pftrace"), holders, parents)
    assert holder == [("writer",)]
    assert calls_by_parent == [("cam::bus_settle", 240)]


def test_a_thinned_trace_says_so_and_accounts_for_the_rest(pipeline, tmp_path):
    trace = tmp_path / "run.pftrace"
    done = jtrace("export", *pipeline.files, "-o", trace, "--max-spans", "1,000")
    assert "thinned to the longest 1,000" in done.stderr
    left_out = "SELECT name, extract_arg(arg_set_id, 'debug.total_ns') FROM slice WHERE category = 'left_out'"
    spans = "SELECT count(*) FROM slice WHERE category IN ('os', 'user', 'lock_wait', 'unfinished')"
    kept, rest, count = ask(trace, TIMES.format("'os', 'user'"), left_out, spans)
    assert count == [(1000,)]
    expected = pipeline.totals("osrt_sum") + pipeline.totals("func_sum")
    both = Counter(dict(kept)) + Counter(dict(rest))
    assert {name: both[name] for name in expected} == expected


def test_flows_lead_from_each_waker_to_the_thread_that_it_woke(scenes, tmp_path):
    saved = scenes("jobs")
    wakes = """
        SELECT waker.tid AS waker, waiter.tid AS waiter, count(*), sum(extract_arg(b.arg_set_id, 'debug.waited_ns')) FROM flow
        JOIN slice a ON a.id = slice_out JOIN thread_track ta ON ta.id = a.track_id JOIN thread waker ON waker.utid = ta.utid
        JOIN slice b ON b.id = slice_in JOIN thread_track tb ON tb.id = b.track_id JOIN thread waiter ON waiter.utid = tb.utid
        WHERE b.category = 'woken' GROUP BY 1, 2"""
    (flows,) = ask(saved.export(tmp_path / "run.pftrace"), wakes)
    expected = Counter()
    for row in saved.reports["wake_sum"]:
        expected[row["waker_tid"], row["waiter_tid"], "waits"] += row["waits"]
        expected[row["waker_tid"], row["waiter_tid"], "ns"] += row["total_ns"]
    assert len(flows) == 2
    for waker, waiter, waits, ns in flows:
        assert (waits, ns) == (expected[waker, waiter, "waits"], expected[waker, waiter, "ns"])


def test_ranges_nest_only_within_their_domain(scenes, tmp_path):
    nesting = "SELECT a.name, b.name AS parent FROM slice a JOIN slice b ON b.id = a.parent_id WHERE a.category = 'nvtx'"
    (parents,) = ask(scenes("ranges").export(tmp_path / "run.pftrace"), nesting)
    assert dict(parents) == {"checkpoint": "parent", "child": "parent", "grandchild": "child"}
