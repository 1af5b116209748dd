//! How the threads that have not ended stood when last seen.

use crate::definitions::Definitions;
use jtrace_trace::{Account, Event, OpenWait, Sample, Snapshot, Standing, ThreadEnd};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// No shorter wait can have been seen to be open.
const LEAST_WAIT_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct Standings {
    time: u64,
    by_thread: BTreeMap<u32, Standing>,
    /// When each thread's latest long wait ended. Its sample may come before or after the snapshot that has it open.
    wait_ends: FxHashMap<u32, u64>,
}

impl Standings {
    pub fn add(&mut self, snapshot: &Snapshot) {
        self.time = snapshot.time;
        self.by_thread.extend(snapshot.changed.iter().map(|standing| (standing.thread, standing.clone())));
    }

    pub fn add_sample(&mut self, sample: &Sample) {
        if sample.wait_ns >= LEAST_WAIT_NS {
            let end = self.wait_ends.entry(sample.thread).or_default();
            *end = sample.time.max(*end);
        }
    }

    pub fn end_thread(&mut self, thread: u32) {
        self.by_thread.remove(&thread);
        self.wait_ends.remove(&thread);
    }

    fn open_wait_of(&self, standing: &Standing) -> Option<OpenWait> {
        let last_end = self.wait_ends.get(&standing.thread).copied().unwrap_or(0);
        standing.open_wait.filter(|wait| last_end <= wait.since)
    }

    pub fn open_waits(&self) -> impl Iterator<Item = OpenWait> {
        self.by_thread.values().filter_map(|standing| self.open_wait_of(standing))
    }

    /// With every thread, or `None` if there is none.
    pub fn whole(&self) -> Option<Snapshot> {
        let current =
            |standing: &Standing| Standing { open_wait: self.open_wait_of(standing), ..standing.clone() };
        let changed = Vec::from_iter(self.by_thread.values().map(current));
        (!changed.is_empty()).then_some(Snapshot { time: self.time, changed })
    }

    /// What the run would still give if it ended at this time.
    pub fn closing_events(
        &self,
        time: u64,
        sampled_cpu: &FxHashMap<u32, u64>,
        run: &Definitions,
    ) -> Vec<Event> {
        let mut events = Vec::new();
        for (&thread, standing) in &self.by_thread {
            if let Some(wait) = self.open_wait_of(standing) {
                events.push(wait.unfinished_sample(thread, time).into());
                events.extend(wait.unfinished_lock_wait(thread, time).map(Event::from));
            }
            let account =
                Account { queued_ns: standing.queued_ns, faults: standing.faults, ..Account::default() };
            let end = ThreadEnd {
                is_helper: false,
                thread,
                time,
                // Samples may be later than the snapshot.
                cpu_ns: standing.cpu_ns.max(sampled_cpu.get(&thread).copied().unwrap_or(0)),
                name: standing.name.clone(),
                account: (run.run.sampler != "off").then_some(account),
                start_function: 0,
            };
            events.push(end.into());
        }
        events
    }
}
