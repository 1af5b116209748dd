//! Reads saved runs, or the part of them that the filters choose, for every command.

use crate::command_lines::WithoutArguments;
use crate::omissions;
use crate::progress::{self, CountingReader};
use crate::symbol_options::SymbolOptions;
use anyhow::{Context, ensure};
use jtrace_report::shared_clock::{self, Period};
use jtrace_report::{Filter, Report, Selection, Summary};
use jtrace_symbols::Renamer;
use jtrace_symbols::debug_files::DebugFiles;
use jtrace_trace::{Event, Sink};
use rayon::prelude::*;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Reader {
    pub selection: Selection,
    pub drops_arguments: bool,
    /// How many single waits each summary keeps for a timeline, if any.
    pub journal_size: Option<usize>,
    debug_files: Arc<DebugFiles>,
}

/// What a reading learns beside the events.
pub struct Reading {
    warnings: Vec<String>,
    /// The summary of the whole run, if there are filters.
    unfiltered: Option<Box<Summary>>,
}

#[derive(Default)]
struct Nothing;

impl Sink for Nothing {
    fn accept(&mut self, _: &Event) {}
}

struct Tee<'sink> {
    summary: &'sink mut Summary,
    extra: &'sink mut dyn Sink,
}

impl Sink for Tee<'_> {
    fn accept(&mut self, event: &Event) {
        self.summary.accept(event);
        self.extra.accept(event);
    }
}

impl Reader {
    pub fn new(selection: Selection, symbols: &SymbolOptions) -> anyhow::Result<Self> {
        Ok(Self {
            selection,
            drops_arguments: false,
            journal_size: None,
            debug_files: symbols.debug_files()?,
        })
    }

    /// Returns the warnings about the file.
    fn read_all(&self, path: &Path, sink: &mut dyn Sink) -> anyhow::Result<Vec<String>> {
        let sink = if self.debug_files.is_empty() {
            sink
        } else {
            &mut Renamer::new(self.debug_files.clone(), sink)
        };
        let damage = File::open(path)
            .map_err(Into::into)
            .and_then(|file| jtrace_trace::read(CountingReader(file), sink));
        Ok(damage.with_context(|| format!("cannot read {}", path.display()))?.warnings())
    }

    /// `offset` is where the run starts on the axis that `--from` and `--to` go by.
    pub fn read(&self, path: &Path, offset: u64, sink: &mut dyn Sink) -> anyhow::Result<Reading> {
        let sink = if self.drops_arguments { &mut WithoutArguments(sink) } else { sink };
        if self.selection.is_everything() {
            return Ok(Reading { warnings: self.read_all(path, sink)?, unfiltered: None });
        }
        check_can_be_read_twice(path)?;
        let mut whole = Box::<Summary>::default();
        self.read_all(path, &mut *whole)?;
        let selection = self.selection.for_run_at(offset);
        let warnings = self.read_all(path, &mut Filter::new(&selection, &whole.definitions, sink))?;
        Ok(Reading { warnings, unfiltered: Some(whole) })
    }

    pub fn summarise(&self, files: &[PathBuf], reports: &[&Report]) -> anyhow::Result<Vec<Summary>> {
        Ok(self.summarise_with::<Nothing>(files, reports)?.0)
    }

    /// Also gives each file's events to an `Extra` of its own.
    pub fn summarise_with<Extra: Sink + Default + Send>(
        &self,
        files: &[PathBuf],
        reports: &[&Report],
    ) -> anyhow::Result<(Vec<Summary>, Vec<Extra>)> {
        crate::budget::enforce();
        let offsets = self.offsets(files)?;
        let summarise = |index: usize| self.summarise_one::<Extra>(&files[index], offsets[index], reports);
        let (mut runs, extras): (Vec<Summary>, Vec<Extra>) =
            for_each_file(files, summarise)?.into_iter().unzip();
        Summary::agree_on_names(&mut runs);
        let is_any_chosen =
            self.selection.is_everything() || runs.iter().any(|run| !run.definitions.threads.is_empty());
        ensure!(is_any_chosen, "no thread matches the filters; --report thread_sum without them lists all");
        Ok((runs, extras))
    }

    /// Finding them takes one more reading, which only a stretch of several runs needs.
    pub fn needs_offsets(&self, files: &[PathBuf]) -> bool {
        files.len() > 1 && self.selection.has_stretch()
    }

    fn offsets(&self, files: &[PathBuf]) -> anyhow::Result<Vec<u64>> {
        if !self.needs_offsets(files) {
            return Ok(vec![0; files.len()]);
        }
        let period = |index: usize| {
            check_can_be_read_twice(&files[index])?;
            let mut whole = Summary::default();
            self.read_all(&files[index], &mut whole)?;
            Ok(Period::of(&whole))
        };
        Ok(shared_clock::offsets(&for_each_file(files, period)?))
    }

    fn summarise_one<Extra: Sink + Default>(
        &self,
        path: &Path,
        offset: u64,
        reports: &[&Report],
    ) -> anyhow::Result<(Summary, Extra)> {
        let mut summary = Summary::for_reports(reports);
        if let Some(size) = self.journal_size {
            summary.keep_journal(size);
        }
        let mut extra = Extra::default();
        let reading = self.read(path, offset, &mut Tee { summary: &mut summary, extra: &mut extra })?;
        summary.close();
        for warning in reading.warnings {
            progress::suspend(|| crate::say(format!("warning: {}: {warning}", path.display())));
            summary.definitions.notes.push(format!("{warning}."));
            summary.is_damaged = true;
        }
        if let Some(unfiltered) = reading.unfiltered {
            omissions::note_filters(&mut summary, &unfiltered.definitions, &self.selection, offset);
            summary.whole = Some(unfiltered);
        }
        Ok((summary, extra))
    }
}

/// `work` gets each file's index.
fn for_each_file<Outcome: Send>(
    files: &[PathBuf],
    work: impl Fn(usize) -> anyhow::Result<Outcome> + Send + Sync,
) -> anyhow::Result<Vec<Outcome>> {
    match threads_for(files) {
        Some(pool) => pool.install(|| (0..files.len()).into_par_iter().map(work).collect()),
        None => (0..files.len()).map(work).collect(),
    }
}

/// `None` if one thread will do, or if a limit allows no more.
fn threads_for(files: &[PathBuf]) -> Option<rayon::ThreadPool> {
    let threads = files.len().min(std::thread::available_parallelism().ok()?.get());
    if threads < 2 {
        return None;
    }
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().ok()
}

pub fn check_can_be_read_twice(path: &Path) -> anyhow::Result<()> {
    let is_pipe = path.metadata().is_ok_and(|status| !status.is_file() && !status.is_dir());
    ensure!(!is_pipe, "{} is read twice, so it cannot be a pipe; save it to a file first", path.display());
    Ok(())
}
