//! Watches the reading of saved runs: shows how far it is, and stops it on a signal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);
static BYTES_READ: AtomicU64 = AtomicU64::new(0);
static CAUGHT: AtomicI32 = AtomicI32::new(0);

pub struct Watched<Input>(pub Input);

impl<Input: Read> Read for Watched<Input> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if CAUGHT.load(Relaxed) != 0 {
            return Err(io::Error::other("stopped by a signal"));
        }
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
pub struct Shown;

impl Drop for Shown {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}

/// Draws only on a terminal.
pub fn show(stage: &'static str, files: &[PathBuf], readings: u64) -> Shown {
    let style = ProgressStyle::with_template("jtrace: {msg} [{bar:30}] {percent}%, {eta} left");
    BAR.set_style(style.expect("a valid template").progress_chars("=> "));
    BAR.reset();
    BAR.set_length(
        readings
            * files.iter().filter_map(|file| file.metadata().ok()).map(|status| status.len()).sum::<u64>(),
    );
    BAR.set_message(stage);
    BAR.set_draw_target(ProgressDrawTarget::stderr());
    Shown
}

/// Keeps a line from being printed across the bar.
pub fn aside(print: impl FnOnce()) {
    BAR.suspend(print);
}

/// On Ctrl-C or `kill`, lets `work` fail and remove its unfinished files, then dies of that signal.
pub fn until_signal<Outcome>(work: impl FnOnce() -> Outcome) -> Outcome {
    extern "C" fn note(signal: i32) {
        CAUGHT.store(signal, Relaxed);
    }
    let once = SigAction::new(
        SigHandler::Handler(note),
        SaFlags::SA_RESETHAND | SaFlags::SA_RESTART,
        SigSet::empty(),
    );
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only stores to an atomic, and what `nohup` ignored is ignored again.
        unsafe {
            if let Ok(old) = signal::sigaction(signal, &once)
                && matches!(old.handler(), SigHandler::SigIgn)
            {
                _ = signal::sigaction(signal, &old);
            }
        }
    }
    // A file size limit then fails the write, as a full disk does.
    _ = SigSet::from(Signal::SIGXFSZ).thread_block();
    let outcome = work();
    _ = Signal::try_from(CAUGHT.load(Relaxed)).map(signal::raise);
    outcome
}
