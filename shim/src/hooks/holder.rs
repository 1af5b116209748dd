//! A lock's holder gives its stack when it lets go, if the lock's own words show that somebody waits.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::thread;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub fn lock_word(frame: &Frame, entry: &Entry, index: usize) -> u32 {
    // SAFETY: the real function is about to read the same lock.
    unsafe { &*(frame.arg(entry.position) as *const AtomicU32).add(index) }.load(Relaxed)
}

pub extern "C" fn pre_mutex(frame: &mut Frame, entry: &Entry) -> usize {
    /// In a robust or priority-inheriting mutex, whose word otherwise holds the owner.
    const WAITERS: u32 = 1 << 31;
    if matches!(lock_word(frame, entry, 0), 2 | WAITERS..) {
        thread::current().take_holder_stack(frame);
    }
    timed::pre_argument(frame, entry)
}
