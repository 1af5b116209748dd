//! This process's tie to the collector.

use crate::{HOST, Unshared, loader, sys};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*};
use jtrace_protocol::layout::{Control, PATIENCE_MS, switch};

pub struct Session {
    pub control: &'static Control,
    /// The value of the session variable, for the programs that this one starts.
    pub variable: &'static [u8],
    /// The path by which they preload this library.
    pub library: &'static core::ffi::CStr,
    /// This program's arguments, with a NUL after each.
    pub command: &'static [u8],
}

const NEW: u8 = 0;
const STARTING: u8 = 1;
const STARTED: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(NEW);
/// One thread writes it while `STARTING`, and all read it only once `STARTED`.
static SESSION: Unshared<Option<Session>> = Unshared::new(None);

/// The collector's number for this process image, and what the kernel calls it. A fork changes all three.
pub(crate) static PROCESS: AtomicU32 = AtomicU32::new(0);
pub(crate) static PID: AtomicU32 = AtomicU32::new(0);
pub(crate) static PID_NAMESPACE: AtomicU64 = AtomicU64::new(0);

/// The pid and tid of a thread that is ending the process and waits for the summaries first.
static ENDING: AtomicU64 = AtomicU64::new(0);

pub fn current() -> Option<&'static Session> {
    if !has_started() {
        return None;
    }
    // SAFETY: see `SESSION`.
    unsafe { (*SESSION.get()).as_ref() }
}

pub(crate) fn has_started() -> bool {
    STATE.load(Acquire) == STARTED
}

/// Returns the session to the one caller that started it. Nobody needs to wait for that caller: a second
/// thread comes only from a hooked call.
pub(crate) fn start() -> Option<&'static Session> {
    STATE.compare_exchange(NEW, STARTING, Acquire, Relaxed).ok()?;
    // SAFETY: see `SESSION`.
    unsafe { *SESSION.get() = (HOST.start)() };
    STATE.store(STARTED, Release);
    current()
}

/// Returns false if another thread got there first.
pub fn begin_ending() -> bool {
    let me = u64::from(sys::getpid()) << 32 | u64::from(sys::gettid());
    ENDING.compare_exchange(0, me, Relaxed, Relaxed).is_ok()
}

/// Untraced, this thread would be dead by now; it must not run on into destroyed objects.
pub fn stop_if_ending_elsewhere() {
    let ending = ENDING.load(Relaxed);
    if ending != 0 && (ending >> 32) as u32 == sys::getpid() && ending as u32 != sys::gettid() {
        sys::swap_signal_mask(u64::MAX);
        loop {
            sys::futex_wait(&AtomicU32::new(0), 0, 1_000_000);
        }
    }
}

impl Session {
    /// Makes this a new process in the collector's eyes, and returns the number that it had before.
    pub(crate) fn begin_process(&self) -> u32 {
        PID.store(sys::getpid(), Relaxed);
        PID_NAMESPACE.store(sys::inode(c"/proc/self/ns/pid"), Relaxed);
        PROCESS.swap(self.new_process_number(), Relaxed)
    }

    pub(crate) fn new_process_number(&self) -> u32 {
        self.control.next_process.fetch_add(1, Relaxed).wrapping_add(1)
    }

    pub fn now(&self) -> u64 {
        match self.control.clock.load(Relaxed) as u8 {
            switch::COUNTER => jtrace_protocol::arch::counter(),
            _ => system_clock(),
        }
    }

    /// False before `--delay` has passed, and once the run is over.
    pub fn is_open(&self) -> bool {
        self.control.open.load(Relaxed) != 0
    }

    pub fn ring_doorbell(&self) {
        self.control.doorbell.fetch_add(1, Release);
        sys::futex_wake(&self.control.doorbell);
    }

    /// Costs a system call only if the collector is in a long sleep.
    pub fn wake_collector(&self) {
        if self.control.collector_asleep.swap(0, Relaxed) != 0 {
            self.ring_doorbell();
        }
    }

    /// Naps until `done` gives a value, for as long as the collector shows signs of life. A change of
    /// `futex` ends a nap early.
    pub fn wait_for<T>(&self, futex: &AtomicU32, mut done: impl FnMut() -> Option<T>) -> Option<T> {
        // Thousands of threads may wait at once, and must leave the processors to the collector.
        const FIRST_NAP_MICROS: u64 = 20_000;
        const LONGEST_NAP_MICROS: u64 = 200_000;
        /// What a nap that ended early counts as.
        const BROKEN_NAP_MICROS: u64 = 20;
        let control = self.control;
        let mut heartbeat = control.heartbeat.load(Relaxed);
        // Naps are added up instead of reading a clock, so that a stopped job does not lose patience.
        let mut silent_micros = 0;
        let mut nap = FIRST_NAP_MICROS;
        loop {
            let seen = futex.load(Acquire);
            if let Some(value) = done() {
                return Some(value);
            }
            let beat = control.heartbeat.load(Relaxed);
            if beat != heartbeat {
                heartbeat = beat;
                silent_micros = 0;
            }
            if silent_micros > PATIENCE_MS * 1000 {
                control.abandoned_at.store(beat.wrapping_add(1), Relaxed);
            }
            if control.abandoned_at.load(Relaxed) == beat.wrapping_add(1) {
                return None;
            }
            self.ring_doorbell();
            silent_micros += if sys::futex_wait(futex, seen, nap) { BROKEN_NAP_MICROS } else { nap };
            nap = (nap * 2).min(LONGEST_NAP_MICROS);
        }
    }
}

/// `CLOCK_MONOTONIC` through glibc, which knows the vDSO.
#[inline(never)]
pub(crate) fn system_clock() -> u64 {
    type ClockGettime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;
    static FUNCTION: loader::Lazy<ClockGettime> = loader::Lazy::new("clock_gettime");
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the type is the function's own, and it cannot fail for this clock.
    unsafe { FUNCTION.get().map(|clock_gettime| clock_gettime(libc::CLOCK_MONOTONIC, &mut time)) };
    sys::nanoseconds(time)
}
