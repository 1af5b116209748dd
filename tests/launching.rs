//! Counts, status, signals, and what the program sees, for both ways to start a run: *launched* by `jtrace`, and
//! *preloaded*, with `LD_PRELOAD` and no launcher.

use crate::support::*;
use libc::{SIGABRT, SIGINT, SIGKILL, SIGSEGV, SIGTERM, SIGUSR1};

fn with_deeds() -> Sandbox {
    Sandbox::with_program("programs/deeds.c")
}

fn preloaded(sandbox: &Sandbox) -> std::process::Command {
    let mut command = sandbox.command(sandbox.path("deeds"));
    command.env("LD_PRELOAD", sandbox.jtrace(&["lib"]).success().stdout.trim());
    command
}

#[test]
fn both_ways_count_every_call_and_leave_stdout_alone() {
    let sandbox = with_deeds();
    let launched = sandbox.jtrace(&["--format", "json", "--", "./deeds", "streams"]);
    let preloaded = preloaded(&sandbox).env("JTRACE_FORMAT", " JSON ").arg("streams").outcome();
    for outcome in [launched, preloaded] {
        let reports = Reports::parse(&outcome.stderr);
        assert_eq!(
            ["fclose", "fflush", "fputs_unlocked"].map(|name| reports.calls("osrt_sum", name)),
            [2, 2, 1]
        );
        assert_eq!(outcome.success().stdout, "streams");
    }
}

#[test]
fn preloaded_the_summary_comes_once_and_before_the_prompt() {
    let sandbox = with_deeds();
    let script = "LD_PRELOAD=$(jtrace lib) sh -c './deeds syscall; ./deeds syscall; exit 3' 2>log; echo \"prompt $?\" >>log";
    sandbox.shell(script).success();
    let log = sandbox.read("log");
    assert_eq!(log.matches("OS Runtime Summary").count(), 1, "{log}");
    assert!(log.contains("exited 3") && log.ends_with("prompt 3\n"), "{log}");
}

#[test]
fn preloaded_with_no_collector_the_program_runs_on() {
    let sandbox = with_deeds();
    let outcome = preloaded(&sandbox).env("JTRACE_BIN", "/nowhere").arg("streams").outcome().success();
    assert_eq!(outcome.says("JTRACE_BIN").stdout, "streams");
}

#[test]
fn a_death_by_signal_is_passed_on_and_loses_nothing() {
    let sandbox = with_deeds();
    for signal in [SIGABRT, SIGSEGV, SIGTERM, SIGKILL] {
        let number = signal.to_string();
        let launched = sandbox.jtrace(&["--format=json", "./deeds", "die", &number]);
        let preloaded = preloaded(&sandbox).env("JTRACE_FORMAT", "json").args(["die", &number]).outcome();
        for outcome in [launched, preloaded] {
            let reports = Reports::parse(&outcome.stderr);
            assert_eq!(outcome.ending(), (None, Some(signal)));
            assert_eq!(reports.calls("osrt_sum", "getppid"), 100);
            assert_eq!(reports.row("osrt_sum", "raise")["unfinished"], 1);
        }
    }
}

#[test]
fn ctrl_c_ends_the_program_and_still_prints() {
    let sandbox = with_deeds();
    let mut launcher = sandbox.command(jtrace_path());
    launcher.arg("./deeds");
    for mut command in [launcher, preloaded(&sandbox)] {
        let child = command.arg("hang").spawn().unwrap();
        sandbox.wait_for_file("ready");
        wait_until("the pid", || !sandbox.read("ready").is_empty());
        let status = format!("/proc/{}/status", sandbox.read("ready"));
        wait_until("the pause", || std::fs::read_to_string(&status).unwrap().contains("S (sleeping)"));
        send(-(child.id() as i32), SIGINT);
        let outcome = Outcome::of(child);
        outcome.says("killed by SIGINT").says("pause: 1 call never returned");
        assert_eq!(outcome.ending(), (None, Some(SIGINT)));
        std::fs::remove_file(sandbox.path("ready")).unwrap();
    }
}

#[test]
fn a_signal_arrives_once_whether_sent_to_jtrace_or_to_the_job() {
    let sandbox = with_deeds();
    let cases = [("jtrace", SIGUSR1), ("job", SIGUSR1), ("jtrace", SIGINT), ("job", SIGTERM)];
    for (receiver, signal) in cases {
        let child = sandbox.start_jtrace(&["-q", "./deeds", "signals", &signal.to_string()]);
        sandbox.wait_for_file("ready");
        let pid = child.id() as i32;
        send(if receiver == "job" { -pid } else { pid }, signal);
        assert_eq!(Outcome::of(child).success().stdout, "1\n");
        std::fs::remove_file(sandbox.path("ready")).unwrap();
    }
}

#[test]
fn the_program_inherits_exactly_what_it_would_have() {
    let sandbox = Sandbox::new();
    for (setup, look) in [
        ("export A='x y'", "env"),
        ("export LD_PRELOAD=libm.so.6", "env"),
        ("export LD_PRELOAD=", "sh -c 'env; env -i env'"),
        ("trap '' PIPE HUP", "sh -c 'exec grep -E \"^Sig(Blk|Ign)\" /proc/self/status | cut -c1-8,17-'"),
        ("exec 7</dev/null <&-", "ls /proc/self/fd"),
        ("ulimit -Sn 99", "sh -c 'ulimit -Sn'"),
    ] {
        let run =
            |prefix| sandbox.shell(&format!("{setup}; {prefix} {look} | grep -v '^_='")).success().stdout;
        assert_eq!(run("jtrace -q --"), run(""), "{setup}");
    }
}

#[test]
fn children_that_outlive_the_program_are_waited_for_unless_asked() {
    let sandbox = with_deeds();
    let script = "(sleep 2; ./deeds syscall) >/dev/null 2>&1 &";
    let outcome = sandbox.jtrace(&["-o", "run.jtrace", "--", "sh", "-c", script]).success();
    outcome.says("waiting for");
    assert_eq!(sandbox.reports(&[]).calls("osrt_sum", "syscall_999"), 1);
    let reports = sandbox.trace(&["--wait", "root"], &["sh", "-c", "sleep 5 >/dev/null 2>&1 &"]);
    reports.notes_say("still running");
}

#[test]
fn delay_duration_and_skip_choose_what_is_recorded() {
    let sandbox = with_deeds();
    let seen = |options: &[&str]| {
        let reports = sandbox.trace(options, &["./deeds", "phases"]);
        ["getuid", "getgid", "getppid"].map(|name| reports.calls("osrt_sum", name))
    };
    assert_eq!(seen(&["--delay", "1", "--duration", "1800ms"]), [0, 1, 0]);
    assert_eq!(seen(&["--skip", "get?id"]), [0, 0, 1]);
}

#[test]
fn syscall_is_named_by_its_number_and_errors_are_counted() {
    let reports = with_deeds().trace(&[], &["./deeds", "syscall"]);
    assert_eq!(
        ["getppid", "close", "syscall_999"].map(|name| number(&reports.row("osrt_sum", name)["errors"])),
        [0.0, 1.0, 1.0]
    );
}

#[test]
fn both_clocks_agree_with_the_programs_own() {
    let sandbox = Sandbox::alone();
    let deeds = sandbox.build("programs/deeds.c");
    for clock in ["counter", "system"] {
        let reports = sandbox.trace(&["--clock", clock], &[&deeds, "nap"]);
        // The program's clock also counts our hooks, which are slow when first run, and any preemption in them.
        let shortest_ns = reports.stdout.lines().map(|line| line.parse().unwrap()).fold(f64::MAX, f64::min);
        assert_within(2.0, number(&reports.row("osrt_sum", "usleep")["min_ns"]), shortest_ns, clock);
    }
}

#[test]
fn doctor_passes_a_sound_program_and_explains_a_static_one() {
    let sandbox = with_deeds();
    assert!(sandbox.jtrace(&["doctor", "./deeds"]).success().stdout.contains("with names, lines"));
    let outcome = sandbox.jtrace(&["doctor", &sandbox.build("hazards/static_binary.c")]);
    assert!(outcome.status.code() == Some(1) && outcome.stdout.contains("statically linked"), "{outcome:?}");
}
