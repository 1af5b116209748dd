//! Signals before the program starts and after it ends, and limits that jtrace itself runs into.

use crate::support::*;
use libc::{SIGHUP, SIGINT, SIGTERM};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, setrlimit};
use std::io::{PipeReader, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let capacity = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![0; capacity as usize]).unwrap();
    (reader, writer)
}

/// Starts a jtrace that has claimed `run.jtrace`, and waits for a reader of its log.
fn stuck_before_start(sandbox: &Sandbox, way: &str) -> Child {
    let script = format!(
        "rm -f pipe; mkfifo pipe; export JTRACE_OUTPUT=run.jtrace JTRACE_LOG_FILE=pipe; {way} touch ran"
    );
    let child = sandbox.command("sh").args(["-c", &script]).spawn().unwrap();
    sandbox.wait_for_file("run.jtrace");
    child
}

#[test]
fn a_signal_before_the_program_starts_ends_jtrace() {
    let sandbox = Sandbox::new();
    for way in ["exec jtrace --", "exec env LD_PRELOAD=$(jtrace lib)"] {
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            let child = stuck_before_start(&sandbox, way);
            send(child.id() as i32, signal);
            assert_eq!(Outcome::of(child).ending(), (None, Some(signal)));
            assert!(!sandbox.path("ran").exists() && !sandbox.path("run.jtrace").exists());
        }
    }
}

#[test]
fn a_signal_that_was_ignored_stays_ignored_before_the_program_starts() {
    let sandbox = Sandbox::new();
    let child = stuck_before_start(&sandbox, "trap '' HUP; exec jtrace --");
    send(child.id() as i32, SIGHUP);
    assert!(sandbox.shell("cat pipe").stdout.contains("touch exited 0"));
    Outcome::of(child).success();
}

#[test]
fn a_signal_after_the_program_ends_leaves_a_readable_file() {
    let sandbox = Sandbox::new();
    for signal in [SIGINT, SIGTERM] {
        let (_reader, stderr) = full_pipe();
        let name = format!("{signal}.jtrace");
        let child =
            sandbox.command(jtrace_path()).args(["-o", &name, "true"]).stderr(stderr).spawn().unwrap();
        wait_until("the whole file", || sandbox.jtrace(&["stats", &name]).stdout.contains("true exited 0"));
        send(child.id() as i32, signal);
        assert_eq!(Outcome::of(child).ending(), (None, Some(signal)));
        assert_eq!(sandbox.jtrace(&["stats", &name]).success().stderr, "");
    }
}

#[test]
fn a_file_size_limit_gives_a_message_in_every_command() {
    let sandbox = Sandbox::new();
    let cold = sandbox.shell("ulimit -f 20; TMPDIR=$PWD jtrace -q -- true");
    // A library that an earlier run left in a common folder serves too.
    assert!(cold.status.success() || cold.says("ulimit -f").status.code() == Some(JTRACE_FAILED), "{cold:?}");
    sandbox.trace(&[], &["true"]);
    for command in ["stats run.jtrace", "diff run.jtrace run.jtrace", "export run.jtrace", "manual bash"] {
        let outcome = sandbox.shell(&format!("ulimit -f 0; jtrace {command} >out"));
        assert_eq!(outcome.says("too large").status.code(), Some(JTRACE_FAILED), "{command}");
    }
}

#[test]
fn with_no_thread_to_spare_a_run_is_refused_and_files_are_still_read() {
    let sandbox = Sandbox::new();
    sandbox.trace(&[], &["true"]);
    let limited = |arguments: &[&str]| {
        let mut command = sandbox.command(jtrace_path());
        // SAFETY: `setrlimit` may be called after a fork.
        unsafe { command.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_NPROC, 1, 1)?)) };
        command.args(arguments).outcome()
    };
    assert_eq!(limited(&["true"]).says("ulimit -u").status.code(), Some(JTRACE_FAILED));
    assert!(limited(&["stats", "run.jtrace", "run.jtrace"]).success().stdout.contains("true exited 0"));
}

/// Leaves the process less memory than it has, but enough to start again.
fn take_memory_from(sandbox: &Sandbox, pid: u32) {
    let limit = libc::rlimit { rlim_cur: 3 << 20, rlim_max: 3 << 20 };
    // Only a process of the same user is sure to be allowed this.
    let mut command = sandbox.command("true");
    // SAFETY: `prlimit` may be called after a fork, and `limit` is live.
    unsafe {
        command.pre_exec(move || {
            let result = libc::prlimit(pid as i32, libc::RLIMIT_DATA, &limit, std::ptr::null_mut());
            nix::errno::Errno::result(result)?;
            Ok(())
        })
    };
    command.outcome().success();
}

#[test]
fn out_of_memory_the_program_runs_on_and_only_its_failure_is_passed_on() {
    for (own_status, expected) in [(7, 7), (0, JTRACE_FAILED)] {
        let sandbox = Sandbox::new();
        // Each child's long command line takes memory in jtrace.
        let job =
            format!("trap 'echo done; exit {own_status}' TERM; touch ready; while :; do env true $0; done");
        let script = "exec jtrace -o run.jtrace -- sh -c \"$0\" \"$1\" 2>errors";
        let child = sandbox.command("sh").args(["-c", script, &job, &"x".repeat(3000)]).spawn().unwrap();
        sandbox.wait_for_file("ready");
        wait_until("the first events", || sandbox.path("run.jtrace").metadata().unwrap().len() > 100);
        take_memory_from(&sandbox, child.id());
        let command_line = format!("/proc/{}/cmdline", child.id());
        wait_until("the restart", || sandbox.read(&command_line).contains("stand_by"));
        send(child.id() as i32, SIGTERM);
        let outcome = Outcome::of(child);
        assert_eq!((outcome.status.code(), outcome.stdout.as_str()), (Some(expected), "done\n"));
        assert!(sandbox.read("errors").contains("ran out of memory"), "{}", sandbox.read("errors"));
        sandbox.jtrace(&["stats", "run.jtrace"]).success().says("ends before the run did");
    }
}
