//! A free mutex costs less than a clock read, so such calls are counted and not timed.
//!
//! The `lock` stub tries the mutex, and the `unlock` stub looks at its first word, which is 1 while it is held
//! and nobody waits. All other calls take the ordinary path. This file has what those stubs go by.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::loader;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use jtrace_table::{FUNCTIONS, Hook};

pub const LOCK: usize = 0;
pub const UNLOCK: usize = 1;
const _: () =
    assert!(matches!((FUNCTIONS[LOCK].hook, FUNCTIONS[UNLOCK].hook), (Hook::MutexLock, Hook::MutexUnlock)));

/// Where glibc's `pthread_mutex_t` has its kind. Static initialisers keep that from ever moving.
pub const KIND_OFFSET: usize = 16;
/// Robust and priority mutexes use the first word otherwise, and trying a broken robust one can hang.
pub const SPECIAL_KINDS: u8 = 0x70;

/// glibc's `pthread_mutex_trylock`. It stays 0 if somebody else, such as a sanitizer, interposes locks and
/// must see each one.
pub static TRYLOCK: AtomicUsize = AtomicUsize::new(0);

pub extern "C" fn pre_lock(frame: &mut Frame, entry: &Entry) -> usize {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if !HAS_LOOKED.load(Relaxed) {
        HAS_LOOKED.store(true, Relaxed);
        let glibc_own = |name| loader::next_definition(name, b"").filter(|(_, object)| object.is_glibc());
        let trylock = glibc_own(b"pthread_mutex_lock").and(glibc_own(b"pthread_mutex_trylock"));
        TRYLOCK.store(trylock.map_or(0, |(address, _)| address), Relaxed);
    }
    timed::pre_argument(frame, entry)
}
