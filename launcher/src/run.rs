//! `jtrace -- PROGRAM`.

use crate::child::{self, PausedChild};
use crate::command_lines::SURVIVORS_NOTE;
use crate::options::{RunOptions, Wait};
use crate::recording::{Recording, describe_run};
use crate::run_files::Program;
use crate::signals::{self, Reaper, Signals, Stage, Watch};
use crate::{descriptors, failure, library, program_path, requests};
use jtrace_collect::untraceable::{Obstacle, obstacle};
use jtrace_collect::{Collector, Root, Settings, Shared, command_of};
use jtrace_report::text::{command_line, shortened};
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// How long the program's children get to end by themselves, before a notice or after a Ctrl-C.
const GRACE: Duration = Duration::from_millis(500);
const MOST_SURVIVORS_NAMED: usize = 5;

pub fn run(options: &RunOptions, command: &[OsString], environment: Vec<CString>) -> anyhow::Result<i32> {
    launch(options, command, environment).map(signals::pass_on)
}

fn launch(
    options: &RunOptions,
    command: &[OsString],
    mut environment: Vec<CString>,
) -> anyhow::Result<ExitStatus> {
    let settings = options.settings()?;
    let program = program_path::find(&command[0])?;
    let library = library::for_launch()?;
    // SAFETY: the first thread that a run starts is that of `signals.watch`, below.
    let signals = unsafe { Signals::take_over() }?;
    let _witness = Reaper(signals.witness());
    let mut shared = Shared::new()?;
    // A dynamic linker that cannot load the library says so on the program's stderr.
    if obstacle(&program).is_none_or(|obstacle| obstacle == Obstacle::Static) {
        child::add_session(&mut environment, &library, &shared.session())?;
    }
    // SAFETY: there is still no other thread.
    let child = unsafe { PausedChild::fork(&program, command, &environment, || signals.restore()) }?;
    let _child_that_never_starts = Reaper(child.pid);
    let pid = child.pid.as_raw() as u32;
    // Opening a file may wait for ever, so signals are taken from here on.
    let watch = signals.watch(child.pid, shared.doorbell())?;
    let mut recording = Recording::open(options, &Program { pid, path: &program, command })?;
    descriptors::release_inherited();
    descriptors::raise_limit();

    let words = command.iter().map(|word| jtrace_trace::readable(word.as_bytes()));
    let run = describe_run(words.collect(), options);
    let plan = Plan {
        settings,
        root: Root::Launched { pid, program },
        run,
        wait: options.wait.unwrap_or(Wait::All),
    };
    let shared = &mut shared;
    let sink = &mut recording;
    let status = std::thread::scope(move |scope| trace(scope, plan, child, watch, shared, sink))?;
    recording.finish();
    Ok(status)
}

struct Plan {
    settings: Settings,
    root: Root,
    run: jtrace_trace::Run,
    wait: Wait,
}

fn trace<'run>(
    scope: &'run std::thread::Scope<'run, '_>,
    plan: Plan,
    child: PausedChild,
    watch: Watch,
    shared: &'run mut Shared,
    recording: &'run mut Recording,
) -> anyhow::Result<ExitStatus> {
    let is_talkative = recording.is_talkative();
    requests::listen(&plan.settings, is_talkative);
    let mut collector = Collector::begin(scope, shared, plan.settings, plan.root, plan.run, recording)?;
    watch.enter(Stage::Tracing);
    failure::note_program_started(child.pid);
    child.start()?;
    let exit = loop {
        match watch.state().exit {
            Some(exit) => break exit,
            None => requests::step(&mut collector, || watch.state().exit.is_some()),
        }
    };
    let gives_up = || {
        plan.wait == Wait::Root
            || watch.state().interrupted_at.is_some_and(|time| ends_waiting(time, exit.time))
    };
    if collector.survivors().is_some() {
        watch.enter(Stage::WaitingForSurvivors);
        wait_for_survivors(&mut collector, is_talkative, gives_up);
    }
    watch.enter(Stage::Reporting);
    requests::ask_for_flush();
    collector.finish(Some(exit.status));
    Ok(exit.status)
}

/// A Ctrl-C after the program's end stops the wait for its children at once. One shortly before the end may have
/// reached the children too, so they first get time to end.
fn ends_waiting(interrupted_at: Instant, ended_at: Instant) -> bool {
    interrupted_at > ended_at || (ended_at - interrupted_at < 4 * GRACE && ended_at.elapsed() > GRACE)
}

fn describe_survivors(pids: &[u32]) -> String {
    if pids.is_empty() {
        return "its children".into();
    }
    let name = |pid: &u32| format!("{} ({pid})", shortened(&command_line(&command_of(*pid)), 40));
    let mut names = Vec::from_iter(pids.iter().take(MOST_SURVIVORS_NAMED).map(name));
    if pids.len() > MOST_SURVIVORS_NAMED {
        names.push("others".into());
    }
    names.join(", ")
}

/// Collects until the processes that outlive the program have ended too.
pub fn wait_for_survivors(collector: &mut Collector, mut may_say: bool, gives_up: impl Fn() -> bool) {
    let began = Instant::now();
    while let Some(running) = collector.survivors() {
        if gives_up() {
            return collector.note(format!("{SURVIVORS_NOTE} {}.", describe_survivors(&running)));
        }
        if may_say && began.elapsed() > GRACE {
            may_say = false;
            crate::say(format!(
                "the program has ended; waiting for {}. Ctrl-C reports now.",
                describe_survivors(&running)
            ));
        }
        let looked = Instant::now();
        while looked.elapsed() < Duration::from_millis(10) && !gives_up() {
            requests::step(collector, &gives_up);
        }
    }
}
