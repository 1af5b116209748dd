//! Puts one entry stub in front of every signal handler, and hides it from the program.
//!
//! The stub restarts an interrupted commit (see `jtrace_protocol::ring`) and then jumps to the program's
//! handler, so that runs with the kernel's own frame, flags and mask.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::{HOST, arch, loader, sys, thread, timer};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use jtrace_protocol::arch::interrupted_pc;
use jtrace_protocol::ring::restart_point;
use libc::{SIG_DFL, SIG_ERR, sigaction};

/// The program's handlers, meaningful only while the kernel's handler is our stub.
static HANDLERS: [AtomicUsize; 65] = [const { AtomicUsize::new(SIG_DFL) }; _];

/// Whether the stub also stands in for the default action of [`DEADLY`] signals.
static CATCHING_DEATHS: AtomicBool = AtomicBool::new(false);

const FAULTS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
const DEADLY: [i32; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGABRT, libc::SIGPIPE, libc::SIGTERM];
const SIG_HOLD: usize = 2;

fn is_deadly(signal: i32) -> bool {
    FAULTS.contains(&signal) || DEADLY.contains(&signal)
}

/// Makes a thread that a signal interrupted inside a commit start that commit again.
///
/// # Safety
/// `context` must be where the kernel puts the `ucontext_t`. If the stub was called as a function, by a
/// handler that chains to it, that is some other word of the stack, which will not point into a commit.
pub unsafe fn restart_commit(context: *mut usize) {
    let pc = interrupted_pc(context);
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(start) = restart_point(pc.read()) {
            pc.write(start);
        }
    }
}

/// Called by the entry stub. Returns the handler to jump to.
pub(crate) unsafe extern "C" fn dispatch(signal: i32, context: *mut usize) -> usize {
    // SAFETY: the stub derives it from the stack pointer.
    unsafe {
        restart_commit(context);
        timer::unblock_if_there_is_room(context);
    }
    match HANDLERS.get(signal as usize).map_or(SIG_DFL, |handler| handler.load(Acquire)) {
        SIG_DFL => die as *const () as usize,
        handler => handler,
    }
}

/// Lets the host know, and then dies as the program would have.
extern "C" fn die(signal: i32) {
    (HOST.ending)(signal);
    // SAFETY: the default action has no handler.
    unsafe { sys::sigaction(signal, Some(&sys::KernelSigaction::default())) };
    sys::swap_signal_mask(u64::MAX);
    sys::raise(signal);
    // Returning delivers a fault at the guilty instruction, which keeps a core file useful. Any other
    // signal might be blocked again by then, as after `sigsuspend`.
    if !FAULTS.contains(&signal) {
        sys::swap_signal_mask(!(1 << (signal - 1)));
    }
}

/// From now on the host hears of a death by one of the usual signals before it happens.
pub fn catch_deaths() {
    type Sigaction = unsafe extern "C" fn(i32, *const sigaction, *mut sigaction) -> i32;
    CATCHING_DEATHS.store(true, Relaxed);
    // SAFETY: the type is the function's own, zeros are a valid action, and the stub is fit for any signal.
    unsafe {
        let Some(set_action) = loader::glibc::<Sigaction>("sigaction") else { return };
        let action = sigaction { sa_sigaction: arch::signal_entry(), ..core::mem::zeroed() };
        for signal in FAULTS.into_iter().chain(DEADLY) {
            if sys::sigaction(signal, None).handler == SIG_DFL {
                set_action(signal, &action, core::ptr::null_mut());
            }
        }
    }
}

/// What a pre hook leaves for its post hook.
struct Earlier {
    /// The program's handler before the call.
    handler: usize,
    /// The pre hook has put another in its place in [`HANDLERS`].
    is_replaced: bool,
}

impl Earlier {
    fn keep(self, frame: &mut Frame) {
        frame.kept = [self.handler, self.is_replaced.into(), 0, 0, 0];
    }

    fn of(frame: &Frame) -> Self {
        Self { handler: frame.kept[0], is_replaced: frame.kept[1] == 1 }
    }
}

/// Returns the stub, if the kernel is to be given that in place of `handler`.
fn substitute(frame: &mut Frame, handler: Option<usize>) -> Option<usize> {
    let thread = thread::current();
    let signal = frame.args[0] as i32;
    let place = HANDLERS.get(signal as usize);
    // A child that shares our memory has its own handlers, and must not change the table.
    let is_ours = thread.session().is_some() && !thread.is_borrowed();
    Earlier { handler: place.map_or(SIG_DFL, |place| place.load(Relaxed)), is_replaced: false }.keep(frame);
    let place = place?;
    let handler = handler.filter(|_| is_ours)?;
    let wraps = match handler {
        SIG_DFL => CATCHING_DEATHS.load(Relaxed) && is_deadly(signal),
        libc::SIG_IGN | SIG_HOLD | SIG_ERR => false,
        _ => handler != arch::signal_entry(),
    };
    if !wraps {
        return None;
    }
    Earlier { handler: place.swap(handler, AcqRel), is_replaced: true }.keep(frame);
    Some(arch::signal_entry())
}

fn undo_substitution(frame: &Frame) {
    let earlier = Earlier::of(frame);
    if earlier.is_replaced
        && let Some(place) = HANDLERS.get(frame.args[0] as i32 as usize)
    {
        place.store(earlier.handler, Release);
    }
}

fn as_the_program_knows_it(handler: usize, frame: &Frame) -> usize {
    if handler == arch::signal_entry() { Earlier::of(frame).handler } else { handler }
}

pub(crate) extern "C" fn pre_signal(frame: &mut Frame, entry: &Entry) -> usize {
    frame.args[1] = substitute(frame, Some(frame.args[1])).unwrap_or(frame.args[1]);
    timed::pre_any(frame, entry)
}

pub(crate) extern "C" fn post_signal(result: usize, frame: &mut Frame) -> usize {
    if result == SIG_ERR {
        undo_substitution(frame);
    }
    timed::post_result(as_the_program_knows_it(result, frame), frame)
}

/// glibc's functions on sets refuse the timer's signal.
fn first_signals(action: &mut sigaction) -> &mut u64 {
    // SAFETY: a `sigset_t` is an array of such words.
    unsafe { &mut *(&raw mut action.sa_mask).cast() }
}

pub(crate) extern "C" fn pre_sigaction(frame: &mut Frame, entry: &Entry) -> usize {
    const _: () = assert!(size_of::<sigaction>() <= crate::frame::SCRATCH_WORDS * 8);
    // SAFETY: glibc reads the action without a check too.
    let action = unsafe { (frame.args[1] as *const sigaction).as_ref() };
    if let Some(stub) = substitute(frame, action.map(|action| action.sa_sigaction))
        && let Some(action) = action
    {
        let copy = frame.scratch.as_mut_ptr().cast::<sigaction>();
        let mut action = sigaction { sa_sigaction: stub, ..*action };
        // An alternate stack may have room for only one signal frame.
        if action.sa_flags & libc::SA_ONSTACK != 0 && timer::is_in_use() {
            *first_signals(&mut action) |= timer::SIGNAL_BIT;
        }
        // SAFETY: the scratch words are aligned and, as asserted, enough.
        unsafe { copy.write(action) };
        frame.args[1] = copy as usize;
    }
    timed::pre_any(frame, entry)
}

pub(crate) extern "C" fn post_sigaction(result: usize, frame: &mut Frame) -> usize {
    if result as i32 != 0 {
        undo_substitution(frame);
    } else if frame.args[2] != 0 {
        // SAFETY: the real function has just filled it in.
        let old = unsafe { &mut *(frame.args[2] as *mut sigaction) };
        old.sa_sigaction = as_the_program_knows_it(old.sa_sigaction, frame);
        if timer::is_in_use() {
            *first_signals(old) &= !timer::SIGNAL_BIT;
        }
    }
    timed::post_result(result, frame)
}
