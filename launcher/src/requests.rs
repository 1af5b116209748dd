//! What a user can ask of a running jtrace by a signal.

use crate::sudden_end;
use jtrace_collect::{CaptureRange, Collector, Settings};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::time::ClockId;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Programs ignore it by default, so it can be passed on like any other.
const SUMMARY: Signal = Signal::SIGURG;
const CAPTURE: Signal = Signal::SIGUSR1;
const SAME_REQUEST_MS: u64 = 100;

static WANTS_SUMMARY: AtomicBool = AtomicBool::new(false);
static WANTS_SNAPSHOT: AtomicBool = AtomicBool::new(false);
/// By the monotonic clock, or 0.
static STOP_ASKED_AT_MS: AtomicU64 = AtomicU64::new(0);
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
    WANTS_SNAPSHOT.fetch_or(number == SUMMARY as i32, Relaxed);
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

/// Makes the first Ctrl-C or the like a request to stop watching. A second one ends jtrace at once.
pub fn stop_on_request() {
    extern "C" fn handle(number: i32) {
        // `timeout` signals both its child and its group, so a request may come twice.
        let now_ms = ClockId::CLOCK_MONOTONIC.now().map_or(1, |now| Duration::from(now).as_millis() as u64);
        if let Err(first_ms) = STOP_ASKED_AT_MS.compare_exchange(0, now_ms, Relaxed, Relaxed)
            && now_ms > first_ms + SAME_REQUEST_MS
        {
            sudden_end::die_of(number);
        }
    }
    for request in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only reads the clock, sets an atomic and calls `die_of`.
        unsafe { sudden_end::handle_unless_ignored(request, handle) };
    }
}

pub fn is_asked_to_stop() -> bool {
    STOP_ASKED_AT_MS.load(Relaxed) != 0
}

/// A summary needs a snapshot first, and is then due.
pub fn take_snapshot_request() -> bool {
    let is_wanted = WANTS_SNAPSHOT.swap(false, Relaxed);
    WANTS_SUMMARY.fetch_or(is_wanted, Relaxed);
    is_wanted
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

/// A step of the collector, after what signals have asked of it.
pub fn step(collector: &mut Collector, is_urgent: impl Fn() -> bool) {
    if WANTS_TOGGLE.swap(false, Relaxed) {
        collector.toggle_capture();
    }
    if take_snapshot_request() {
        collector.ask_for_snapshot();
    }
    collector.step(is_urgent);
}
