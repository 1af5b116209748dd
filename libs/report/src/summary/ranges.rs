//! NVTX ranges, added up by domain, name and style.

use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_OTHER_SUMS, kept_text};
use crate::small_timing::SmallTiming;
use crate::tally::grow;
use jtrace_trace::{GpuWork, Range, RangeName, RangeTotal, Totals};

/// How many of the ranges around a piece of GPU work get its time.
const MAX_NESTING: usize = 64;

impl Foldable for RangeName {
    const CAP: usize = MAX_OTHER_SUMS;

    fn folded(self) -> Self {
        Self { domain: 0, name: FOLDED, style: self.style() as i32 }
    }
}

fn kept(range: RangeName) -> RangeName {
    if kept_text(range.name) == FOLDED { range.folded() } else { range }
}

#[derive(Default)]
pub struct RangeSum {
    pub timing: SmallTiming,
    pub cpu_ns: u64,
    pub wait_ns: u64,
    pub gpu_ns: u64,
}

#[derive(Default)]
pub struct Ranges {
    pub sums: CappedMap<RangeName, RangeSum>,
}

impl Ranges {
    pub fn add(&mut self, range: &Range) {
        let name = RangeName { domain: range.domain, name: range.name, style: range.style };
        let sum = self.sums.sum_for(kept(name));
        if range.unfinished {
            sum.timing.add_unfinished(range.duration);
        } else {
            sum.timing.add_duration(range.duration);
        }
        grow(&mut sum.cpu_ns, range.cpu_ns);
        grow(&mut sum.wait_ns, range.wait_ns);
    }

    pub fn add_work(&mut self, work: &GpuWork) {
        for (depth, name) in work.ranges.iter().copied().map(kept).enumerate().take(MAX_NESTING) {
            let is_recursion = work.ranges[..depth].iter().any(|outer| kept(*outer) == name);
            if !is_recursion {
                grow(&mut self.sums.sum_for(name).gpu_ns, work.duration);
            }
        }
    }

    pub fn add_total(&mut self, total: &RangeTotal) {
        let sum = self.sums.sum_for(kept(total.name));
        sum.timing.merge(&(&total.times).into());
        grow(&mut sum.cpu_ns, total.cpu_ns);
        grow(&mut sum.wait_ns, total.wait_ns);
        grow(&mut sum.gpu_ns, total.gpu_ns);
    }

    pub fn emit_totals(&self, emit: &mut dyn FnMut(Totals)) {
        for (name, sum) in self.sums.iter() {
            let total = RangeTotal {
                name: *name,
                times: (&sum.timing.to_timing()).into(),
                cpu_ns: sum.cpu_ns,
                wait_ns: sum.wait_ns,
                gpu_ns: sum.gpu_ns,
            };
            emit(Totals { range: Some(total), ..Totals::default() });
        }
    }
}
