//! Findings on memory, which need a true clock, and other people's allocators.

use crate::memory::{KEEPERS, assert_holds, check_all_kinds, holder, is_on_memory};
use crate::support::watching::Running;
use crate::support::*;

fn findings_on_memory(reports: &Reports) -> Vec<String> {
    let on_memory = reports.rows("findings").iter().filter(|finding| is_on_memory(finding));
    on_memory.map(|finding| format!("{} {}", text(finding, "kind"), text(finding, "function"))).collect()
}

#[test]
fn a_leak_a_peak_and_a_cache_are_told_apart_and_a_diff_sees_the_leak() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build(KEEPERS);
    let fixed = sandbox.trace(&["-t", "memory"], &[&program, "no-leak"]);
    assert_eq!(findings_on_memory(&fixed), ["peak decode_all", "cache fill_cache"]);
    std::fs::rename(sandbox.path("run.jtrace"), sandbox.path("fixed.jtrace")).unwrap();

    let reports = sandbox.trace(&["-t", "memory"], &[&program, "leak"]);
    assert_eq!(findings_on_memory(&reports), ["leak remember_frame", "peak decode_all", "cache fill_cache"]);
    let leak = holder(&reports, "remember_frame", "heap");
    assert_holds(leak, 60e6);
    assert_within(30.0, number(&leak["growth_bytes_per_s"]), 40e6, "the leak's rate");
    assert!(number(&leak["peak_bytes"]) < 0.8 * number(&leak["live_bytes"]), "the peak came earlier: {leak}");
    assert_eq!(holder(&reports, "fill_cache", "heap")["growth_bytes_per_s"], 0.0);

    let late = sandbox.reports(&["--from", "1.2s"]);
    let cache = holder(&late, "fill_cache", "heap");
    assert!(cache["allocated_bytes"] == 0 && holder(&late, "decode_all", "heap")["peak_bytes"] == 0);
    assert_holds(cache, 30e6);

    let gate = sandbox.jtrace(&["diff", "fixed.jtrace", "run.jtrace", "--fail-above", "10"]);
    assert_eq!(gate.says("live_memory remember_frame +").status.code(), Some(1));
    assert!(!gate.stderr.contains("fill_cache +3") && !gate.stderr.contains("memory decode_all"), "{gate:?}");
}

#[test]
fn growth_and_the_peak_are_seen_with_no_flags_and_from_outside() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build(KEEPERS);
    assert_eq!(findings_on_memory(&sandbox.trace(&[], &[&program, "no-leak"])), [""; 0]);
    let reports = sandbox.trace(&[], &[&program, "leak"]);
    assert!(reports.row_where("findings", "kind", "growth")["advice"].to_string().contains("-t memory"));
    assert_within(20.0, number(&reports.rows("resident_sum")[0]["growth_bytes_per_s"]), 40e6, "the rate");
    let untraced = sandbox.command("time").args(["-f", "%M", &program, "leak"]).outcome().success();
    let truth = 1024.0 * untraced.stderr.trim().parse::<f64>().unwrap();
    assert_within(10.0, number(&reports.info()["peak_resident_bytes"]), truth, "the peak");

    let target = Running::spawn(&sandbox, &[&program, "leak"]);
    let watched = sandbox.jtrace(&["--pid", &target.pid, "--format", "json"]).success();
    let peak = number(&Reports::parse(&watched.stderr).info()["peak_resident_bytes"]);
    assert_within(15.0, peak, truth, "with --pid");
}

#[test]
fn a_small_child_does_not_get_its_large_parents_peak() {
    let sandbox = Sandbox::new();
    let script = "import subprocess; ballast = bytearray(b'x') * 200_000_000; subprocess.run(['sleep', '1'])";
    let reports = sandbox.trace(&[], &["/usr/bin/python3", "-c", script]);
    assert!(number(&reports.info()["peak_resident_bytes"]) > 200e6);
    let child = reports.row_where("resident_sum", "command", "sleep 1");
    assert!(number(&child["peak_resident_bytes"]) < 20e6, "{child}");
}

#[test]
fn jemalloc_gives_the_same_holders() {
    let sandbox = Sandbox::new();
    let program = sandbox.build(KEEPERS);
    let command = ["env", "LD_PRELOAD=libjemalloc.so.2", &program, "kinds"];
    check_all_kinds(&sandbox.trace(&["-t", "memory"], &command));
}

/// A file stands in for the kernel's count. `scripts/test.d/24-out-of-memory` has a real kernel kill a program.
#[test]
fn a_kill_is_put_down_to_memory_only_if_the_kernel_counted_one() {
    let sandbox = Sandbox::new();
    if !sandbox.shell("unshare -rm true").status.success() {
        return not_tested("a kill for memory, since user namespaces are barred");
    }
    let run = |program: &str| {
        let mounts =
            "echo oom_kill 7 >count; mount -t tmpfs none /sys/fs/cgroup; mount --bind count /proc/vmstat";
        sandbox.shell(&format!("unshare -rm sh -c '{mounts}; jtrace sh -c \"{program}\"'")).stderr
    };
    assert!(run("echo oom_kill 8 >count; kill -KILL \\$\\$").contains("the kernel killed sh"));
    for innocent in ["kill -KILL \\$\\$", "echo oom_kill 8 >count; kill -TERM \\$\\$"] {
        let screen = run(innocent);
        assert!(screen.contains("killed by SIG") && !screen.contains("lack of memory"), "{screen}");
    }
}
