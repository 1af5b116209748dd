//! Shows how far the reading of saved runs is.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);
static BYTES_READ: AtomicU64 = AtomicU64::new(0);

pub struct CountingReader<Input>(pub Input);

impl<Input: Read> Read for CountingReader<Input> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.read(buffer)?;
        BAR.inc(bytes as u64);
        BYTES_READ.fetch_add(bytes as u64, Relaxed);
        Ok(bytes)
    }
}

pub fn bytes_read() -> u64 {
    BYTES_READ.load(Relaxed)
}

/// Dropping it wipes the bar.
pub struct BarGuard;

impl Drop for BarGuard {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}

/// Draws only on a terminal.
pub fn show(stage: &'static str, files: &[PathBuf], readings: u64) -> BarGuard {
    let style = ProgressStyle::with_template("jtrace: {msg} [{bar:30}] {percent}%, {eta} left");
    BAR.set_style(style.expect("a valid template").progress_chars("=> "));
    BAR.reset();
    let bytes: u64 = files.iter().filter_map(|file| file.metadata().ok()).map(|status| status.len()).sum();
    BAR.set_length(readings * bytes);
    BAR.set_message(stage);
    BAR.set_draw_target(ProgressDrawTarget::stderr());
    BarGuard
}

/// Keeps a line from being printed across the bar.
pub fn suspend(print: impl FnOnce()) {
    BAR.suspend(print);
}
