//! `jtrace __collect BUILD PID`: the collector of a run "by hand", which is one with `LD_PRELOAD` and no launcher.
//!
//! The library starts this command, and waits for an answer on a pipe: the session to join, or a refusal.

use crate::options::{RunOptions, Wait};
use crate::recording::{Recording, describe_run};
use crate::run_files::Program;
use crate::sudden_end::{self, REQUESTS_TO_END};
use crate::{cli, descriptors, requests, run, say};
use anyhow::{Context, ensure};
use jtrace_collect::{Collector, Root, Shared, command_of, is_running};
use jtrace_protocol::{ANSWER_FD, ANSWER_REFUSED, EXIT_FAILURE, layout::build_id};
use nix::sys::signal::{SigSet, Signal};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// A program that was killed outright cannot tell us.
const DEATH_CHECK: Duration = Duration::from_millis(15);
const OPENING_CHECK: Duration = Duration::from_millis(200);
/// The library takes it for a run that is over, and lets the program go on untraced.
const NO_SESSION: &[u8] = b"none";

pub fn collect(arguments: &[OsString]) -> i32 {
    let numbers: Vec<u64> = arguments.iter().filter_map(|argument| argument.to_str()?.parse().ok()).collect();
    // SAFETY: takes no pointer. Closing on `exec` marks the descriptor as ours.
    let is_open = unsafe { libc::fcntl(ANSWER_FD, libc::F_SETFD, libc::FD_CLOEXEC) } == 0;
    if !is_open || numbers.len() != 2 {
        say("this command is for libjtrace.so alone");
        return EXIT_FAILURE;
    }
    let build = numbers[0];
    let pid = numbers[1] as u32;
    // With no answer, the library says how to find the right jtrace, and the program runs on.
    if build != build_id(jtrace_table::FINGERPRINT) {
        return EXIT_FAILURE;
    }
    // SAFETY: the library opened it for us.
    let mut answer = Some(unsafe { File::from_raw_fd(ANSWER_FD) });
    _ = SigSet::from_iter([Signal::SIGPIPE, Signal::SIGXFSZ]).thread_set_mask();
    match cli::options_from_variables() {
        Ok(options) => match serve(&options, pid, &mut answer) {
            Ok(()) => return 0,
            Err(error) => say(error),
        },
        Err(error) => {
            let text = error.to_string();
            let problem = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            say(format!("bad JTRACE_* variable: {problem}"));
        }
    }
    if let Some(mut answer) = answer {
        _ = answer.write_all(ANSWER_REFUSED);
    }
    EXIT_FAILURE
}

/// Takes `answer` once it has replied, which tells the caller that no refusal is needed.
fn serve(options: &RunOptions, pid: u32, answer: &mut Option<File>) -> anyhow::Result<()> {
    ensure!(is_running(pid), "the program has already ended");
    let settings = options.settings()?;
    let mut shared = Shared::new()?;
    let session = shared.session();
    let command = command_of(pid);
    let mut recording = open_recording(options, pid, &command, answer.as_ref().context("no answer pipe")?)?;
    requests::install_handlers();
    requests::listen(&settings, recording.is_talkative());
    descriptors::release_inherited();
    descriptors::raise_limit();
    let run = describe_run(command, options);
    let memory = &mut shared;
    let sink = &mut recording;
    std::thread::scope(move |scope| {
        let collector = Collector::begin(scope, memory, settings, Root::ByHand { pid }, run, sink)?;
        answer.take().context("no answer pipe")?.write_all(session.as_bytes())?;
        collect_until_end(collector, options, pid);
        anyhow::Ok(())
    })?;
    recording.finish();
    // Whoever reads the program's stderr must see its end when the program ends.
    _ = nix::unistd::close(2);
    shared.release_root();
    Ok(())
}

/// Whether a Ctrl-C or the like waits for the program, whose signals are blocked until we have answered.
fn is_asked_to_end(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let signals = |name: &str| {
        let digits = status.lines().find_map(|line| line.strip_prefix(name));
        digits.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok()).unwrap_or(0)
    };
    let pending = signals("ShdPnd:") & !signals("SigIgn:");
    REQUESTS_TO_END.into_iter().any(|request| pending & (1 << (request as i32 - 1)) != 0)
}

/// A named pipe may keep this waiting for ever, so meanwhile a thread looks after the program.
fn open_recording<'options>(
    options: &'options RunOptions,
    pid: u32,
    command: &[String],
    answer: &File,
) -> anyhow::Result<Recording<'options>> {
    // Returning drops the sender, which ends the thread.
    let (_until_opened, opened) = mpsc::channel::<()>();
    let mut answer = answer.try_clone()?;
    let end_with_program = move || {
        while opened.recv_timeout(OPENING_CHECK) == Err(RecvTimeoutError::Timeout) {
            if !is_running(pid) || is_asked_to_end(pid) {
                jtrace_output::remove_unfinished();
                _ = answer.write_all(NO_SESSION);
                sudden_end::exit(EXIT_FAILURE);
            }
        }
    };
    _ = std::thread::Builder::new().name("opening".into()).spawn(end_with_program);
    let path = PathBuf::from(format!("/proc/{pid}/exe"));
    let command = Vec::from_iter(command.iter().map(OsString::from));
    Recording::open(options, &Program { pid, path: &path, command: &command })
}

fn collect_until_end(mut collector: Collector, options: &RunOptions, pid: u32) {
    let mut checked = Instant::now();
    while collector.root_ending().is_none() {
        if checked.elapsed() >= DEATH_CHECK {
            if !is_running(pid) {
                break;
            }
            checked = Instant::now();
        }
        requests::step(&mut collector, || false);
    }
    let status = collector.root_ending();
    if options.wait == Some(Wait::All) && collector.survivors().is_some_and(|running| running != [pid]) {
        collector.shared().release_root();
        run::wait_for_survivors(&mut collector, false, || false);
    }
    requests::ask_for_flush();
    collector.finish(status);
}
