//! `jtrace -- PROGRAM`.

use crate::child::{self, Waiting};
use crate::options::{RunOptions, Wait};
use crate::recording::{Recording, describe_run};
use crate::signals::{self, Seen, Signals};
use crate::{descriptors, library, requests};
use anyhow::Context;
use jtrace_collect::untraceable::{Obstacle, obstacle};
use jtrace_collect::{Collector, Root, Settings, Shared, command_of};
use jtrace_report::text::{command_line, shortened};
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// How long the program's children get to end by themselves, before a notice or after a Ctrl-C.
const GRACE: Duration = Duration::from_millis(500);

pub fn run(options: &RunOptions, command: &[OsString], mut environment: Vec<CString>) -> anyhow::Result<i32> {
    let (settings, program) = (options.settings()?, child::find(&command[0])?);
    let library = library::for_launch()?;
    let signals = Signals::take_over().context("cannot start a process; see `ulimit -u`")?;
    let (witness, mut shared) = (signals.witness(), Shared::new()?);
    // A dynamic linker that cannot load the library says so on the program's stderr.
    if obstacle(&program).is_none_or(|obstacle| obstacle == Obstacle::Static) {
        child::add_session(&mut environment, &library, &shared.session())?;
    }
    let child = Waiting::fork(&program, command, &environment, || signals.restore())?;
    let pid = child.pid.as_raw() as u32;
    let mut recording = Recording::open(options, pid)?;
    descriptors::release_inherited();
    descriptors::raise_limit();

    let run = describe_run(command.iter().map(|word| jtrace_trace::readable(word.as_bytes())).collect());
    let plan = Plan {
        settings,
        root: Root::Launched { pid, program },
        run,
        wait: options.wait.unwrap_or(Wait::All),
    };
    let status =
        trace(plan, child, signals, &mut shared, &mut recording).inspect_err(|_| recording.discard())?;
    recording.finish();
    Ok(signals::pass_on(status, witness))
}

struct Plan {
    settings: Settings,
    root: Root,
    run: jtrace_trace::Run,
    wait: Wait,
}

fn trace(
    plan: Plan,
    child: Waiting,
    signals: Signals,
    shared: &mut Shared,
    recording: &mut Recording,
) -> anyhow::Result<ExitStatus> {
    requests::listen(&plan.settings, recording.is_talkative());
    let (is_talkative, watched) = (recording.is_talkative(), signals.watch(child.pid, shared.doorbell())?);
    let seen = || -> Seen { *watched.lock().expect("nothing panics while it holds the lock") };
    let mut collector = Collector::begin(shared, plan.settings, plan.root, plan.run, recording)?;
    child.start()?;
    let (status, ended) = loop {
        match seen().ended {
            Some(end) => break end,
            None => requests::step(&mut collector, || seen().ended.is_some()),
        }
    };
    let gives_up = || match seen().interrupted {
        _ if plan.wait == Wait::Root => true,
        Some(time) => time > ended || (ended - time < 4 * GRACE && ended.elapsed() > GRACE),
        None => false,
    };
    wait_for_survivors(&mut collector, is_talkative, gives_up);
    collector.finish(Some(status));
    Ok(status)
}

/// Collects until the processes that outlive the program have ended too.
pub fn wait_for_survivors(collector: &mut Collector, mut may_say: bool, gives_up: impl Fn() -> bool) {
    let began = Instant::now();
    let named = |pids: &[u32]| {
        let name = |pid: &u32| format!("{} ({pid})", shortened(&command_line(&command_of(*pid)), 40));
        let names: Vec<_> =
            pids.iter().take(5).map(name).chain((pids.len() > 5).then(|| "others".into())).collect();
        if names.is_empty() { "its children".into() } else { names.join(", ") }
    };
    while let Some(running) = collector.survivors() {
        if gives_up() {
            return collector
                .note(format!("still running, and left untraced from here on: {}.", named(&running)));
        }
        if may_say && began.elapsed() > GRACE {
            may_say = false;
            crate::say(format!(
                "the program has ended; waiting for {}. Ctrl-C reports now.",
                named(&running)
            ));
        }
        let looked = Instant::now();
        while looked.elapsed() < Duration::from_millis(10) && !gives_up() {
            requests::step(collector, &gives_up);
        }
    }
}
