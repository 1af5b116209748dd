//! Passes on only the events of some processes, some threads and a stretch of time.

use crate::Definitions;
use crate::text::{command_line, file_name};
use globset::GlobSet;
use jtrace_trace::{Calls, Event, LockWait, Sample, Sink, Thread, ThreadEnd};
use rustc_hash::FxHashSet;
use std::ops::Range;

pub struct Selection {
    /// Matches a pid, a program's name or a whole command line. Empty for all.
    pub processes: GlobSet,
    /// Matches a tid or a thread's name. Empty for all.
    pub threads: GlobSet,
    pub time: Range<u64>,
}

impl Default for Selection {
    fn default() -> Self {
        Self { processes: GlobSet::empty(), threads: GlobSet::empty(), time: 0..u64::MAX }
    }
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.processes.is_empty() && self.threads.is_empty() && self.time == (0..u64::MAX)
    }
}

pub struct Filter<'sink> {
    threads: FxHashSet<u32>,
    time: Range<u64>,
    sink: &'sink mut dyn Sink,
}

impl<'sink> Filter<'sink> {
    /// A thread's name is known only at its end, so this needs the definitions from a first reading.
    pub fn new(selection: &Selection, run: &Definitions, sink: &'sink mut dyn Sink) -> Self {
        let matches =
            |set: &GlobSet, texts: &[&str]| set.is_empty() || texts.iter().any(|text| set.is_match(text));
        let is_chosen = |thread: &&Thread| {
            let (pid, command) =
                run.process_of(thread.id).map_or((0, &[][..]), |process| (process.pid, &process.command));
            let end = run.thread_ends.get(&thread.id).map_or(u64::MAX, |end| end.time);
            matches(
                &selection.processes,
                &[
                    &pid.to_string(),
                    command.first().map_or("", |name| file_name(name)),
                    &command_line(command),
                ],
            ) && matches(&selection.threads, &[&thread.tid.to_string(), run.thread_name(thread.id)])
                && thread.start < selection.time.end
                && selection.time.start <= end
        };
        Self {
            threads: run.threads.values().filter(is_chosen).map(|thread| thread.id).collect(),
            time: selection.time.clone(),
            sink,
        }
    }

    /// Scales an amount by the share of its `length`, which ends at `end`, that is inside the stretch.
    fn clipped(&self, amount: u64, end: u64, length: u64) -> u64 {
        let start = end.saturating_sub(length);
        let inside = end.min(self.time.end).saturating_sub(start.max(self.time.start));
        (u128::from(amount) * u128::from(inside) / u128::from((end - start).max(1))) as u64
    }

    fn narrowed(&self, event: &Event) -> Option<Event> {
        let (has, clamp) =
            (|thread| self.threads.contains(&thread), |time: u64| time.clamp(self.time.start, self.time.end));
        match event {
            Event::Calls(Calls { thread, calls }) => has(*thread).then(|| {
                Event::Calls(Calls {
                    thread: *thread,
                    calls: calls.iter().filter(|call| self.time.contains(&call.start)).copied().collect(),
                })
            }),
            Event::Sample(sample) => {
                let length = sample.cpu_ns.saturating_add(sample.wait_ns);
                let [cpu_ns, wait_ns] =
                    [sample.cpu_ns, sample.wait_ns].map(|ns| self.clipped(ns, sample.time, length));
                (has(sample.thread) && cpu_ns | wait_ns != 0)
                    .then(|| Sample { cpu_ns, wait_ns, time: clamp(sample.time), ..*sample }.into())
            }
            Event::LockWait(wait) => {
                let total_ns = self.clipped(wait.total_ns, wait.time, wait.total_ns);
                (has(wait.thread) && total_ns != 0)
                    .then(|| LockWait { total_ns, max_ns: wait.max_ns.min(total_ns), ..wait.clone() }.into())
            }
            Event::Thread(thread) => {
                has(thread.id).then(|| Thread { start: clamp(thread.start), ..*thread }.into())
            }
            Event::ThreadEnd(end) => has(end.thread).then(|| {
                // The kernel's figure is for the thread's whole life; with 0, reports add up its samples.
                let cpu_ns = if self.time == (0..u64::MAX) { end.cpu_ns } else { 0 };
                ThreadEnd { time: clamp(end.time), cpu_ns, ..end.clone() }.into()
            }),
            Event::Counted(counted) => {
                (has(counted.thread) && self.time.contains(&counted.time)).then(|| event.clone())
            }
            Event::Stall(stall) => {
                (has(stall.thread) && self.time.contains(&stall.start)).then(|| event.clone())
            }
            Event::Range(range) => {
                (has(range.thread) && self.time.contains(&range.start)).then(|| event.clone())
            }
            Event::GpuWork(work) => ((work.thread == 0 || has(work.thread))
                && self.time.contains(&work.start))
            .then(|| event.clone()),
            Event::Totals(_) => None,
            _ => Some(event.clone()),
        }
    }
}

impl Sink for Filter<'_> {
    fn accept(&mut self, event: &Event) {
        if let Some(event) = self.narrowed(event) {
            self.sink.accept(&event);
        }
    }
}
