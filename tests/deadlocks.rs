//! Attaching to a process that hangs.

use crate::support::watching::*;
use crate::support::*;
use serde_json::Value;

fn functions(row: &Value) -> Vec<&str> {
    row["stack"].as_array().unwrap().iter().filter_map(|frame| frame.as_str()?.split(' ').next()).collect()
}

pub fn check_deadlock(sandbox: &Sandbox, program: &str) {
    let target = Running::start(sandbox, &[program, "deadlock"]);
    if !allows(sandbox, &target, "waits") {
        return;
    }
    let mut watcher = watcher(sandbox, &[], &target);
    let told = on_one_line(&watcher.await_text("main ("));
    for text in ["Deadlock: ", "for map_lock, held by mapper", "for pose_lock, held by pose"] {
        assert!(told.contains(text), "no {text:?} in {told}");
    }
    watcher.signal(libc::SIGINT);
    watcher.outcome().success().says("and runs on");

    let reports = sandbox.reports(&[]);
    let [mapper, pose, main] =
        ["mapper", "pose", "running"].map(|name| reports.row_where("unfinished", "thread", name));
    assert_eq!(mapper["holder_tid"], pose["tid"]);
    assert_eq!(pose["holder_tid"], mapper["tid"]);
    assert_eq!(functions(mapper), ["take_second", "update_map"]);
    assert_eq!(functions(pose), ["update_pose"]);
    assert_eq!(functions(main), ["deadlock", "main"]);
    // On AArch64 it depends on the build of glibc whether the link register is needed.
    if cfg!(target_arch = "x86_64") {
        assert_eq!([mapper, pose, main].map(|row| &row["stack_is"]), ["cut or guessed", "whole", "whole"]);
    }
}

#[test]
fn a_deadlock_is_told_unasked_with_every_stack_and_holder() {
    let sandbox = Sandbox::new();
    check_deadlock(&sandbox, &sandbox.build(RUNNING));
}

#[test]
fn a_running_loop_has_its_callers_and_its_sleep() {
    let sandbox = Sandbox::new();
    let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "robot"]);
    if !allows(&sandbox, &target, "waits") {
        return;
    }
    let (_, reports) = record_for(&sandbox, &[], &target.pid, "2");
    assert!(blocked_ns(&reports, "robot") > 0.0 && blocked_ns(&reports, "await_file") > 0.0);
    if allows(&sandbox, &target, "CPU samples") {
        let cpu_ns = |name| number(&reports.row("wall_sum", name)["cpu_ns"]);
        assert!(cpu_ns("frame_loop") >= cpu_ns("draw_frame"));
    }
}
