//! Times GPU work with an ordinary CUDA event before and after it, which needs no permission.
//!
//! A launching thread claims a timer and records its two events. The flushing thread reads finished timers, and
//! places them in time by an event of its own that it has just waited for.

use super::driver::{call, get};
use super::{flusher, send};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::*};
use jtrace_protocol::cuda::activity::BYTES_READ;
use jtrace_protocol::message::{EventBias, GpuTimed, GpuUntimed};
use jtrace_shim::{Unshared, session};

const TIMERS: usize = 16384;
/// The flushing thread is woken early each time this many have been claimed.
const HURRY_EVERY: usize = 1024;
const CONTEXTS: usize = 16;
const NOT_READY: i32 = 600;
const NON_BLOCKING: usize = 1;
const RELAXED_CAPTURE: u32 = 2;

const FREE: u8 = 0;
const CLAIMED: u8 = 1;
const PENDING: u8 = 2;

/// What is known of the work at its launch.
pub struct Work {
    pub kernel: u64,
    /// In the layout of CUPTI's records.
    pub record: [u8; BYTES_READ],
}

struct Timer {
    /// That of the events, or 0 if there are none yet.
    context: usize,
    events: [usize; 2],
    work: Work,
}

#[derive(Clone, Copy)]
struct Anchor {
    context: usize,
    stream: usize,
    events: [usize; 2],
    /// When the first event was last seen to pass, or 0 if not in this flush.
    time: u64,
}

/// A timer belongs to whoever moved its state to `CLAIMED`, or while `PENDING` to the holder of the flusher's lock.
/// So do the anchors.
#[unsafe(link_section = ".bss.large")]
static STATES: [AtomicU8; TIMERS] = [const { AtomicU8::new(FREE) }; _];
/// Mapped at first use, so that it does not count against the address space of programs without CUDA.
static POOL: AtomicUsize = AtomicUsize::new(0);
static ANCHORS: Unshared<[Anchor; CONTEXTS]> =
    Unshared::new([Anchor { context: 0, stream: 0, events: [0; 2], time: 0 }; _]);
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

fn claim() -> Option<usize> {
    let mut indices = (0..TIMERS).map(|_| NEXT.fetch_add(1, Relaxed) % TIMERS);
    let index =
        indices.find(|index| STATES[*index].compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok())?;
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

/// Runs `launch` between two events on its stream.
pub fn time(context: usize, stream: usize, work: Work, launch: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the timer is ours once claimed, and its events are of the current context.
    let begun = claim().filter(|index| unsafe {
        let timer = timer(*index);
        if timer.context != context {
            destroy(&mut timer.events);
            (timer.context, timer.events) =
                (context, [(); 2].map(|()| get!(cuEventCreate -> usize, 0).unwrap_or(0)));
        }
        timer.work = work;
        call!(cuEventRecord, timer.events[0], stream).inspect_err(|_| set_state(*index, FREE)).is_ok()
    });
    let result = launch();
    let is_timed = begun.is_some_and(|index| {
        // SAFETY: as above.
        result == 0 && unsafe { call!(cuEventRecord, timer(index).events[1], stream) }.is_ok()
    });
    begun.inspect(|index| set_state(*index, if is_timed { PENDING } else { FREE }));
    UNTIMED.fetch_add((result == 0 && !is_timed).into(), Relaxed);
    result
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
            if self.stream == 0 {
                self.stream = get!(cuStreamCreate -> usize, NON_BLOCKING)?;
                self.events = [get!(cuEventCreate -> usize, 0)?, get!(cuEventCreate -> usize, 0)?];
                for _ in 0..5 {
                    self.events.into_iter().try_for_each(|event| call!(cuEventRecord, event, self.stream))?;
                    call!(cuEventSynchronize, self.events[1])?;
                    send(EventBias { ns: elapsed_ns(self.events[0], self.events[1])? as u64 }, b"");
                }
            }
            call!(cuEventRecord, self.events[0], self.stream)?;
            call!(cuEventSynchronize, self.events[0])?;
        }
        self.time = session::current().map_or(0, session::Session::now);
        Ok(())
    }
}

/// # Safety
/// The caller must hold the flusher's lock, and the context must be live.
unsafe fn anchor_of(context: usize) -> Result<Anchor, i32> {
    // SAFETY: the caller's promise.
    unsafe {
        let anchor =
            (*ANCHORS.get()).iter_mut().find(|anchor| [context, 0].contains(&anchor.context)).ok_or(1)?;
        if anchor.time == 0 {
            anchor.context = context;
            call!(cuCtxPushCurrent_v2, context)?;
            let refreshed = anchor.refresh();
            get!(cuCtxPopCurrent_v2 -> usize).and(refreshed)?;
        }
        Ok(*anchor)
    }
}

/// Under the flusher's lock. `gives_up` counts work that has not finished as untimed.
fn collect(waits: bool, gives_up: bool) {
    let mut mode = RELAXED_CAPTURE;
    // SAFETY: pending timers and the anchors are ours under the lock.
    unsafe {
        // Otherwise our calls would break a capture that another thread has under way.
        _ = call!(cuThreadExchangeStreamCaptureMode, &raw mut mode);
        (*ANCHORS.get()).iter_mut().for_each(|anchor| anchor.time = 0);
        for index in (0..TIMERS).filter(|index| STATES[*index].load(Acquire) == PENDING) {
            let Timer { context, events: [start, end], work } = timer(index);
            if waits {
                _ = call!(cuEventSynchronize, *end);
            }
            let placed = |duration| {
                anchor_of(*context).and_then(|anchor| {
                    Ok(GpuTimed {
                        kernel: work.kernel,
                        anchor_ticks: anchor.time,
                        ns_before_anchor: elapsed_ns(*start, anchor.events[0])?,
                        duration_ns: duration as u64,
                    })
                })
            };
            match elapsed_ns(*start, *end).and_then(placed) {
                Ok(timed) => send(timed, &work.record),
                Err(NOT_READY) if !gives_up => continue,
                Err(_) => _ = UNTIMED.fetch_add(1, Relaxed),
            }
            set_state(index, FREE);
        }
        _ = call!(cuThreadExchangeStreamCaptureMode, &raw mut mode);
    }
    NEXT.store(0, Relaxed);
    if let untimed @ 1.. = UNTIMED.swap(0, Relaxed) {
        send(GpuUntimed { pieces: untimed }, b"");
    }
}

pub fn flush(is_last: bool) {
    collect(false, is_last);
}

/// Gives up all our events, before a context that may own some is destroyed.
pub fn release_all(waits: bool) {
    // SAFETY: we claim each timer first, and hold the lock for the anchors.
    flusher::exclusively(|| unsafe {
        collect(waits, true);
        for index in (0..TIMERS)
            .filter(|index| STATES[*index].compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok())
        {
            if timer(index).context != 0 {
                destroy(&mut timer(index).events);
                timer(index).context = 0;
            }
            set_state(index, FREE);
        }
        for anchor in (*ANCHORS.get()).iter_mut().filter(|anchor| anchor.context != 0) {
            destroy(&mut anchor.events);
            _ = call!(cuStreamDestroy_v2, anchor.stream);
            (anchor.context, anchor.stream) = (0, 0);
        }
    });
}
