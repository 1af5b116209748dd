//! What a user can ask of a running jtrace by a signal.

use jtrace_collect::{CaptureRange, Collector, Settings};
use nix::sys::signal::{SigHandler, Signal, signal};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Programs ignore it by default, so it can be passed on like any other.
const SUMMARY: Signal = Signal::SIGURG;
const CAPTURE: Signal = Signal::SIGUSR1;

static WANTS_SUMMARY: AtomicBool = AtomicBool::new(false);
static CAPTURES: AtomicBool = AtomicBool::new(false);
static WANTS_TOGGLE: AtomicBool = AtomicBool::new(false);
static WANTS_FLUSH: AtomicBool = AtomicBool::new(false);

pub fn listen(settings: &Settings, is_talkative: bool) {
    CAPTURES.store(settings.capture_range == Some(CaptureRange::Signal), Relaxed);
    if CAPTURES.load(Relaxed) && is_talkative {
        crate::say(format!("`kill -USR1 {}` starts recording, and stops it again", std::process::id()));
    }
}

/// Returns whether the signal was meant for jtrace alone.
pub fn notice(number: i32) -> bool {
    let toggles = number == CAPTURE as i32 && CAPTURES.load(Relaxed);
    WANTS_SUMMARY.fetch_or(number == SUMMARY as i32, Relaxed);
    WANTS_TOGGLE.fetch_xor(toggles, Relaxed);
    toggles
}

/// For a process with no thread that waits for signals.
pub fn install_handlers() {
    extern "C" fn handle(number: i32) {
        notice(number);
    }
    for which in [SUMMARY, CAPTURE] {
        // SAFETY: the handler only sets flags.
        _ = unsafe { signal(which, SigHandler::Handler(handle)) };
    }
}

pub fn take_summary() -> bool {
    WANTS_SUMMARY.swap(false, Relaxed)
}

/// Has the events so far written out, before work that a signal may cut short.
pub fn ask_for_flush() {
    WANTS_FLUSH.store(true, Relaxed);
}

pub fn take_flush() -> bool {
    WANTS_FLUSH.swap(false, Relaxed)
}

/// A step of the collector, after any change of the capture range.
pub fn step(collector: &mut Collector, is_urgent: impl Fn() -> bool) {
    if WANTS_TOGGLE.swap(false, Relaxed) {
        collector.toggle_capture();
    }
    collector.step(is_urgent);
}
