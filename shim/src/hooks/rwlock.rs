//! Calls on read-write locks are timed, since only they tell who holds one. But some libraries take millions a second.
//!
//! So a thread that makes them in a flood only counts those that meet no other thread, for a while. The stubs tell
//! that from the lock's own words. They do not try the lock, since that can hang before glibc 2.30.

use super::{holder, timed};
use crate::entry::Entry;
use crate::frame::Frame;
use crate::thread::{self, Thread};
use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use jtrace_table::{FUNCTIONS, Hook};

pub const READ: usize = 2;
pub const WRITE: usize = 3;
pub const UNLOCK: usize = 4;
const _: () = assert!(matches!(
    (FUNCTIONS[READ].hook, FUNCTIONS[WRITE].hook, FUNCTIONS[UNLOCK].hook),
    (Hook::ReadLock, Hook::WriteLock, Hook::RwlockUnlock)
));

/// In the first word of glibc's `pthread_rwlock_t`: a writer has the lock or wants it, and the unit of its readers.
pub const HAS_WRITER: u32 = 2;
pub const ONE_READER: u32 = 8;
/// Where another word says that further writers wait.
pub const WRITERS_OFFSET: usize = 12;
pub const WRITERS_WAIT: u32 = 2;

/// A thread judges its pace after so many timed unlocks.
const TIMED_UNLOCKS: u32 = 32;
/// How many unlocks are counted before the thread looks at its pace again.
const COUNTED_UNLOCKS: u64 = 8192;
const MOST_HOLDS: usize = 4;

#[repr(C)]
pub(crate) struct Rwlocks {
    /// The stubs count calls while the thread's count of unlocks is below this.
    pub counts_until: Cell<u64>,
    /// The locks that the collector takes the thread to hold. Their unlocks must be timed too, or it would go on doing so.
    timed_holds: [Cell<usize>; MOST_HOLDS],
    /// Those that did not fit there.
    further_holds: Cell<u32>,
    timed_unlocks: Cell<u32>,
    timed_since: Cell<u64>,
}

impl Rwlocks {
    fn replace_hold(&self, old: usize, new: usize) -> bool {
        let Some(hold) = self.timed_holds.iter().find(|hold| hold.get() == old) else { return false };
        hold.set(new);
        true
    }

    fn holds_none(&self) -> bool {
        self.further_holds.get() == 0 && self.timed_holds.iter().all(|hold| hold.get() == 0)
    }
}

pub extern "C" fn post_lock(result: usize, frame: &mut Frame) -> usize {
    let rwlocks = &thread::current().rwlocks;
    if frame.token != 0 && result as i32 == 0 {
        rwlocks.counts_until.set(0);
        if !rwlocks.replace_hold(0, frame.args[0]) {
            rwlocks.further_holds.set(rwlocks.further_holds.get().saturating_add(1));
        }
    }
    timed::post_result(result, frame)
}

pub extern "C" fn pre_unlock(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    // SAFETY: the real function is about to read the same lock, which has both words.
    let word = |index| unsafe { holder::lock_word(frame, entry, index) };
    let state = word(0);
    let writers = word(WRITERS_OFFSET / size_of::<AtomicU32>());
    let has_writer_and_readers = state & HAS_WRITER != 0 && state >= ONE_READER;
    if has_writer_and_readers || writers & WRITERS_WAIT != 0 {
        thread.take_holder_stack(frame);
    }
    let rwlocks = &thread.rwlocks;
    if !rwlocks.replace_hold(frame.args[0], 0) {
        rwlocks.further_holds.set(rwlocks.further_holds.get().saturating_sub(1));
    }
    let real = timed::pre_argument(frame, entry);
    if frame.token != 0 {
        count_if_in_flood(thread, frame.start);
    }
    real
}

fn count_if_in_flood(thread: &Thread, now: u64) {
    let rwlocks = &thread.rwlocks;
    rwlocks.timed_unlocks.set(rwlocks.timed_unlocks.get().saturating_add(1));
    if rwlocks.timed_unlocks.get() < TIMED_UNLOCKS || !rwlocks.holds_none() {
        return;
    }
    let ticks = now.wrapping_sub(rwlocks.timed_since.replace(now));
    let unlocks = u64::from(rwlocks.timed_unlocks.take());
    if let Some((session, count)) = thread.session().zip(thread.counter_of(UNLOCK as u16))
        && ticks < session.control.flood_interval.load(Relaxed).saturating_mul(unlocks)
    {
        rwlocks.counts_until.set(count.load(Relaxed).saturating_add(COUNTED_UNLOCKS));
    }
}
