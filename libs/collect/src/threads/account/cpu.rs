//! Gives a thread's CPU time its owners: calls, samples, page faults and tracing. What is left is unexplained.
//!
//! No sampler sees the kernel. Its time in calls is measured, and its time in page faults is what the other owners
//! leave, up to what that many faults can have cost.

use super::cpu_budget::CpuBudget;
use crate::facts::Claim;
use crate::sources::perf::FAULTS_PER_SAMPLE;
use crate::threads::context::Context;
use jtrace_trace::{FunctionId, PAGE_FAULTS, Sample, StackId};

/// A fault may take this many times the least, as when it maps a file or is undone again.
pub const FAULT_COST_RANGE: f64 = 4.0;
/// With fewer samples, the time that they leave says little of the kernel, so a fault counts for this many times.
const LEAST_SAMPLES: u64 = 8;
const USUAL_FAULT_COST: f64 = 1.5;
/// A fault sample's stack stands for no more than this many samples' worth.
const FAULT_SAMPLES_CARRIED: u64 = 4;

#[derive(Default)]
pub struct CpuOwners {
    pub budget: CpuBudget,
    /// CPU time of short calls that is yet to be given to one of their samples.
    pub short_calls_ns: u64,
    pub in_calls_ns: u64,
    /// Samples that landed in libc inside a call. They stand for the calls' time outside the kernel.
    pub calls_user_ns: u64,
    /// Two estimates of tracing's part: by unit costs, and by the samples that landed in it.
    pub tracing_by_costs_ns: u64,
    pub tracing_by_samples_ns: u64,
    /// What the faults that have been sampled may still be charged with.
    fault_room_ns: u64,
    last_fault_stack: Option<StackId>,
    faults_settled: u64,
    faults_ns: u64,
}

/// The CPU time that is in no sample at the thread's end.
pub struct Rest {
    pub tracing_ns: u64,
    pub untraced_kernel_ns: u64,
    pub not_sampled_ns: u64,
}

fn emit(claim: Claim, time: u64, is_borrowed: bool, context: &mut Context) {
    if claim.ns != 0 {
        context.sample(Sample {
            time,
            stack: claim.stack.0,
            function: claim.function.0,
            cpu_ns: claim.ns,
            is_borrowed,
            ..Sample::default()
        });
    }
}

impl CpuOwners {
    fn tracing_ns(&self) -> u64 {
        self.tracing_by_costs_ns.max(self.tracing_by_samples_ns)
    }

    /// `used_ns` is what the thread has used by now.
    pub fn add_sample(&mut self, claim: Claim, time: u64, used_ns: u64, context: &mut Context) {
        self.budget.count_sample(claim);
        let ns = self.budget.grant(claim, used_ns);
        emit(Claim { ns, ..claim }, time, false, context);
    }

    /// Time that the next samples will claim.
    fn reserved_ns(&self, context: &Context) -> u64 {
        2 * context.sampling.period_ns() + self.short_calls_ns
    }

    fn meet_claims(&mut self, reserved_ns: u64, time: u64, context: &mut Context) {
        for claim in self.budget.meet_claims(reserved_ns) {
            emit(claim, time, true, context);
        }
    }

    fn grant_to_faults(&mut self, most_ns: u64, reserved_ns: u64) -> u64 {
        let spare_ns = self.budget.spare_ns().saturating_sub(reserved_ns.saturating_add(self.tracing_ns()));
        let granted = self.budget.grant_up_to(most_ns.min(spare_ns));
        self.faults_ns += granted;
        granted
    }

    pub fn add_fault_sample(&mut self, stack: StackId, time: u64, used_ns: u64, context: &mut Context) {
        let room_ns = (FAULTS_PER_SAMPLE as f64 * context.run.costs.fault_ns() * FAULT_COST_RANGE) as u64;
        self.fault_room_ns = (self.fault_room_ns + room_ns).min(FAULT_SAMPLES_CARRIED * room_ns);
        self.last_fault_stack = Some(stack);
        // Only for the moment, since `used_ns` is not known for certain.
        let known_ns = std::mem::replace(&mut self.budget.known_ns, used_ns);
        self.meet_claims(self.short_calls_ns, time, context);
        self.charge_sampled_faults(self.reserved_ns(context), time, false, context);
        self.budget.known_ns = known_ns;
    }

    fn charge_sampled_faults(
        &mut self,
        reserved_ns: u64,
        time: u64,
        is_borrowed: bool,
        context: &mut Context,
    ) {
        let Some(stack) = self.last_fault_stack else { return };
        let ns = self.grant_to_faults(self.fault_room_ns, reserved_ns);
        self.fault_room_ns -= ns;
        let function = context.tables().functions.page_faults();
        emit(Claim { stack, function, ns }, time, is_borrowed, context);
    }

    /// For faults whose stacks are not known. `faults` is the thread's count so far.
    fn charge_unsampled_faults(&mut self, faults: u64, reserved_ns: u64, time: u64, context: &mut Context) {
        let new_faults = faults.saturating_sub(std::mem::replace(&mut self.faults_settled, faults));
        if new_faults == 0 || self.last_fault_stack.is_some() {
            return;
        }
        let range = if self.budget.samples < LEAST_SAMPLES { USUAL_FAULT_COST } else { FAULT_COST_RANGE };
        let most_ns = (new_faults as f64 * context.run.costs.fault_ns() * range) as u64;
        let ns = self.grant_to_faults(most_ns, reserved_ns);
        if ns != 0 {
            let stacks = &context.tables().stacks;
            let stack = stacks.id(&[stacks.made_up_location(PAGE_FAULTS)], false);
            emit(Claim { stack, function: FunctionId::NONE, ns }, time, true, context);
        }
    }

    /// Shares out what is spare so far.
    pub fn settle(&mut self, faults: u64, time: u64, context: &mut Context) {
        self.meet_claims(self.short_calls_ns, time, context);
        self.charge_unsampled_faults(faults, self.reserved_ns(context), time, context);
    }

    /// `system_ns` is the thread's time in the kernel.
    pub fn finish(&mut self, faults: u64, system_ns: u64, time: u64, context: &mut Context) -> Rest {
        self.meet_claims(0, time, context);
        self.charge_sampled_faults(0, time, true, context);
        self.charge_unsampled_faults(faults, 0, time, context);
        let tracing_ns = self.tracing_ns().min(self.budget.spare_ns());
        let kernel_in_calls_ns = self.in_calls_ns.saturating_sub(self.calls_user_ns);
        let kernel_elsewhere_ns = system_ns.saturating_sub(kernel_in_calls_ns.saturating_add(self.faults_ns));
        let untraced_kernel_ns = kernel_elsewhere_ns.min(self.budget.spare_ns() - tracing_ns);
        let reserved_ns = tracing_ns + untraced_kernel_ns;
        for claim in self.budget.make_up_for_chance(context.sampling.period_ns(), reserved_ns) {
            emit(claim, time, true, context);
        }
        Rest {
            tracing_ns,
            untraced_kernel_ns,
            not_sampled_ns: self.budget.spare_ns() - tracing_ns - untraced_kernel_ns,
        }
    }
}
