//! Gathers events and facts into batches, and sends them to the last stage's thread.

use crate::emitted::Emitted;
use crate::facts::Fact;
use crate::merged::{Batch, Delivery, Merged};
use crate::threads::Output;
use flume::{Sender, bounded};
use jtrace_trace::{LiveSink, RunEnd};
use std::thread::{Scope, ScopedJoinHandle};

/// Each batch wakes a thread, so small ones wait for the next probe.
const BATCH_BYTES: usize = 1 << 20;
/// With what a fact points to, and the event that it becomes.
const FACT_BYTES: usize = 512;
/// With this many waiting for a slow sink, the rings are left to fill.
const MOST_BATCHES: usize = 16;

pub struct Outlet<'run> {
    batch: Batch,
    bytes: usize,
    deliveries: Sender<Delivery>,
    thread: ScopedJoinHandle<'run, ()>,
}

impl<'run> Outlet<'run> {
    pub fn start(
        scope: &'run Scope<'run, '_>,
        merged: Merged,
        sink: &'run mut dyn LiveSink,
    ) -> std::io::Result<Self> {
        let (deliveries, arriving) = bounded(MOST_BATCHES);
        let thread = std::thread::Builder::new()
            .name("output".into())
            .spawn_scoped(scope, move || merged.serve(&arriving, sink))?;
        Ok(Self { batch: Batch::default(), bytes: 0, deliveries, thread })
    }

    pub fn add_fact(&mut self, fact: Fact) {
        self.batch.facts.push(fact);
    }

    pub fn add(&mut self, Output { events, facts, steps, .. }: Output) {
        self.bytes += events.iter().map(Emitted::bytes).sum::<usize>() + facts.len() * FACT_BYTES;
        self.batch.events.extend(events);
        self.batch.facts.extend(facts);
        self.bytes += size_of_val(&steps[..]);
        self.batch.steps.extend(steps);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }

    pub fn send(&mut self, complete_until: u64) {
        self.bytes = 0;
        let batch = Batch { complete_until, ..std::mem::take(&mut self.batch) };
        // Only a panic ends the thread early, and `finish` passes that on.
        _ = self.deliveries.send(Delivery::Batch(batch));
    }

    pub fn finish(self, end: RunEnd) {
        _ = self.deliveries.send(Delivery::End(end));
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}
