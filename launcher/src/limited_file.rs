//! `--max-size`: a file that keeps a run's totals and its most recent detail.
//!
//! When the file is half full, a nameless second one is begun with the totals so far, and both get all that
//! follows. When the first is full, the second takes its name. So the named file is whole at every instant, and
//! nothing is ever copied.

use anyhow::Context;
use jtrace_output::LiveFile;
use jtrace_report::Summary;
use jtrace_report::text::duration;
use jtrace_trace::{Note, Sink, Writer};
use std::fs::File;
use std::io::{self, Seek, Write};

/// More than the chunk that may still be written, with the run's last events.
const MARGIN: u64 = 256 << 10;

/// The nameless file that will take the first one's place.
struct Successor {
    file: File,
    start_bytes: u64,
}

pub struct LimitedFile {
    file: LiveFile,
    bytes: u64,
    /// The size of the names and totals that the file starts with.
    start_bytes: u64,
    next: Option<Successor>,
    limit: u64,
    /// A failure to begin or to switch to the successor. The next write returns it.
    failure: Option<io::Error>,
}

impl Write for LimitedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        self.file.write_all(bytes)?;
        if let Some(next) = &mut self.next {
            next.file.write_all(bytes)?;
        }
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl LimitedFile {
    pub fn new(file: LiveFile, limit: Option<u64>) -> anyhow::Result<Self> {
        if limit.is_some() {
            file.make_successor().context(
                "--max-size needs --output to be a plain file, in a folder that you can write to, on ext4, XFS, \
                 Btrfs or tmpfs",
            )?;
        }
        let limit = limit.map_or(u64::MAX, |limit| limit - MARGIN);
        Ok(Self { file, bytes: 0, start_bytes: 0, next: None, limit, failure: None })
    }

    pub fn begin(&mut self) -> io::Result<()> {
        self.file.begin()
    }

    pub fn file(&self) -> &LiveFile {
        &self.file
    }

    /// Names and totals are never dropped, so if they outgrow half of the limit, it gives way.
    fn full_at(&self) -> u64 {
        self.limit.max(2 * self.start_bytes)
    }

    fn begin_next(&mut self, summary: &Summary) -> io::Result<()> {
        let mut writer = Writer::new(self.file.make_successor()?)?;
        summary.replay(&mut writer);
        let dropped = duration(summary.duration_ns());
        let text = format!(
            "--max-size dropped the single events of the first {dropped}. Totals include them; filters, traces and timelines do not."
        );
        writer.accept(&Note { text }.into());
        let mut next = writer.finish()?;
        let start_bytes = next.stream_position()?;
        if 2 * start_bytes > self.limit && 2 * self.start_bytes <= self.limit {
            crate::say(format!(
                "names and totals alone take {start_bytes} bytes, so the file will outgrow --max-size"
            ));
        }
        self.next = Some(Successor { file: next, start_bytes });
        Ok(())
    }

    fn switch_to_next(&mut self) -> io::Result<()> {
        let Some(mut next) = self.next.take() else { return Ok(()) };
        self.bytes = next.file.stream_position()?;
        self.file.switch_to(next.file)?;
        self.start_bytes = next.start_bytes;
        Ok(())
    }
}

/// Call it after each event, which `summary` must have been given too.
pub fn keep_within_limit(writer: &mut Writer<LimitedFile>, summary: &Summary) {
    let file = writer.out();
    let outcome = if file.next.is_none() && file.bytes >= file.start_bytes.midpoint(file.full_at()) {
        writer.flush();
        writer.out().begin_next(summary)
    } else if file.bytes >= file.full_at() {
        file.switch_to_next()
    } else {
        return;
    };
    if let Err(error) = outcome {
        let file = writer.out();
        file.failure = Some(error);
        file.limit = u64::MAX;
    }
}
