//! Times GPU work with an ordinary CUDA event before and after it, which needs no permission.
//!
//! A launching thread claims a timer and records its two events. The flushing thread reads finished timers, and
//! places them in time by an event of its own that it has just waited for.

use super::driver::{call, get};
use super::work::Work;
use super::{budget, flusher, now, send};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::*};
use jtrace_protocol::message::{
    EventGap, EventsRecorded, GpuCollected, GpuEstimated, GpuTimed, GpuUntimed, LaunchTicks,
};
use jtrace_shim::Unshared;

const TIMERS: usize = 16384;
/// The flushing thread is woken early each time this many have been claimed.
const HURRY_EVERY: usize = 1024;
const CONTEXTS: usize = 16;
/// How often the gap between two events is measured: for a new context, and at each later flush.
const FIRST_GAPS: usize = 32;
const LATER_GAPS: usize = 2;
const ANCHOR_TRIES: usize = 3;
/// These four are the driver's numbers.
const INVALID_VALUE: i32 = 1;
const NOT_READY: i32 = 600;
const NON_BLOCKING: usize = 1;
const RELAXED_CAPTURE: u32 = 2;

const FREE: u8 = 0;
const CLAIMED: u8 = 1;
const PENDING: u8 = 2;

struct Timer {
    /// That of the events, or 0 if there are none yet.
    context: usize,
    events: [usize; 2],
    work: Work,
    launch: LaunchTicks,
}

/// An event of our own whose time is known, from which the times of one context's work are measured.
#[derive(Clone, Copy)]
struct Anchor {
    context: usize,
    stream: usize,
    events: [usize; 2],
    /// When the first event was last seen to pass, or 0 if not in this flush.
    time: u64,
    /// The least time that it has taken to learn that an event has passed.
    least_delay: u64,
}

/// A timer belongs to whoever moved its state to `CLAIMED`, or while `PENDING` to the holder of the flusher's lock.
/// So do the anchors.
#[unsafe(link_section = ".bss.large")]
static STATES: [AtomicU8; TIMERS] = [const { AtomicU8::new(FREE) }; _];
/// Mapped at first use, so that it does not count against the address space of programs without CUDA.
static POOL: AtomicUsize = AtomicUsize::new(0);
static ANCHORS: Unshared<[Anchor; CONTEXTS]> =
    Unshared::new([Anchor { context: 0, stream: 0, events: [0; 2], time: 0, least_delay: 0 }; _]);
/// Where to look for a free timer. Each flush resets it, so that few events are ever made.
static NEXT: AtomicUsize = AtomicUsize::new(0);
static UNTIMED: AtomicU64 = AtomicU64::new(0);

pub fn prepare() -> bool {
    if POOL.load(Relaxed) == 0 {
        POOL.store(jtrace_shim::sys::map(TIMERS * size_of::<Timer>()).unwrap_or(0), Relaxed);
    }
    POOL.load(Relaxed) != 0
}

/// # Safety
/// The caller must own the timer; see `STATES`.
unsafe fn timer(index: usize) -> &'static mut Timer {
    // SAFETY: the caller's promise. Zeros are a timer without events.
    unsafe { &mut *(POOL.load(Relaxed) as *mut Timer).add(index % TIMERS) }
}

fn set_state(index: usize, state: u8) {
    STATES[index % TIMERS].store(state, Release);
}

fn try_claim(index: usize) -> bool {
    STATES[index % TIMERS].compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok()
}

fn claim() -> Option<usize> {
    let mut indices = (0..TIMERS).map(|_| NEXT.fetch_add(1, Relaxed) % TIMERS);
    let index = indices.find(|index| try_claim(*index))?;
    if index % HURRY_EVERY == HURRY_EVERY - 1 {
        flusher::hurry();
    }
    Some(index)
}

/// # Safety
/// The events must be live, or 0.
unsafe fn destroy(events: &mut [usize; 2]) {
    for event in core::mem::take(events).into_iter().filter(|event| *event != 0) {
        // SAFETY: the caller's promise.
        _ = unsafe { call!(cuEventDestroy_v2, event) };
    }
}

/// Runs `launch`, between two events on its stream if the budget allows.
pub fn time(work: Work, launch: impl FnOnce() -> i32) -> i32 {
    let entered = now();
    if !budget::wants_timed(work.shape, entered) {
        let result = launch();
        if result == 0 {
            send(GpuEstimated { kernel: work.kernel, shape: work.shape }, &work.record);
        }
        return result;
    }
    let Some((index, timer)) = begin_timer(work) else {
        let result = launch();
        UNTIMED.fetch_add((result == 0).into(), Relaxed);
        return result;
    };
    let began = now();
    let result = launch();
    let launched = now();
    // SAFETY: the timer's events are of the current context.
    let is_timed = result == 0 && unsafe { call!(cuEventRecord, timer.events[1], timer.work.stream) }.is_ok();
    let ended = now();
    timer.launch = LaunchTicks { began, launched, ended };
    set_state(index, if is_timed { PENDING } else { FREE });
    UNTIMED.fetch_add((result == 0 && !is_timed).into(), Relaxed);

    let ticks = began.wrapping_sub(entered).wrapping_add(ended.wrapping_sub(launched));
    budget::pay(ticks, ended);
    send(EventsRecorded { ticks }, b"");
    result
}

/// Claims a timer, and records its first event.
fn begin_timer(work: Work) -> Option<(usize, &'static mut Timer)> {
    let index = claim()?;
    // SAFETY: the timer is ours once claimed, and its events are of the current context.
    unsafe {
        let timer = timer(index);
        if timer.context != work.context {
            destroy(&mut timer.events);
            timer.context = work.context;
            timer.events = [(); 2].map(|()| get!(cuEventCreate -> usize, 0).unwrap_or(0));
        }
        timer.work = work;
        if call!(cuEventRecord, timer.events[0], timer.work.stream).is_err() {
            set_state(index, FREE);
            return None;
        }
        Some((index, timer))
    }
}

/// # Safety
/// The events must be live.
unsafe fn elapsed_ns(from: usize, to: usize) -> Result<i64, i32> {
    // SAFETY: the caller's promise.
    unsafe { get!(cuEventElapsedTime -> f32, from, to) }.map(|ms| (f64::from(ms) * 1e6) as i64)
}

impl Anchor {
    /// # Safety
    /// Its context must be current.
    unsafe fn refresh(&mut self) -> Result<(), i32> {
        // SAFETY: the caller's promise.
        unsafe {
            let is_new = self.stream == 0;
            if is_new {
                self.stream = get!(cuStreamCreate -> usize, NON_BLOCKING)?;
                self.events = [get!(cuEventCreate -> usize, 0)?, get!(cuEventCreate -> usize, 0)?];
                self.least_delay = u64::MAX;
            }
            for _ in 0..if is_new { FIRST_GAPS } else { LATER_GAPS } {
                call!(cuEventRecord, self.events[0], self.stream)?;
                self.pass(self.events[1])?;
                send(EventGap { ns: elapsed_ns(self.events[0], self.events[1])? as u64 }, b"");
            }
            // A long delay may have come before the event or after it, so then the time is not known well.
            for _ in 0..ANCHOR_TRIES {
                let (seen, delay) = self.pass(self.events[0])?;
                self.time = seen.wrapping_sub(self.least_delay);
                if delay / 2 <= self.least_delay {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Records an event and waits for it. Returns when it was seen to have passed, and how long that took.
    ///
    /// # Safety
    /// Its context must be current, and the event one of its own.
    unsafe fn pass(&mut self, event: usize) -> Result<(u64, u64), i32> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuEventRecord, event, self.stream)?;
            let recorded = now();
            call!(cuEventSynchronize, event)?;
            let seen = now();
            self.least_delay = self.least_delay.min(seen.wrapping_sub(recorded));
            Ok((seen, seen.wrapping_sub(recorded)))
        }
    }
}

/// # Safety
/// The caller must hold the flusher's lock, and the context must be live.
unsafe fn anchor_of(context: usize) -> Result<Anchor, i32> {
    // SAFETY: the caller's promise.
    unsafe {
        let is_own_or_free = |anchor: &&mut Anchor| anchor.context == context || anchor.context == 0;
        let anchor = (*ANCHORS.get()).iter_mut().find(is_own_or_free).ok_or(INVALID_VALUE)?;
        if anchor.time == 0 {
            anchor.context = context;
            call!(cuCtxPushCurrent_v2, context)?;
            let refreshed = anchor.refresh();
            get!(cuCtxPopCurrent_v2 -> usize).and(refreshed)?;
        }
        Ok(*anchor)
    }
}

/// Passes on the work that has finished. `gives_up` counts the rest as untimed.
///
/// # Safety
/// The caller must hold the flusher's lock.
unsafe fn collect(waits: bool, gives_up: bool) {
    let mut mode = RELAXED_CAPTURE;
    let mut until_ticks = now();
    // SAFETY: pending timers and the anchors are ours under the lock.
    unsafe {
        // Otherwise our calls would break a capture that another thread has under way.
        _ = call!(cuThreadExchangeStreamCaptureMode, &raw mut mode);
        (*ANCHORS.get()).iter_mut().for_each(|anchor| anchor.time = 0);
        for index in (0..TIMERS).filter(|index| STATES[*index].load(Acquire) == PENDING) {
            let Timer { context, events: [start, end], work, launch } = timer(index);
            if waits {
                _ = call!(cuEventSynchronize, *end);
            }
            let placed = |duration| {
                let anchor = anchor_of(*context)?;
                Ok(GpuTimed {
                    kernel: work.kernel,
                    shape: work.shape,
                    launch: *launch,
                    anchor_ticks: anchor.time,
                    ns_before_anchor: elapsed_ns(*start, anchor.events[0])?,
                    duration_ns: duration as u64,
                })
            };
            match elapsed_ns(*start, *end).and_then(placed) {
                Ok(timed) => {
                    send(timed, &work.record);
                    budget::learn(&timed);
                }
                Err(NOT_READY) if !gives_up => {
                    until_ticks = until_ticks.min(launch.launched);
                    continue;
                }
                Err(_) => _ = UNTIMED.fetch_add(1, Relaxed),
            }
            set_state(index, FREE);
        }
        _ = call!(cuThreadExchangeStreamCaptureMode, &raw mut mode);
    }
    NEXT.store(0, Relaxed);
    send(GpuCollected { until_ticks }, b"");
    if let untimed @ 1.. = UNTIMED.swap(0, Relaxed) {
        send(GpuUntimed { pieces: untimed }, b"");
    }
}

/// # Safety
/// The caller must hold the flusher's lock.
pub unsafe fn flush(is_last: bool) {
    // SAFETY: the caller's promise.
    unsafe { collect(false, is_last) };
}

/// Gives up all our events, before a context that may own some is destroyed.
pub fn release_all(waits: bool) {
    // SAFETY: we claim each timer first, and hold the lock for the anchors.
    flusher::exclusively(|| unsafe {
        collect(waits, true);
        for index in (0..TIMERS).filter(|index| try_claim(*index)) {
            if timer(index).context != 0 {
                destroy(&mut timer(index).events);
                timer(index).context = 0;
            }
            set_state(index, FREE);
        }
        for anchor in (*ANCHORS.get()).iter_mut().filter(|anchor| anchor.context != 0) {
            destroy(&mut anchor.events);
            _ = call!(cuStreamDestroy_v2, anchor.stream);
            anchor.context = 0;
            anchor.stream = 0;
        }
    });
}
