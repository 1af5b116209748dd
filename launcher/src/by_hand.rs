//! The collector that a library preloaded by hand starts for itself: `jtrace __collect BUILD PID`.

use crate::options::{RunOptions, Wait};
use crate::recording::{Recording, describe_run};
use crate::{cli, descriptors, requests, run, say};
use anyhow::{Context, ensure};
use jtrace_collect::{Collector, Root, Shared, command_of, is_running};
use jtrace_protocol::{ANSWER_FD, ANSWER_REFUSED, EXIT_FAILURE, layout::build_id};
use nix::sys::signal::{SigSet, Signal};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::time::{Duration, Instant};

/// A program that was killed outright cannot tell us.
const DEATH_CHECK: Duration = Duration::from_millis(15);

pub fn collect(arguments: &[OsString]) -> i32 {
    let numbers: Vec<u64> = arguments.iter().filter_map(|argument| argument.to_str()?.parse().ok()).collect();
    // SAFETY: takes no pointer. Closing on `exec` marks the descriptor as ours.
    let is_open = unsafe { libc::fcntl(ANSWER_FD, libc::F_SETFD, libc::FD_CLOEXEC) } == 0;
    let (&[build, pid], true) = (&numbers[..], is_open) else {
        say("this command is for libjtrace.so alone");
        return EXIT_FAILURE;
    };
    // With no answer, the library says how to find the right jtrace, and the program runs on.
    if build != build_id(jtrace_table::FINGERPRINT) {
        return EXIT_FAILURE;
    }
    // SAFETY: the library opened it for us.
    let mut answer = Some(unsafe { File::from_raw_fd(ANSWER_FD) });
    _ = SigSet::from_iter([Signal::SIGPIPE, Signal::SIGXFSZ]).thread_set_mask();
    match cli::options_from_variables().map(|options| serve(&options, pid as u32, &mut answer)) {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => say(error),
        Err(error) => {
            let text = error.to_string();
            say(format!(
                "bad JTRACE_* variable: {}",
                text.lines().next().unwrap_or_default().trim_start_matches("error: ")
            ));
        }
    }
    answer.map(|mut answer| answer.write_all(ANSWER_REFUSED));
    EXIT_FAILURE
}

fn serve(options: &RunOptions, pid: u32, answer: &mut Option<File>) -> anyhow::Result<()> {
    ensure!(is_running(pid), "the program has already ended");
    let (settings, mut shared) = (options.settings()?, Shared::new()?);
    let (session, mut recording) = (shared.session(), Recording::open(options, pid)?);
    requests::install_handlers();
    requests::listen(&settings, recording.is_talkative());
    descriptors::release_inherited();
    descriptors::raise_limit();
    let begun = Collector::begin(
        &mut shared,
        settings,
        Root::ByHand { pid },
        describe_run(command_of(pid)),
        &mut recording,
    );
    let mut collector = match begun {
        Ok(collector) => collector,
        Err(error) => {
            recording.discard();
            return Err(error);
        }
    };
    answer.take().context("no answer pipe")?.write_all(session.as_bytes())?;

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
    collector.finish(status);
    recording.finish();
    // Whoever reads the program's stderr must see its end when the program ends.
    _ = nix::unistd::close(2);
    shared.release_root();
    Ok(())
}
