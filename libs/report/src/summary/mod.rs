//! Adds up one run's events, by id. Names are looked up only when a report is made.
//!
//! Each part can also turn its sums into `Totals` events and back, so that a file can drop its older detail.

pub mod busy;
pub mod chosen;
pub mod files;
pub mod gpu;
pub mod locks;
pub mod memory;
mod notes;
pub mod ranges;
pub mod samples;
mod shared_cap;
mod standings;

use crate::definitions::{Definitions, Labels};
use crate::flow::rounds::Repeated;
use crate::flow::{Flow, Span, Verdict};
use crate::tally::grow;
use crate::timing::Timing;
use jtrace_trace::{
    Call, Digest, DigestsWanted, Domain, Event, FunctionTotal, GpuWork, GroupKey, LONG_CALL_NS, LiveSink,
    MAX_FUNCTION_ID, Note, OpenWait, Range, Sample, Sink, Style, Totals,
};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Summary {
    pub definitions: Definitions,
    /// Part of its file could not be read.
    pub is_damaged: bool,
    /// It is being printed while the run goes on.
    pub(crate) is_running: bool,
    /// By function id.
    timings: Vec<Option<Box<Timing>>>,
    pub(crate) samples: samples::Samples,
    pub(crate) files: files::Files,
    pub(crate) locks: locks::Locks,
    pub(crate) chosen: chosen::Chosen,
    pub(crate) ranges: ranges::Ranges,
    pub(crate) gpu: gpu::Gpu,
    pub(crate) memory: memory::Memory,
    flow: Flow,
    standings: standings::Standings,
    /// The summary of the whole run, if filters have narrowed this one.
    pub whole: Option<Box<Summary>>,
    /// What `close` added for the calls that were open. No event holds these.
    pub closing_samples: Vec<Sample>,
    /// Added up over threads.
    pub(crate) stalled_ns: u64,
    pub(crate) stalled_threads: FxHashSet<u32>,
    /// The latest time seen, which stands in for the duration of a run whose end is missing.
    latest: u64,
}

impl Sink for Summary {
    fn accept(&mut self, event: &Event) {
        match event {
            Event::Calls(batch) => {
                for calls in batch.calls.chunk_by(|a, b| GroupKey::of(a) == GroupKey::of(b)) {
                    self.add_calls(batch.thread, calls);
                }
                self.gpu.add_calls(batch, &self.definitions);
                self.latest = self.latest.max(batch.calls.last().map_or(0, Call::end));
            }
            Event::Counted(counted) if counted.function < MAX_FUNCTION_ID => {
                grow(&mut self.timing(counted.function).counted, counted.calls);
                self.files.add_counted(counted);
            }
            Event::CopySource(source) => self.files.add_copy_source(source),
            Event::Range(range) => self.add_range(range),
            Event::Steps(steps) => self.flow.add_steps(steps, &self.definitions),
            Event::GpuWork(work) => {
                self.gpu.add_work(work);
                self.ranges.add_work(work);
                if self.definitions.run.has_steps {
                    self.flow.add_gpu_work(work);
                }
            }
            Event::Sample(sample) => {
                self.samples.add(sample);
                self.standings.add_sample(sample);
                let run = &self.definitions.run;
                if run.has_steps || run.is_attached || self.chosen.has_functions() {
                    self.flow.add_sample(sample, &self.definitions);
                }
                self.latest = self.latest.max(sample.time);
            }
            Event::LockWait(wait) => self.locks.add(wait),
            Event::Allocation(allocation) => {
                self.memory.add(allocation);
                self.latest = self.latest.max(allocation.time);
            }
            Event::Resident(reading) => self.memory.add_reading(reading),
            Event::MemoryEnd(end) => self.memory.add_end(end),
            Event::Snapshot(snapshot) => {
                self.standings.add(snapshot);
                self.latest = self.latest.max(snapshot.time);
            }
            Event::ThreadEnd(end) => {
                self.flow.forget_verdict();
                self.standings.end_thread(end.thread);
                self.definitions.accept(event);
            }
            Event::Totals(totals) => {
                self.definitions.accept(event);
                self.add_totals(totals);
            }
            Event::Stall(stall) => {
                grow(&mut self.stalled_ns, stall.duration);
                self.stalled_threads.insert(stall.thread);
            }
            _ => {
                self.flow.forget_verdict();
                self.chosen.accept(event);
                self.definitions.accept(event);
            }
        }
    }
}

impl LiveSink for Summary {
    fn digests_wanted(&self) -> DigestsWanted {
        if self.gpu.api_trace.is_some() { DigestsWanted::None } else { DigestsWanted::Sums }
    }

    fn accept_digest(&mut self, digest: &Digest) {
        for run in &digest.durations {
            self.timing(run.function).add_durations(run.net_ns.into(), run.calls.into());
        }
        for (key, sum) in &digest.groups {
            self.timing(key.function).add_group(sum);
            self.chosen.add_group(key, sum);
            self.files.add_group(key, sum);
        }
        for call in &digest.single_calls {
            self.add_calls(digest.thread, std::slice::from_ref(call));
        }
        self.latest = self.latest.max(digest.end);
    }
}

impl Summary {
    /// They are of one function, on one file, from one stack.
    #[inline(always)]
    fn add_calls(&mut self, thread: u32, calls: &[Call]) {
        let key = GroupKey::of(&calls[0]);
        let timing = self.timing(key.function);
        calls.iter().for_each(|call| timing.add(call));
        self.chosen.add_calls(&key, calls);
        self.files.add_calls(&key, calls);
        if self.chosen.domain(key.function) == Domain::User {
            self.add_long_calls(thread, calls);
        }
    }

    fn add_long_calls(&mut self, thread: u32, calls: &[Call]) {
        for call in
            calls.iter().filter(|call| call.duration >= LONG_CALL_NS && !call.unfinished && !call.recursive)
        {
            let of = Repeated::Chosen(call.function);
            let span = Span {
                of,
                thread,
                start: call.start,
                end: call.start.saturating_add(call.duration),
                net_ns: call.net_ns(),
            };
            self.flow.add_span(span, &self.definitions);
        }
    }

    fn add_range(&mut self, range: &Range) {
        self.ranges.add(range);
        if range.style() != Style::Mark && !range.unfinished {
            let end = range.start.saturating_add(range.duration);
            let span = Span {
                of: Repeated::Range(range.name),
                thread: range.thread,
                start: range.start,
                end,
                net_ns: range.duration,
            };
            self.flow.add_span(span, &self.definitions);
        }
    }

    /// For a run whose end is missing: ends its threads, and the calls that were open, when it was last seen.
    pub fn close(&mut self) {
        if self.definitions.end.is_some() {
            return;
        }
        let sampled_cpu = self.samples.cpu_by_thread();
        for event in self.standings.closing_events(self.latest, &sampled_cpu, &self.definitions) {
            match &event {
                Event::Sample(sample) => {
                    self.samples.add(sample);
                    self.closing_samples.push(sample.clone());
                }
                Event::LockWait(wait) => self.locks.add(wait),
                _ => self.definitions.accept(&event),
            }
        }
    }

    /// Shows a run that goes on as if it had ended just now.
    pub fn so_far<Shown>(&mut self, show: impl FnOnce(&mut Self) -> Shown) -> Shown {
        let samples = self.samples.clone();
        let locks = self.locks.clone();
        let thread_ends = self.definitions.thread_ends.clone();
        self.close();
        self.is_running = true;
        let shown = show(self);
        self.is_running = false;
        self.closing_samples.clear();
        self.samples = samples;
        self.locks = locks;
        self.definitions.thread_ends = thread_ends;
        shown
    }

    /// Call it before several runs are merged or compared.
    pub fn agree_on_names<'run>(runs: impl IntoIterator<Item = &'run mut Self>) {
        let mut labels = Vec::from_iter(runs.into_iter().map(|run| {
            run.flow.forget_verdict();
            let locations = &mut run.definitions.locations;
            let build_ids = locations.build_ids();
            (&mut locations.labels, build_ids)
        }));
        if labels.len() > 1 {
            Labels::agree(&mut labels);
        }
    }

    /// Also keeps the single waits and rounds that a timeline draws. Call it before the first event.
    pub fn keep_journal(&mut self, most_waits: usize) {
        self.flow.keep_journal(most_waits);
    }

    pub fn flow(&self) -> &Verdict {
        self.flow.verdict(&self.definitions)
    }

    /// A kernel's short name, with whatever tells it from others that have the same.
    pub fn label_of(&self, work: &GpuWork) -> &str {
        self.gpu.label(work.fullest_name(), work.name, &self.definitions)
    }

    /// The run with nothing filtered out.
    pub fn unfiltered(&self) -> &Self {
        self.whole.as_deref().unwrap_or(self)
    }

    #[inline(always)]
    fn timing(&mut self, function: u32) -> &mut Timing {
        if self.timings.len() <= function as usize {
            self.timings.resize(function as usize + 1, None);
        }
        self.timings[function as usize].get_or_insert_default()
    }

    pub(crate) fn timings(&self) -> impl Iterator<Item = (u32, &Timing)> {
        self.timings.iter().zip(0..).filter_map(|(timing, function)| Some((function, timing.as_deref()?)))
    }

    pub(crate) fn timing_of(&self, function: u32) -> Option<&Timing> {
        self.timings.get(function as usize)?.as_deref()
    }

    pub(crate) fn has_calls(&self, function: u32) -> bool {
        self.timings.get(function as usize).is_some_and(Option::is_some)
    }

    /// The part of the run that the reports cover.
    pub fn recorded_ns(&self) -> u64 {
        if let Some(end) = &self.definitions.end {
            return end.recorded_ns;
        }
        let first_start = self.definitions.threads.values().map(|thread| thread.start).min();
        self.latest.saturating_sub(first_start.unwrap_or(0))
    }

    pub fn is_left_running(&self) -> bool {
        self.definitions.end.as_ref().is_some_and(|end| end.is_left_running)
    }

    /// Names come a little after their first use.
    pub fn has_all_names(&self) -> bool {
        let is_named = |wait: &OpenWait| wait.lock == 0 || self.definitions.texts.get(wait.lock).is_some();
        self.definitions.has_all_names() && self.standings.open_waits().all(|wait| is_named(&wait))
    }

    /// Whether a thread stood in a wait for a lock at the latest snapshot.
    pub fn has_open_lock_wait(&self) -> bool {
        self.standings.open_waits().any(|wait| wait.lock != 0)
    }

    pub fn duration_ns(&self) -> u64 {
        self.definitions.end.as_ref().map_or(self.latest, |end| end.duration_ns)
    }

    /// Gives the names and totals so far, as the start of a new file.
    pub fn replay(&self, sink: &mut dyn Sink) {
        self.definitions.replay(sink);
        self.new_notes_on_caps().for_each(|text| sink.accept(&Note { text }.into()));
        let emit = &mut |totals: Totals| sink.accept(&totals.into());
        emit(Totals { stalled_ns: self.stalled_ns, ..Totals::default() });
        for (function, timing) in self.timings() {
            let total = FunctionTotal { function, times: timing.into() };
            emit(Totals { function: Some(total), ..Totals::default() });
        }
        self.samples.emit_totals(emit);
        self.locks.emit_totals(emit);
        self.files.emit_totals(emit);
        self.chosen.emit_totals(emit);
        self.ranges.emit_totals(emit);
        self.gpu.emit_totals(emit);
        self.flow.replay(&self.definitions, emit);
        self.memory.emit_totals(sink);
        if let Some(snapshot) = self.standings.whole() {
            sink.accept(&snapshot.into());
        }
    }

    fn add_totals(&mut self, totals: &Totals) {
        grow(&mut self.stalled_ns, totals.stalled_ns);
        if let Some(total) = totals.function.as_ref().filter(|total| total.function < MAX_FUNCTION_ID) {
            self.timing(total.function).merge(&(&total.times).into());
        }
        self.samples.add_totals(totals);
        if let Some(wait) = &totals.lock {
            self.locks.add(wait);
        }
        if let Some(total) = &totals.file {
            self.files.add_total(total);
        }
        if let Some(total) = &totals.edge {
            self.chosen.add_total(total);
        }
        if let Some(total) = &totals.range {
            self.ranges.add_total(total);
        }
        if let Some(total) = &totals.holder {
            self.memory.add_total(total);
        }
        self.gpu.add_totals(totals);
        self.flow.add_totals(totals);
    }
}
