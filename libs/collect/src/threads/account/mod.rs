//! The account of one thread's time, in which every instant has one owner.
//!
//! A reading of the thread's CPU clock comes with each long call, timer sample and look from outside. It closes a
//! window, whose time off the processor `window` divides. CPU time goes to calls and samples through `cpu_budget`.
//! So the parts cannot add up to more than the thread's life, nor its samples to more than the kernel's figure.

mod cpu;
mod cpu_budget;
mod lockstep;
mod queue_debt;
mod readings;
mod switch_log;
#[cfg(test)]
mod tests;
mod window;

use super::context::Context;
use crate::facts::{Claim, Sampled};
use crate::settings::Sampling;
use crate::sources::perf::Switch;
use crate::sources::procfs::Scheduling;
pub use cpu::FAULT_COST_RANGE;
use jtrace_protocol::message::Usage;
use jtrace_table::Class;
use jtrace_trace::{FunctionId, Sample, StackId, Wait};
pub use readings::Reading;
use std::ops::Range;
use window::{CallTime, Division, Window};

/// A shorter piece of a call that has other calls inside it is mostly the program's own code.
const LEAST_PIECE_NS: u64 = 100_000;
const MOST_PIECES: usize = 64;
/// Spare CPU time is shared out whenever this much more has been used.
const SETTLE_EVERY_NS: u64 = 100_000_000;

/// What some time in a call, or blocked outside one, is charged to.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub stack: StackId,
    pub function: FunctionId,
    pub class: Class,
    pub wait: Wait,
    pub is_borrowed: bool,
    pub is_unfinished: bool,
    /// For a sleep that ran its course.
    pub asked_ns: Option<u64>,
}

impl Owner {
    /// False for a call that is not made in order to wait, however long it takes.
    pub fn may_wait(&self) -> bool {
        !matches!(self.class, Class::Wakes | Class::Other)
    }

    fn sample(&self, time: u64, CallTime { cpu_ns, wait_ns }: CallTime) -> Sample {
        Sample {
            thread: 0,
            time,
            stack: self.stack.0,
            function: self.function.0,
            cpu_ns,
            wait_ns,
            wait: self.wait.into(),
            unfinished: self.is_unfinished,
            is_borrowed: self.is_borrowed,
        }
    }
}

/// Time in one call, with no other call inside it.
#[derive(Clone, Debug)]
pub struct CallInterval {
    pub times: Range<u64>,
    pub owner: Owner,
}

/// A place where the thread was seen to be blocked outside traced calls.
struct Sighting {
    owner: Owner,
    /// How much more it may be charged with.
    room_ns: u64,
}

/// What has happened since the last reading.
#[derive(Default)]
struct OpenWindow {
    intervals: Vec<CallInterval>,
    short_calls_ns: u64,
    waited_for_jtrace_ns: u64,
    began_blocked: bool,
}

pub struct FinalAccount {
    pub parts: jtrace_trace::Account,
    pub cpu_ns: u64,
    /// All that has an owner, which the thread's life must cover.
    pub owned_ns: u64,
    pub recorded_ns: u64,
    pub unmet_claims: Vec<Claim>,
}

#[derive(Default)]
pub struct Account {
    readings: readings::Readings,
    window: OpenWindow,
    /// Only with perf events.
    log: Option<switch_log::SwitchLog>,
    cpu: cpu::CpuOwners,
    /// When the CPU time was last known, and how much that was when it was last settled.
    cpu_known_at: u64,
    cpu_settled_ns: u64,
    /// Already sampled, and yet to be taken out of the call that it was inside.
    own_code_in_calls_ns: u64,
    /// The waits of short calls that are yet to be given to one of their samples.
    short_waits_ns: u64,
    waited_ns: u64,
    /// The part of the time queued that did not follow a wait.
    preempted_ns: u64,
    sighting: Option<Sighting>,
    /// Of a call that was open when recording stopped, and that may never return.
    held_sample: Option<Sample>,
    queue_debt: queue_debt::QueueDebt,
    lockstep: lockstep::Lockstep,
    parts: jtrace_trace::Account,
}

impl Account {
    /// `first` is `None` if recording is off.
    pub fn new(sampling: Sampling, first: Option<Reading>) -> Self {
        let log = matches!(sampling, Sampling::Perf { .. }).then(Default::default);
        let mut account = Self { log, ..Self::default() };
        if let Some(first) = first {
            account.readings.resume(first.time);
            account.begin_span(first);
        }
        account
    }

    pub fn is_recording(&self) -> bool {
        self.readings.is_recording()
    }

    pub fn sampled(&self) -> Sampled {
        Sampled { cpu_ns: self.cpu.budget.granted_ns, wait_ns: self.waited_ns }
    }

    /// Perf events say how much of the time since the last reading was on the processor.
    pub fn cpu_used_ns(&self, time: u64) -> u64 {
        let since = self.cpu_known_at.min(time)..time;
        let log = self.log.as_ref().filter(|_| self.readings.last().is_some());
        let running_ns =
            log.map_or(0, |log| (since.end - since.start).saturating_sub(log.within(&since).total_ns()));
        self.cpu.budget.known_ns + running_ns
    }

    /// So far. Without perf events it is known only up to the last reading.
    pub fn preempted_ns(&self, time: u64) -> u64 {
        let since_reading = self.log.as_ref().filter(|log| log.preemptions != 0).zip(self.readings.last());
        self.preempted_ns + since_reading.map_or(0, |(log, last)| log.within(&(last.time..time)).preempted_ns)
    }

    /// Up to the last reading.
    pub fn queued_ns(&self) -> u64 {
        self.parts.queued_ns
    }

    /// Up to the last reading.
    pub fn faults(&self) -> u64 {
        self.readings.faults
    }

    /// Without perf events, any thread may be.
    pub fn may_be_blocked(&self) -> bool {
        self.log.as_ref().is_none_or(|log| log.is_blocked())
    }

    pub fn has_had_to_queue(&self) -> bool {
        self.queue_debt.for_wakes_ns(1, self.parts.queued_ns) != 0
    }

    #[inline(always)]
    pub fn add_short_calls(&mut self, ns: u64) {
        self.window.short_calls_ns = self.window.short_calls_ns.saturating_add(ns);
    }

    pub fn add_wait_for_jtrace(&mut self, ns: u64) {
        self.window.waited_for_jtrace_ns = self.window.waited_for_jtrace_ns.saturating_add(ns);
    }

    pub fn add_switch(&mut self, time: u64, switch: Switch) {
        if let Some(log) = &mut self.log {
            log.add(time, switch);
        }
    }

    /// For a call's time that ends with no reading.
    pub fn add_piece_of_call(&mut self, piece: CallInterval) {
        if piece.times.end - piece.times.start >= LEAST_PIECE_NS && self.window.intervals.len() < MOST_PIECES
        {
            self.window.intervals.push(piece);
        }
    }

    pub fn add_unfinished_call(&mut self, mut interval: CallInterval) {
        let waits = interval.owner.may_wait();
        interval.owner.is_unfinished = waits;
        if let Some(sample) = &mut self.held_sample {
            sample.unfinished = waits && sample.function == interval.owner.function.0;
        }
        self.window.intervals.push(interval);
    }

    fn emit_held_sample(&mut self, context: &mut Context) {
        if let Some(sample) = self.held_sample.take() {
            context.sample(sample);
        }
    }

    pub fn end_long_call(&mut self, interval: CallInterval, reading: Reading, context: &mut Context) {
        self.emit_held_sample(context);
        self.window.intervals.push(interval);
        self.add_reading(reading, context);
    }

    /// The call's stack stands for about `stands_for_ns` of the short calls before it.
    pub fn end_sampled_short_call(
        &mut self,
        CallInterval { times, owner }: CallInterval,
        stands_for_ns: u64,
        reading: Reading,
        context: &mut Context,
    ) {
        self.add_short_calls(times.end - times.start);
        self.add_reading(reading, context);
        let pending_ns = self.cpu.short_calls_ns + self.short_waits_ns;
        let share_ns = stands_for_ns.max(pending_ns / 4).min(pending_ns);
        let wait_ns = match owner.class {
            Class::Lock | Class::Sleep | Class::Idle => share_ns.min(self.short_waits_ns),
            Class::Io | Class::Other => {
                (u128::from(share_ns) * u128::from(self.short_waits_ns) / u128::from(pending_ns.max(1)))
                    as u64
            }
            Class::Wakes => 0,
        };
        let cpu_ns = (share_ns - wait_ns).min(self.cpu.short_calls_ns);
        self.short_waits_ns -= wait_ns;
        self.cpu.short_calls_ns -= cpu_ns;
        let sample = self.charge_call(&owner, times.end, CallTime { cpu_ns, wait_ns });
        emit_unless_empty(sample, context);
    }

    /// `is_inside_call` is for the program's own code, run by a call that is being timed.
    pub fn add_cpu_sample(
        &mut self,
        stack: StackId,
        ns: u64,
        time: u64,
        is_inside_call: bool,
        context: &mut Context,
    ) {
        if is_inside_call {
            self.own_code_in_calls_ns = self.own_code_in_calls_ns.saturating_add(ns);
        }
        let used_ns = self.cpu_used_ns(time);
        self.cpu.add_sample(Claim { stack, function: FunctionId::NONE, ns }, time, used_ns, context);
    }

    /// The call's own stack accounts for this time.
    pub fn add_sample_of_call(&mut self, ns: u64) {
        self.cpu.calls_user_ns = self.cpu.calls_user_ns.saturating_add(ns);
    }

    pub fn add_sample_of_jtrace(&mut self, ns: u64) {
        self.cpu.tracing_by_samples_ns = self.cpu.tracing_by_samples_ns.saturating_add(ns);
    }

    pub fn add_fault_sample(&mut self, stack: StackId, time: u64, context: &mut Context) {
        let used_ns = self.cpu_used_ns(time);
        self.cpu.add_fault_sample(stack, time, used_ns, context);
    }

    /// For a reading inside a call, where no window can end.
    pub fn know_cpu(&mut self, time: u64, cpu_ns: u64) {
        if let Some(used_ns) = self.readings.cpu_until(time, cpu_ns) {
            self.cpu.budget.known_ns = self.cpu.budget.known_ns.max(used_ns);
            self.cpu_known_at = self.cpu_known_at.max(time);
        }
    }

    pub fn add_look(&mut self, time: u64, scheduling: Scheduling) {
        self.queue_debt.look(scheduling, self.parts.queued_ns);
        self.know_cpu(time, scheduling.cpu_ns);
    }

    pub fn add_reading(&mut self, reading: Reading, context: &mut Context) {
        if reading.usage.cpu_ns == 0 {
            self.close_without_reading(reading.time, context);
        } else {
            self.close_window(reading, u64::MAX, false, context);
        }
    }

    /// The thread is blocked outside traced calls. This place stands for about `stands_for_ns` of such time.
    pub fn add_sighting(
        &mut self,
        owner: Owner,
        stands_for_ns: u64,
        time: u64,
        scheduling: Scheduling,
        context: &mut Context,
    ) {
        self.add_look(time, scheduling);
        self.sighting = Some(Sighting { owner, room_ns: 3 * stands_for_ns });
        let reading = self.made_up_reading(time, scheduling.cpu_ns, u64::from(!self.window.began_blocked));
        self.close_window(reading, u64::MAX, true, context);
    }

    /// The counts are those of perf events if there are any, and else have `blocks` added.
    fn made_up_reading(&self, time: u64, cpu_ns: u64, blocks: u64) -> Reading {
        let last = self.readings.last().map_or(readings::usage_from_outside(0), |last| last.usage);
        let (blocks, preemptions) =
            self.log.as_ref().map_or((blocks, 0), |log| (log.blocks, log.preemptions));
        Reading {
            time,
            usage: Usage {
                cpu_ns,
                blocks: last.blocks.saturating_add(blocks),
                preemptions: last.preemptions.saturating_add(preemptions),
                ..last
            },
        }
    }

    /// As when the thread is killed. Only what is known to have been off the processor counts as that.
    fn close_without_reading(&mut self, time: u64, context: &mut Context) {
        let Some(last) = self.readings.last() else { return self.forget_window() };
        let waiting = || self.window.intervals.iter().filter(|interval| interval.owner.may_wait());
        let most_off_ns = match &self.log {
            Some(log) => log.within(&(last.time..time)).total_ns(),
            None if self.window.began_blocked => u64::MAX,
            None => waiting().map(|interval| interval.times.end - interval.times.start).sum(),
        };
        let cpu_ns = self.readings.clock_at(self.cpu.budget.used_ns());
        let reading = self.made_up_reading(time, cpu_ns, waiting().count() as u64);
        self.close_window(reading, most_off_ns, false, context);
    }

    fn forget_window(&mut self) {
        self.window = OpenWindow::default();
        if let Some(log) = &mut self.log {
            log.clear();
        }
    }

    fn begin_span(&mut self, first: Reading) {
        self.readings.begin_span(first, self.cpu.budget.used_ns());
        self.cpu_known_at = first.time;
        self.queue_debt = Default::default();
        self.forget_window();
    }

    fn close_window(
        &mut self,
        reading: Reading,
        most_off_ns: u64,
        ends_blocked: bool,
        context: &mut Context,
    ) {
        self.know_cpu(reading.time, reading.usage.cpu_ns);
        let Some(elapsed) = self.readings.close_window(reading, most_off_ns) else {
            return self.begin_span(reading);
        };
        let clip = |time: u64| time.clamp(elapsed.times.start, elapsed.times.end);
        let intervals = std::mem::take(&mut self.window.intervals);
        let long_calls = Vec::from_iter(
            intervals
                .iter()
                .map(|CallInterval { times, owner }| (clip(times.start)..clip(times.end), owner.class)),
        );
        // A preemption may fall between a reading's counts and its time.
        let log = self
            .log
            .as_ref()
            .filter(|log| log.blocks == elapsed.blocks && log.preemptions.abs_diff(elapsed.preemptions) <= 1);
        let window = Window {
            times: elapsed.times.clone(),
            off_ns: elapsed.off_ns,
            blocks: elapsed.blocks,
            preemptions: elapsed.preemptions,
            counts_switches: reading.usage.blocks != 0 || reading.usage.preemptions != 0,
            is_blocked_at_an_end: self.window.began_blocked || ends_blocked,
            short_calls_ns: self.window.short_calls_ns.min(elapsed.times.end - elapsed.times.start),
            waited_for_jtrace_ns: self.window.waited_for_jtrace_ns,
            log,
            stops: &context.process.stops,
        };
        let division = window.divide(&long_calls);
        // Where preemptions have not been placed, those in a call that also blocked are in its wait.
        let unplaced = if log.is_some() { 0 } else { elapsed.preemptions };
        let wakes_each = (unplaced / intervals.len().max(1) as u64).saturating_add(1);
        self.forget_window();
        self.window.began_blocked = ends_blocked;
        self.book(&division, &intervals, wakes_each, elapsed.times.end, context);
    }

    fn book(
        &mut self,
        division: &Division,
        intervals: &[CallInterval],
        wakes_each: u64,
        time: u64,
        context: &mut Context,
    ) {
        self.parts.queued_ns += division.queued_ns;
        self.preempted_ns += division.queued_ns;
        self.parts.stopped_ns += division.stopped_ns;
        self.parts.tracing_wait_ns += division.tracing_wait_ns;
        for (CallInterval { times, owner }, call) in intervals.iter().zip(&division.long_calls) {
            let queued_ns = match (owner.class, owner.asked_ns) {
                (_, Some(asked_ns)) => {
                    self.queue_debt.for_sleep_ns(asked_ns, call.wait_ns, self.parts.queued_ns)
                }
                (Class::Sleep, None) => 0,
                _ => self.queue_debt.for_wakes_ns(wakes_each, self.parts.queued_ns).min(call.wait_ns),
            };
            self.parts.queued_ns += queued_ns;
            let cpu_ns = self.without_own_code(call.cpu_ns);
            let sample =
                self.charge_call(owner, times.end, CallTime { cpu_ns, wait_ns: call.wait_ns - queued_ns });
            emit_unless_empty(sample, context);
            if let Sampling::Timer { tick_ns, .. } = context.sampling
                && call.wait_ns != 0
            {
                self.lockstep.add_wake(times.end, tick_ns);
            }
        }
        self.cpu.short_calls_ns += self.without_own_code(division.short_calls.cpu_ns);
        self.short_waits_ns += division.short_calls.wait_ns;
        self.own_code_in_calls_ns = self.own_code_in_calls_ns.min(2 * context.sampling.period_ns());
        self.book_untraced_wait(division.untraced_wait_ns, time, context);
    }

    fn without_own_code(&mut self, cpu_ns: u64) -> u64 {
        let own_code_ns = self.own_code_in_calls_ns.min(cpu_ns);
        self.own_code_in_calls_ns -= own_code_ns;
        cpu_ns - own_code_ns
    }

    fn charge_call(&mut self, owner: &Owner, time: u64, call: CallTime) -> Sample {
        let cpu_ns =
            self.cpu.budget.grant(Claim { stack: owner.stack, function: owner.function, ns: call.cpu_ns }, 0);
        self.cpu.in_calls_ns += call.cpu_ns;
        self.waited_ns += call.wait_ns;
        owner.sample(time, CallTime { cpu_ns, ..call })
    }

    fn book_untraced_wait(&mut self, ns: u64, time: u64, context: &mut Context) {
        self.parts.untraced_wait_ns += ns;
        let queued_ns = self.queue_debt.all_ns(self.parts.queued_ns).min(self.parts.untraced_wait_ns);
        self.parts.queued_ns += queued_ns;
        self.parts.untraced_wait_ns -= queued_ns;
        let Some(Sighting { owner, room_ns }) = &mut self.sighting else { return };
        let wait_ns = self.parts.untraced_wait_ns.min(*room_ns);
        *room_ns -= wait_ns;
        self.parts.untraced_wait_ns -= wait_ns;
        self.waited_ns += wait_ns;
        emit_unless_empty(owner.sample(time, CallTime { cpu_ns: 0, wait_ns }), context);
        // What follows the sighting has no stack of its own.
        owner.is_borrowed = true;
        if !self.window.began_blocked {
            self.sighting = None;
        }
    }

    /// `cpu_ns` is the thread's CPU clock, if that could be read.
    pub fn resume(&mut self, time: u64, cpu_ns: Option<u64>, context: &mut Context) {
        self.emit_held_sample(context);
        self.readings.resume(time);
        if let Some(cpu_ns) = cpu_ns {
            self.begin_span(Reading { time, usage: readings::usage_from_outside(cpu_ns) });
        }
    }

    pub fn pause(&mut self, time: u64, cpu_ns: Option<u64>, context: &mut Context) {
        if let Some(cpu_ns) = cpu_ns {
            self.know_cpu(time, cpu_ns);
        }
        let still_open = self.window.intervals.last().filter(|last| last.times.end == time);
        let open_call = still_open.map(|last| last.owner.function.0);
        self.close_without_reading(time, context);
        self.held_sample =
            context.take_back_sample(|sample| Some(sample.function) == open_call && sample.time == time);
        self.readings.pause(time);
    }

    /// Call it now and then. `tracing_ns` is an estimate of the CPU time that our hooks have taken outside calls.
    pub fn settle(&mut self, tracing_ns: u64, time: u64, context: &mut Context) {
        self.cpu.tracing_by_costs_ns = tracing_ns;
        if self.cpu.budget.known_ns >= self.cpu_settled_ns + SETTLE_EVERY_NS {
            self.cpu_settled_ns = self.cpu.budget.known_ns;
            self.cpu.settle(self.readings.faults, time, context);
        }
    }

    pub fn finish(&mut self, tracing_ns: u64, time: u64, context: &mut Context) -> FinalAccount {
        self.emit_held_sample(context);
        self.close_without_reading(time, context);
        self.cpu.tracing_by_costs_ns = tracing_ns;
        let rest = self.cpu.finish(self.readings.faults, self.readings.system_ns, time, context);
        let cpu_ns = self.cpu.budget.used_ns();
        if let Sampling::Timer { tick_ns, .. } = context.sampling
            && self.lockstep.misleads_timer(cpu_ns.saturating_sub(self.cpu.in_calls_ns), tick_ns)
        {
            let remedy = if context.python.is_some() { "" } else { " --sample perf avoids that." };
            context.tables().notes.say(format!("a thread wakes in step with the kernel's tick, so the timer samples only one part of its loop, and CPU time may go to the wrong function.{remedy}"));
        }
        let parts = jtrace_trace::Account {
            tracing_cpu_ns: rest.tracing_ns,
            untraced_kernel_ns: rest.untraced_kernel_ns,
            not_sampled_ns: rest.not_sampled_ns,
            faults: self.readings.faults,
            ..self.parts
        };
        let off_ns = self.waited_ns
            + parts.queued_ns
            + parts.stopped_ns
            + parts.tracing_wait_ns
            + parts.untraced_wait_ns;
        FinalAccount {
            parts,
            cpu_ns,
            owned_ns: cpu_ns + off_ns,
            recorded_ns: self.readings.recorded_ns(time),
            unmet_claims: self.cpu.budget.take_unmet(),
        }
    }
}

fn emit_unless_empty(sample: Sample, context: &mut Context) {
    if sample.cpu_ns != 0 || sample.wait_ns != 0 || sample.unfinished {
        context.sample(sample);
    }
}
