"""What one traced call costs, and what starting costs."""

import os

from .measure import JTRACE, best, build, jtrace, printed, report, row, run, run_weighed, uftrace

CALLS = 5_000_000


def two_counter_reads() -> float:
    return best({"reads": [build("loops.c"), "counter", str(CALLS)]}, printed)["reads"]


def added(kind: str, tracers: dict[str, list[str]], threads: int = 1) -> dict[str, float]:
    loop = [build("loops.c"), kind, str(CALLS), str(threads)]
    times = best({name: [*prefix, *loop] for name, prefix in {"control": [], **tracers}.items()}, printed)
    return {name: times[name] - times["control"] for name in tracers}


def check_nothing_lost(file: str, table: str, name: str, calls: int) -> None:
    (info,) = report(file, "run_info")
    counted = sum(entry["calls"] for entry in report(file, table) if entry["name"] == name)
    if info["lost"] or counted != calls:
        raise SystemExit(f"{counted} of {calls} calls were recorded")


def calls() -> None:
    """time added to a libc call and to a free mutex"""
    reads = two_counter_reads()
    row("two counter reads", reads, "ns")
    saving = jtrace("-o", "call.jtrace", "--force")
    call = added(
        "call",
        {"jtrace": jtrace(), "timer": jtrace("--sample", "timer"), "saved": saving, "uftrace": uftrace()},
    )
    check_nothing_lost("call.jtrace", "osrt_sum", "pthread_cond_signal", CALLS)
    peer = f"uftrace {call['uftrace']:.0f}"
    row("added to a libc call", call["jtrace"], "ns", min(1.2 * reads, call["uftrace"] / 3), peer)
    row("the same with the timer sampler", call["timer"], "ns", 1.2 * reads)
    pair = added("call", {"jtrace": jtrace()}, threads=2)
    row("the same in each of two busy threads", pair["jtrace"], "ns", 1.4 * call["jtrace"])
    row("the same with -o", call["saved"], "ns", 2 * reads, peer)
    row("jtrace's own estimate of it", report("call.jtrace", "run_info")[0]["overhead_ns"] / CALLS, "ns")
    mutex = added("mutex", {"jtrace": jtrace(), "uftrace": uftrace()})
    row(
        "added to a free lock and unlock", mutex["jtrace"], "ns", reads / 2, f"uftrace {mutex['uftrace']:.0f}"
    )


def files() -> None:
    """file size, reading speed and the collector's memory"""
    loop = [build("loops.c"), "call"]
    run([*jtrace("-o", "call.jtrace", "--force"), *loop, str(CALLS)])
    row("file size", os.path.getsize("call.jtrace") / CALLS, "B/call", 4, "uftrace 32")
    best({"record": [*uftrace(), *loop, str(CALLS)]}, rounds=1)
    times = best(
        {"jtrace": [JTRACE, "stats", "call.jtrace"], "uftrace": ["uftrace", "report", "-d", "uftrace.data"]}
    )
    each = {name: seconds * 1e9 / CALLS for name, seconds in times.items()}
    speeds = f"{1e3 / each['jtrace']:.0f} million a second; uftrace {1e3 / each['uftrace']:.1f}"
    row("jtrace stats", each["jtrace"], "ns/call", each["uftrace"] / 8, speeds)
    for millions in (10, 100):
        peak = run_weighed([*jtrace("-o", "/dev/null"), *loop, str(millions * 10**6)]).peak_mb
        row(f"collector memory at {millions} million calls", peak, "MB", 64)


def starts() -> None:
    """time added to a run, and to each further exec"""
    tracers = {"control": [], "jtrace": jtrace(), "timer": jtrace("--sample", "timer"), "uftrace": uftrace()}
    once = best({name: [*prefix, "/bin/true"] for name, prefix in tracers.items()}, rounds=21)
    row(
        "jtrace -- true",
        once["jtrace"] * 1e3,
        "ms",
        once["uftrace"] * 1e3,
        f"uftrace {once['uftrace'] * 1e3:.1f}",
    )
    execs = 300
    script = ["sh", "-c", "/bin/true;" * execs]
    many = best({name: [*tracers[name], *script] for name in ("control", "jtrace", "timer")})
    for name, label in (
        ("jtrace", "added to each further exec"),
        ("timer", "the same with the timer sampler"),
    ):
        row(label, (many[name] - once[name] - many["control"] + once["control"]) * 1e3 / execs, "ms", 1)


def functions() -> None:
    """time added to a function chosen with -f, and the time to patch many"""
    reads = two_counter_reads()
    chosen = ["-f", "tiny_function"]
    saving = jtrace(*chosen, "-o", "function.jtrace", "--force")
    call = added(
        "function", {"jtrace": jtrace(*chosen), "saved": saving, "uftrace": uftrace("-P", "tiny_function")}
    )
    check_nothing_lost("function.jtrace", "func_sum", "tiny_function", CALLS)
    peer = f"uftrace {call['uftrace']:.0f}"
    row("added to a chosen function", call["jtrace"], "ns", min(1.75 * reads, call["uftrace"] / 3), peer)
    row("the same with -o", call["saved"], "ns")
    row("that function's reported mean", report("function.jtrace", "func_sum")[0]["avg_ns"], "ns")

    count = 10_000
    with open("many.c", "w") as source:
        source.writelines(
            f"__attribute__((noipa)) int f{n}(int x) {{ return x * {n} + 1; }}\n" for n in range(count)
        )
        source.write("int main(void) {" + "".join(f"f{n}(1);" for n in range(count)) + "}")
    run(["cc", "-O1", "many.c", "-o", "many"])
    patching = jtrace("-f", "*", "-o", "many.jtrace", "--force")
    seconds = best({"plain": [*jtrace(), "./many"], "patched": [*patching, "./many"]})
    if len(report("many.jtrace", "func_sum")) <= count:
        raise SystemExit("not every function was patched")
    row("patching and reporting 10,000 functions", seconds["patched"] - seconds["plain"], "s", 0.5)


def threads() -> None:
    """time added to a libc call as threads are added"""
    cores = len(os.sched_getaffinity(0))
    tracers = {"jtrace": jtrace(), "saved": jtrace("-o", "threads.jtrace", "--force")}
    alone = None
    for count in sorted({1, 2, *(max(1, cores * quarters // 4) for quarters in range(1, 5))}):
        call = added("call", tracers, count)
        alone = alone or call["saved"]
        (info,) = report("threads.jtrace", "run_info")
        beside = f"{call['jtrace']:.1f} without -o; {info['lost_stacks']} stacks lost"
        target = 1.3 * alone if 1 < count <= cores // 2 else None
        row(f"added to a call in each of {count} busy threads, with -o", call["saved"], "ns", target, beside)
