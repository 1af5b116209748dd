//! `jtrace stats`: reports of saved runs.

use crate::options::ReportOptions;
use anyhow::Context;
use clap::Args;
use jtrace_report::{Summary, render};
use jtrace_trace::Sink;
use rayon::prelude::*;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct StatsArguments {
    /// Saved runs; several are merged
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reports: ReportOptions,
}

/// Returns the warnings about it.
pub fn read(path: &Path, sink: &mut dyn Sink) -> anyhow::Result<Vec<String>> {
    let damage = File::open(path).map_err(Into::into).and_then(|file| jtrace_trace::read(file, sink));
    Ok(damage.with_context(|| format!("cannot read {}", path.display()))?.warnings())
}

fn summarise(path: &Path) -> anyhow::Result<Summary> {
    let mut summary = Summary::default();
    for warning in read(path, &mut summary)? {
        crate::say(format!("warning: {}: {warning}", path.display()));
        summary.definitions.notes.push(format!("{warning}."));
        summary.is_damaged = true;
    }
    Ok(summary)
}

pub fn stats(arguments: &StatsArguments) -> anyhow::Result<()> {
    let (reports, asked) = (&arguments.reports, arguments.reports.asked());
    reports.format.check(&asked)?;
    let runs = arguments.files.par_iter().map(|path| summarise(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let mut out = BufWriter::new(std::io::stdout());
    render(&runs, &asked, &reports.view()?, reports.format, &mut out)?;
    Ok(out.flush()?)
}
