//! A free mutex costs less than a clock read, so such calls are counted and not timed.
//!
//! Each gate runs before any frame is built. It returns the call's result, or [`TIME_IT`] to send the
//! call down the ordinary path. Neither of the functions that it calls can block, throw or be cancelled.

use crate::entry::Entry;
use crate::{arch, loader, thread};
use core::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};

const TIME_IT: i32 = -1;

/// The start of glibc's `pthread_mutex_t`, which static initialisers have frozen.
#[repr(C)]
pub struct Mutex {
    /// 0 free, 1 held, 2 held and perhaps waited for.
    state: AtomicI32,
    bookkeeping: [AtomicI32; 3],
    kind: AtomicI32,
}

/// Robust and priority mutexes use `state` otherwise, and trying a broken robust one can hang.
const SPECIAL_KINDS: i32 = 0x70;

type MutexFunction = extern "C" fn(&Mutex) -> i32;

/// glibc's `pthread_mutex_trylock`; 0 before the first use; [`NO_SHORTCUT`] if somebody else, such as a
/// sanitizer, interposes locks and must see each one.
static TRYLOCK: AtomicUsize = AtomicUsize::new(0);
const NO_SHORTCUT: usize = 1;

#[cold]
#[inline(never)]
fn find_trylock() -> i32 {
    let glibc_own = |name| loader::next_definition(name, b"").filter(|(_, object)| object.is_glibc());
    let trylock = glibc_own(b"pthread_mutex_lock").and(glibc_own(b"pthread_mutex_trylock"));
    TRYLOCK.store(trylock.map_or(NO_SHORTCUT, |(address, _)| address), Relaxed);
    TIME_IT
}

pub extern "C" fn lock_gate(mutex: &Mutex, entry: &Entry) -> i32 {
    let Some(counter) = thread::current().counter_of(entry.function) else { return TIME_IT };
    let trylock = match TRYLOCK.load(Relaxed) {
        0 => return find_trylock(),
        NO_SHORTCUT => return TIME_IT,
        // SAFETY: the address of `pthread_mutex_trylock`.
        address => unsafe { core::mem::transmute::<usize, MutexFunction>(address) },
    };
    if mutex.kind.load(Relaxed) & SPECIAL_KINDS != 0 || trylock(mutex) != 0 {
        return TIME_IT;
    }
    arch::increment(counter);
    0
}

pub extern "C" fn unlock_gate(mutex: &Mutex, entry: &Entry) -> i32 {
    let Some(counter) = thread::current().counter_of(entry.function) else { return TIME_IT };
    let Some(real) = entry.known_real() else { return TIME_IT };
    if mutex.kind.load(Relaxed) & SPECIAL_KINDS != 0 || mutex.state.load(Relaxed) != 1 {
        return TIME_IT;
    }
    arch::increment(counter);
    // SAFETY: the address of `pthread_mutex_unlock`, whose result is never negative.
    unsafe { core::mem::transmute::<usize, MutexFunction>(real)(mutex) }
}
