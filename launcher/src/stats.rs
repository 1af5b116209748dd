//! `jtrace stats`: reports of saved runs.

use crate::filter_options::FilterOptions;
use crate::options::ReportOptions;
use crate::reading::Reader;
use crate::symbol_options::SymbolOptions;
use crate::{omissions, print_result, values};
use clap::Args;
use jtrace_report::reports::critical_path;
use jtrace_report::{Format, render};
use std::os::fd::AsFd;
use std::path::PathBuf;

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
    if wants_savings
        && reports.format != Format::Table
        && let Some(note) = critical_path::note(&runs)
    {
        crate::say(format!("note: {note}"));
    }
    print_result(|out| render(&runs, &asked, &view, reports.format, out))
}
