//! Chosen functions, at run time: what the stubs in `arch/*/functions.s` leave to Rust.
//!
//! A patched function jumps to a trampoline and on to the enter stub. That records the call, and has the
//! function return through the thunk of its call site, whose entry in [`SITES`] is the real return address.
//! There is no shadow stack: one unwind entry tells unwinders where to find that address, so exceptions,
//! coroutines and debuggers need no help, and no return is mispredicted. The collector pairs calls and returns
//! by stack pointer.

use crate::frame::Frame;
use crate::session;
use crate::thread::{self, Thread};
use crate::{arch, modules};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use jtrace_protocol::layout::switch;
use jtrace_protocol::message::ThunkBound;
use jtrace_protocol::plan::{FUNCTION_SWITCH, THUNK_BYTES, THUNKS};
use jtrace_protocol::record::{COUNTED, Leaving, SITE_SHIFT, TAG_RETURN, TAIL_CALL, header};

/// An open hash table of return addresses, which the enter stub searches from `address / 4`.
#[unsafe(link_section = ".bss.large")]
pub(crate) static SITES: [AtomicUsize; THUNKS] = [const { AtomicUsize::new(0) }; _];
static SITES_USED: AtomicUsize = AtomicUsize::new(0);
/// Searches end at a free entry, so there must always be some.
const MAX_SITES: usize = THUNKS / 4 * 3;
/// Marks an entry that a thread has taken, and has not yet filled.
const CLAIMED: usize = 1;

pub(crate) static COUNT_ONLY: AtomicBool = AtomicBool::new(false);
/// Whether any function of this process has been patched.
pub(crate) static IN_USE: AtomicBool = AtomicBool::new(false);

fn thunk_index(address: usize) -> Option<usize> {
    Some(address.wrapping_sub(arch::thunks()) / THUNK_BYTES).filter(|index| *index < THUNKS)
}

fn site_of(thread: &Thread, return_address: usize) -> Option<usize> {
    for index in (0..THUNKS).map(|step| (return_address / 4 + step) % THUNKS) {
        match SITES[index].load(Relaxed) {
            known if known == return_address => return Some(index),
            0 => {}
            _ => continue,
        }
        // Generated code may look for its own return addresses.
        let may_add = SITES_USED.load(Relaxed) < MAX_SITES
            && !COUNT_ONLY.load(Relaxed)
            && modules::is_in_known_code(return_address);
        if !may_add {
            return None;
        }
        if SITES[index].compare_exchange(0, CLAIMED, Relaxed, Relaxed).is_ok() {
            SITES_USED.fetch_add(1, Relaxed);
            // The collector must hear of the site before any other thread can use it.
            thread.send(ThunkBound { thunk: index as u16, return_address: return_address as u64 });
            SITES[index].store(return_address, Release);
            return Some(index);
        }
    }
    None
}

/// Returns the thunk to call the function through, or 0 to jump to it.
pub(crate) extern "C" fn enter_slowly(header: u64, sp: usize, return_address: usize) -> usize {
    let thread = thread::current();
    let is_on = thread.prepared_switch(FUNCTION_SWITCH) != switch::OFF;
    let Some(session) = session::current().filter(|_| is_on) else { return 0 };
    // After a tail call from another chosen function, the return address is a thunk already.
    let outer_site = thunk_index(return_address);
    let is_tail_call = outer_site.is_some();
    let site = outer_site.or_else(|| thread.slot.get().and_then(|_| site_of(thread, return_address)));
    let header = header | site.map_or(COUNTED, |site| (site as u64) << SITE_SHIFT);
    let sp = sp as u64 | if is_tail_call { TAIL_CALL } else { 0 };
    let is_recorded = thread.record(session, &|| [header, session.now(), sp]) != 0;
    match site {
        Some(site) if is_recorded && !is_tail_call => arch::thunks() + site * THUNK_BYTES,
        _ => 0,
    }
}

pub(crate) extern "C" fn leave_slowly(sp: usize, counter: u64) {
    let is_on_counter = session::current()
        .is_some_and(|session| session.control.clock.load(Relaxed) == switch::COUNTER.into());
    leave(Leaving::Returned, sp, is_on_counter.then_some(counter));
}

fn leave(how: Leaving, sp: usize, time: Option<u64>) {
    let thread = thread::current();
    if let Some(session) = thread.unmuted_session().filter(|_| thread.slot.get().is_some()) {
        let time = time.unwrap_or_else(|| session.now());
        thread.record(session, &|| [header(TAG_RETURN, how as u16, 0), time, sp as u64]);
    }
}

/// Unwinders call it for each thunk that an exception or a cancellation passes.
pub(crate) extern "C" fn personality(_version: i32, actions: i32) -> i32 {
    note_unwinding(Leaving::Unwound, actions)
}

/// The same for the stub of each call to libc.
pub(crate) extern "C" fn call_personality(_version: i32, actions: i32) -> i32 {
    note_unwinding(Leaving::CallUnwound, actions)
}

fn note_unwinding(how: Leaving, actions: i32) -> i32 {
    const CLEANUP_PHASE: i32 = 2;
    const CONTINUE_UNWIND: i32 = 8;
    if actions & CLEANUP_PHASE != 0 {
        leave(how, 0, None);
    }
    CONTINUE_UNWIND
}

/// # Safety
/// `buffer` must be a `jmp_buf` that has been set.
pub(crate) unsafe fn note_long_jump(buffer: *const usize) {
    // SAFETY: the caller's promise.
    leave(Leaving::Jumped, unsafe { arch::long_jump_sp(buffer) }, None);
}

/// For a function that looks at its caller's address: if a chosen function reached it by a tail call, that
/// one ends here, and the real address is put back.
pub(crate) fn restore_caller(frame: &mut Frame) {
    if let Some(site) = thunk_index(frame.return_address) {
        leave(Leaving::Returned, frame.stack_arguments() as usize, None);
        frame.return_address = SITES[site].load(Relaxed);
    }
}
