//! GPU work, added up by kernel or kind of copy, and by device.

use super::busy::Busy;
use super::shared_cap::SharedCap;
use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_OTHER_SUMS, OTHER_KERNELS, kept_stack, kept_text};
use crate::definitions::Definitions;
use crate::kernel_labels;
use crate::small_timing::SmallTiming;
use crate::tally::{Tally, grow};
use jtrace_trace::{
    Call, Calls, CallsTotal, DeviceTotal, Domain, GpuKind, GpuWork, Share, Totals, WorkTotal,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::OnceLock;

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
    /// The same statistics, of bytes instead of time.
    pub sizes: SmallTiming,
    pub short_name: u32,
    /// How many pieces were not timed, and the sum of how far off each time may be.
    pub estimated: u32,
    pub all_errors_ns: u64,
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

/// Each is a `Text`.
struct KernelNames {
    full: u32,
    short: u32,
}

struct Labels {
    /// By full name, for each kernel that shares its short name with another.
    of_namesakes: FxHashMap<u32, String>,
    /// In the order of their texts.
    sorted_short_names: Vec<u32>,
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
    /// They are made when first asked for.
    labels: OnceLock<Labels>,
    /// For the callers and the ranges of all work.
    cap: SharedCap,
}

impl Gpu {
    /// The short name, with whatever tells it from other kernels that have the same.
    pub fn label<'run>(&'run self, full_name: u32, short_name: u32, run: &'run Definitions) -> &'run str {
        match kept_text(full_name) {
            FOLDED => OTHER_KERNELS,
            kept => self.labels(run).of_namesakes.get(&kept).map_or(run.text(short_name), String::as_str),
        }
    }

    pub fn has_kernel_named(&self, short_name: &str, run: &Definitions) -> bool {
        self.labels(run).sorted_short_names.binary_search_by_key(&short_name, |id| run.text(*id)).is_ok()
    }

    fn labels(&self, run: &Definitions) -> &Labels {
        self.labels.get_or_init(|| self.make_labels(run))
    }

    fn make_labels(&self, run: &Definitions) -> Labels {
        let kept = self.work.iter().filter(|(key, _)| key.full_name != FOLDED);
        let mut kernels =
            Vec::from_iter(kept.map(|(key, sum)| KernelNames { full: key.full_name, short: sum.short_name }));
        kernels.sort_by_key(|kernel| (run.text(kernel.short), run.text(kernel.full), kernel.full));
        let families = kernels.chunk_by(|a, b| run.text(a.short) == run.text(b.short));
        let mut of_namesakes = FxHashMap::default();
        for family in families.filter(|family| family.len() > 1) {
            let full_names = Vec::from_iter(family.iter().map(|kernel| run.text(kernel.full)));
            let labels = kernel_labels::labels(run.text(family[0].short), &full_names);
            of_namesakes.extend(family.iter().map(|kernel| kernel.full).zip(labels));
        }
        Labels { of_namesakes, sorted_short_names: kernels.iter().map(|kernel| kernel.short).collect() }
    }

    pub fn add_work(&mut self, work: &GpuWork) {
        self.labels.take();
        let sum = self.work.sum_for(WorkKey { kind: work.kind(), full_name: kept_text(work.fullest_name()) });
        sum.timing.add_duration(work.duration);
        sum.sizes.add_duration(work.bytes);
        sum.short_name = work.name;
        sum.estimated = sum.estimated.saturating_add(work.is_estimated.into());
        grow(&mut sum.all_errors_ns, work.error_ns);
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
        if work.is_copy_of_pageable_memory() {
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
            self.labels.take();
            let sum =
                self.work.sum_for(WorkKey { kind: total.kind(), full_name: kept_text(total.full_name) });
            sum.timing.merge(&(&total.times).into());
            sum.sizes.merge(&(&total.sizes).into());
            sum.short_name = total.name;
            sum.estimated = sum.estimated.saturating_add(total.estimated);
            grow(&mut sum.all_errors_ns, total.all_errors_ns);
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

    pub fn emit_totals(&self, emit: &mut dyn FnMut(Totals)) {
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
                estimated: sum.estimated,
                all_errors_ns: sum.all_errors_ns,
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
