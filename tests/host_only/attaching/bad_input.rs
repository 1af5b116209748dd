//! Processes that cannot be watched, and those that change meanwhile.

use super::*;

#[test]
fn each_refusal_names_its_cause_and_leaves_no_file() {
    let sandbox = Sandbox::new();
    let mut zombie = sandbox.command("true").spawn().unwrap();
    let zombie_pid = zombie.id().to_string();
    wait_until("a zombie", || {
        std::fs::read_to_string(format!("/proc/{zombie_pid}/stat")).unwrap().contains(") Z ")
    });
    // Linux gives out no pid above 4,194,304.
    let mut refusals =
        vec![("4194305", "there is no process"), (&zombie_pid, "zombie"), ("redis", "pgrep"), ("", "pgrep")];
    let own_pid = std::process::id().to_string();
    if is_root() {
        refusals.push((&own_pid, "belongs to another user"));
    } else {
        not_tested("another user's process, which takes root to set up");
    }
    if std::fs::read_to_string("/proc/2/comm").is_ok_and(|name| name == "kthreadd\n") {
        refusals.push(("2", "kernel thread"));
    } else {
        not_tested("a kernel thread, since none is to be seen from here");
    }
    for (pid, cause) in refusals {
        for command in [&["-o", "run.jtrace"][..], &["top"]] {
            let outcome = sandbox.jtrace(&[command, &["-p", pid]].concat());
            assert_eq!(outcome.says(cause).status.code(), Some(JTRACE_FAILED));
        }
    }
    assert!(!sandbox.path("run.jtrace").exists());
    assert_eq!(sandbox.jtrace(&["doctor", "-p", &zombie_pid]).ending(), (Some(1), None));
    sandbox.jtrace(&["-f", "main", "-p", &own_pid]).says("--function needs jtrace's library");
    zombie.wait().unwrap();
}

#[test]
fn a_process_that_starts_another_program_is_followed_into_it() {
    let sandbox = Sandbox::new();
    let program = sandbox.build(RUNNING);
    sandbox.shell("cp running second").success();
    for wrapper in [&[][..], &[&program, "without", "perf"]] {
        let target = Running::start(&sandbox, &[&program, "becomes", "./second", "robot"]);
        let watcher = watcher(&sandbox, wrapper, &target);
        sandbox.touch("go");
        let has_stuck_thread =
            || sandbox.jtrace(&["stats", "run.jtrace", "--report", "unfinished"]).stdout.contains("worker");
        wait_until("the second program's threads", has_stuck_thread);
        sandbox.touch("stop");
        watcher.outcome().success().says("ended after");
        let reports = sandbox.reports(&[]);
        assert_eq!(reports.row("thread_sum", "worker")["command"], "./second robot");
        assert_eq!(reports.row("thread_sum", "running")["pid"], reports.row("thread_sum", "worker")["pid"]);
    }
}

#[test]
fn a_process_that_jtrace_traces_already_is_watched_with_a_note_and_keeps_its_counts() {
    let sandbox = Sandbox::new();
    let program = sandbox.build(RUNNING);
    let tracer = Running::start(&sandbox, &["jtrace", "--", &program, "robot"]);
    let pid = sandbox.shell(&format!("pgrep -P {} running", tracer.pid)).success().stdout;
    let (outcome, _) = record_for(&sandbox, &[], &pid, "0.6");
    outcome.says("is being traced by another jtrace").says("from stuck_worker");
    sandbox.touch("stop");
    tracer.outcome().success().says("Counts exact");
}

#[test]
fn a_process_that_gets_the_pid_of_one_that_has_ended_is_not_taken_for_it() {
    let sandbox = Sandbox::new();

    if !sandbox
        .shell(&format!("{IN_CONTAINER} sh -c 'echo 9 > /proc/sys/kernel/ns_last_pid'"))
        .status
        .success()
    {
        return not_tested("a pid that is used again, which takes a pid namespace to arrange");
    }
    sandbox.build(RUNNING);
    for wrapper in ["", "./running without perf"] {
        // jtrace is stopped for so long that it is due to read the threads' names and times when it goes on.
        let script = format!(
            "rm -f ready log; sleep 1000 & first=$!
            {wrapper} jtrace --force -o run.jtrace -p $first 2> log & watcher=$!
            until grep -qs watching log; do sleep 0.01; done
            kill -STOP $watcher; kill $first; wait $first; sleep 0.6
            echo $((first - 1)) > /proc/sys/kernel/ns_last_pid; ./running robot & test $! = $first || exit 9
            until test -e ready; do sleep 0.01; done
            kill -CONT $watcher; wait $watcher"
        );
        sandbox.write("script", script);
        sandbox.shell(&format!("{IN_CONTAINER} sh script")).success();
        let reports = sandbox.reports(&[]);
        assert_eq!(reports.info()["status"], "ended");
        assert_eq!(Vec::from_iter(reports.rows("thread_sum").iter().map(|row| &row["name"])), ["sleep"]);
    }
}
