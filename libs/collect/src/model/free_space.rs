//! Where in a process trampolines can go without getting in its way.

use super::thread::Process;
use crate::memory::PAGE;
use crate::procfs;
use jtrace_symbols::patch::REACH;
use std::ops::Range;

/// Kept clear above the heap's start and below the stack, for them to grow into.
const GROWTH_BYTES: u64 = 256 << 20;
/// Above the least address that systems allow.
const LOWEST: u64 = 1 << 17;

/// The whole pages around some addresses.
pub fn pages(addresses: &Range<u64>) -> Range<u64> {
    addresses.start / *PAGE * *PAGE..addresses.end.checked_next_multiple_of(*PAGE).unwrap_or(u64::MAX)
}

/// What is in use.
pub struct FreeSpace(Vec<Range<u64>>);

impl FreeSpace {
    /// Without `/proc` this knows only the modules, and the addresses that have been tried in vain.
    pub fn of(process: &Process, tried: &[u64]) -> Self {
        let (mut used, pid) =
            (Vec::from_iter(process.space.extents().map(|extent| pages(&extent))), process.task.1);
        used.extend(tried.iter().zip(0..).map(|(at, attempt)| {
            pages(&(at.saturating_sub(*PAGE << (4 * attempt))..at.saturating_add(*PAGE)))
        }));
        for mapping in procfs::mappings(pid).into_iter().filter(|_| process.is_visible) {
            let below = if mapping.path.as_os_str() == "[stack]" { GROWTH_BYTES } else { 0 };
            used.push(mapping.addresses.start.saturating_sub(below)..mapping.addresses.end);
        }
        used.extend(
            procfs::heap_start(pid)
                .filter(|_| process.is_visible)
                .map(|start| pages(&(start..start + GROWTH_BYTES))),
        );
        Self(used)
    }

    pub fn is_free(&self, addresses: &Range<u64>, also_used: &Range<u64>) -> bool {
        let wanted = pages(addresses);
        wanted.start >= LOWEST
            && self
                .0
                .iter()
                .chain([also_used])
                .all(|used| used.end <= wanted.start || wanted.end <= used.start)
    }

    /// Below the module if that will do, since a program's heap is above it.
    pub fn area_near(&self, module: &Range<u64>, bytes: usize) -> Option<Range<u64>> {
        let bytes = pages(&(0..bytes as u64)).end;
        let starts = self.0.iter().flat_map(|used| [used.start.checked_sub(bytes), Some(used.end)]).flatten();
        let areas = starts.filter_map(|start| Some(start..start.checked_add(bytes)?));
        let near = areas.filter(|area| area.end.max(module.end) - area.start.min(module.start) < REACH);
        near.filter(|area| self.is_free(area, &(0..0)))
            .min_by_key(|area| (area.start > module.start, area.start.abs_diff(module.start)))
    }
}
