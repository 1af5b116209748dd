//! Whatever goes wrong, the program runs on, what was recorded can be read, and nothing stays behind.
//!
//! `JTRACE_TEST_SCALE` multiplies the numbers of kills, scribbles, threads and processes.

use crate::support::*;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;

const NOT_PERMITTED: i32 = 77;

fn scaled(count: u64) -> u64 {
    count * std::env::var("JTRACE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("programs/mishaps.c");
    sandbox
}

/// The rows of `/proc/sysvipc/shm` that this process made.
fn segments_of(pid: u32) -> Vec<Vec<String>> {
    let table = std::fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace().map(String::from)));
    rows.filter(|row| row[4] == pid.to_string()).collect()
}

fn assert_nothing_left(pid: u32) {
    wait_until("the segments to go", || segments_of(pid).is_empty());
    let is_in_group = |entry: std::fs::DirEntry| {
        let status = std::fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
        let fields = Vec::from_iter(status.rsplit(") ").next().unwrap().split(' '));
        fields[0] != "Z" && fields.get(2) == Some(&pid.to_string().as_str())
    };
    wait_until("the processes to go", || !std::fs::read_dir("/proc").unwrap().flatten().any(is_in_group));
}

#[test]
fn a_program_killed_at_a_random_instant_loses_no_call() {
    let sandbox = sandbox();
    for round in 0..scaled(10) {
        let options =
            ["-q", "--force", "-o", "run.jtrace", "--sample", ["auto", "timer"][round as usize % 2]];
        _ = std::fs::remove_file(sandbox.path("count"));
        let mut child =
            sandbox.command(jtrace_path()).args(options).args(["./mishaps", "count"]).spawn().unwrap();
        let (jtrace, pid) =
            (child.id(), BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap());
        let segments = segments_of(jtrace);
        assert!(!segments.is_empty() && segments.iter().all(|row| row[2].ends_with("600")), "{segments:?}");
        std::thread::sleep(std::time::Duration::from_micros(round * 7919 % 20_000));
        send(pid.parse().unwrap(), libc::SIGKILL);
        assert_eq!(Outcome::of(child).ending(), (None, Some(libc::SIGKILL)));
        let counted = u64::from_ne_bytes(std::fs::read(sandbox.path("count")).unwrap().try_into().unwrap());
        let reports = sandbox.reports(&["--report", "osrt_sum"]);
        assert!(
            (counted..=counted + 1).contains(&reports.calls("osrt_sum", "getppid")),
            "{counted}: {}",
            reports.json
        );
        assert_nothing_left(jtrace);
    }
}

#[test]
fn the_program_outlives_a_killed_collector() {
    let sandbox = sandbox();
    let child = sandbox
        .command(jtrace_path())
        .args(["-o", "run.jtrace", "./mishaps", "signal_parent", "9"])
        .spawn()
        .unwrap();
    let jtrace = child.id();
    assert_eq!(Outcome::of(child).stdout, "done\n");
    assert_nothing_left(jtrace);
    sandbox.jtrace(&["stats", "run.jtrace"]).success().says("the file ends before the run did");
}

#[test]
fn the_program_outruns_a_stopped_collector_and_the_loss_is_counted() {
    let sandbox = sandbox();
    let options = ["-q", "-o", "run.jtrace", "./mishaps", "signal_parent", &libc::SIGSTOP.to_string()];
    let mut child = sandbox.command(jtrace_path()).args(options).spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "done");
    send(child.id() as i32, libc::SIGCONT);
    Outcome::of(child).success();
    let reports = sandbox.reports(&[]);
    let lost = number(&reports.info()["lost"]) as u64;
    assert!(
        lost > 0 && (100_000..100_010).contains(&(reports.calls("osrt_sum", "getppid") + lost)),
        "{}",
        reports.info()
    );
}

#[test]
fn a_full_disk_costs_only_the_end_of_the_file() {
    let sandbox = sandbox();
    // The library is unpacked first, since the limit would stop that too.
    let outcome = sandbox.shell("jtrace lib >/dev/null; ulimit -f 400; jtrace -o run.jtrace -- sh -c 'for i in 1 2 3 4 5 6 7 8; do ./mishaps none; done'").success();
    outcome.says("holds only the start of the run").says("Counts exact");
    assert!((1..800_000).contains(&sandbox.reports(&[]).calls("osrt_sum", "getppid")));
}

#[test]
fn scribbling_over_the_rings_harms_neither_side() {
    let sandbox = sandbox();
    let mut said = 0;
    for seed in 1..=scaled(4) {
        let reports = sandbox.trace(&[], &["./mishaps", "scribble", &seed.to_string()]);
        assert_eq!(reports.stdout, "done\n", "seed {seed}");
        said += u64::from(reports.info()["notes"].to_string().contains("wrote over"));
    }
    assert!(said > 0);
}

#[test]
fn confined_programs_run_as_they_do_untraced() {
    let sandbox = sandbox();
    for what in ["seccomp", "strict", "mlockall", "chroot", "namespaces"] {
        let plain = sandbox.shell(&format!("./mishaps {what}"));
        if plain.status.code() == Some(NOT_PERMITTED) {
            not_tested(&format!("{what}, which this machine bars"));
            continue;
        }
        for sampler in samplers(&sandbox) {
            let reports = sandbox.trace(&["--sample", sampler], &["./mishaps", what]);
            assert_eq!(reports.stdout, plain.stdout, "{what}");
            let is_whole = reports.calls("osrt_sum", "getppid") == 100_000;
            assert!(
                is_whole || reports.info()["notes"] != serde_json::json!([]),
                "{what}: {}",
                reports.info()
            );
        }
    }
}

#[test]
fn a_seccomp_filter_that_cannot_be_read_is_refused_as_untraced_and_limits_nothing() {
    let sandbox = sandbox();
    let reports = sandbox.trace(&[], &["./mishaps", "wild_filter"]);
    assert_eq!(reports.stdout, "done\n");
    assert_eq!(reports.calls("osrt_sum", "getuid"), 3);
    assert!(!reports.info()["notes"].to_string().contains("seccomp"), "{}", reports.info());
}

#[test]
fn a_program_that_gives_up_root_is_followed() {
    if !is_root() {
        return not_tested("a change of user, which needs root");
    }
    let sandbox = sandbox();
    let mut command = sandbox.command(jtrace_path());
    let outcome = command
        .uid(0)
        .env("HOME", "/nonexistent")
        .args(["--format", "json", "./mishaps", "setuid"])
        .outcome()
        .success();
    let reports = Reports::parse(&outcome.stderr);
    assert_eq!(reports.calls("osrt_sum", "getppid"), 100_000);
    assert!(reports.calls("osrt_sum", "getuid") == 40 || reports.info()["lost"] != 0, "{}", reports.info());
}

#[test]
fn crowds_of_threads_and_processes_are_counted_exactly() {
    let sandbox = sandbox();
    for what in ["threads", "processes"] {
        let reports = sandbox.trace(&[], &["./mishaps", what, &scaled(100).to_string()]);
        assert_eq!(reports.calls("osrt_sum", "getuid"), scaled(100), "{}", reports.info());
        assert_eq!(reports.rows("thread_sum").len() as u64, scaled(100) + 1);
    }
}

#[test]
fn under_jtrace_the_inner_jtrace_gets_the_program() {
    let sandbox = sandbox();
    let outer =
        sandbox.trace(&[], &["jtrace", "--format", "json", "--log-file", "inner", "./mishaps", "none"]);
    assert_eq!(Reports::parse(&sandbox.read("inner")).calls("osrt_sum", "getppid"), 100_000);
    assert!(outer.stdout == "done\n" && outer.calls("osrt_sum", "fork") > 0);
}

#[test]
fn two_users_trace_at_once_and_share_nothing() {
    if !is_root() {
        return not_tested("two users at once, which needs root");
    }
    let sandbox = sandbox();
    let start = |user: u32| {
        let script = "jtrace --format json ./mishaps none >/dev/null && stat -c '%u %a' $(jtrace lib) $(dirname $(jtrace lib))";
        std::fs::create_dir_all(sandbox.path("common")).unwrap();
        std::fs::set_permissions(
            sandbox.path("common"),
            std::os::unix::fs::PermissionsExt::from_mode(0o1777),
        )
        .unwrap();
        let mut command = sandbox.command("sh");
        (
            user,
            command
                .args(["-c", script])
                .uid(user)
                .env("HOME", "/nonexistent")
                .env("TMPDIR", sandbox.path("common"))
                .spawn()
                .unwrap(),
        )
    };
    for (user, child) in [start(60001), start(60002)] {
        let outcome = Outcome::of(child).success();
        assert_eq!(Reports::parse(&outcome.stderr).calls("osrt_sum", "getppid"), 100_000);
        for (owner, mode) in outcome.stdout.lines().map(|line| line.split_once(' ').unwrap()) {
            assert!(
                owner == user.to_string() && u32::from_str_radix(mode, 8).unwrap() & 0o22 == 0,
                "{outcome:?}"
            );
        }
    }
}
