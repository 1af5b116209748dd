//! The interpreter signals one condition as it takes the GIL and another as it lets go, which a framework may do every
//! few microseconds. A thread counts such a flood instead of timing it, for as long as nobody waits for the GIL.
//!
//! The collector then takes the thread to hold the GIL throughout. That would be wrong for a long call or a long
//! computation without the GIL. Either makes the thread give a stack, so each stack ends the counting.

use crate::session::Session;
use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A thread judges its pace after so many timed signals.
const TIMED_SIGNALS: u32 = 32;

/// How many waits for the GIL have begun. The GIL's own mutex orders a wait with the signal that ends it.
static WAITS: AtomicU32 = AtomicU32::new(0);

pub fn note_wait() {
    WAITS.fetch_add(1, Relaxed);
}

#[repr(C)]
pub struct GilSignals {
    is_counting: Cell<bool>,
    waits_seen: Cell<u32>,
    timed_signals: Cell<u32>,
    timed_since: Cell<u64>,
}

impl GilSignals {
    pub fn time_again(&self) {
        self.is_counting.set(false);
        self.timed_signals.set(0);
    }

    /// Call it for each of the GIL's signals.
    pub fn may_count(&self, session: &Session, is_release: bool) -> bool {
        let waits = WAITS.load(Relaxed);
        if self.waits_seen.replace(waits) != waits {
            self.time_again();
        }
        if self.is_counting.get() {
            return true;
        }
        let earlier_signals = self.timed_signals.get();
        self.timed_signals.set(earlier_signals.saturating_add(1));
        if earlier_signals == 0 {
            self.timed_since.set(session.now());
        }
        // The last signal to be timed must be one that takes the GIL.
        if earlier_signals >= TIMED_SIGNALS && !is_release {
            let ticks = session.now().wrapping_sub(self.timed_since.get());
            let flood_ticks =
                session.control.flood_interval.load(Relaxed).saturating_mul(earlier_signals.into());
            self.is_counting.set(ticks < flood_ticks);
            self.timed_signals.set(0);
        }
        false
    }
}
