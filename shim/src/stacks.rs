//! Copies the top of a thread's stack into its ring, for the collector to unwind.
//!
//! A long call gives its own stack. Short calls add up their durations, and the one that completes an
//! interval gives a stack that stands for the whole interval. So stacks are in proportion to time, and cost
//! a small share of it. Once a thread has given many such stacks, each stands for several intervals.
//!
//! A call's site says nothing of the Python code that made it. So in a Python process every call gives its stack, as
//! far as an allowance lasts.

use crate::frame::Frame;
use crate::session::{self, Session};
use crate::thread::Thread;
use crate::{loader, python, sys};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use jtrace_protocol::message::{CallStack, CallerStack, HolderStack, Registers};
use jtrace_protocol::record::{Encoded, MAX_STACK};
use jtrace_protocol::ring::WAKE_AT;
use jtrace_table::Subject;

/// The interval is stretched by one `stack_interval` for each of these that the latest stack held.
const BYTES_PER_INTERVAL: usize = 8 << 10;
/// A short call's stack stands for one more `stack_interval` after every so many, up to [`MOST_INTERVALS`].
const STACKS_PER_STEP: u64 = 100;
const MOST_INTERVALS: u64 = 8;
/// Reading a Python frame costs about as much as copying this many bytes.
const BYTES_PER_PYTHON_FRAME: usize = 512;
/// So many calls from Python give their stacks at once, and after that one in so many intervals.
const CALLER_BURST: u64 = 200;
const INTERVALS_PER_CALLER: u64 = 10;
/// A call on a semaphore or a lock that takes a smaller part of an interval has met no other thread.
const UNCONTENDED_PART: u64 = 200;

/// Whether the stack that the collector has for a call's site is this call's too.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(crate) enum SiteStack {
    /// Threads start as zeros.
    MayDiffer = 0,
    IsSame,
}

#[repr(C)]
pub(crate) struct Stacks {
    /// Ticks left of the interval.
    pub credit: Cell<i64>,
    /// Takes the place of `credit` in a Python process, where that stays below 0 so that every call is looked at.
    python_credit: Cell<i64>,
    /// A leaky bucket: the time until which callers' stacks have been paid for.
    callers_paid_until: Cell<u64>,
    /// The interval's length, or 0 if no stacks are taken.
    interval: Cell<u64>,
    /// The intervals that short calls have completed since they last gave a stack, in ticks.
    unsampled_ticks: Cell<u64>,
    short_call_stacks: Cell<u64>,
    last_holder_stack: Cell<u64>,
    last_waker_stack: Cell<u64>,
    bounds: Cell<Bounds>,
}

/// The addresses of the thread's own stack. Both are 0 if they are not known.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Bounds {
    low: usize,
    high: usize,
}

impl Stacks {
    pub fn begin(&self, session: &Session) {
        self.interval.set(session.control.stack_interval.load(Relaxed));
        self.credit.set(if self.interval.get() == 0 { i64::MAX } else { self.interval.get() as i64 });
        self.unsampled_ticks.set(0);
        self.short_call_stacks.set(0);
        // A forked child is on the same stack as before.
        if (self.interval.get() != 0 || session.traces_memory()) && self.bounds.get().high == 0 {
            let bounds =
                if sys::gettid() == session::PID.load(Relaxed) { first_stack() } else { thread_stack() };
            self.bounds.set(bounds.unwrap_or_default());
        }
    }

    /// For a thread whose start function is about to be called from `sp`. Above that are only glibc's few frames, and
    /// then the thread's variables, which may be large and are not worth copying.
    pub fn leave_out_variables(&self, sp: usize) {
        const ROOM_FOR_STARTING_FRAMES: usize = 4 << 10;
        if let Some(in_use) = self.in_use_from(sp) {
            let high = in_use.end.min(sp.saturating_add(ROOM_FOR_STARTING_FRAMES));
            self.bounds.set(Bounds { high, ..self.bounds.get() });
        }
    }

    /// Returns false, having spent nothing, if a stack is due.
    #[inline(always)]
    pub fn try_spend(&self, ticks: u64) -> bool {
        try_spend(&self.credit, ticks)
    }

    /// For a short call that completes an interval. Returns the ticks that its stack stands for, if one is due.
    fn complete_interval(&self, session: &Session) -> Option<u64> {
        let taken = self.short_call_stacks.get();
        let intervals = (1 + taken / STACKS_PER_STEP).min(MOST_INTERVALS);
        let ticks = self.unsampled_ticks.get().wrapping_add(self.interval.get());
        if ticks < intervals.wrapping_mul(session.control.stack_interval.load(Relaxed)) {
            self.unsampled_ticks.set(ticks);
            return None;
        }
        self.unsampled_ticks.set(0);
        self.short_call_stacks.set(taken.wrapping_add(1));
        Some(ticks)
    }

    pub fn look_at_every_call(&self) {
        self.credit.set(-1);
    }

    /// The part of the thread's own stack that is in use. `None` if `sp` is on another stack.
    pub fn in_use_from(&self, sp: usize) -> Option<Range<usize>> {
        let Bounds { low, high } = self.bounds.get();
        (low..high).contains(&sp).then_some(sp..high)
    }

    /// Whether these bytes are in the part of the thread's own stack that is in use, and so safe to read.
    pub fn holds(&self, frame: &Frame, address: usize, bytes: usize) -> bool {
        let sp = frame.stack_arguments() as usize;
        let Bounds { low, high } = self.bounds.get();
        low <= sp && sp <= address && address.saturating_add(bytes) <= high
    }

    /// On a coroutine's or a signal handler's stack, only the rest of the page is known to be there.
    fn readable_from(&self, sp: usize) -> usize {
        let end = self.in_use_from(sp).map_or((sp | 0xfff) + 1, |in_use| in_use.end);
        (end - sp).min(MAX_STACK) & !7
    }
}

#[inline(always)]
fn try_spend(credit: &Cell<i64>, ticks: u64) -> bool {
    let left = credit.get().wrapping_sub(ticks as i64);
    if left < 0 {
        return false;
    }
    credit.set(left);
    true
}

/// The kernel maps nothing else this close under the first thread's stack.
fn first_stack() -> Option<Bounds> {
    // SAFETY: the dynamic linker's note of the first stack pointer.
    let top = unsafe { loader::glibc::<*const usize>("__libc_stack_end")?.read() };
    Some(Bounds { low: top.saturating_sub(8 << 20), high: top })
}

pub(crate) fn pthread_self() -> Option<usize> {
    static SELF: loader::Lazy<extern "C" fn() -> usize> = loader::Lazy::new("pthread_self");
    // SAFETY: the type is the function's own.
    Some(unsafe { SELF.get() }?())
}

/// `pthread_getattr_np` allocates. But glibc puts a thread's descriptor at the top of its stack, and keeps
/// that block's address and size side by side in it; no other two words there describe such a block.
fn thread_stack() -> Option<Bounds> {
    const DESCRIPTOR_WORDS: usize = 0x6c0 / 8;
    let descriptor = pthread_self()?;
    // SAFETY: the descriptor is larger than this in every glibc.
    let word = |at: usize| unsafe { (descriptor as *const usize).add(at).read_volatile() };
    (1..DESCRIPTOR_WORDS).find_map(|at| {
        let start = word(at - 1);
        let size = word(at);
        let above = start.checked_add(size)?.checked_sub(descriptor)?;
        let is_block =
            start != 0 && start < descriptor.saturating_sub(2048) && size < start && above < 16 << 20;
        is_block.then_some(Bounds { low: start, high: descriptor })
    })
}

pub(crate) fn caller_registers(frame: &Frame) -> Registers {
    Registers {
        pc: frame.return_address as u64,
        sp: frame.stack_arguments() as u64,
        fp: frame.frame_pointer as u64,
        lr: 0,
    }
}

impl Thread {
    /// Sends this thread's stack from `sp` on as a message's text. Returns what that cost in bytes, if there was room.
    ///
    /// # Safety
    /// `sp` must be the stack pointer of a live frame of this thread.
    pub(crate) unsafe fn push_stack(
        &self,
        session: &Session,
        message: &mut Encoded,
        sp: u64,
    ) -> Option<usize> {
        let bytes = self.stacks.readable_from(sp as usize);
        // SAFETY: the caller's promise.
        let outer_bytes = unsafe { self.push_outer_stack(session, sp) };
        // SAFETY: the caller's promise.
        let python_frames = unsafe { self.push_python_stack(session, sp) };
        let cost = python_frames.and_then(|python_frames| {
            // SAFETY: the caller's promise, and see `readable_from`.
            unsafe { self.push_unless_full(session, message, sp, bytes) }?;
            Some(bytes + outer_bytes + python_frames * BYTES_PER_PYTHON_FRAME)
        });
        if cost.is_none() {
            session.control.lost_stacks.fetch_add(1, Relaxed);
        }
        cost
    }

    /// Sends a part of a stack, which never waits for room.
    ///
    /// # Safety
    /// `bytes`, at most `MAX_STACK`, must be readable at `start`.
    pub(crate) unsafe fn push_unless_full(
        &self,
        session: &Session,
        message: &mut Encoded,
        start: u64,
        bytes: usize,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let unread = unsafe { self.producer.push_stack(message, session.now(), start as _, bytes) }?;
        if unread >= WAKE_AT {
            session.wake_collector();
        }
        Some(())
    }

    /// Returns false if no stack was due after all.
    ///
    /// # Safety
    /// The registers must be those of a live frame of this thread.
    pub(crate) unsafe fn take_call_stack(&self, registers: Registers, ticks: u64, site: SiteStack) -> bool {
        let stacks = &self.stacks;
        let interval = stacks.interval.get();
        let Some(session) = session::current().filter(|_| interval != 0) else {
            stacks.credit.set(i64::MAX);
            return true;
        };
        let mut credit = &stacks.credit;
        if self.python.is_read() {
            stacks.look_at_every_call();
            credit = &stacks.python_credit;
            if try_spend(credit, ticks) {
                return false;
            }
        }
        let is_long = ticks >= interval;
        let renew_credit =
            || credit.set(credit.get().wrapping_add(stacks.interval.get().wrapping_sub(ticks) as i64));
        let due = if is_long { Some(0) } else { stacks.complete_interval(session) };
        let Some(stands_for_ticks) = due else {
            renew_credit();
            return false;
        };
        let usage = sys::thread_usage();
        let message = &mut Encoded::new(&CallStack { registers, usage, stands_for_ticks });
        let needs_copy = is_long || site == SiteStack::MayDiffer;
        // SAFETY: the caller's promise.
        let mut copy = || unsafe { self.push_stack(session, message, registers.sp) };
        let bytes = if needs_copy { copy() } else { None };
        if bytes.is_none() {
            // The time goes to the latest stack of this call site.
            self.push_message(message, b"");
        }
        if !is_long {
            let stretch = (1 + bytes.unwrap_or(0) / BYTES_PER_INTERVAL) as u64;
            stacks.interval.set(session.control.stack_interval.load(Relaxed) * stretch);
            renew_credit();
        }
        self.timer.check_handler(usage.cpu_ns);
        true
    }

    /// Sends the stack of a short call in a Python process, if the allowance lasts.
    pub(crate) fn take_caller_stack(&self, frame: &Frame, ticks: u64) {
        let Some(session) = session::current() else { return };
        let interval = session.control.stack_interval.load(Relaxed);
        if matches!(frame.entry.subject, Subject::Address(_))
            && (ticks < interval / UNCONTENDED_PART || python::is_part_of_gil(frame.args[0]))
        {
            return;
        }
        let price = interval * INTERVALS_PER_CALLER;
        let paid_until = self.stacks.callers_paid_until.get().max(frame.start);
        let keeps_up = || self.producer.renew().is_some_and(|unread| unread < WAKE_AT);
        if paid_until - frame.start < CALLER_BURST * price && keeps_up() {
            self.stacks.callers_paid_until.set(paid_until + price);
            let registers = caller_registers(frame);
            // SAFETY: the registers are those of the stub's caller.
            unsafe { self.push_stack(session, &mut Encoded::new(&CallerStack { registers }), registers.sp) };
        }
    }

    pub(crate) fn take_holder_stack(&self, frame: &Frame) {
        // SAFETY: the registers are those of the stub's caller.
        unsafe { self.take_stack_before(frame.entry.function, caller_registers(frame)) };
    }

    /// Returns false, having taken none, if the previous one was less than this many intervals ago.
    #[cold]
    #[inline(never)]
    pub(crate) fn take_waker_stack(&self, frame: &Frame, function: u16, intervals: u64) -> bool {
        let stacks = &self.stacks;
        let Some(session) =
            self.session().filter(|_| stacks.interval.get() != 0 && self.is_recording(function))
        else {
            return false;
        };
        if session.now().wrapping_sub(stacks.last_waker_stack.get())
            < stacks.interval.get().wrapping_mul(intervals)
        {
            return false;
        }
        stacks.last_waker_stack.set(session.now());
        let registers = caller_registers(frame);
        // SAFETY: the registers are those of the stub's caller.
        unsafe { self.push_stack(session, &mut Encoded::new(&HolderStack { registers }), registers.sp) }
            .is_some()
    }

    /// Sends at most one stack an interval. The collector takes other calls from the same site to have the same stack.
    ///
    /// # Safety
    /// The registers must be those of a live frame of this thread.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn take_stack_before(&self, function: u16, registers: Registers) {
        let stacks = &self.stacks;
        if let Some(session) = self.session().filter(|_| stacks.interval.get() != 0)
            && self.is_recording(function)
            && session.now().wrapping_sub(stacks.last_holder_stack.get()) >= stacks.interval.get()
        {
            stacks.last_holder_stack.set(session.now());
            // SAFETY: the caller's promise.
            unsafe { self.push_stack(session, &mut Encoded::new(&HolderStack { registers }), registers.sp) };
        }
    }
}
