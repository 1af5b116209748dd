//! The thread that passes finished GPU work on, and the last flush at exit.

use super::{send, while_program_waits};
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};
use jtrace_protocol::cuda::FLUSH_MS;
use jtrace_protocol::message::{GpuFlushed, HelperThread};
use jtrace_shim::{loader, sys, thread};

/// It may be called only inside [`exclusively`].
type Flush = unsafe fn(is_last: bool);

static FLUSH: AtomicUsize = AtomicUsize::new(0);
/// The process that it is for, or 0 once it has been done for the last time. A forked child has no CUDA.
static PID: AtomicU32 = AtomicU32::new(0);
static LOCK: AtomicU32 = AtomicU32::new(0);
static HURRY: AtomicU32 = AtomicU32::new(0);

/// Runs `work` while no flush does, unless flushing is over.
pub fn exclusively(work: impl FnOnce()) {
    if PID.load(Relaxed) != sys::getpid() {
        return;
    }
    while LOCK.swap(1, Acquire) != 0 {
        sys::futex_wait(&LOCK, 1, 200);
    }
    if PID.load(Relaxed) != 0 {
        thread::current().unrecorded(work);
    }
    LOCK.store(0, Release);
}

/// # Safety
/// It must be called inside [`exclusively`].
unsafe fn flush(is_last: bool) {
    // SAFETY: the caller's promise, and `flush_at_exit` stored such a function before it set `PID`.
    unsafe { core::mem::transmute::<usize, Flush>(FLUSH.load(Relaxed))(is_last) };
}

pub extern "C" fn finish() {
    exclusively(|| {
        // SAFETY: inside `exclusively`.
        while_program_waits(|| unsafe { flush(true) });
        PID.store(0, Relaxed);
        send(GpuFlushed {}, b"");
    });
}

pub fn hurry() {
    if HURRY.swap(1, Relaxed) == 0 {
        sys::futex_wake(&HURRY);
    }
}

extern "C" fn run(_: usize) -> usize {
    // SAFETY: a C string.
    unsafe { sys::raw(libc::SYS_prctl, [libc::PR_SET_NAME as usize, c"jtrace".as_ptr() as usize]) };
    thread::current().unrecorded(|| send(HelperThread {}, b""));
    while PID.load(Relaxed) != 0 {
        sys::futex_wait(&HURRY, 0, FLUSH_MS * 1000);
        HURRY.store(0, Relaxed);
        // SAFETY: inside `exclusively`.
        exclusively(|| unsafe { flush(false) });
    }
    0
}

pub fn flush_at_exit(flush: Flush) {
    type AtExit = unsafe extern "C" fn(extern "C" fn(), usize, usize) -> i32;
    FLUSH.store(flush as usize, Relaxed);
    PID.store(sys::getpid(), Release);
    // SAFETY: the type is the function's own. Exit handlers run in reverse, so ours runs before the driver's.
    unsafe { loader::glibc::<AtExit>("__cxa_atexit").map(|at_exit| at_exit(finish, 0, 0)) };
}

/// Does the same flush from time to time.
pub fn start_thread() {
    type Create = unsafe extern "C" fn(*mut usize, usize, extern "C" fn(usize) -> usize, usize) -> i32;
    /// glibc's own signals, 32 and 33, are the only ones that may come to this thread.
    const GLIBC_SIGNALS: u64 = 0b11 << 31;
    let mask = sys::swap_signal_mask(!GLIBC_SIGNALS);
    // SAFETY: the type is the function's own.
    unsafe { loader::glibc::<Create>("pthread_create").map(|create| create(&mut 0, 0, run, 0)) };
    sys::swap_signal_mask(mask);
}
