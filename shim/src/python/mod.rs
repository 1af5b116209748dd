//! Python frames, which a thread sends before each of its native stacks.

mod gil_signals;
mod interpreter;
mod sender;

use crate::probed::Probed;
use crate::session::{self, Session};
use crate::thread::Thread;
use crate::{loader, stacks, sys};
use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::*, compiler_fence};
use gil_signals::GilSignals;
pub use interpreter::{is_finalizing, is_part_of_gil, look_for_interpreter, notice_wait};
use jtrace_protocol::layout::OwnTimer;
use jtrace_protocol::message::{PythonStack, TimerTakesOver};
use jtrace_protocol::record::Encoded;
use jtrace_python::Interpreter;
use sender::{Scratch, Sender};

/// A reading that began this many stack intervals ago was left by `longjmp`.
const ABANDONED_INTERVALS: u64 = 20_000;

#[repr(C)]
pub(crate) struct PythonThread {
    is_read: Cell<bool>,
    has_ended: Cell<bool>,
    /// When the reading in progress began, or 0. A signal handler may interrupt one.
    busy_since: Cell<u64>,
    /// A mapped [`Scratch`], or 0. The stack may be Python's own alternate one, of 8 KB.
    scratch: Cell<usize>,
    gil_signals: GilSignals,
}

impl PythonThread {
    pub fn is_read(&self) -> bool {
        self.is_read.get()
    }

    /// A forked child has sent nothing yet.
    pub fn begin(&self) {
        self.is_read.set(false);
        self.gil_signals.time_again();
        // If the fork interrupted a reading, that goes on in the old memory.
        if self.busy_since.take() == 0 {
            self.free_scratch();
        }
        self.scratch.set(0);
    }

    pub fn end(&self) {
        self.has_ended.set(true);
        self.free_scratch();
    }

    fn free_scratch(&self) {
        if let address @ 1.. = self.scratch.take() {
            // SAFETY: our own mapping, which no reading is using.
            unsafe { sys::unmap(address, size_of::<Scratch>()) };
        }
    }

    /// `None` if it is in use, or cannot be had.
    fn with_scratch<T>(&self, session: &Session, work: impl FnOnce(&mut Scratch) -> T) -> Option<T> {
        let now = session.now();
        let patience = ABANDONED_INTERVALS * session.control.stack_interval.load(Relaxed);
        if self.busy_since.get() != 0 && now.wrapping_sub(self.busy_since.get()) < patience {
            return None;
        }
        self.busy_since.set(now | 1);
        compiler_fence(SeqCst);
        if self.scratch.get() == 0 {
            self.scratch.set(sys::map(size_of::<Scratch>()).unwrap_or(0));
        }
        // SAFETY: zeros are a valid `Scratch`, and `busy_since` keeps this thread's handlers out of it.
        let result = unsafe { (self.scratch.get() as *mut Scratch).as_mut() }.map(work);
        compiler_fence(SeqCst);
        self.busy_since.set(0);
        result
    }
}

/// The interpreter keeps each thread's state under a pthread key, whether or not the thread has the GIL.
fn own_state(interpreter: &Interpreter, handle: u64, memory: &mut Probed) -> Option<u64> {
    const ALL_KEYS: u32 = 1024;
    /// A restarted interpreter has a new key, near its old one.
    const NEAR_KEYS: u32 = 32;
    static LAST_KEY: AtomicU32 = AtomicU32::new(ALL_KEYS);
    static GET_SPECIFIC: loader::Lazy<extern "C" fn(u32) -> u64> = loader::Lazy::new("pthread_getspecific");
    // SAFETY: the type is the function's own. It gives null for a key that is not in use.
    let value_of = unsafe { GET_SPECIFIC.get() }?;
    let last_key = LAST_KEY.load(Relaxed);
    let mut keys = core::iter::once(last_key).chain(0..ALL_KEYS.min(last_key + NEAR_KEYS));
    let key = keys.find(|key| interpreter.is_state_of(value_of(*key), handle, memory))?;
    if key != last_key {
        LAST_KEY.store(key, Relaxed);
    }
    Some(value_of(key))
}

impl Thread {
    /// Begins to read this thread's frames, if its process has an interpreter by now.
    pub(crate) fn notice_python(&self, session: &Session) {
        if self.python.is_read() || interpreter::current().is_none() || self.is_borrowed() {
            return;
        }
        self.python.is_read.set(true);
        self.stacks.look_at_every_call();
        let timer = OwnTimer::from_number(session.control.own_timer.load(Relaxed).into()).unwrap_or_default();
        let counts_kernel_time = timer == OwnTimer::OfAllTime;
        if timer != OwnTimer::Forbidden {
            self.sample_by_timer(TimerTakesOver { counts_kernel_time, is_for_depth: false });
        }
    }

    /// Whether a signal of this condition is the GIL's, and needs no timing.
    pub(crate) fn may_count_signal(&self, condition: usize) -> bool {
        let Some(session) = session::current().filter(|_| is_part_of_gil(condition)) else { return false };
        self.python.gil_signals.may_count(session, interpreter::is_release_of_gil(condition))
    }

    /// `None` for a thread that runs no Python.
    ///
    /// # Safety
    /// As for [`Self::push_stack`], for as long as the result is used.
    unsafe fn python_sender<'thread>(
        &'thread self,
        session: &'thread Session,
        sp: u64,
    ) -> Option<Sender<'thread>> {
        let interpreter = interpreter::current()?;
        self.notice_python(session);
        // To the collector, a `vfork` child is another thread, which has been sent no code.
        if self.is_borrowed() || self.python.has_ended.get() {
            return None;
        }
        // SAFETY: the caller's promise.
        let mut memory = unsafe { Probed::new(self.stacks.in_use_from(sp as usize)) };
        let handle = stacks::pthread_self()? as u64;
        let state = own_state(interpreter, handle, &mut memory)?;
        let stack = PythonStack { sp, state, handle, is_whole: false, is_too_deep: false };
        Some(Sender { thread: self, session, interpreter, memory, stack })
    }

    /// Returns the number of frames, or `None` if there was no room for them.
    ///
    /// # Safety
    /// As for [`Self::push_stack`].
    #[inline(always)]
    pub(crate) unsafe fn push_python_stack(&self, session: &Session, sp: u64) -> Option<usize> {
        // SAFETY: the caller's promise.
        if interpreter::current().is_none() { Some(0) } else { unsafe { self.push_frames(session, sp) } }
    }

    /// # Safety
    /// As for [`Self::push_stack`].
    #[inline(never)]
    unsafe fn push_frames(&self, session: &Session, sp: u64) -> Option<usize> {
        self.python.gil_signals.time_again();
        // SAFETY: the caller's promise.
        let Some(sender) = &mut (unsafe { self.python_sender(session, sp) }) else { return Some(0) };
        self.python.with_scratch(session, |scratch| sender.send_stack(scratch)).unwrap_or_else(|| {
            // SAFETY: no bytes are read. A stack with no frames says that they are missing.
            unsafe { self.push_unless_full(session, &mut Encoded::new(&sender.stack), 0, 0) }.map(|()| 0)
        })
    }

    /// A hash of where the thread's Python frames stand, or 0.
    ///
    /// # Safety
    /// As for [`Self::push_stack`].
    #[inline(never)]
    pub(crate) unsafe fn python_place(&self, session: &Session, sp: u64) -> u64 {
        // SAFETY: the caller's promise.
        let Some(sender) = &mut (unsafe { self.python_sender(session, sp) }) else { return 0 };
        sender.interpreter.hash_of_place(sender.stack.state, &mut sender.memory)
    }
}
