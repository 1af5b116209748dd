//! Divides a thread's CPU time among its samples. What they leave was in the kernel, or too short to be sampled.

use super::usage::Usage;
use crate::threads::{Context, FAULT_COST_RANGE};
use jtrace_trace::{FunctionId, PAGE_FAULTS, Sample, StackId};
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct TimedStack {
    pub time: u64,
    pub stack: StackId,
    /// Its share of the time, relative to the others in its list.
    pub weight: u32,
}

/// The CPU time that is in no sample.
pub struct Rest {
    /// In system calls that the sampler may not see.
    pub untraced_kernel_ns: u64,
    pub not_sampled_ns: u64,
}

/// Each list holds what has come since the last settling, oldest first.
#[derive(Default)]
pub struct CpuShares {
    /// Each stands for one period of the sampler.
    pub samples: Vec<TimedStack>,
    /// Python frames that were read as the thread ran. They stand for all of its time, in place of the samples.
    pub python_looks: Vec<TimedStack>,
    pub fault_samples: Vec<TimedStack>,
    given_ns: u64,
    given_to_faults_ns: u64,
    faults_settled: u64,
}

impl CpuShares {
    /// The one nearest to `time`, among those within `times`.
    pub fn stack_near(&self, time: u64, times: &Range<u64>) -> Option<StackId> {
        let all = if self.python_looks.is_empty() { &self.samples } else { &self.python_looks };
        let next = all.partition_point(|seen| seen.time < time);
        let around = all[next.saturating_sub(1)..].iter().take(2).filter(|seen| times.contains(&seen.time));
        around.min_by_key(|seen| seen.time.abs_diff(time)).map(|seen| seen.stack)
    }

    /// `sees_faults` says that samples are taken, but not in the kernel.
    pub fn settle(&mut self, used: Usage, sees_faults: bool, now: u64, context: &mut Context) {
        let samples = std::mem::take(&mut self.samples);
        let python_looks = std::mem::take(&mut self.python_looks);
        let period_ns = context.sampling.period_ns();
        let spare_ns = used.cpu_ns.saturating_sub(self.given_ns);
        if python_looks.is_empty() {
            self.give(&samples, spare_ns.min(samples.len() as u64 * period_ns), FunctionId::NONE, context);
        } else {
            self.give(&python_looks, spare_ns, FunctionId::NONE, context);
        }
        let new_faults = used.faults.saturating_sub(std::mem::replace(&mut self.faults_settled, used.faults));
        let fault_samples = std::mem::take(&mut self.fault_samples);
        if sees_faults && new_faults != 0 {
            let most_ns = (new_faults as f64 * context.run.costs.fault_ns() * FAULT_COST_RANGE) as u64;
            // The next sample stands for some of what is left now.
            let spare_ns = used.cpu_ns.saturating_sub(self.given_ns + period_ns);
            self.give_to_faults(&fault_samples, most_ns.min(spare_ns), now, context);
        }
    }

    fn give_to_faults(&mut self, samples: &[TimedStack], ns: u64, now: u64, context: &mut Context) {
        let tables = context.tables();
        self.given_to_faults_ns += ns;
        if !samples.is_empty() {
            return self.give(samples, ns, tables.functions.page_faults(), context);
        }
        if ns != 0 {
            let stack = tables.stacks.id(&[tables.stacks.made_up_location(PAGE_FAULTS)], false);
            self.given_ns += ns;
            context.sample(Sample {
                time: now,
                stack: stack.0,
                cpu_ns: ns,
                is_borrowed: true,
                ..Sample::default()
            });
        }
    }

    fn give(&mut self, takers: &[TimedStack], ns: u64, function: FunctionId, context: &mut Context) {
        let all_weight: u64 = takers.iter().map(|seen| u64::from(seen.weight)).sum();
        for &TimedStack { time, stack, weight } in takers {
            let cpu_ns = (u128::from(ns) * u128::from(weight) / u128::from(all_weight.max(1))) as u64;
            self.given_ns += cpu_ns;
            context.sample(Sample {
                time,
                stack: stack.0,
                function: function.0,
                cpu_ns,
                ..Sample::default()
            });
        }
    }

    pub fn rest(&self, used: Usage, misses_kernel: bool) -> Rest {
        let rest_ns = used.cpu_ns.saturating_sub(self.given_ns);
        // The kernel's own figure is rough, and only bounds it.
        let most_ns = (2 * used.kernel_ns).saturating_sub(self.given_to_faults_ns);
        let kernel_ns = if misses_kernel { rest_ns.min(most_ns) } else { 0 };
        Rest { untraced_kernel_ns: kernel_ns, not_sampled_ns: rest_ns - kernel_ns }
    }

    pub fn given_ns(&self) -> u64 {
        self.given_ns
    }
}
