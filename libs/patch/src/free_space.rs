//! Where in a process trampolines can go without getting in its way.

use crate::trampolines::REACH;
use jtrace_symbols::Binary;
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

    /// Below the code if that will do, since a program's heap is above it.
    pub(crate) fn area_near(&self, code: &Range<u64>, bytes: usize) -> Option<Range<u64>> {
        let bytes = pages(&(0..bytes as u64)).end;
        let starts = self.0.iter().flat_map(|used| [used.start.checked_sub(bytes), Some(used.end)]).flatten();
        let areas = starts.filter_map(|start| Some(start..start.checked_add(bytes)?));
        areas
            .filter(|area| is_within_reach(area, code) && self.is_free(area))
            .min_by_key(|area| (area.start > code.start, area.start.abs_diff(code.start)))
    }
}

fn is_within_reach(area: &Range<u64>, code: &Range<u64>) -> bool {
    area.end.max(code.end) - area.start.min(code.start) < REACH
}

/// The largest of a library's own gaps, for when its neighbours leave no room. On AArch64 it has about 60 KB.
pub fn area_inside(binary: &Binary, bias: u64, code: &Range<u64>) -> Option<Range<u64>> {
    let whole_pages = |gap: Range<u64>| {
        let around = |address: u64| pages(&(address.wrapping_add(bias)..address.wrapping_add(bias)));
        around(gap.start).end..around(gap.end).start
    };
    let usable =
        binary.gaps().map(whole_pages).filter(|area| !area.is_empty() && is_within_reach(area, code));
    usable.max_by_key(|area| area.end - area.start)
}
