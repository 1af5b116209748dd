//! Reads a file as jtrace writes it.

use super::feed::Feed;
use anyhow::Context;
use jtrace_output::FileId;
use jtrace_symbols::Renamer;
use jtrace_symbols::debug_files::DebugFiles;
use jtrace_trace::Sink;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

struct GrowingFile<'feed> {
    file: File,
    feed: &'feed Feed,
}

impl GrowingFile<'_> {
    /// The jtrace that writes a file holds a lock on it.
    fn has_writer(&self) -> bool {
        self.file.try_lock_shared().is_err() || self.file.unlock().is_err()
    }
}

impl Read for GrowingFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.feed.is_over() {
            let length = self.file.read(buffer)?;
            if length != 0 || self.feed.has_run_ended() {
                return Ok(length);
            }
            if !self.has_writer() {
                return self.file.read(buffer);
            }
            self.feed.catch_up();
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(0)
    }
}

pub fn follow(path: &Path, debug_files: Arc<DebugFiles>, mut feed: &Feed) -> anyhow::Result<()> {
    let failure = || format!("cannot read {}", path.display());
    loop {
        let file = File::open(path).with_context(failure)?;
        let id = FileId::of(&file);
        let growing = GrowingFile { file, feed };
        let sink: &mut dyn Sink = &mut feed;
        let sink = if debug_files.is_empty() { sink } else { &mut Renamer::new(debug_files.clone(), sink) };
        jtrace_trace::follow(growing, sink).with_context(failure)?;
        // --max-size puts a new file in the old one's place.
        let is_replaced = FileId::at(path).is_some_and(|now| Some(now) != id);
        if !is_replaced || feed.is_over() || feed.has_run_ended() {
            return Ok(());
        }
        feed.start_again();
    }
}
