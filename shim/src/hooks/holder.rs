//! A lock's holder gives its stack when it lets go, if the lock's own words show that somebody waits.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::thread;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// # Safety
/// The call's subject must be a lock that has a word at this index.
pub unsafe fn lock_word(frame: &Frame, entry: &Entry, index: usize) -> u32 {
    let words = frame.arg(entry.position) as *const AtomicU32;
    // SAFETY: the caller's promise.
    unsafe { &*words.add(index) }.load(Relaxed)
}

pub extern "C" fn pre_mutex(frame: &mut Frame, entry: &Entry) -> usize {
    /// The word of an ordinary mutex that somebody waits for.
    const CONTENDED: u32 = 2;
    /// This bit says the same in a robust or priority-inheriting mutex, whose word otherwise holds the owner.
    const WAITERS: u32 = 1 << 31;
    // SAFETY: the real function is about to read the same mutex.
    if matches!(unsafe { lock_word(frame, entry, 0) }, CONTENDED | WAITERS..) {
        thread::current().take_holder_stack(frame);
    }
    timed::pre_argument(frame, entry)
}
