//! What `jtrace --pid` finds, against what the program says of itself.

use super::*;

#[test]
fn cpu_time_and_waits_are_those_that_the_program_measures() {
    let sandbox = Sandbox::alone();
    let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "measured"]);
    if !allows(&sandbox, &target, "CPU samples") || !allows(&sandbox, &target, "waits") {
        return;
    }
    let (reports, truth) = record_whole(&sandbox, &WITH_MANY_SAMPLES, target);
    for name in ["crunch", "polish", "in_child"] {
        assert_cpu_time_is_true(&reports, name, &truth);
    }
    for name in ["nap", "doze", "fetch"] {
        assert_within(10.0, blocked_ns(&reports, name), truth[name], name);
    }
    let lock = &reports.rows("lock_sum")[0];
    assert_eq!([&lock["lock"], &lock["waiter"], &lock["holder"]], ["table_lock", "fetch", "nap"]);
    assert_eq!(lock["holder_calls"][0], "usleep");
    // A thread's last faults are known only by their samples, of which each processor keeps one in the making.
    let faults = number(&reports.row("thread_sum", "late")["faults"]);
    assert!((4000.0..17_500.0).contains(&faults), "{faults} faults for 16,384 pages");

    assert!(lock["waits"].is_null() && reports.info()["lost"].is_null());
    assert!(reports.rows("osrt_sum").is_empty());
    reports.notes_say("call counts");
    for format in ["html", "perfetto", "pprof", "folded"] {
        sandbox.jtrace(&["export", "run.jtrace", "--format", format, "-o", format]).success();
    }
    assert!(sandbox.read("folded").contains("main;measured;crunch"));
}

/// Each frame then needs the frame pointer, which the kernel does not tell.
#[test]
fn a_deadlock_in_code_that_is_not_optimised_has_its_stacks() {
    let sandbox = Sandbox::new();
    crate::deadlocks::check_deadlock(&sandbox, &sandbox.build_with(RUNNING, &[("LEVEL", "-O0")]));
}

#[test]
fn a_process_in_a_container_has_its_names_and_holders() {
    let sandbox = Sandbox::new();

    if !sandbox.shell(&format!("{IN_CONTAINER} true")).status.success() {
        return not_tested("containers, since this machine bars user namespaces");
    }
    sandbox.build(RUNNING);
    let inside = "mkdir own; mount -t tmpfs none own; cp running own/inner; exec own/inner deadlock";
    let target = Running::start(&sandbox, &["sh", "-c", &format!("exec {IN_CONTAINER} sh -c '{inside}'")]);
    let inner_pid = sandbox.shell(&format!("pgrep -P {}", target.pid)).success().stdout;
    let (outcome, _) = record_for(&sandbox, &[], &inner_pid, "1");
    outcome.says("for map_lock, held by mapper").says("take_second (running.c:");
}

#[test]
fn late_frames_are_found_and_the_wait_that_paces_them_is_no_finding() {
    let sandbox = Sandbox::alone();
    let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "robot"]);
    if !allows(&sandbox, &target, "CPU samples") || !allows(&sandbox, &target, "waits") {
        return;
    }
    let (_, reports) = record_for(&sandbox, &[], &target.pid, "2.5");
    let frames = reports.row("loop_sum", "frame_loop");
    assert_within(10.0, number(&frames["period_ns"]), 30e6, "the period");
    assert_eq!(frames["cause"], "rebuild_index");
    assert!(
        reports.rows("findings").iter().all(|finding| finding["function"] != "frame_loop"),
        "{:#}",
        reports.json["findings"]
    );
}

/// `JTRACE_TEST_SCALE=100` makes it 1,000 attachments.
#[test]
fn the_process_notices_nothing_however_jtrace_ends() {
    let sandbox = Sandbox::new();
    let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "undisturbed"]);
    let scale = std::env::var("JTRACE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    for attempt in 0..10 * scale {
        let watcher = Running::spawn(&sandbox, &["jtrace", "-q", "-p", &target.pid, "--duration", "30ms"]);
        if attempt % 2 == 0 {
            watcher.outcome().success();
        } else {
            // Dropping it kills it. The prime spreads those instants over its life.
            std::thread::sleep(std::time::Duration::from_micros(attempt * 7919 % 40_000));
        }
    }
    sandbox.touch("stop");
    assert_eq!(target.outcome().success().stdout, "disturbances 0\n");
}

#[test]
fn a_stopped_process_has_its_stacks_and_its_time_is_no_functions() {
    let sandbox = Sandbox::new();
    let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "crowd", "1", "20000"]);
    target.signal(libc::SIGSTOP);
    wait_until("the stop", || {
        let states = sandbox.shell(&format!("ps -L -o stat= -p {}", target.pid)).stdout;
        states.lines().all(|state| state.starts_with('T'))
    });
    let (outcome, reports) = record_for(&sandbox, &[], &target.pid, "0.6");
    outcome.says("the program was stopped for");
    assert!(reports.rows("findings").is_empty());
    assert_eq!(reports.rows("unfinished").len(), 2);
}
