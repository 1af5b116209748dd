//! `jtrace stats`: reports of saved runs.

use crate::name_options::SymbolOptions;
use crate::omissions;
use crate::options::ReportOptions;
use crate::reading::Reader;
use crate::values::{self, Patterns};
use anyhow::{Context, ensure};
use clap::Args;
use jtrace_report::reports::critical_path;
use jtrace_report::{Format, Selection, render};
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub struct StatsArguments {
    /// Saved runs; several are merged
    #[arg(required = true, value_name = "FILE", value_parser = values::path())]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reports: ReportOptions,
    #[command(flatten)]
    symbols: SymbolOptions,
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
    /// Each option with its value, as `jtrace stats` would take it again.
    pub fn as_typed(&self) -> Vec<(&'static str, String)> {
        let seconds = |time: Duration| time.as_secs_f64().to_string();
        let mut options = values::as_typed("--process", &self.process);
        options.extend(values::as_typed("--thread", &self.thread));
        options.extend(self.from.map(|time| ("--from", seconds(time))));
        options.extend(self.to.map(|time| ("--to", seconds(time))));
        options
    }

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

/// Prints a command's result on stdout.
pub fn print(write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(std::io::stdout());
    write(&mut out).and_then(|()| out.flush()).context("cannot write all of the output")
}

pub fn stats(arguments: &StatsArguments) -> anyhow::Result<()> {
    let reports = &arguments.reports;
    let asked = reports.asked();
    reports.format.check(&asked)?;
    let view = reports.view(Some(std::io::stdout().as_fd()))?;
    let mut runs = Reader::new(arguments.filters.selection()?, &arguments.symbols)?
        .summarise(&arguments.files, &asked)?;
    runs.iter_mut().for_each(|run| omissions::note_focus(run, &view));
    let shows_notes = match reports.format {
        Format::Table => true,
        Format::Json if asked.is_empty() => true,
        Format::Json | Format::Csv => asked.iter().any(|report| report.name == "run_info"),
    };
    if !shows_notes {
        omissions::say_all(&runs);
    }
    let wants_savings = asked.iter().any(|report| ["critical_path", "wake_sum"].contains(&report.name));
    if let Some(note) =
        critical_path::note(&runs).filter(|_| wants_savings && reports.format != Format::Table)
    {
        crate::say(format!("note: {note}"));
    }
    print(|out| render(&runs, &asked, &view, reports.format, out))
}
