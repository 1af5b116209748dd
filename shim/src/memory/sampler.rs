//! Decides which of a thread's allocations are sampled. `jtrace_protocol::memory` has the statistics.

use super::sampled_blocks;
use crate::session::Session;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use jtrace_protocol::memory::{LEAST_MEAN_GAP, MOST_DOUBLINGS, gap, least_certain_bytes};

/// The mean gap doubles for each so many samples that are live, or that the thread is ahead of its allowance.
const SAMPLES_PER_DOUBLING: u64 = 4096;
/// A stack counts as one more sample for each so many bytes.
const STACK_BYTES_PER_SAMPLE: usize = 8 << 10;

/// It starts as zeros, so a thread's first allocation is stopped and draws its first gap.
#[repr(C)]
pub(crate) struct Sampler {
    /// The stubs take each size from this, unless that would leave nothing.
    pub bytes_left: Cell<u64>,
    /// The rest of the gap. It is kept from the stubs, so that they stop every block that is certain to be sampled.
    bytes_in_reserve: Cell<u64>,
    /// The mean that the current gap was drawn with.
    mean_gap: Cell<u64>,
    random_state: Cell<u64>,
    /// A leaky bucket: the time until which samples have been paid for.
    paid_until: Cell<u64>,
}

impl Sampler {
    /// If the block is to be sampled, returns the mean gap that gave it its chance.
    pub fn spend(&self, bytes: u64, session: &Session) -> Option<u64> {
        if self.mean_gap.get() == 0 {
            self.draw_gap(session);
        }
        let mean_gap = self.mean_gap.get();
        let gap_left = self.gap_left();
        if bytes < gap_left && bytes < least_certain_bytes(mean_gap) {
            self.set_gap_left(gap_left - bytes);
            return None;
        }
        self.draw_gap(session);
        Some(mean_gap)
    }

    pub fn gap_left(&self) -> u64 {
        self.bytes_left.get().wrapping_add(self.bytes_in_reserve.get())
    }

    fn set_gap_left(&self, bytes: u64) {
        let for_stubs = bytes.min(least_certain_bytes(self.mean_gap.get()));
        self.bytes_left.set(for_stubs);
        self.bytes_in_reserve.set(bytes - for_stubs);
    }

    pub fn pay_for_stack(&self, stack_bytes: usize, session: &Session) {
        let interval = session.control.memory_interval.load(Relaxed);
        let now = session.now();
        let price = interval * (1 + stack_bytes / STACK_BYTES_PER_SAMPLE) as u64;
        let most_owed = interval * SAMPLES_PER_DOUBLING * (MOST_DOUBLINGS + 1);
        self.paid_until.set((self.paid_until.get().max(now) + price).min(now + most_owed));
    }

    fn draw_gap(&self, session: &Session) {
        let interval = session.control.memory_interval.load(Relaxed);
        let now = session.now();
        let owed = self.paid_until.get().saturating_sub(now).checked_div(interval).unwrap_or(0);
        let doublings = owed.max(sampled_blocks::count()) / SAMPLES_PER_DOUBLING;
        self.mean_gap.set(LEAST_MEAN_GAP << doublings.min(MOST_DOUBLINGS));
        self.set_gap_left(gap(self.mean_gap.get(), self.random(now)));
    }

    /// The time is stirred in, so that threads, forked children and runs all differ.
    fn random(&self, now: u64) -> u32 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let stir = |word: u64| (word ^ word >> 32).wrapping_mul(ODD);
        let state = stir(stir(stir(self.random_state.get().wrapping_add(now))));
        self.random_state.set(state);
        (state >> 32) as u32
    }
}
