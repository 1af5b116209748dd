//! Gets a thread its slot, attaching as few arenas as possible.

use crate::session::Session;
use crate::sys;
use core::sync::atomic::{AtomicPtr, Ordering::*};
use jtrace_protocol::layout::{Arena, FREE, MAX_ARENAS, Owner, SLOTS_PER_ARENA, Slot};

/// A forked child inherits both this table and the attachments.
#[unsafe(link_section = ".bss.large")]
static ATTACHED: [AtomicPtr<Arena>; MAX_ARENAS] = [const { AtomicPtr::new(core::ptr::null_mut()) }; _];

enum Attempt {
    Claimed(&'static Slot),
    AllTaken,
    /// Address space or permission ran out, so more arenas would not help.
    CannotAttach,
}

/// Whether one of our segments starts there.
pub fn is_attached_at(address: usize) -> bool {
    crate::session::current().is_some_and(|session| &raw const *session.control as usize == address)
        || ATTACHED.iter().any(|arena| arena.load(Relaxed) as usize == address)
}

pub fn claim(session: &Session, owner: Owner) -> Option<&'static Slot> {
    // `None` waits on, and `Some(None)` gives up.
    let settled = || match attempt(session, owner) {
        Attempt::Claimed(slot) => Some(Some(slot)),
        Attempt::CannotAttach => Some(None),
        Attempt::AllTaken => {
            let exhausted = session.control.out_of_arenas.load(Relaxed) != 0;
            session.control.slots_wanted.fetch_add(1, Relaxed);
            exhausted.then_some(None)
        }
    };
    session.wait_for(&session.control.slots_offered, settled)?
}

fn attempt(session: &Session, owner: Owner) -> Attempt {
    let control = session.control;
    let count = control.arena_count.load(Acquire) as usize;
    let first = control.first_free_arena.load(Relaxed) as usize;
    for attach_more in [false, true] {
        let arenas = ATTACHED.iter().zip(&control.arenas).zip(control.owners.chunks(SLOTS_PER_ARENA));
        for ((attached, segment), owners) in arenas.take(count).skip(first) {
            if owners.iter().all(|owner| owner.load(Relaxed) != FREE) {
                continue;
            }
            if attach_more && attached.load(Acquire).is_null() {
                // SAFETY: an arena is all atomics.
                let Some(arena) = (unsafe { sys::attach::<Arena>(segment.load(Relaxed)) }) else {
                    return Attempt::CannotAttach;
                };
                let arena = (&raw const *arena).cast_mut();
                if attached.compare_exchange(core::ptr::null_mut(), arena, Release, Relaxed).is_err() {
                    // SAFETY: nobody has seen this second attachment.
                    unsafe { sys::raw(libc::SYS_shmdt, [arena as usize]) };
                }
            }
            // SAFETY: an arena in the table is never detached.
            let Some(arena) = (unsafe { attached.load(Acquire).as_ref() }) else { continue };
            for (slot, place) in arena.slots.iter().zip(owners) {
                if place.compare_exchange(FREE, owner.pack(), Acquire, Relaxed).is_ok() {
                    return Attempt::Claimed(slot);
                }
            }
        }
    }
    Attempt::AllTaken
}
