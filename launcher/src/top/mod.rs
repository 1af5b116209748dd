//! `jtrace top`: the last few seconds of a running process, or of a run that is being saved.

mod draw;
mod feed;
mod follow;
mod interactive;
mod picture;
mod plain;
mod selection;
mod sheet;

use crate::options::Python;
use crate::symbol_options::SymbolOptions;
use crate::values::{self, Keyword, List};
use crate::{attach, descriptors, requests};
use clap::{ArgGroup, Args};
use feed::Feed;
use jtrace_collect::{Purpose, Target, Watcher, Watching};
use jtrace_report::View;
use jtrace_trace::Run;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub struct TopArguments {
    /// A run that `jtrace -o FILE` is saving
    #[arg(group = "source", value_parser = values::path())]
    file: Option<PathBuf>,
    /// A running process, with its descendants
    #[arg(short, long, group = "source", value_name = "PID", value_parser = values::pids)]
    pid: Vec<List<u32>>,
    /// Stop after this long, such as 10 or 500ms
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// The time between two views
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::duration)]
    interval: Duration,
    /// A round of a loop that takes longer than this is late, such as 33ms [default: the loop's own period]
    #[arg(long, value_name = "TIME", value_parser = values::deadline)]
    deadline: Option<Duration>,
    /// CPU samples a second in each thread, with --pid
    #[arg(long, value_name = "HZ", default_value = "250", value_parser = values::frequency)]
    frequency: u32,
    /// Whether to read Python frames, with --pid
    #[arg(long, value_name = "HOW", default_value = "auto", value_parser = Keyword(vec![("auto", Python::Auto), ("off", Python::Off)]))]
    python: Python,
    /// Show the frames of libc, the standard library and the Python interpreter
    #[arg(long)]
    all_frames: bool,
    #[command(flatten)]
    symbols: SymbolOptions,
}

pub fn top(arguments: &TopArguments) -> anyhow::Result<()> {
    let debug_files = arguments.symbols.debug_files()?;
    let targets = attach::targets(&arguments.pid)?;
    let view = View {
        runtime_frames: arguments.all_frames,
        deadline_ns: arguments.deadline.map(|deadline| deadline.as_nanos() as u64),
        ..View::default()
    };
    let feed = &Feed::new(arguments.interval, arguments.duration, view);
    requests::stop_on_request();
    let fill = || match &arguments.file {
        Some(path) => follow::follow(path, debug_files, feed),
        None => {
            let watching = Watching {
                purpose: Purpose::LiveView,
                frequency_hz: arguments.frequency,
                needs_perf: false,
                reads_python: arguments.python == Python::Auto,
                debug_files,
            };
            watch(targets, &watching, feed)
        }
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().name("source".into()).spawn_scoped(scope, || feed.end(fill()))?;
        let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let can_draw = has_terminal && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb");
        let outcome = if can_draw { interactive::show(feed) } else { plain::print(feed) };
        feed.close();
        outcome
    })
}

fn watch(targets: Vec<Target>, watching: &Watching, feed: &Feed) -> anyhow::Result<()> {
    descriptors::raise_limit();
    let run = Run { command: targets[0].command.clone(), ..Run::default() };
    let mut sink = feed;
    feed.catch_up();
    std::thread::scope(|scope| {
        let mut watcher = Watcher::attach(scope, targets, watching, run, &mut sink)?;
        attach::watch(&mut watcher, None, || feed.is_over());
        watcher.finish();
        Ok(())
    })
}
