//! Where a live run's events go: into the summaries, and into a file if one was asked for.

use crate::limited_file::{LimitedFile, keep_within_limit};
use crate::options::RunOptions;
use crate::{output_name, requests};
use anyhow::{Context, ensure};
use jtrace_report::{Summary, render};
use jtrace_trace::{Event, Run, Sink, Writer};
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// The most that a file lacks if jtrace itself is killed.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Recording<'options> {
    options: &'options RunOptions,
    /// `None` if nothing needs it.
    summary: Option<Summary>,
    log: Option<File>,
    file: Option<(PathBuf, Writer<LimitedFile>)>,
    flushed: Instant,
}

pub fn describe_run(command: Vec<String>) -> Run {
    Run {
        command,
        host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
        processor: std::env::consts::ARCH.into(),
        started_unix_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        jtrace_version: env!("CARGO_PKG_VERSION").into(),
        rank: output_name::rank(),
        ..Run::default()
    }
}

/// A device or a pipe is written to as it is.
pub fn create(path: &Path, may_replace: bool) -> anyhow::Result<File> {
    let is_new = !may_replace && !path.metadata().is_ok_and(|status| !status.is_file());
    File::options().write(true).create(true).truncate(true).create_new(is_new).open(path).map_err(|error| {
        let mend = match error.kind() {
            ErrorKind::AlreadyExists => "choose another name, or add --force (JTRACE_FORCE=1) to replace it",
            other => jtrace_export::mend_for_writing(other),
        };
        anyhow::anyhow!("cannot write {}: {error}; {mend}", path.display())
    })
}

fn remove_plain(path: &Path) {
    _ = path.is_file() && std::fs::remove_file(path).is_ok();
}

impl<'options> Recording<'options> {
    pub fn open(options: &'options RunOptions, pid: u32) -> anyhow::Result<Self> {
        let expand = |name: &Option<std::ffi::OsString>| {
            name.as_ref().map(|name| output_name::expand(name, pid)).transpose()
        };
        let (output, log) = (expand(&options.output)?, expand(&options.log_file)?);
        ensure!(
            output.is_none() || output != log,
            "--output and --log-file name the same file; give each its own"
        );
        let summary = (!options.quiet || log.is_some() || options.max_size.is_some()).then(|| {
            Summary::for_reports(
                &options.nvprof.as_ref().map_or_else(|| options.reports.asked(), |layout| layout.traces()),
            )
        });
        let mut recording = Self { options, summary, log: None, file: None, flushed: Instant::now() };
        if let Some(path) = output {
            let file = LimitedFile::new(&path, create(&path, options.force)?, options.max_size);
            let writer = file.and_then(|file| Ok(Writer::new(file)?)).inspect_err(|_| remove_plain(&path));
            recording.file =
                Some((path.clone(), writer.with_context(|| format!("cannot write {}", path.display()))?));
        }
        recording.log =
            log.map(|path| create(&path, true)).transpose().inspect_err(|_| recording.discard())?;
        Ok(recording)
    }

    /// For a run that never began.
    pub fn discard(&self) {
        self.file.iter().for_each(|(path, _)| remove_plain(path));
    }

    /// A failure here is said, and leaves the program's exit status alone.
    pub fn finish(mut self) {
        let saved = self.file.take().map(|(path, writer)| (writer.finish(), path));
        self.print_or_say(false);
        match saved {
            Some((Err(error), path)) => {
                crate::say(format!("{} holds only the start of the run: {error}", path.display()))
            }
            Some((Ok(_), path)) if self.is_talkative() => crate::say(format!("saved {}", path.display())),
            _ => {}
        }
    }

    /// Whether stderr is for people, so that a remark will not spoil somebody's JSON.
    pub fn is_talkative(&self) -> bool {
        !self.options.quiet
            && (self.options.log_file.is_some()
                || self.options.reports.format == jtrace_report::Format::Table)
    }

    fn print_or_say(&mut self, is_running: bool) {
        self.summary.iter_mut().for_each(|summary| summary.is_running = is_running);
        if let Err(error) = self.print() {
            crate::say(error.context("cannot print the summaries"));
        }
    }

    fn print(&self) -> anyhow::Result<()> {
        let Some(summary) = self.summary.as_ref().filter(|_| !self.options.quiet || self.log.is_some())
        else {
            return Ok(());
        };
        let mut out: BufWriter<Box<dyn Write>> = match self.log.as_ref() {
            Some(mut file) => {
                // It holds the latest summaries alone. A pipe or a terminal refuses this, and gets them all.
                _ = file.set_len(0).and_then(|()| file.rewind());
                BufWriter::new(Box::new(file))
            }
            None => BufWriter::with_capacity(1 << 16, Box::new(std::io::stderr())),
        };
        let reports = &self.options.reports;
        if let Some(layout) = &self.options.nvprof {
            layout.print(summary, &mut out)?;
        } else {
            if self.is_talkative() && self.log.is_none() {
                writeln!(out)?;
            }
            render(
                std::slice::from_ref(summary),
                &reports.asked(),
                &reports.view()?,
                reports.format,
                &mut out,
            )?;
        }
        Ok(out.flush()?)
    }
}

impl Sink for Recording<'_> {
    fn accept(&mut self, event: &Event) {
        self.summary.iter_mut().for_each(|summary| summary.accept(event));
        if let Some((_, writer)) = &mut self.file {
            writer.accept(event);
            self.summary.iter().for_each(|summary| keep_within_limit(writer, summary));
        }
    }

    fn tick(&mut self) {
        if requests::take_summary() {
            self.print_or_say(true);
        }
        if let Some((_, writer)) = self.file.as_mut().filter(|_| self.flushed.elapsed() >= FLUSH_INTERVAL) {
            writer.flush();
            self.flushed = Instant::now();
        }
    }
}
