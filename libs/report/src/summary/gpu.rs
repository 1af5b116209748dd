//! GPU work, added up by kernel or kind of copy, and by device.

use super::busy::Busy;
use super::shared_cap::SharedCap;
use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_OTHER_SUMS, kept_stack, kept_text};
use crate::definitions::Definitions;
use crate::small_timing::SmallTiming;
use crate::tally::{Tally, grow};
use jtrace_trace::{
    Call, Calls, CallsTotal, DeviceTotal, Domain, GpuKind, GpuWork, Share, Totals, WorkTotal,
};
use std::collections::BTreeMap;

/// CUPTI's number for that kind of memory.
const PAGEABLE: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WorkKey {
    pub kind: GpuKind,
    pub full_name: u32,
}

impl Foldable for WorkKey {
    const CAP: usize = MAX_OTHER_SUMS;

    fn folded(self) -> Self {
        Self { full_name: FOLDED, ..self }
    }
}

#[derive(Default)]
pub struct WorkSum {
    pub timing: SmallTiming,
    /// Of bytes, not of time.
    pub sizes: SmallTiming,
    pub short_name: u32,
    /// Time by the stack that launched it.
    pub callers: Tally<u32>,
    /// Time by the name of the innermost range.
    pub ranges: Tally<u32>,
}

/// The stack that asked for a copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Copier(pub u32);

impl Foldable for Copier {
    const CAP: usize = MAX_OTHER_SUMS;

    fn folded(self) -> Self {
        Self(FOLDED)
    }
}

#[derive(Clone, Copy, Default)]
pub struct CopySum {
    pub copies: u64,
    pub bytes: u64,
    pub ns: u64,
}

impl CopySum {
    pub fn merge(&mut self, other: &Self) {
        grow(&mut self.copies, other.copies);
        grow(&mut self.bytes, other.bytes);
        grow(&mut self.ns, other.ns);
    }
}

#[derive(Default)]
pub struct Gpu {
    pub work: CappedMap<WorkKey, WorkSum>,
    pub devices: BTreeMap<u32, Busy>,
    /// The copies from or to pageable memory.
    pub pageable: CappedMap<Copier, CopySum>,
    pub trace: Option<Vec<GpuWork>>,
    /// Each call with its thread.
    pub api_trace: Option<Vec<(u32, Call)>>,
    /// For the callers and the ranges of all work.
    cap: SharedCap,
}

impl Gpu {
    pub fn add_work(&mut self, work: &GpuWork) {
        let sum = self.work.sum_for(WorkKey { kind: work.kind(), full_name: kept_text(work.fullest_name()) });
        sum.timing.add_duration(work.duration);
        sum.sizes.add_duration(work.bytes);
        sum.short_name = work.name;
        if work.caller != 0 {
            self.cap.add(&mut sum.callers, kept_stack(work.caller), FOLDED, work.duration);
        }
        if let Some(range) = work.ranges.last() {
            self.cap.add(&mut sum.ranges, kept_text(range.name), FOLDED, work.duration);
        }

        self.devices
            .entry(work.device)
            .or_default()
            .add(work.start, work.start.saturating_add(work.duration));
        if work.kind() == GpuKind::Copy && [work.source_kind, work.destination_kind].contains(&PAGEABLE) {
            let copy = CopySum { copies: 1, bytes: work.bytes, ns: work.duration };
            self.pageable.sum_for(Copier(kept_stack(work.caller))).merge(&copy);
        }
        if let Some(trace) = &mut self.trace {
            trace.push(work.clone());
        }
    }

    pub fn add_calls(&mut self, batch: &Calls, run: &Definitions) {
        let Some(trace) = &mut self.api_trace else { return };
        let is_cuda = |call: &&Call| {
            run.is_in_domain(call.function, Domain::CudaRuntime)
                || run.is_in_domain(call.function, Domain::CudaDriver)
        };
        trace.extend(batch.calls.iter().filter(is_cuda).map(|call| (batch.thread, *call)));
    }

    pub fn has_folded(&self) -> bool {
        self.work.has_folded || self.pageable.has_folded || self.cap.has_folded
    }

    pub fn add_totals(&mut self, totals: &Totals) {
        if let Some(total) = &totals.work {
            let sum =
                self.work.sum_for(WorkKey { kind: total.kind(), full_name: kept_text(total.full_name) });
            sum.timing.merge(&(&total.times).into());
            sum.sizes.merge(&(&total.sizes).into());
            sum.short_name = total.name;
            for share in &total.callers {
                self.cap.add(&mut sum.callers, kept_stack(share.function), FOLDED, share.ns);
            }
            for share in &total.ranges {
                self.cap.add(&mut sum.ranges, kept_text(share.function), FOLDED, share.ns);
            }
        }
        if let Some(total) = &totals.pageable {
            let copies = CopySum { copies: total.calls, bytes: total.amount, ns: total.ns };
            self.pageable.sum_for(Copier(kept_stack(total.caller))).merge(&copies);
        }
        if let Some(total) = &totals.device {
            self.devices.entry(total.device).or_default().add_earlier(total.start, total.end, total.busy_ns);
        }
    }

    pub fn replay(&self, emit: &mut dyn FnMut(Totals)) {
        let shares = |tally: &Tally<u32>| tally.iter().map(|(function, ns)| Share { function, ns }).collect();
        for (key, sum) in self.work.iter() {
            let total = WorkTotal {
                kind: key.kind.into(),
                name: sum.short_name,
                full_name: key.full_name,
                times: (&sum.timing.to_timing()).into(),
                sizes: (&sum.sizes.to_timing()).into(),
                callers: shares(&sum.callers),
                ranges: shares(&sum.ranges),
            };
            emit(Totals { work: Some(total), ..Totals::default() });
        }
        for (&Copier(caller), sum) in self.pageable.iter() {
            let total = CallsTotal {
                caller,
                calls: sum.copies,
                amount: sum.bytes,
                ns: sum.ns,
                ..CallsTotal::default()
            };
            emit(Totals { pageable: Some(total), ..Totals::default() });
        }
        for (&device, busy) in &self.devices {
            let span = busy.span.clone().unwrap_or_default();
            let total = DeviceTotal { device, start: span.start, end: span.end, busy_ns: busy.total_ns() };
            emit(Totals { device: Some(total), ..Totals::default() });
        }
    }
}
