//! The sampler that needs no permission: a CPU-time timer for each thread.
//!
//! The timer counts user time only. It therefore expires at a kernel tick that interrupted user code, and
//! its signal never lands inside a system call, where kernels before 5.9 (5.16 on AArch64) would turn it
//! into `EINTR` or a short write. Time inside calls is accounted for by `stacks`.
//!
//! Perf events give a thread no sample in its first period, so beside them the timer fires once, to cover that.
//!
//! A thread that may run Python keeps the timer even then, since its frames must be read at the instant of the sample.
//! On kernels that cannot signal inside a system call, that timer counts kernel time too. A thread whose stack is too
//! deep for perf events keeps its timer as well.
//!
//! The signal is glibc's own 33, which a program can neither block, catch nor reset through glibc.

use crate::hooks::signals::restart_commit;
use crate::session::{self, Session};
use crate::sys::{self, KernelSigaction};
use crate::thread::Thread;
use crate::{arch, thread};
use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use jtrace_protocol::arch::CONTEXT_REGISTERS;
use jtrace_protocol::message::{Registers, TimerSample, TimerTakesOver};
use jtrace_protocol::record::Encoded;

const SIGNAL: i32 = 33;
pub const SIGNAL_BIT: u64 = 1 << (SIGNAL - 1);
/// The kernel's number for a CPU clock is a complemented id, where 0 means the caller, and three bits for the kind.
const OWN_CPU_CLOCK: i32 = !0 << 3;
const OF_THREAD: i32 = 4;
const ONLY_USER_TIME: i32 = 1;
const USER_AND_KERNEL_CLOCK: i32 = OWN_CPU_CLOCK | OF_THREAD;
const USER_CLOCK: i32 = USER_AND_KERNEL_CLOCK | ONLY_USER_TIME;
const SA_RESTORER: u64 = 0x0400_0000;

/// The program's handlers may come to run here too, if they ask for an alternate stack and have none.
const STACK_BYTES: usize = 128 << 10;
/// The kernel's largest ordinary signal frame, and our handler.
const LEAST_STACK_BYTES: usize = 6 << 10;

/// A handler with this much of an alternate stack left can do without the room of one more signal frame.
const AMPLE_STACK_BYTES: usize = 48 << 10;

/// How much CPU time a thread may use between two checks that the handler is still ours.
const CHECK_EVERY_NS: u64 = 50_000_000;

/// glibc's handler, by which `setuid` reaches all threads.
static CHAINED: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[repr(C)]
pub(crate) struct Timer {
    /// One more than the kernel's id, or 0.
    id: Cell<usize>,
    /// Our alternate stack, or 0. A thread's own may be too nearly full for a signal frame.
    stack: Cell<usize>,
    /// The thread's CPU time when the handler was last known to be ours.
    checked_at: Cell<u64>,
    /// It has taken the place of perf events.
    has_taken_over: Cell<bool>,
}

pub fn is_in_use() -> bool {
    session::current().is_some_and(|session| session.control.timer_period_ns.load(Relaxed) != 0)
}

/// Handlers that ask for an alternate stack begin with our signal blocked, since that stack may be small.
///
/// # Safety
/// As for `restart_commit`.
pub unsafe fn unblock_if_there_is_room(context: *const usize) {
    // SAFETY: `ucontext_t` has its `stack_t` after two words.
    let stack = unsafe { context.add(2).cast::<libc::stack_t>().read() };
    let bytes_left = (context as usize).wrapping_sub(stack.ss_sp as usize);
    let has_room = (AMPLE_STACK_BYTES..stack.ss_size).contains(&bytes_left);
    let is_sampler =
        || session::current().is_some_and(|session| !thread::current().timer.fires_once(session));
    if has_room && is_in_use() && is_sampler() {
        let ours = SIGNAL_BIT;
        // SAFETY: a mask of the kernel's size.
        unsafe {
            sys::raw(libc::SYS_rt_sigprocmask, [libc::SIG_UNBLOCK as usize, &raw const ours as usize, 0, 8])
        };
    }
}

/// glibc installs its handler at the first `pthread_create`, whatever was there.
pub fn install_handler() {
    let ours = KernelSigaction {
        handler: handler as *const () as usize,
        flags: (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as u64 | SA_RESTORER,
        restorer: arch::signal_return(),
        mask: u64::MAX,
    };
    // SAFETY: the handler is fit to run anywhere. The old one is noted first, so no signal misses it.
    unsafe {
        let old = sys::sigaction(SIGNAL, None).handler;
        if old != ours.handler {
            CHAINED.store(old, Relaxed);
            sys::sigaction(SIGNAL, Some(&ours));
        }
    }
}

/// The start of `siginfo_t`, as a timer fills it.
#[repr(C)]
struct Info {
    signal_and_errno: [i32; 2],
    code: i32,
    padding_and_timer: [i32; 2],
    overruns: i32,
}

unsafe extern "C" fn handler(signal: i32, info: &Info, context: *mut usize) {
    // SAFETY: the kernel's context.
    unsafe { restart_commit(context) };
    if info.code != libc::SI_TIMER {
        let chained = CHAINED.load(Relaxed);
        if !matches!(chained, libc::SIG_DFL | libc::SIG_IGN) {
            // SAFETY: the handler that was installed for this signal.
            let chained =
                unsafe { core::mem::transmute::<usize, extern "C" fn(i32, &Info, *mut usize)>(chained) };
            chained(signal, info, context);
        }
        return;
    }
    let thread = thread::current();
    let usage = sys::thread_usage();
    thread.timer.checked_at.set(usage.cpu_ns);
    if let Some(session) = session::current().filter(|session| session.is_open()) {
        // SAFETY: words of the kernel's context.
        let [pc, sp, fp, lr] = CONTEXT_REGISTERS.map(|at| unsafe { context.add(at).read() } as u64);
        let sample = TimerSample {
            registers: Registers { pc, sp, fp, lr },
            usage,
            periods: (info.overruns as u32).saturating_add(1),
        };
        // SAFETY: the stack pointer is that of the interrupted frame.
        unsafe { thread.push_stack(session, &mut Encoded::new(&sample), sp) };
    }
}

impl Thread {
    /// Makes the timer this thread's sampler if it has one, and tells the collector.
    pub(crate) fn sample_by_timer(&self, change: TimerTakesOver) {
        if self.timer.take_over(change.counts_kernel_time) {
            self.send(change);
        }
    }
}

impl Timer {
    /// In a new thread, or in a forked child, which has inherited the stack but no timer.
    pub fn start(&self, session: &Session) {
        self.id.set(0);
        self.has_taken_over.set(false);
        if !is_in_use() {
            return;
        }
        install_handler();
        if self.stack.get() == 0 {
            self.stack.set(sys::map(STACK_BYTES).unwrap_or(0));
        }
        if self.stack.get() == 0 || !self.create(USER_CLOCK) {
            session.control.timers_refused.fetch_add(1, Relaxed);
            return;
        }
        self.follow_alternate_stack();
    }

    /// Replaces any earlier timer, unless the kernel refuses.
    fn create(&self, clock: i32) -> bool {
        // SAFETY: zeros are a valid `sigevent`.
        let mut event: libc::sigevent = unsafe { core::mem::zeroed() };
        event.sigev_signo = SIGNAL;
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_notify_thread_id = sys::gettid() as i32;
        let mut id = 0_i32;
        let arguments = [clock as usize, &raw const event as usize, &raw mut id as usize];
        // SAFETY: a whole `struct sigevent`, and room for the id.
        if unsafe { sys::raw(libc::SYS_timer_create, arguments) } != 0 {
            return false;
        }
        if let Some(earlier) = self.id.replace(id as usize + 1).checked_sub(1) {
            // SAFETY: our own timer.
            unsafe { sys::raw(libc::SYS_timer_delete, [earlier]) };
        }
        true
    }

    /// Makes it the thread's sampler. Returns false if it has no timer.
    fn take_over(&self, counts_kernel_time: bool) -> bool {
        if self.id.get() == 0 || (counts_kernel_time && !self.create(USER_AND_KERNEL_CLOCK)) {
            return false;
        }
        self.has_taken_over.set(true);
        self.follow_alternate_stack();
        true
    }

    pub fn fires_once(&self, session: &Session) -> bool {
        session.control.timer_fires_once.load(Relaxed) != 0 && !self.has_taken_over.get()
    }

    pub fn stop(&self) {
        let id = self.id.take();
        let stack = self.stack.get();
        // SAFETY: our own timer, and our own stack once the kernel has agreed that it is out of use.
        unsafe {
            if id != 0 {
                sys::raw(libc::SYS_timer_delete, [id - 1]);
            }
            if stack != 0
                && (!self.is_our_stack(&alternate_stack()) || set_alternate_stack(0, 0, libc::SS_DISABLE))
            {
                sys::unmap(self.stack.take(), STACK_BYTES);
            }
        }
    }

    pub fn is_our_stack(&self, stack: &libc::stack_t) -> bool {
        self.stack.get() != 0 && stack.ss_sp as usize == self.stack.get()
    }

    /// Puts our stack where the program has none, and runs the timer unless the program's is too small.
    pub fn follow_alternate_stack(&self) {
        let Some(session) = session::current() else { return };
        if self.id.get() == 0 {
            return;
        }
        let current = alternate_stack();
        let has_room = if current.ss_flags & libc::SS_DISABLE == 0 {
            current.ss_size >= LEAST_STACK_BYTES
        } else {
            // SAFETY: our own mapping, which `stop` frees.
            unsafe { set_alternate_stack(self.stack.get(), STACK_BYTES, 0) }
        };
        if has_room {
            self.arm(session);
        } else {
            session.control.timers_refused.fetch_add(1, Relaxed);
            self.disarm();
        }
    }

    /// The first sample is at any tick of the first period, so a thread that is shorter gets its share of samples.
    fn arm(&self, session: &Session) {
        let period_ns = session.control.timer_period_ns.load(Relaxed);
        let tick_ns = session.control.kernel_tick_ns.load(Relaxed).max(1);
        let chance = session.now().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let ticks_before_first = chance % (period_ns / tick_ns).max(1);
        let fires_once = self.fires_once(session);
        // User time moves in whole ticks. Where it lands exactly on an expiry, the kernel may leave the timer due,
        // and fire it at a tick inside a system call. The extra nanosecond keeps the two from meeting.
        self.set(ticks_before_first * tick_ns + 1, if fires_once { 0 } else { period_ns });
    }

    /// For a timer that fires once.
    pub fn fire_again(&self, session: &Session) {
        let current = alternate_stack();
        if current.ss_flags & libc::SS_DISABLE == 0 && current.ss_size >= LEAST_STACK_BYTES {
            self.arm(session);
        }
    }

    pub fn disarm(&self) {
        self.set(0, 0);
    }

    fn set(&self, first_ns: u64, period_ns: u64) {
        let setting = [period_ns, first_ns].map(|ns| [ns / 1_000_000_000, ns % 1_000_000_000]);
        if let Some(id) = self.id.get().checked_sub(1) {
            // SAFETY: a whole `struct itimerspec`.
            unsafe { sys::raw(libc::SYS_timer_settime, [id, 0, setting.as_ptr() as usize]) };
        }
    }

    /// glibc may start its first thread, and so take the signal back, without any call that we see.
    pub fn check_handler(&self, cpu_ns: u64) {
        if self.id.get() != 0 && cpu_ns.wrapping_sub(self.checked_at.get()) > CHECK_EVERY_NS {
            self.checked_at.set(cpu_ns);
            install_handler();
        }
    }
}

fn alternate_stack() -> libc::stack_t {
    let mut stack = libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: the kernel fills it.
    unsafe { sys::raw(libc::SYS_sigaltstack, [0, &raw mut stack as usize]) };
    stack
}

/// # Safety
/// The memory must stay ours for as long as it is the alternate stack.
unsafe fn set_alternate_stack(start: usize, bytes: usize, flags: i32) -> bool {
    let stack = libc::stack_t { ss_sp: start as _, ss_flags: flags, ss_size: bytes };
    // SAFETY: the caller's promise.
    unsafe { sys::raw(libc::SYS_sigaltstack, [&raw const stack as usize]) == 0 }
}
