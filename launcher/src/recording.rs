//! Where a live run's events go: into the summaries, and into a file if one was asked for.

use crate::interim::Interim;
use crate::options::RunOptions;
use crate::run_files::{Program, RunFile, RunFiles};
use crate::saving::Saving;
use crate::{command_lines, omissions, output_name, requests, say};
use jtrace_report::{Format, Summary, View, find_hang, render};
use jtrace_trace::{Digest, DigestsWanted, Event, LiveSink, Run, Sink};
use std::io::Write;
use std::os::fd::AsFd;
use std::time::SystemTime;

/// What the dynamic linker exits with when a library or a symbol is missing.
const EXIT_CANNOT_LINK: i32 = 127;

pub struct Recording<'options> {
    options: &'options RunOptions,
    /// `None` if nothing needs it.
    summary: Option<Summary>,
    log: Option<RunFile>,
    saving: Option<Saving>,
    /// The program is known to have started, so old files have given way.
    has_begun: bool,
    failed_to_link: bool,
    interim: Interim,
}

pub fn describe_run(command: Vec<String>, options: &RunOptions) -> Run {
    Run {
        command,
        host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
        processor: std::env::consts::ARCH.into(),
        started_unix_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        jtrace_version: env!("CARGO_PKG_VERSION").into(),
        rank: output_name::rank(),
        scope: Some(options.scope()),
        ..Run::default()
    }
}

impl<'options> Recording<'options> {
    /// If it is dropped before the program has started, all files are left as they were.
    pub fn open(options: &'options RunOptions, program: &Program) -> anyhow::Result<Self> {
        let RunFiles { output, log } = RunFiles::claim(options, program)?;
        let saving = output.map(|output| Saving::new(output, options.max_size)).transpose()?;
        let reports =
            options.nvprof.as_ref().map_or_else(|| options.reports.asked(), |layout| layout.traces());
        let needs_summary = !options.quiet || log.is_some() || options.max_size.is_some();
        let summary = needs_summary.then(|| Summary::for_reports(&reports));
        Ok(Self {
            options,
            summary,
            log,
            saving,
            has_begun: false,
            failed_to_link: false,
            interim: Interim::default(),
        })
    }

    fn begin(&mut self) {
        if std::mem::replace(&mut self.has_begun, true) {
            return;
        }
        if let Some(saving) = &mut self.saving {
            saving.begin();
        }
        if let Some(log) = &mut self.log {
            // Printing will meet the same failure, and say it.
            _ = log.file.begin();
        }
    }

    /// A failure here is said, and leaves the program's exit status alone.
    pub fn finish(mut self) {
        let spares_old_run =
            self.failed_to_link && self.saving.as_mut().is_some_and(Saving::has_old_contents);
        if !spares_old_run {
            self.begin();
        }
        let saved = self.saving.take().map(Saving::finish);
        self.print_or_say(false);
        match saved {
            Some(Err(error)) => say(error),
            Some(Ok(Some(name))) if self.is_talkative() => say(format!("saved {name}")),
            _ => {}
        }
    }

    /// Whether stderr is for people, so that a remark will not spoil somebody's JSON.
    pub fn is_talkative(&self) -> bool {
        !self.options.quiet
            && (self.options.log_file.is_some() || self.options.reports.format == Format::Table)
    }

    fn tell_of_hang(&mut self) {
        let options = self.options;
        let Some(summary) = self.summary.as_mut().filter(|summary| tells_hangs(summary, options)) else {
            return;
        };
        if options.quiet || !self.interim.take_hang_check(summary) {
            return;
        }
        let hang = view_of(options).ok().and_then(|view| summary.so_far(|summary| find_hang(summary, &view)));
        if let Some(text) = hang.and_then(|hang| self.interim.take_if_news(hang)) {
            _ = write!(std::io::stderr(), "\n{text}");
        }
    }

    fn print_or_say(&mut self, is_running: bool) {
        if let Err(error) = self.print(is_running) {
            say(error.context("cannot print the summaries"));
        }
    }

    fn print(&mut self, is_running: bool) -> anyhow::Result<()> {
        let mut text = Vec::new();
        if self.is_talkative() && self.log.is_none() && self.options.nvprof.is_none() {
            text.push(b'\n');
        }
        if self.options.quiet && self.log.is_none() {
            return Ok(());
        }
        let Some(summary) = &mut self.summary else { return Ok(()) };
        let mut write = |summary: &mut Summary| {
            if tells_hangs(summary, self.options)
                && let Ok(view) = view_of(self.options)
                && let Some(hang) = find_hang(summary, &view)
            {
                // A log is rewritten whole each time, but stderr still shows what was told before.
                let told = if self.log.is_some() { Some(hang.text) } else { self.interim.take_if_news(hang) };
                if let Some(told) = told {
                    writeln!(text, "{told}")?;
                }
            }
            write_summaries(summary, self.options, &mut text)
        };
        if is_running { summary.so_far(write) } else { write(summary) }?;
        match &mut self.log {
            Some(log) => log.file.replace_text(&text).map_err(|error| log.destination.failure(error)),
            None => Ok(std::io::stderr().write_all(&text)?),
        }
    }
}

fn view_of(options: &RunOptions) -> anyhow::Result<View> {
    options.reports.view(options.log_file.is_none().then_some(std::io::stderr().as_fd()))
}

/// Whoever attaches to a process may well be looking for a hang.
fn tells_hangs(summary: &Summary, options: &RunOptions) -> bool {
    let is_first_screen = options.reports.format == Format::Table && options.reports.asked().is_empty();
    summary.definitions.run.is_attached && is_first_screen
}

fn write_summaries(summary: &mut Summary, options: &RunOptions, out: &mut Vec<u8>) -> anyhow::Result<()> {
    if let Some(layout) = &options.nvprof {
        return Ok(layout.print(summary, out)?);
    }
    let reports = &options.reports;
    let view = view_of(options)?;
    let notes_of_run = summary.definitions.notes.len();
    omissions::note_focus(summary, &view);
    let outcome = render(std::slice::from_ref(summary), &reports.asked(), &view, reports.format, out);
    // The file has every stack, so `--max-size` must not copy this note into it.
    summary.definitions.notes.truncate(notes_of_run);
    Ok(outcome?)
}

impl Sink for Recording<'_> {
    fn accept(&mut self, event: &Event) {
        let stripped = if self.options.no_arguments { command_lines::without_arguments(event) } else { None };
        let event = stripped.as_ref().unwrap_or(event);
        match event {
            Event::Thread(_) => self.begin(),
            Event::RunEnd(end) => self.failed_to_link = end.exit_code == Some(EXIT_CANNOT_LINK),
            _ => {}
        }
        if let Some(summary) = &mut self.summary {
            summary.accept(event);
            if matches!(event, Event::Snapshot(_)) {
                self.interim.notice_snapshot(summary);
            }
        }
        if let Some(saving) = &mut self.saving {
            saving.accept(event, self.summary.as_ref());
        }
    }

    fn tick(&mut self) {
        if let Some(saving) = &mut self.saving {
            saving.tick(requests::take_flush());
        }
        if self.summary.as_ref().is_some_and(|summary| self.interim.take_summary(summary)) {
            self.print_or_say(true);
        }
        self.tell_of_hang();
    }
}

impl LiveSink for Recording<'_> {
    fn digests_wanted(&self) -> DigestsWanted {
        if self.summary.as_ref().map(Summary::digests_wanted) == Some(DigestsWanted::None) {
            DigestsWanted::None
        } else if self.saving.is_some() {
            DigestsWanted::SumsAndChunks
        } else {
            DigestsWanted::Sums
        }
    }

    fn accept_digest(&mut self, digest: &Digest) {
        if let Some(summary) = &mut self.summary {
            summary.accept_digest(digest);
        }
        if let Some(saving) = &mut self.saving {
            saving.accept_digest(digest, self.summary.as_ref());
        }
    }
}
