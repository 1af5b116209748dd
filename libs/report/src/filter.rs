//! Passes on only the events of some processes, some threads and a stretch of time.

use crate::definitions::Definitions;
use crate::placing::Placing;
use crate::text::{command_line, program_name};
use globset::GlobSet;
use jtrace_trace::{
    Allocation, Calls, Change, Event, LockWait, Resident, RunEnd, Sample, Sink, Snapshot, Step, Steps,
    Thread, ThreadEnd,
};
use rustc_hash::FxHashSet;
use std::ops::Range;

const ALL_TIME: Range<u64> = 0..u64::MAX;

#[derive(Clone)]
pub struct Selection {
    /// Matches a pid, a program's name or a whole command line. Empty for all.
    pub processes: GlobSet,
    /// Matches a tid or a thread's name. Empty for all.
    pub threads: GlobSet,
    pub time: Range<u64>,
}

impl Default for Selection {
    fn default() -> Self {
        Self { processes: GlobSet::empty(), threads: GlobSet::empty(), time: ALL_TIME }
    }
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.processes.is_empty() && self.threads.is_empty() && self.time == ALL_TIME
    }

    pub fn has_stretch(&self) -> bool {
        self.time != ALL_TIME
    }

    /// The same selection by one run's own clock. The run starts at `offset` on the axis that several share.
    pub fn for_run_at(&self, offset: u64) -> Self {
        let end =
            if self.time.end == ALL_TIME.end { ALL_TIME.end } else { self.time.end.saturating_sub(offset) };
        Self { time: self.time.start.saturating_sub(offset)..end, ..self.clone() }
    }

    fn includes(&self, thread: &Thread, run: &Definitions) -> bool {
        let end = run.thread_ends.get(&thread.id).map_or(u64::MAX, |end| end.time);
        self.matches_by_name(thread, run) && thread.start < self.time.end && self.time.start <= end
    }

    fn matches_by_name(&self, thread: &Thread, run: &Definitions) -> bool {
        let matches =
            |set: &GlobSet, texts: &[&str]| set.is_empty() || texts.iter().any(|text| set.is_match(text));
        let process = run.process_of(thread.id);
        let pid = process.map_or(0, |process| process.pid);
        let command = process.map_or(&[][..], |process| &process.command);
        let program = program_name(command).unwrap_or("");
        matches(&self.processes, &[&pid.to_string(), program, &command_line(command)])
            && matches(&self.threads, &[&thread.tid.to_string(), run.own_thread_name(thread.id)])
    }
}

pub struct Filter<'sink> {
    narrowing: Narrowing,
    run: &'sink Definitions,
    sink: &'sink mut dyn Sink,
}

/// Drops or clips each event, by thread, process and time.
pub(crate) struct Narrowing {
    /// `None` for all.
    threads: Option<FxHashSet<u32>>,
    /// The processes of those threads.
    processes: Option<FxHashSet<u32>>,
    /// The threads whose blocks count, since those outlive a thread that has ended before the stretch.
    holders: Option<FxHashSet<u32>>,
    time: Range<u64>,
    /// An account is of a thread's whole life, so it fits only if all of the thread's samples pass.
    keeps_accounts: bool,
}

impl<'sink> Filter<'sink> {
    /// A thread's name is known only at its end, so this needs the definitions from a first reading.
    pub fn new(selection: &Selection, run: &'sink Definitions, sink: &'sink mut dyn Sink) -> Self {
        let chosen = run.threads.values().filter(|thread| selection.includes(thread, run));
        let named = run.threads.values().filter(|thread| selection.matches_by_name(thread, run));
        let narrowing = Narrowing {
            threads: Some(chosen.clone().map(|thread| thread.id).collect()),
            processes: Some(chosen.map(|thread| thread.process).collect()),
            holders: Some(named.map(|thread| thread.id).collect()),
            time: selection.time.clone(),
            keeps_accounts: selection.time == ALL_TIME && !run.has_totals,
        };
        Self { narrowing, run, sink }
    }
}

impl Narrowing {
    pub fn since(time: u64) -> Self {
        Self { threads: None, processes: None, holders: None, time: time..u64::MAX, keeps_accounts: false }
    }

    fn has(&self, thread: u32) -> bool {
        self.threads.as_ref().is_none_or(|threads| threads.contains(&thread))
    }

    /// What was said of a process's memory before the stretch still holds in it.
    fn has_memory_of(&self, process: u32, time: u64) -> bool {
        time < self.time.end && self.processes.as_ref().is_none_or(|processes| processes.contains(&process))
    }

    fn allocation(&self, event: &Allocation) -> Option<Event> {
        let is_chosen = self.holders.as_ref().is_none_or(|threads| threads.contains(&event.thread));
        if !is_chosen || !self.has_memory_of(event.process, event.time) {
            return None;
        }
        let is_carried = event.time < self.time.start && event.change == Change::Allocated as i32;
        let change = if is_carried { Change::Carried.into() } else { event.change };
        Some(Allocation { time: self.clamp(event.time), change, ..*event }.into())
    }

    /// The kernel's peak may be from before the stretch, and so may the reading.
    fn resident(&self, reading: &Resident) -> Option<Event> {
        if !self.has_memory_of(reading.process, reading.time) || reading.time < self.time.start {
            return None;
        }
        let peak_bytes = if self.time.start == 0 { reading.peak_bytes } else { 0 };
        Some(Resident { peak_bytes, ..*reading }.into())
    }

    fn clamp(&self, time: u64) -> u64 {
        time.clamp(self.time.start, self.time.end)
    }

    /// Scales an amount by the share of its `length`, which ends at `end`, that is inside the stretch.
    fn clipped(&self, amount: u64, end: u64, length: u64) -> u64 {
        let start = end.saturating_sub(length);
        let inside = self.clamp(end) - self.clamp(start);
        (u128::from(amount) * u128::from(inside) / u128::from((end - start).max(1))) as u64
    }

    fn calls(&self, batch: &Calls) -> Event {
        let calls = batch.calls.iter().filter(|call| self.time.contains(&call.start)).copied().collect();
        Event::Calls(Calls { thread: batch.thread, calls })
    }

    fn sample(&self, sample: &Sample) -> Option<Event> {
        let length = sample.cpu_ns.saturating_add(sample.wait_ns);
        let cpu_ns = self.clipped(sample.cpu_ns, sample.time, length);
        let wait_ns = self.clipped(sample.wait_ns, sample.time, length);
        if cpu_ns == 0 && wait_ns == 0 {
            return None;
        }
        Some(Sample { cpu_ns, wait_ns, time: self.clamp(sample.time), ..*sample }.into())
    }

    fn steps(&self, steps: &Steps) -> Event {
        let inside = steps.iter().filter(|step| self.time.contains(&step.time));
        let clipped =
            inside.map(|step| Step { duration: step.duration.min(step.time - self.time.start), ..step });
        Steps::pack(&Vec::from_iter(clipped)).into()
    }

    fn lock_wait(&self, wait: &LockWait) -> Option<Event> {
        let total_ns = self.clipped(wait.total_ns, wait.time, wait.total_ns);
        if total_ns == 0 {
            return None;
        }
        // A wait with several holders goes on in other events.
        let in_other_events = wait.max_ns.saturating_sub(wait.total_ns);
        let max_ns = wait.max_ns.min(total_ns + in_other_events).min(self.time.end - self.time.start);
        Some(LockWait { total_ns, max_ns, time: self.clamp(wait.time), ..wait.clone() }.into())
    }

    fn thread_end(&self, end: &ThreadEnd) -> Event {
        // The kernel's figure is for the thread's whole life; with 0, reports add up its samples.
        let cpu_ns = if self.time == ALL_TIME { end.cpu_ns } else { 0 };
        let account = end.account.filter(|_| self.keeps_accounts);
        ThreadEnd { time: self.clamp(end.time), cpu_ns, account, ..end.clone() }.into()
    }

    /// Findings and `diff` judge by the recorded time, which must be that of the stretch.
    fn run_end(&self, end: &RunEnd) -> Event {
        let stretch_ns = self.clamp(end.duration_ns) - self.time.start;
        RunEnd { recorded_ns: end.recorded_ns.min(stretch_ns), ..end.clone() }.into()
    }

    /// Its figures are for each thread's whole life.
    fn snapshot(&self, snapshot: &Snapshot) -> Option<Event> {
        let changed = snapshot.changed.iter().filter(|standing| self.has(standing.thread)).cloned().collect();
        self.keeps_accounts.then(|| Snapshot { changed, ..*snapshot }.into())
    }

    pub fn narrowed(&self, event: &Event) -> Option<Event> {
        let if_within = |thread, time| (self.has(thread) && self.time.contains(&time)).then(|| event.clone());
        match event {
            Event::Calls(batch) => self.has(batch.thread).then(|| self.calls(batch)),
            Event::Sample(sample) if self.has(sample.thread) => self.sample(sample),
            Event::LockWait(wait) if self.has(wait.thread) => self.lock_wait(wait),
            Event::Sample(_) | Event::LockWait(_) => None,
            Event::Thread(thread) => {
                self.has(thread.id).then(|| Thread { start: self.clamp(thread.start), ..*thread }.into())
            }
            Event::ThreadEnd(end) => self.has(end.thread).then(|| self.thread_end(end)),
            Event::RunEnd(end) => Some(self.run_end(end)),
            Event::Counted(counted) => if_within(counted.thread, counted.time),
            Event::CopySource(source) => if_within(source.thread, source.time),
            Event::Stall(stall) => if_within(stall.thread, stall.start),
            Event::Range(range) => if_within(range.thread, range.start),
            Event::GpuWork(work) if work.thread == 0 => {
                self.time.contains(&work.start).then(|| event.clone())
            }
            Event::GpuWork(work) => if_within(work.thread, work.start),
            // A wait is ended by another thread, chosen or not.
            Event::Steps(steps) => Some(self.steps(steps)),
            Event::Snapshot(snapshot) => self.snapshot(snapshot),
            Event::Allocation(allocation) => self.allocation(allocation),
            Event::Resident(reading) => self.resident(reading),
            Event::MemoryEnd(end) => self.has_memory_of(end.process, end.time).then(|| event.clone()),
            Event::Totals(_) => None,
            _ => Some(event.clone()),
        }
    }
}

impl Sink for Filter<'_> {
    fn accept(&mut self, event: &Event) {
        if let Event::Sample(sample) = event
            && !Placing::of(sample, self.run).may_count_in(&self.narrowing.time, sample.time)
        {
            return;
        }
        if let Some(event) = self.narrowing.narrowed(event) {
            self.sink.accept(&event);
        }
    }
}
