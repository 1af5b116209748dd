//! `jtrace --pid PID`.

use crate::options::{RunOptions, Wait};
use crate::recording::{Recording, describe_run};
use crate::run_files::Program;
use crate::values::List;
use crate::{descriptors, requests, say};
use anyhow::{bail, ensure};
use jtrace_collect::{Target, Watcher};
use jtrace_report::text::{command_line, shortened};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const DELAY_CHECK: Duration = Duration::from_millis(20);

/// Finds the processes. One that is named twice is listed once.
pub fn targets(pids: &[List<u32>]) -> anyhow::Result<Vec<Target>> {
    let mut targets = Vec::<Target>::new();
    for pid in pids.iter().flat_map(|list| &list.0) {
        let target = Target::find(*pid)?;
        if targets.iter().all(|known| known.pid != target.pid) {
            targets.push(target);
        }
    }
    Ok(targets)
}

pub fn attach(options: &RunOptions, pids: &[List<u32>]) -> anyhow::Result<()> {
    if let Some(option) = options.option_that_needs_library() {
        bail!(
            "{option} needs jtrace's library, which --pid does not load; leave it out, or use `jtrace -- PROGRAM`"
        );
    }
    let settings = options.settings()?;
    let targets = targets(pids)?;
    let Target { pid, command, .. } = targets[0].clone();
    let words = Vec::from_iter(command.iter().map(OsString::from));
    let program = Program { pid, path: &PathBuf::from(format!("/proc/{pid}/exe")), command: &words };
    let mut recording = Recording::open(options, &program)?;
    descriptors::raise_limit();
    requests::install_handlers();
    wait_for_delay(settings.delay, &targets)?;
    let shown = if options.no_arguments { &command[..1] } else { &command };
    let greeting = format!("watching {} ({pid}). Ctrl-C reports.", shortened(&command_line(shown), 40));
    let should_greet = recording.is_talkative() && options.duration.is_none();
    let mut run = describe_run(command, options);
    run.scope = run.scope.map(|scope| format!("--pid {scope}").trim_end().into());
    run.rank = None;
    let sink = &mut recording;
    std::thread::scope(|scope| {
        let mut watcher = Watcher::attach(scope, targets.clone(), &settings.watching(), run, sink)?;
        requests::stop_on_request();
        if should_greet {
            say(greeting);
        }
        let ends_with_targets = options.wait == Some(Wait::Root);
        watch(&mut watcher, options.duration, || {
            ends_with_targets && !targets.iter().any(Target::is_running)
        });
        requests::ask_for_flush();
        watcher.finish();
        anyhow::Ok(())
    })?;
    recording.finish();
    Ok(())
}

fn wait_for_delay(delay: Duration, targets: &[Target]) -> anyhow::Result<()> {
    let began = Instant::now();
    while let Some(left) = delay.checked_sub(began.elapsed()) {
        for target in targets {
            ensure!(target.is_running(), "process {} ended before --delay was over", target.pid);
        }
        std::thread::sleep(left.min(DELAY_CHECK));
    }
    Ok(())
}

/// Watches until the time is up, the processes have ended, or a signal or `is_done` says so.
pub fn watch(watcher: &mut Watcher, duration: Option<Duration>, is_done: impl Fn() -> bool) {
    while let Some(left) = duration.unwrap_or(Duration::MAX).checked_sub(watcher.elapsed()) {
        if !watcher.has_processes() || requests::is_asked_to_stop() || is_done() {
            return;
        }
        if requests::take_snapshot_request() {
            watcher.ask_for_snapshot();
        }
        watcher.step(left);
    }
}
