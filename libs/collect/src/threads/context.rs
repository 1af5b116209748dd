//! What the trackers of one thread can read, and where their results go.

use super::chosen_cost::ChosenCost;
use crate::clock::Clock;
use crate::cost::Costs;
use crate::emitted::Emitted;
use crate::facts::{Fact, What};
use crate::processes::Process;
use crate::processes::address_space::Layout;
use crate::processes::descriptors::DescriptorsAt;
use crate::processes::python::Python;
use crate::settings::Sampling;
use crate::tables::perf_maps::GeneratedAddress;
use crate::tables::{Tables, lock};
use jtrace_trace::{Event, LocationId, Sample, Step, ThreadId, UNKNOWN_CODE};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// What is the same for all threads throughout a run.
pub struct Run {
    pub tables: Arc<Tables>,
    pub costs: Costs,
    pub sampling: Sampling,
    pub chosen_cost: ChosenCost,
    /// The latest time at which all threads were asked to say how they stand.
    pub snapshot_time: AtomicU64,
}

impl Run {
    pub fn new(tables: Arc<Tables>, costs: Costs, sampling: Sampling) -> Self {
        let chosen_cost = ChosenCost::estimated(costs.call_ns(), costs.bias_ns());
        Self { tables, costs, sampling, chosen_cost, snapshot_time: AtomicU64::new(0) }
    }
}

#[derive(Default)]
pub struct Output {
    pub events: Vec<Emitted>,
    pub facts: Vec<Fact>,
    pub steps: Vec<Step>,
    /// A stack was deeper than its copy, so the next ones should be unwound soon.
    pub has_deep_stacks: bool,
}

pub struct Context<'job> {
    pub run: &'job Run,
    pub clock: Clock,
    pub thread: ThreadId,
    pub tid: u32,
    pub process: &'job Process,
    pub python: Option<Arc<Python>>,
    /// This thread's, which is the run's unless its timer has taken over.
    pub sampling: Sampling,
    /// What was mapped at the time of the record in hand.
    pub layout: Arc<Layout>,
    pub layout_until: u64,
    pub out: Output,
}

impl<'job> Context<'job> {
    pub fn new(
        run: &'job Run,
        clock: Clock,
        thread: ThreadId,
        tid: u32,
        process: &'job Process,
        time: u64,
    ) -> Self {
        let (layout, layout_until) = process.space.layout_at(time);
        let python = process.python();
        let out = Output::default();
        Self { run, clock, thread, tid, process, python, sampling: run.sampling, layout, layout_until, out }
    }

    pub fn tables(&self) -> &'job Tables {
        &self.run.tables
    }

    /// What tracing adds to a call of this function, if it is CUDA's. Events are apart from that.
    pub fn cuda_call_ns(&self, number: u16) -> u64 {
        let function = self.tables().functions.cuda(number);
        function.map_or(0, |function| self.run.costs.cuda_call_ns(number, function.purpose))
    }

    pub fn move_to(&mut self, time: u64) {
        if time >= self.layout_until {
            (self.layout, self.layout_until) = self.process.space.layout_at(time);
        }
    }

    /// For an address that is in no known module.
    pub fn look_for_new_code(&mut self) {
        let is_latest_layout = self.layout_until == u64::MAX;
        if is_latest_layout && let Some(pid) = self.process.visible_pid() {
            self.process.space.rescan(pid, self.clock.now(), self.tables());
            self.layout = self.process.space.latest_layout();
        }
    }

    /// For an address that is still in none, and that a perf map may name.
    pub fn generated_location(&self, address: u64) -> LocationId {
        let Tables { stacks, namer, .. } = self.tables();
        let mut known = lock(&self.process.space.generated);
        if let Some(id) = known.get(&address) {
            return *id;
        }
        let Some(id) = stacks.new_generated_location() else { return stacks.made_up_location(UNKNOWN_CODE) };
        namer.name_generated(GeneratedAddress {
            process: self.process.id,
            pid: self.process.visible_pid(),
            id,
            address,
        });
        known.insert(address, id);
        id
    }

    pub fn descriptors(&self, ticks: u64) -> DescriptorsAt<'job> {
        DescriptorsAt {
            descriptors: &self.process.descriptors,
            ticks,
            visible_pid: self.process.visible_pid(),
            tables: self.tables(),
        }
    }

    pub fn emit(&mut self, event: impl Into<Event>) {
        self.out.events.push(Emitted::other(event));
    }

    pub fn sample(&mut self, sample: Sample) {
        // With no sampler, only where a thread stood at the end is worth telling.
        if self.sampling != Sampling::Off || sample.unfinished {
            self.out.events.push(Emitted::Sample(Sample { thread: self.thread.0, ..sample }));
        }
    }

    /// The latest event, if it is such a sample.
    pub fn take_back_sample(&mut self, is_wanted: impl Fn(&Sample) -> bool) -> Option<Sample> {
        match self.out.events.pop_if(|event| matches!(event, Emitted::Sample(sample) if is_wanted(sample)))? {
            Emitted::Sample(sample) => Some(sample),
            _ => None,
        }
    }

    pub fn tell(&mut self, time: u64, what: What) {
        self.out.facts.push(Fact { time, thread: self.thread, process: self.process.id, what });
    }
}

#[cfg(test)]
pub mod testing {
    use super::*;

    /// A thread of a process that does not exist, on a clock whose ticks are nanoseconds.
    pub fn context(sampling: Sampling) -> Context<'static> {
        let run = Run::new(Arc::new(Tables::new().0), Costs::usual(), sampling);
        let run = Box::leak(Box::new(Run { chosen_cost: ChosenCost::estimated(0.0, 0.0), ..run }));
        Context::new(run, Clock::plain(), ThreadId(1), 1, Box::leak(Box::default()), 0)
    }

    pub fn samples<'out>(context: &'out Context) -> Vec<&'out Sample> {
        context
            .out
            .events
            .iter()
            .filter_map(|event| if let Emitted::Sample(sample) = event { Some(sample) } else { None })
            .collect()
    }
}
