//! Calls that wake another thread, or wait for one to do so.
//!
//! A wake is too short to be given a stack by its duration, and its call site is often inside the language's library.
//! So it gives one whenever its site and object are new to the thread.

use super::{holder, timed};
use crate::entry::Entry;
use crate::frame::Frame;
use crate::python;
use crate::thread::{self, Thread};
use core::cell::Cell;
use jtrace_protocol::message::{AwaitsCondition, UsesFutex};
use jtrace_table::Timeout;

const REMEMBERED: usize = 16;
/// The pause between two stacks grows by an interval for every so many that were taken, up to [`MOST_INTERVALS`].
const STACKS_PER_INTERVAL: u32 = 8;
const MOST_INTERVALS: u32 = 100;

#[repr(C)]
pub(crate) struct KnownWakes {
    hashes: [Cell<u16>; REMEMBERED],
    stacks_taken: Cell<u32>,
}

#[inline(always)]
fn give_stack_if_new(thread: &Thread, frame: &Frame, function: u16, object: usize) {
    let hash = ((frame.return_address ^ object.rotate_left(20)) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let known = &thread.wakes.hashes[(hash >> 60) as usize % REMEMBERED];
    let short_hash = (hash >> 44) as u16 | 1;
    if known.get() == short_hash {
        return;
    }
    let taken = thread.wakes.stacks_taken.get();
    let pause_intervals = (taken / STACKS_PER_INTERVAL).min(MOST_INTERVALS);
    if thread.take_waker_stack(frame, function, pause_intervals.into()) {
        known.set(short_hash);
        thread.wakes.stacks_taken.set(taken.saturating_add(1));
    }
}

pub extern "C" fn pre_wake(frame: &mut Frame, entry: &Entry) -> usize {
    give_stack_if_new(thread::current(), frame, entry.function, frame.args[0]);
    timed::pre_argument(frame, entry)
}

pub extern "C" fn pre_signal(frame: &mut Frame, entry: &Entry) -> usize {
    if thread::current().python.is_read() {
        pre_signal_in_python(frame, entry)
    } else {
        pre_wake(frame, entry)
    }
}

#[inline(never)]
extern "C" fn pre_signal_in_python(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    if !thread.may_count_signal(frame.args[0]) {
        return pre_wake(frame, entry);
    }
    thread.count(entry.function);
    frame.token = 0;
    entry.real()
}

pub extern "C" fn pre_condition_wait(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    if thread.will_record(entry.function) {
        let has_deadline = !matches!(entry.timeout, Timeout::Nothing);
        python::notice_wait(thread, frame.args[0], has_deadline);
        thread.send(AwaitsCondition { address: frame.args[0] as u64 });
    }
    holder::pre_mutex(frame, entry)
}

/// For `syscall(SYS_futex, address, operation, value)`.
pub fn before_futex(frame: &Frame, function: u16) {
    let thread = thread::current();
    if !thread.will_record(function) {
        return;
    }
    let operation = frame.args[2] as i32 & libc::FUTEX_CMD_MASK;
    if matches!(operation, libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET) {
        give_stack_if_new(thread, frame, function, frame.args[1]);
    }
    thread.send(UsesFutex { operation: operation as u32, value: frame.args[3] as u32 });
}
