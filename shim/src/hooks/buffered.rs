//! A stdio call that stays inside its buffer costs less than a clock read. Once a thread has made many, most
//! such calls are counted, with their bytes, and not timed.
//!
//! A thread has a few tallies in its slot. A message binds one to a call site and a stream.
//!
//! For the commonest functions, the stubs in `arch/*/buffered.s` do the counting themselves. A hook takes about a hundred
//! instructions, which keeps the processor from overlapping the program's cache misses before and after the call.

use super::stream::{self, File};
use super::{descriptors, timed};
use crate::entry::Entry;
use crate::frame::Frame;
use crate::text::bytes_at;
use crate::{arch, functions, thread};
use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use jtrace_protocol::layout::TALLIES;
use jtrace_protocol::message::TallyBound;
use jtrace_table::{Effect, Returns};

/// A thread's first calls are all timed.
const TIMED_FIRST: u32 = 10_000;
/// After this many calls one is timed, and the tally may go to another site.
const TURN: u32 = 1000;

/// Each 8 bytes of code get the next tally in turn, so the calls of one short loop get different tallies.
pub const TALLY_SHIFT: u32 = 3;

/// Raised whenever a stream may have come to stand for another file.
pub static EPOCH: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, PartialEq, Default)]
#[repr(C)]
pub struct Key {
    pub site: usize,
    pub stream: usize,
    pub epoch: u32,
}

/// What one of the slot's tallies counts.
#[repr(C)]
pub struct Binding {
    /// The stubs expect it first.
    key: Cell<Key>,
    /// The calls that are left of its turn.
    pub calls_left: Cell<u32>,
}

#[repr(C)]
pub(crate) struct Bindings {
    timed: Cell<u32>,
    pub tallies: [Binding; TALLIES],
}

impl Bindings {
    /// A thread that has been given a new slot must bind its tallies anew.
    pub fn forget(&self) {
        self.tallies.iter().for_each(|binding| binding.calls_left.set(0));
    }
}

/// Which tally a call may use.
#[inline(always)]
fn tally_of(frame: &Frame) -> usize {
    (frame.return_address >> TALLY_SHIFT) % TALLIES
}

#[inline(always)]
fn key_of(frame: &Frame, entry: &Entry) -> Key {
    let site = frame.return_address << 16 | usize::from(entry.function);
    Key { site, stream: frame.arg(entry.position), epoch: EPOCH.load(Relaxed) }
}

/// The bytes that the call will move, if it can neither wait nor fail.
#[inline(always)]
fn bytes_in_buffer<const LOCKS: bool>(frame: &Frame, entry: &Entry, file: &File) -> Option<usize> {
    let bytes = match entry.returns {
        Returns::Char => 1,
        Returns::Items(size) => frame.arg(size).checked_mul(frame.arg(size + 1))?,
        // SAFETY: the real function is about to read this string.
        _ => unsafe { bytes_at(frame.args[0] as _) }.len(),
    };
    let [start, end] = if entry.effect == Effect::Reads { file.unread } else { file.room };
    let is_free = !LOCKS || file.lock.is_none_or(|lock| lock.load(Relaxed) == 0);
    (is_free && bytes <= end.saturating_sub(start)).then_some(bytes)
}

/// Leaves the token 0 for a call that it has counted, which the stub then jumps to.
pub extern "C" fn pre<const LOCKS: bool>(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    let index = tally_of(frame);
    let key = key_of(frame, entry);
    let binding = &thread.bindings.tallies[index];
    if binding.calls_left.get() == 0 {
        return pre_binding(frame, entry);
    }
    binding.calls_left.set(binding.calls_left.get() - 1);
    if binding.key.get() == key
        && let Some(real) = entry.known_real()
        && let Some(slot) = thread.slot.get()
        && thread.is_recording(entry.function)
        // SAFETY: the program passed it as a `FILE *`, and a null one is never bound.
        && let Some(bytes) = bytes_in_buffer::<LOCKS>(frame, entry, unsafe { &*(key.stream as *const File) })
    {
        arch::add(&slot.tallies[index][0], 1);
        arch::add(&slot.tallies[index][1], bytes as u64);
        frame.token = 0;
        return real;
    }
    timed::pre_stream(frame, entry)
}

#[inline(never)]
extern "C" fn pre_binding(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    let index = tally_of(frame);
    let key = key_of(frame, entry);
    let bindings = &thread.bindings;
    bindings.timed.set(bindings.timed.get().saturating_add(1));
    // With `-f`, each call is needed for its caller's own time.
    if bindings.timed.get() > TIMED_FIRST
        && key.stream != 0
        && thread.is_recording(entry.function)
        && !functions::IN_USE.load(Relaxed)
        && let Some(slot) = thread.slot.get()
    {
        let [calls, bytes] = slot.tallies[index].each_ref().map(|count| count.load(Relaxed));
        // SAFETY: the program passed it as a `FILE *`.
        let descriptor = unsafe { stream::descriptor(key.stream) };
        let caller = frame.return_address as u64;
        thread.send(TallyBound {
            tally: index as u32,
            calls,
            bytes,
            caller,
            function: entry.function,
            descriptor,
        });
        bindings.tallies[index].key.set(key);
        bindings.tallies[index].calls_left.set(TURN);
    }
    timed::pre_stream(frame, entry)
}

pub extern "C" fn pre_redirect(frame: &mut Frame, entry: &Entry) -> usize {
    EPOCH.fetch_add(1, Relaxed);
    if entry.effect == Effect::Closes {
        descriptors::pre_close(frame, entry)
    } else {
        timed::pre_any(frame, entry)
    }
}
