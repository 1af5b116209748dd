//! `jtrace diff`: what changed between saved runs, and the gate for CI.

use crate::comparability::{Doubts, SavedRun};
use crate::filter_options::FilterOptions;
use crate::reading::Reader;
use crate::symbol_options::SymbolOptions;
use crate::{omissions, print_result, say, values};
use anyhow::{Context, bail, ensure};
use clap::Args;
use jtrace_report::diff::Diff;
use jtrace_report::{Format, Summary};
use jtrace_table::{Class, FUNCTIONS};
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct DiffArguments {
    /// A saved run, or a folder of them: the ranks of a job, repeats, or both
    #[arg(value_parser = values::path())]
    old: PathBuf,
    /// The same, after the change
    #[arg(value_parser = values::path())]
    new: PathBuf,
    /// Exit 1 if a row's time or memory grew by more than this and by more than its noise, and 125 if the runs cannot be compared
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// Also list the rows that are within noise
    #[arg(long)]
    all: bool,
    /// How to print the changes
    #[arg(long, default_value = "table", value_parser = values::formats())]
    format: Format,
    #[command(flatten)]
    symbols: SymbolOptions,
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

/// The runs of OLD, or those of NEW.
struct Side {
    files: Vec<PathBuf>,
    summaries: Vec<Summary>,
}

impl Side {
    fn read(path: &Path, reader: &Reader) -> anyhow::Result<Self> {
        let files = files_of(path)?;
        let summaries = reader.summarise(&files, &[])?;
        Ok(Self { files, summaries })
    }

    fn runs(&self) -> Vec<SavedRun<'_>> {
        self.files.iter().zip(&self.summaries).map(|(path, summary)| SavedRun { path, summary }).collect()
    }
}

pub fn diff(arguments: &DiffArguments) -> anyhow::Result<i32> {
    let reader = Reader::new(arguments.filters.selection()?, &arguments.symbols)?;
    let mut old = Side::read(&arguments.old, &reader)?;
    let mut new = Side::read(&arguments.new, &reader)?;
    Summary::agree_on_names(old.summaries.iter_mut().chain(&mut new.summaries));
    let doubts = Doubts::about(&old.runs(), &new.runs());
    if arguments.fail_above.is_some() && !doubts.faults.is_empty() {
        doubts.faults.iter().for_each(say);
        bail!("the gate cannot judge such a run; fix the cause and record it again");
    }
    let diff = Diff::new(&old.summaries, &new.summaries, &is_idle_call);
    for warning in doubts.faults.iter().chain(&doubts.warnings).chain(&diff.warnings) {
        say(format!("warning: {warning}"));
    }
    omissions::say_filters(old.summaries.iter().chain(&new.summaries));
    print_result(|out| diff.render(arguments.format, arguments.all, out))?;
    let Some(limit) = arguments.fail_above else { return Ok(0) };
    let regressions = Vec::from_iter(diff.regressions(limit));
    regressions.iter().for_each(|change| say(format!("grew by more than {limit}%: {}", change.describe())));
    Ok((!regressions.is_empty()).into())
}
