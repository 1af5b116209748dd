//! `jtrace diff`: what changed between saved runs, and the gate for CI.

use crate::stats::{self, FilterOptions};
use crate::values;
use anyhow::{Context, ensure};
use clap::Args;
use jtrace_report::diff::Diff;
use jtrace_report::{Format, Summary};
use jtrace_table::{Class, FUNCTIONS};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct DiffArguments {
    /// A saved run, or a folder of them: the ranks of a job, repeats, or both
    old: PathBuf,
    /// The same, after the change
    new: PathBuf,
    /// Exit 1 if a row's time grew by more than this and by more than its noise
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// Also list the rows that are within noise
    #[arg(long)]
    all: bool,
    /// How to print the changes
    #[arg(long, default_value = "table", value_parser = values::formats())]
    format: Format,
    #[command(flatten)]
    filters: FilterOptions,
}

/// `5`, `2.5`, `5 %`.
fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("write a percentage such as 5, 2.5 or 10%")
}

fn files_of(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "jtrace"));
    files.sort();
    ensure!(
        !files.is_empty(),
        "{} has no .jtrace files; name a saved run or a folder of them",
        path.display()
    );
    Ok(files)
}

fn is_idle_call(name: &str) -> bool {
    FUNCTIONS.iter().any(|function| function.class == Class::Idle && function.name() == name)
}

pub fn diff(arguments: &DiffArguments) -> anyhow::Result<i32> {
    let read = |path: &Path| -> anyhow::Result<Vec<Summary>> {
        let runs = stats::summarise(&files_of(path)?, &arguments.filters.selection()?, &[])?;
        // Half a run would pass any gate.
        let is_whole = |run: &Summary| !run.is_damaged && !run.definitions.threads.is_empty();
        ensure!(
            arguments.fail_above.is_none() || runs.iter().all(is_whole),
            "{} is damaged or recorded nothing, so the gate cannot judge it; record it again",
            path.display()
        );
        Ok(runs)
    };
    let diff = Diff::new(&read(&arguments.old)?, &read(&arguments.new)?, &is_idle_call);
    diff.warnings.iter().for_each(|warning| crate::say(format!("warning: {warning}")));
    let mut out = BufWriter::new(std::io::stdout());
    diff.render(arguments.format, arguments.all, &mut out)?;
    out.flush()?;
    let Some(limit) = arguments.fail_above else { return Ok(0) };
    let regressions = Vec::from_iter(diff.regressions(limit));
    regressions
        .iter()
        .for_each(|change| crate::say(format!("grew by more than {limit}%: {}", change.describe())));
    Ok((!regressions.is_empty()).into())
}
