//! `jtrace stats`: reports of saved runs.

use crate::options::ReportOptions;
use crate::progress::{self, Watched};
use crate::values::{self, Patterns};
use anyhow::{Context, ensure};
use clap::Args;
use jtrace_report::{Definitions, Filter, Report, Selection, Summary, render};
use jtrace_trace::{Event, Sink};
use rayon::prelude::*;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Args)]
pub struct StatsArguments {
    /// Saved runs; several are merged
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reports: ReportOptions,
    #[command(flatten)]
    filters: FilterOptions,
}

/// Which part of a saved run to look at.
#[derive(Args)]
pub struct FilterOptions {
    /// Only processes with this pid, program name or command line
    #[arg(long, value_name = "GLOB", value_parser = values::patterns)]
    process: Vec<Patterns>,
    /// Only threads with this tid or name
    #[arg(long, value_name = "GLOB", value_parser = values::patterns)]
    thread: Vec<Patterns>,
    /// Only from this long after the start, such as 5 or 500ms
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    from: Option<Duration>,
    /// Only until this long after the start
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    to: Option<Duration>,
}

impl FilterOptions {
    pub fn selection(&self) -> anyhow::Result<Selection> {
        let ns = |time: Duration| time.as_nanos() as u64;
        let time = self.from.map_or(0, ns)..self.to.map_or(u64::MAX, ns);
        ensure!(!time.is_empty(), "--to must be later than --from");
        Ok(Selection {
            processes: values::glob_set(&self.process)?,
            threads: values::glob_set(&self.thread)?,
            time,
        })
    }
}

fn read_all(path: &Path, sink: &mut dyn Sink) -> anyhow::Result<Vec<String>> {
    let damage =
        File::open(path).map_err(Into::into).and_then(|file| jtrace_trace::read(Watched(file), sink));
    Ok(damage.with_context(|| format!("cannot read {}", path.display()))?.warnings())
}

/// Returns the warnings about the file.
pub fn read(path: &Path, selection: &Selection, sink: &mut dyn Sink) -> anyhow::Result<Vec<String>> {
    if selection.is_everything() {
        return read_all(path, sink);
    }
    let mut definitions = Definitions::default();
    read_all(path, &mut definitions)?;
    read_all(path, &mut Filter::new(selection, &definitions, sink))
}

#[derive(Default)]
struct Nothing;

impl Sink for Nothing {
    fn accept(&mut self, _: &Event) {}
}

struct Both<'sink>(&'sink mut Summary, &'sink mut dyn Sink);

impl Sink for Both<'_> {
    fn accept(&mut self, event: &Event) {
        self.0.accept(event);
        self.1.accept(event);
    }
}

pub fn summarise(
    files: &[PathBuf],
    selection: &Selection,
    reports: &[&Report],
) -> anyhow::Result<Vec<Summary>> {
    Ok(summarise_with::<Nothing>(files, selection, reports)?.0)
}

/// Also gives each file's events to an `Extra` of its own.
pub fn summarise_with<Extra: Sink + Default + Send>(
    files: &[PathBuf],
    selection: &Selection,
    reports: &[&Report],
) -> anyhow::Result<(Vec<Summary>, Vec<Extra>)> {
    crate::budget::enforce();
    let summarise_one = |path: &PathBuf| {
        let mut summary = Summary::for_reports(reports);
        let mut extra = Extra::default();
        for warning in read(path, selection, &mut Both(&mut summary, &mut extra))? {
            progress::aside(|| crate::say(format!("warning: {}: {warning}", path.display())));
            summary.definitions.notes.push(format!("{warning}."));
            summary.is_damaged = true;
        }
        Ok((summary, extra))
    };
    let (runs, extras): (Vec<Summary>, _) =
        files.par_iter().map(summarise_one).collect::<anyhow::Result<_>>()?;
    let is_any_chosen =
        selection.is_everything() || runs.iter().any(|run| !run.definitions.threads.is_empty());
    ensure!(is_any_chosen, "no thread matches the filters; --report thread_sum without them lists all");
    Ok((runs, extras))
}

pub fn stats(arguments: &StatsArguments) -> anyhow::Result<()> {
    let (reports, asked) = (&arguments.reports, arguments.reports.asked());
    reports.format.check(&asked)?;
    let runs = summarise(&arguments.files, &arguments.filters.selection()?, &asked)?;
    let mut out = BufWriter::new(std::io::stdout());
    render(&runs, &asked, &reports.view()?, reports.format, &mut out)?;
    Ok(out.flush()?)
}
