//! The last stage, on a thread of its own: what needs several threads' facts in time order, and then the sink.
//!
//! This file only leads each fact to its tracker.

mod blocks;
mod coroutines;
mod gpu;
mod gpu_events;
mod gpu_records;
mod lock_waits;
mod locks;
mod range_names;
mod ranges;
mod short_threads;
mod slowdown;
mod snapshots;

use crate::emitted::Emitted;
use crate::facts::{Fact, Source, What};
use crate::sources::procfs::usable_processors;
use crate::tables::Tables;
use flume::Receiver;
use jtrace_trace::{LiveSink, MOST_STEPS, RunEnd, Step, Steps};
use std::sync::Arc;

/// What the threads' work has given since the previous batch.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<Emitted>,
    pub facts: Vec<Fact>,
    pub steps: Vec<Step>,
    /// All facts and steps from before this time have now been passed on.
    pub complete_until: u64,
}

pub enum Delivery {
    Batch(Batch),
    /// The last stage fills in the cost, and whether calls went unseen.
    End(RunEnd),
}

pub struct Merged {
    tables: Arc<Tables>,
    definitions: Receiver<Emitted>,
    /// Those that must wait for other threads' facts.
    early_facts: Vec<Fact>,
    early_steps: Vec<Step>,
    locks: locks::Locks,
    blocks: blocks::Blocks,
    ranges: ranges::Ranges,
    gpu: gpu::Gpu,
    coroutines: coroutines::Coroutines,
    short_threads: short_threads::ShortThreads,
    slowdown: slowdown::Slowdown,
    snapshots: snapshots::Snapshots,
}

impl Merged {
    pub fn new(
        tables: Arc<Tables>,
        definitions: Receiver<Emitted>,
        period_ns: u64,
        records_everything: bool,
    ) -> Self {
        Self {
            definitions,
            early_facts: Vec::new(),
            early_steps: Vec::new(),
            locks: Default::default(),
            blocks: Default::default(),
            ranges: ranges::Ranges::new(tables.clone()),
            gpu: gpu::Gpu::new(tables.clone(), records_everything),
            coroutines: Default::default(),
            short_threads: short_threads::ShortThreads::new(tables.clone(), period_ns),
            slowdown: Default::default(),
            snapshots: Default::default(),
            tables,
        }
    }

    pub fn serve(mut self, deliveries: &Receiver<Delivery>, sink: &mut dyn LiveSink) {
        for delivery in deliveries {
            match delivery {
                Delivery::Batch(batch) => self.take_batch(batch, sink),
                Delivery::End(end) => return self.finish(end, sink),
            }
        }
    }

    fn take_batch(
        &mut self,
        Batch { mut events, facts, steps, complete_until }: Batch,
        sink: &mut dyn LiveSink,
    ) {
        let mut due = std::mem::take(&mut self.early_facts);
        due.extend(facts);
        due.sort_by_key(|fact| fact.time);
        self.early_facts = due.split_off(due.partition_point(|fact| fact.time < complete_until));
        for fact in due {
            self.take(fact, &mut events);
        }
        self.locks.flush(complete_until, &mut events);
        self.short_threads.flush(complete_until, &mut events);
        self.pass_on_steps(steps, complete_until, &mut events);
        self.snapshots.flush(complete_until, &mut events);
        self.deliver(events, sink);
        sink.tick();
    }

    fn pass_on_steps(&mut self, new: Vec<Step>, complete_until: u64, out: &mut Vec<Emitted>) {
        let steps = &mut self.early_steps;
        steps.extend(new);
        steps.sort_by_key(|step| step.time);
        let due = steps.partition_point(|step| step.time < complete_until);
        out.extend(steps[..due].chunks(MOST_STEPS).map(|steps| Emitted::other(Steps::pack(steps))));
        steps.drain(..due);
    }

    fn deliver(&self, events: Vec<Emitted>, sink: &mut dyn LiveSink) {
        let definitions = self.definitions.try_iter().take(self.definitions.len());
        definitions.chain(events).for_each(|event| event.deliver(sink));
    }

    fn take(&mut self, Fact { time, thread, process, what }: Fact, out: &mut Vec<Emitted>) {
        let source = Source { time, thread, process };
        match what {
            What::Lock(fact) => self.locks.take(fact, source, out),
            What::Memory(fact) => self.blocks.take(&fact, source, out),
            What::Nvtx(fact) => self.ranges.take(&fact, source, out),
            What::GpuLaunch { correlation, stack } => {
                self.gpu.add_launch(correlation, stack, self.ranges.enclosing(source), source)
            }
            What::Gpu(fact) => self.gpu.take(&fact, source, out),
            What::TimesGpuWithEvents(reason) => self.gpu.use_events(process, reason),
            What::Parked { stack_pointer, call } => self.coroutines.park(stack_pointer, *call, source, out),
            What::ReturnedOutOfOrder { stack_pointer, was_own } => {
                self.coroutines.returned(stack_pointer, was_own, source, out)
            }
            What::Load(load) => self.slowdown.add(&load, time),
            What::Stands { mut standing, awaited_lock } => {
                if let Some(wait) = &mut standing.open_wait
                    && let Some(lock) = awaited_lock
                {
                    let holder = self.locks.in_way_of(thread, lock);
                    wait.holder_thread = holder.thread.0;
                    wait.holder = holder.stack.0;
                }
                self.snapshots.add(thread, *standing, time);
            }
            What::ThreadBegan { tid } => self.locks.begin_thread(tid, source),
            What::ThreadEnded(mut ended) => {
                self.locks.end_thread(ended.tid, source);
                self.snapshots.end_thread(thread);
                if let Some(name) = self.ranges.end_thread(ended.tid, source, out) {
                    ended.end.name = name;
                }
                self.short_threads.add(*ended, out);
            }
            What::Forked { parent } => self.ranges.fork(parent, process),
            What::ProcessEnded { exited_pid, ended_at } => {
                if let Some(pid) = exited_pid {
                    self.locks.exit_process(pid, time);
                }
                self.ranges.end_process(process, ended_at, out);
                self.gpu.end_process(process, out);
                self.blocks.end_process(process);
                self.coroutines.end_process(process, out);
            }
            What::ProcessForgotten => self.ranges.forget(process),
        }
    }

    fn finish(self, end: RunEnd, sink: &mut dyn LiveSink) {
        self.tables.python_lines.say_what_was_cut();
        let end = RunEnd {
            is_incomplete: self.tables.notes.finish(),
            overhead_ns: self.slowdown.overhead_ns(),
            added_ns: Some(self.slowdown.added_ns(usable_processors(), end.duration_ns)),
            ..end
        };
        self.deliver(vec![Emitted::other(end)], sink);
    }
}
