//! Adds up NVTX ranges and GPU work.

use crate::Definitions;
use crate::profile::Tally;
use crate::timing::Timing;
use jtrace_trace::{Call, Calls, Domain, GpuKind, GpuWork, Range, RangeName};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Work arrives nearly in order, so older stretches of a device's time need only their sum kept.
const STRETCHES_KEPT: usize = 1 << 15;
const PAGEABLE: u32 = 1;

#[derive(Default)]
pub struct RangeSum {
    pub timing: Timing,
    pub cpu_ns: u64,
    pub wait_ns: u64,
    pub gpu_ns: u64,
}

#[derive(Default)]
pub struct WorkSum {
    pub timing: Timing,
    /// Of bytes, not of time.
    pub sizes: Timing,
    pub short_name: u32,
    /// Time by the stack that launched it, and by the innermost range's name.
    pub callers: Tally<u32>,
    pub ranges: Tally<u32>,
}

/// When one device was busy.
#[derive(Default)]
pub struct Busy {
    stretches: BTreeMap<u64, u64>,
    older_ns: u64,
    pub span: Option<std::ops::Range<u64>>,
}

impl Busy {
    pub fn add_earlier(&mut self, start: u64, end: u64, busy_ns: u64) {
        self.span = Some(
            self.span.take().map_or(start..end.max(start), |span| span.start.min(start)..span.end.max(end)),
        );
        self.older_ns = self.older_ns.saturating_add(busy_ns);
    }

    fn add(&mut self, mut start: u64, mut end: u64) {
        self.add_earlier(start, end, 0);
        while let Some((&from, &to)) =
            self.stretches.range(..=end).next_back().filter(|(_, to)| **to >= start)
        {
            self.stretches.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.stretches.insert(start, end);
        if self.stretches.len() > STRETCHES_KEPT {
            self.older_ns =
                self.older_ns.saturating_add(self.stretches.pop_first().map_or(0, |(from, to)| to - from));
        }
    }

    pub fn total_ns(&self) -> u64 {
        self.stretches.iter().fold(self.older_ns, |sum, (from, to)| sum.saturating_add(to - from))
    }
}

#[derive(Default)]
pub struct Gpu {
    pub ranges: FxHashMap<RangeName, RangeSum>,
    /// By kind and full name.
    pub work: BTreeMap<(GpuKind, u32), WorkSum>,
    pub devices: BTreeMap<u32, Busy>,
    /// By stack: the copies from or to pageable memory, their bytes and their time.
    pub pageable: BTreeMap<u32, [u64; 3]>,
    pub trace: Option<Vec<GpuWork>>,
    pub api_trace: Option<Vec<(u32, Call)>>,
}

impl Gpu {
    pub fn add_range(&mut self, range: &Range) {
        let sum = self
            .ranges
            .entry(RangeName { domain: range.domain, name: range.name, style: range.style })
            .or_default();
        sum.timing.add(&Call { duration: range.duration, unfinished: range.unfinished, ..Call::default() });
        (sum.cpu_ns, sum.wait_ns) =
            (sum.cpu_ns.saturating_add(range.cpu_ns), sum.wait_ns.saturating_add(range.wait_ns));
    }

    pub fn add_work(&mut self, work: &GpuWork) {
        let sum = self.work.entry((work.kind(), work.fullest_name())).or_default();
        sum.timing.add_duration(work.duration);
        sum.sizes.add_duration(work.bytes);
        sum.short_name = work.name;
        sum.callers.add(work.caller, work.duration);
        sum.ranges.add(work.ranges.last().map_or(0, |range| range.name), work.duration);
        for (_, name) in work
            .ranges
            .iter()
            .enumerate()
            .take(64)
            .filter(|(index, name)| !work.ranges[..*index].contains(name))
        {
            let sum = self.ranges.entry(*name).or_default();
            sum.gpu_ns = sum.gpu_ns.saturating_add(work.duration);
        }
        self.devices
            .entry(work.device)
            .or_default()
            .add(work.start, work.start.saturating_add(work.duration));
        if work.kind() == GpuKind::Copy && [work.source_kind, work.destination_kind].contains(&PAGEABLE) {
            let sums = self.pageable.entry(work.caller).or_default();
            sums.iter_mut()
                .zip([1, work.bytes, work.duration])
                .for_each(|(sum, added)| *sum = sum.saturating_add(added));
        }
        self.trace.iter_mut().for_each(|trace| trace.push(work.clone()));
    }

    pub fn add_calls(&mut self, batch: &Calls, run: &Definitions) {
        let is_cuda = |call: &&Call| {
            run.functions
                .get(&call.function)
                .is_some_and(|f| matches!(f.domain(), Domain::CudaRuntime | Domain::CudaDriver))
        };
        self.api_trace.iter_mut().for_each(|trace| {
            trace.extend(batch.calls.iter().filter(is_cuda).map(|call| (batch.thread, *call)))
        });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn overlapping_work_is_busy_time_once() {
        let mut busy = super::Busy::default();
        [(50, 60), (10, 20), (15, 30), (25, 55), (100, 101)]
            .into_iter()
            .for_each(|(start, end)| busy.add(start, end));
        assert_eq!((busy.total_ns(), busy.span), (51, Some(10..101)));
    }
}
