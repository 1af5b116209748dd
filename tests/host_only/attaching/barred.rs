//! What is left where perf events or reading memory are barred, and that `doctor` says so beforehand.

use super::*;

/// Each thing that `doctor` calls limited must be a note of the run.
fn check_doctor(sandbox: &Sandbox, wrapper: &[&str], target: &Running, limited: &[&str]) {
    let checks =
        Running::spawn(sandbox, &[wrapper, &["jtrace", "doctor", "-p", &target.pid]].concat()).outcome();
    let (_, reports) = record_for(sandbox, wrapper, &target.pid, "50ms");
    for what in limited {
        let line = checks.stdout.lines().find(|line| line.starts_with(&format!("limited  {what}")));
        let line = line.unwrap_or_else(|| panic!("{checks:?}"));
        reports.notes_say(line[DOCTOR_DETAILS_AT..].trim());
    }
}

fn check_cpu_by_thread(reports: &Reports, truth: &HashMap<String, f64>) {
    let main = reports
        .rows("thread_sum")
        .iter()
        .filter(|row| row["pid"] == row["tid"])
        .min_by_key(|row| row["pid"].as_u64());
    assert_within(15.0, number(&main.unwrap()["cpu_ns"]), truth["crunch"], "the main thread's CPU time");
}

#[test]
fn without_perf_events_waits_keep_their_stacks() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build(RUNNING);
    let wrapper = [&program, "without", "perf"];
    let target = Running::start(&sandbox, &[&program, "measured"]);
    if !allows(&sandbox, &target, "waits") {
        return;
    }
    check_doctor(&sandbox, &wrapper, &target, &["CPU samples"]);
    let with_perf = [&wrapper[..], &["jtrace", "--sample=perf", "-p", &target.pid]].concat();
    let refusal = Running::spawn(&sandbox, &with_perf).outcome();
    assert_eq!(refusal.says("--sample perf cannot be had").ending(), (Some(JTRACE_FAILED), None));

    let load = MachineLoad::now();
    let (reports, truth) = record_whole(&sandbox, &wrapper, target);
    check_cpu_by_thread(&reports, &truth);
    let mut percent = 15.0;
    if load.was_busy() {
        not_tested("waits to 15%, since on a busy machine jtrace looks at the threads too seldom");
        percent = 50.0;
    }
    for name in ["nap", "doze"] {
        assert_within(percent, blocked_ns(&reports, name), truth[name], name);
    }
    assert_eq!(reports.row_where("lock_sum", "lock", "table_lock")["holder"], "nap");
    assert_eq!(reports.info()["sampler"], "proc");
    assert!(reports.rows("findings").iter().all(|finding| finding["kind"] != "cpu"));
}

#[test]
fn without_reading_memory_samples_keep_theirs() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build(RUNNING);
    let wrapper = [&program, "without", "memory"];
    let target = Running::start(&sandbox, &[&program, "measured"]);
    if !allows(&sandbox, &target, "CPU samples") {
        return;
    }
    check_doctor(&sandbox, &wrapper, &target, &["waits"]);
    let (reports, truth) = record_whole(&sandbox, &[&WITH_MANY_SAMPLES[..], &wrapper].concat(), target);
    assert_cpu_time_is_true(&reports, "crunch", &truth);
    let late = reports.row("thread_sum", "late");
    let waited_ns = number(&late["wait_ns"]) + number(&late["idle_ns"]);
    assert_within(10.0, waited_ns, truth["doze"], "a thread's waits");
    assert!(reports.rows("lock_sum").is_empty() && reports.rows("loop_sum").is_empty());
}

#[test]
fn a_process_that_is_closed_to_all_but_root_still_has_each_threads_time() {
    let sandbox = Sandbox::alone();
    let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "measured", "closed"]);
    check_doctor(&sandbox, &[], &target, &["CPU samples", "waits"]);
    let (reports, truth) = record_whole(&sandbox, &[], target);
    check_cpu_by_thread(&reports, &truth);
    assert!(number(&reports.row("thread_sum", "server")["wait_ns"]) > truth["fetch"] * 0.9);
}

#[test]
fn with_too_few_descriptors_every_thread_is_still_watched() {
    let sandbox = Sandbox::new();
    let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "crowd", "100", "100000"]);
    if !allows(&sandbox, &target, "CPU samples") {
        return;
    }
    let (_, reports) = record_for(&sandbox, &["prlimit", "--nofile=200"], &target.pid, "0.6");
    reports.notes_say("ulimit -n");
    assert_eq!(reports.info()["status"], "left running");
    assert_eq!(reports.rows("thread_sum").len(), 101);
}
