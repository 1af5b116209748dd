//! The account of time, with each sampler, against a program that reads its own clocks.

use crate::support::*;

/// `check` gets the reports, what the program says that it spent, and the sampler.
fn with_each_sampler(scene: &str, options: &[&str], check: impl Fn(&Reports, Spent, &str)) {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/spending.c");
    for sampler in samplers(&sandbox) {
        let load = MachineLoad::now();
        let truth = sandbox.trace(&[&["--sample", sampler], options].concat(), &[&program, scene]).stdout;
        let reports = sandbox.reports(&["--report", "wall_sum,thread_sum,call_tree,run_info"]);
        let (ns, by_tick_ns) = truth.trim().split_once(' ').unwrap();
        let spent = Spent {
            ns: ns.parse().unwrap(),
            by_tick_ns: by_tick_ns.parse().unwrap(),
            was_machine_busy: load.was_busy(),
        };
        check(&reports, spent, sampler);
    }
}

fn time_of(reports: &Reports, function: &str, column: &str) -> f64 {
    let rows = reports.rows("wall_sum").iter().filter(|row| row["name"] == function);
    rows.map(|row| number(&row[column])).sum()
}

fn assert_cpu_time_goes_to(function: &str, scene: &str, options: &[&str]) {
    with_each_sampler(scene, options, |reports, truth, sampler| {
        truth.assert_sampled_within(20.0, time_of(reports, function, "cpu_ns"), sampler);
    });
}

#[test]
fn short_threads_and_children_have_their_time() {
    for scene in ["short_threads", "short_children"] {
        // Beside perf events too, it is the timer that samples a thread's first period.
        with_each_sampler(scene, &[], |reports, truth, _| {
            truth.assert_sampled_within(20.0, time_of(reports, "brief_job", "cpu_ns"), "timer");
        });
    }
}

#[test]
fn the_work_after_a_jump_out_of_a_call_is_no_wait() {
    with_each_sampler("jump", &[], |reports, truth, sampler| {
        truth.assert_sampled_within(20.0, time_of(reports, "work_after_jump", "cpu_ns"), sampler);
        assert_eq!(time_of(reports, "work_after_jump", "wait_ns"), 0.0);
    });
}

#[test]
fn code_that_runs_inside_a_call_has_its_own_time() {
    assert_cpu_time_goes_to("busy_handler", "handler", &[]);
    assert_cpu_time_goes_to("busy_handler", "handler_on_other_stack", &[]);
    assert_cpu_time_goes_to("busy_writer", "callback", &[]);
}

#[test]
fn time_in_a_call_that_is_not_traced_goes_to_its_caller() {
    assert_cpu_time_goes_to("format_numbers", "formatting", &["--skip", "fprintf"]);
    assert_cpu_time_goes_to("format_numbers", "formatting", &["-t", "none"]);
}

#[test]
fn a_function_named_like_one_of_libcs_stays_the_programs() {
    assert_cpu_time_goes_to("start_thread", "start_thread", &[]);
}

#[test]
fn a_timer_that_is_faster_than_the_kernels_tick_still_adds_up() {
    assert_cpu_time_goes_to("start_thread", "start_thread", &["--frequency", "3000"]);
}

#[test]
fn page_faults_go_to_the_function_that_made_them_or_are_named() {
    with_each_sampler("page_faults", &[], |reports, truth, sampler| {
        let unplaced_ns = if sampler == "timer" { time_of(reports, "(page faults)", "cpu_ns") } else { 0.0 };
        assert_within(20.0, time_of(reports, "touch_pages", "cpu_ns") + unplaced_ns, truth.ns, sampler);
        assert!(reports.sum("thread_sum", "faults") >= 4096.0);
    });
}

#[test]
fn time_queued_for_a_processor_is_no_functions() {
    with_each_sampler("queueing", &[], |reports, truth, sampler| {
        truth.assert_sampled_within(20.0, time_of(reports, "rival", "total_ns"), sampler);
        // However the three share one processor, they wait as long as they run.
        assert!(reports.sum("thread_sum", "queued_ns") > 0.8 * truth.ns, "{sampler}: {:#}", reports.json);
    });
}

#[test]
fn blocking_outside_libc_goes_to_the_function_that_blocked() {
    with_each_sampler("raw_sleep", &[], |reports, truth, sampler| {
        assert_within(20.0, time_of(reports, "sleep_without_libc", "total_ns"), truth.ns, sampler);
    });
}

#[test]
fn a_stack_beyond_a_huge_frame_has_no_false_caller() {
    with_each_sampler("huge_frame", &[], |reports, _, sampler| {
        let paths = reports.rows("call_tree").iter().map(|row| row["path"].to_string());
        let paths = Vec::from_iter(paths.filter(|path| path.contains("with_huge_frame")));
        assert!(!paths.is_empty() && !paths.concat().contains("false_caller"), "{sampler}: {paths:?}");
    });
}

#[test]
fn a_loop_in_step_with_the_tick_is_sampled_fairly_or_warned_of() {
    with_each_sampler("paced_loop", &[], |reports, truth, sampler| {
        let halves = ["first_half", "second_half"].map(|half| time_of(reports, half, "cpu_ns") / truth.ns);
        let is_fair = halves.iter().all(|share| (0.25..0.75).contains(share));
        let is_warned = sampler == "timer" && reports.info()["notes"].to_string().contains("in step with");
        assert!(is_fair || is_warned, "{sampler}: {halves:?} in {}", reports.info());
        assert!(halves.iter().sum::<f64>() < 1.2, "{sampler}: {halves:?}");
    });
}

#[test]
fn time_stopped_is_said_and_is_no_calls_wait() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/spending.c");
    let child = sandbox.start_jtrace(&["-o", "run.jtrace", &program, "nap_until_told"]);
    let job = -(child.id() as i32);
    sandbox.wait_for_file("ready");
    send(job, libc::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(2));
    send(job, libc::SIGCONT);
    std::thread::sleep(std::time::Duration::from_millis(200));
    sandbox.touch("done");
    let said = Outcome::of(child).success().stderr;
    assert_eq!(said.matches("Ctrl-Z").count(), 1, "{said}");
    let reports = sandbox.reports(&["--report", "wall_sum,thread_sum"]);
    let stopped_ns = reports.sum("thread_sum", "stopped_ns");
    assert!(stopped_ns > 1.9e9, "{:#}", reports.json);
    let life_ns = reports.sum("thread_sum", "total_ns");
    assert!(time_of(&reports, "nap_until_told", "total_ns") <= life_ns - stopped_ns);
}

#[test]
fn a_child_that_began_just_before_a_stop_was_stopped_too() {
    let sandbox = Sandbox::alone();
    let script = "(kill -STOP 0; sleep 0.1); sleep 0.1";
    let child = sandbox.start_jtrace(&["-o", "run.jtrace", "sh", "-c", script]);
    let status = format!("/proc/{}/status", child.id());
    wait_until("the stop", || std::fs::read_to_string(&status).unwrap().contains("(stopped)"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    send(-(child.id() as i32), libc::SIGCONT);
    Outcome::of(child).success();
    let reports = sandbox.reports(&["--report", "thread_sum"]);
    let stopped = reports.rows("thread_sum").iter().filter(|row| number(&row["stopped_ns"]) > 0.5e9);
    assert_eq!(stopped.count(), 2, "{:#}", reports.json);
}
