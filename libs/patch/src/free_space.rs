//! Where in a process trampolines can go without getting in its way.

use crate::trampolines::REACH;
use nix::unistd::{SysconfVar, sysconf};
use std::ops::Range;
use std::sync::LazyLock;

/// Kept clear above the heap's start and below the stack, for them to grow into.
const GROWTH_BYTES: u64 = 256 << 20;
/// Above the least address that systems allow.
const LOWEST: u64 = 1 << 17;

static PAGE: LazyLock<u64> =
    LazyLock::new(|| sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64);

/// The whole pages around some addresses.
pub fn pages(addresses: &Range<u64>) -> Range<u64> {
    addresses.start / *PAGE * *PAGE..addresses.end.checked_next_multiple_of(*PAGE).unwrap_or(u64::MAX)
}

/// What is known to be in use in a process.
#[derive(Default)]
pub struct Occupied(Vec<Range<u64>>);

impl Occupied {
    pub fn add(&mut self, addresses: &Range<u64>) {
        self.0.push(pages(addresses));
    }

    pub fn add_stack(&mut self, addresses: &Range<u64>) {
        self.add(&(addresses.start.saturating_sub(GROWTH_BYTES)..addresses.end));
    }

    pub fn add_heap(&mut self, start: u64) {
        self.add(&(start..start.saturating_add(GROWTH_BYTES)));
    }

    /// Something of unknown size is at each of these, so each further attempt keeps further away.
    pub(crate) fn add_failed_attempts(&mut self, addresses: &[u64]) {
        for (attempt, address) in addresses.iter().enumerate() {
            self.add(&(address.saturating_sub(*PAGE << (4 * attempt))..address.saturating_add(*PAGE)));
        }
    }

    pub(crate) fn is_free(&self, addresses: &Range<u64>) -> bool {
        let wanted = pages(addresses);
        wanted.start >= LOWEST
            && self.0.iter().all(|used| used.end <= wanted.start || wanted.end <= used.start)
    }

    /// Below the module if that will do, since a program's heap is above it.
    pub(crate) fn area_near(&self, module: &Range<u64>, bytes: usize) -> Option<Range<u64>> {
        let bytes = pages(&(0..bytes as u64)).end;
        let starts = self.0.iter().flat_map(|used| [used.start.checked_sub(bytes), Some(used.end)]).flatten();
        let areas = starts.filter_map(|start| Some(start..start.checked_add(bytes)?));
        let near = areas.filter(|area| area.end.max(module.end) - area.start.min(module.start) < REACH);
        near.filter(|area| self.is_free(area))
            .min_by_key(|area| (area.start > module.start, area.start.abs_diff(module.start)))
    }
}
