//! Writes a live run to the file of `--output`, and says truthfully what became of it.

use crate::limited_file::{LimitedFile, keep_within_limit};
use crate::run_files::RunFile;
use anyhow::{anyhow, bail};
use jtrace_output::Destination;
use jtrace_report::Summary;
use jtrace_trace::{Digest, Event, LiveSink, Sink, Writer};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

/// The most that a file lacks if jtrace itself is killed.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Saving {
    destination: Destination,
    writer: Writer<LimitedFile>,
    flushed: Instant,
    failure_to_begin: Option<io::Error>,
}

impl Saving {
    pub fn new(RunFile { destination, file }: RunFile, max_size: Option<u64>) -> anyhow::Result<Self> {
        let file = LimitedFile::new(file, max_size)?;
        let writer = Writer::new(file).map_err(|error| destination.failure(error))?;
        Ok(Self { destination, writer, flushed: Instant::now(), failure_to_begin: None })
    }

    /// From now on the file holds this run, and no longer an old one.
    pub fn begin(&mut self) {
        self.failure_to_begin = self.writer.out().begin().err();
    }

    /// `summary` must have been given the event too.
    pub fn accept(&mut self, event: &Event, summary: Option<&Summary>) {
        if self.failure_to_begin.is_none() {
            self.writer.accept(event);
            if let Some(summary) = summary {
                keep_within_limit(&mut self.writer, summary);
            }
        }
    }

    pub fn accept_digest(&mut self, digest: &Digest, summary: Option<&Summary>) {
        if self.failure_to_begin.is_none() {
            self.writer.accept_digest(digest);
            if let Some(summary) = summary {
                keep_within_limit(&mut self.writer, summary);
            }
        }
    }

    pub fn tick(&mut self, is_urgent: bool) {
        if is_urgent || self.flushed.elapsed() >= FLUSH_INTERVAL {
            self.writer.flush();
            self.flushed = Instant::now();
        }
    }

    pub fn has_old_contents(&mut self) -> bool {
        self.writer.out().file().has_old_contents()
    }

    /// Fails unless the whole run was written. Returns the file's name, unless it is a device such as `/dev/null`.
    pub fn finish(mut self) -> anyhow::Result<Option<String>> {
        let name = self.destination.path.display().to_string();
        if let Some(error) = self.failure_to_begin {
            return Err(self.destination.failure(error).context("the run is not saved"));
        }
        if self.has_old_contents() {
            bail!("the program did not get to start, so {name} keeps what it held");
        }
        let outcome = self.writer.finish().and_then(|limited| limited.file().verify());
        outcome.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::Other => {
                anyhow!("the run is not in {name}: {error}; choose a name that nothing else uses")
            }
            _ => self.destination.failure(error).context(format!("{name} holds only the start of the run")),
        })?;
        let is_device =
            self.destination.path.metadata().is_ok_and(|status| status.file_type().is_char_device());
        Ok((!is_device).then_some(name))
    }
}
