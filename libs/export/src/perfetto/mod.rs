//! Perfetto's protobuf trace: a track for each thread and GPU stream, with flows between them, and counters of
//! each process's memory.

mod proto;
mod sequence;
mod tracks;

use crate::Runs;
use crate::runs::{Source, gpu_kind, stream_name};
use crate::thinning::Thinning;
use jtrace_report::flow::journal::Wakeup;
use jtrace_report::reports::wakes::reason_in_a_word;
use jtrace_trace::{Call, Calls, Event, GpuWork, LockWait, Range, Sample, Style};
use proto::{Argument, COUNTER, INSTANT, NEEDS_STATE, Packet, PerfSample, Track, TrackEvent};
use rustc_hash::FxHashMap;
use sequence::Sequence;
use std::io::Write;
use tracks::{SystemIds, Tracks};

/// Perfetto's viewer holds a whole trace in a browser tab's memory.
pub const MAX_SPANS: u64 = 2_000_000;
/// Naming a stack's caller again costs only time.
const CALLERS_REMEMBERED: usize = 1 << 16;

pub fn write<'run>(
    runs: &Runs<'run>,
    mut thinning: Thinning<'run>,
    out: &mut dyn Write,
) -> anyhow::Result<Vec<String>> {
    let mut sequence = Sequence::new();
    let mut ids = SystemIds::default();
    let mut last_flow = 0;
    for source in runs.sources() {
        let mut writer = RunWriter {
            source: &source,
            tracks: Tracks::new(&source, &mut ids, &mut sequence),
            sequence: &mut sequence,
            thinning: &mut thinning,
            last_flow: &mut last_flow,
            callers: FxHashMap::default(),
            callstacks: FxHashMap::default(),
        };
        source.replay(|event| {
            writer.accept(event);
            Ok(writer.sequence.flush(out)?)
        })?;
        writer.live_memory();
        for wakeup in source.wakeups() {
            writer.wakeup(wakeup);
            writer.sequence.flush(out)?;
        }
        sequence.release_all();
    }
    if let Some(remark) = thinning.remark() {
        let track = sequence.track(Track { name: format!("jtrace: {remark}"), ..Track::default() });
        for (name, left_out) in &thinning.left_out {
            let arguments = vec![
                sequence.number_argument("spans", left_out.spans as i64),
                sequence.number_argument("total_ns", left_out.ns as i64),
            ];
            let event = TrackEvent { arguments, ..sequence.event(track, "left_out", name) };
            sequence.at(0, INSTANT, event);
        }
    }
    sequence.flush(out)?;
    Ok(thinning.remark().into_iter().chain(runs.lack_of_wakers()).collect())
}

struct RunWriter<'export, 'run> {
    source: &'export Source<'run>,
    tracks: Tracks<'export, 'run>,
    sequence: &'export mut Sequence<'run>,
    thinning: &'export mut Thinning<'run>,
    /// The id of the latest flow, which is an arrow from one event to another.
    last_flow: &'export mut u64,
    /// Both are by stack.
    callers: FxHashMap<u32, String>,
    callstacks: FxHashMap<u32, u64>,
}

impl RunWriter<'_, '_> {
    fn accept(&mut self, event: &Event) {
        match event {
            Event::Calls(batch) => self.calls(batch),
            Event::Range(range) if self.thinning.keeps_range(range) => self.range(range),
            Event::Range(range) => {
                self.thinning.leave_out(self.source.names.text(range.name), 1, range.duration)
            }
            Event::GpuWork(work) if self.keeps(work.name, work.duration) => self.gpu_work(work),
            Event::LockWait(wait) if self.keeps(wait.lock, wait.total_ns) => self.lock_wait(wait),
            Event::Resident(reading) if reading.bytes != 0 => {
                self.count(reading.process, "resident memory", reading.time, reading.bytes)
            }
            // Perfetto counts samples and does not weigh them, which suits only those of the CPU sampler.
            Event::Sample(sample) if sample.function == 0 && sample.time != 0 && !sample.is_borrowed => {
                self.sample(sample)
            }
            _ => {}
        }
    }

    fn keeps(&mut self, name: u32, ns: u64) -> bool {
        let keeps = self.thinning.keeps(ns);
        if !keeps {
            self.thinning.leave_out(self.source.names.text(name), 1, ns);
        }
        keeps
    }

    fn stack_argument(&mut self, name: &str, stack: u32) -> Option<Argument> {
        if self.callers.len() == CALLERS_REMEMBERED {
            self.callers.clear();
        }
        if stack == 0 {
            return None;
        }
        let caller = self.callers.entry(stack).or_insert_with(|| self.source.describe(stack));
        Some(self.sequence.text_argument(name, caller))
    }

    fn calls(&mut self, batch: &Calls) {
        let track = self.tracks.thread(batch.thread, self.sequence);
        for calls in batch.calls.chunk_by(|a, b| a.function == b.function) {
            let mut spans = 0;
            let mut ns = 0_u64;
            for call in calls {
                if self.thinning.keeps(call.duration) {
                    self.call(track, call);
                } else if !call.unfinished {
                    spans += 1;
                    ns = ns.saturating_add(if call.recursive { 0 } else { call.net_ns() });
                }
            }
            if spans != 0 {
                self.thinning.leave_out(self.source.names.function_name(calls[0].function), spans, ns);
            }
        }
    }

    fn call(&mut self, track: u64, call: &Call) {
        let category = if call.unfinished { "unfinished" } else { self.source.domain(call.function) };
        let mut event = self.sequence.event(track, category, self.source.names.function_name(call.function));
        event.arguments.extend(self.stack_argument("caller", call.caller));
        if let Some(file) = self.source.text(call.file) {
            event.arguments.push(self.sequence.text_argument("file", file));
            event.arguments.push(self.sequence.number_argument("result", call.result));
        }
        // Reports take the overhead out of a call's time, and count a recursion once.
        let overhead_ns = call.duration - call.net_ns();
        if overhead_ns != 0 {
            event.arguments.push(self.sequence.number_argument("overhead_ns", overhead_ns as i64));
        }
        if call.recursive {
            event.arguments.push(self.sequence.number_argument("recursive", 1));
        }
        if call.failed {
            event.arguments.push(self.sequence.number_argument("errno", call.errno.into()));
        }
        self.sequence.slice(self.source.span(call.start, call.duration), call.parent, event);
    }

    /// Ranges get tracks of their own, since they need not nest with calls or with those of another domain.
    fn range(&mut self, range: &Range) {
        let thread = self.tracks.thread(range.thread, self.sequence);
        let span = self.source.span(range.start, range.duration);
        let track = match range.style() {
            Style::StartEnd => self.tracks.lane(thread, "NVTX start/end", span, self.sequence),
            _ => {
                let name =
                    self.source.text(range.domain).map_or("NVTX".into(), |domain| format!("NVTX {domain}"));
                self.tracks.child(thread, &name, self.sequence)
            }
        };
        let category = if range.unfinished { "unfinished" } else { "nvtx" };
        let mut event = self.sequence.event(track, category, &self.source.range_name(range));
        if let Some(name) = self.source.text(range.category_name) {
            event.arguments.push(self.sequence.text_argument("category", name));
        }
        if range.integer_payload.is_some() || range.real_payload.is_some() {
            let payload = self.sequence.argument("payload");
            event.arguments.push(Argument {
                integer: range.integer_payload,
                real: range.real_payload,
                ..payload
            });
        }
        match range.style() {
            Style::Mark => self.sequence.at(span.start, INSTANT, event),
            Style::StartEnd => self.sequence.slice(span, 0, event),
            // Any of them may be inside another.
            Style::PushPop => self.sequence.slice(span, 1, event),
        }
    }

    /// An instant on a thread, from which an arrow leads to the event that ends the returned flow.
    fn start_flow(&mut self, thread: u32, time: u64, category: &str, name: &str, stack: u32) -> u64 {
        *self.last_flow += 1;
        let flow = *self.last_flow;
        let track = self.tracks.thread(thread, self.sequence);
        let mut event = TrackEvent { flow: Some(flow), ..self.sequence.event(track, category, name) };
        event.arguments.extend(self.stack_argument("caller", stack));
        self.sequence.at(time, INSTANT, event);
        flow
    }

    fn gpu_work(&mut self, work: &GpuWork) {
        let span = self.source.span(work.start, work.duration);
        let name = self.source.names.text(work.name);
        let process = self.tracks.process(work.process, self.sequence);
        let track = self.tracks.lane(process, &stream_name(work), span, self.sequence);
        let mut event = self.sequence.event(track, gpu_kind(work), name);
        let full_name = self.source.names.text(work.fullest_name());
        event.arguments.push(self.sequence.text_argument("full_name", full_name));
        event.arguments.push(self.sequence.number_argument("correlation", work.correlation.into()));
        if work.bytes != 0 {
            event.arguments.push(self.sequence.number_argument("bytes", work.bytes as i64));
        }
        for (name, sizes) in [("grid", &work.grid), ("block", &work.block)] {
            if !sizes.is_empty() {
                event.arguments.push(self.sequence.text_argument(name, &format!("{sizes:?}")));
            }
        }
        if work.thread != 0 {
            // The GPU's clock may be a little ahead, and Perfetto drops a flow that leads back in time.
            let time = self.source.time(work.launched_at).min(span.start);
            event.ending_flow =
                Some(self.start_flow(work.thread, time, "launch", &format!("launch {name}"), work.caller));
        }
        self.sequence.slice(span, 0, event);
    }

    fn lock_wait(&mut self, wait: &LockWait) {
        let span = self.source.span(wait.time.saturating_sub(wait.total_ns), wait.total_ns);
        let thread = self.tracks.thread(wait.thread, self.sequence);
        let lock = self.source.names.text(wait.lock);
        let track = self.tracks.lane(thread, "lock waits", span, self.sequence);
        let mut event = self.sequence.event(track, "lock_wait", lock);
        event.arguments.push(self.sequence.number_argument("waits", wait.waits as i64));
        event.arguments.extend(self.stack_argument("waiter", wait.waiter));
        event.arguments.extend(self.stack_argument("holder", wait.holder));
        if self.source.has_thread(wait.holder_thread) {
            let name = format!("holds {lock}");
            event.ending_flow =
                Some(self.start_flow(wait.holder_thread, span.start, "lock_hold", &name, wait.holder));
        }
        self.sequence.slice(span, 0, event);
    }

    /// The arrow ends at an instant of its own, since one that ended at the wait's slice would lead back in time.
    fn wakeup(&mut self, wakeup: &Wakeup) {
        let wait = &wakeup.wait;
        if !self.source.has_thread(wakeup.waker_thread) || !self.thinning.keeps_all_of_length(wait.duration) {
            return;
        }
        let object = self.source.object_name(wakeup);
        let woken_at = self.source.time(wait.time);
        let wakes_at = self.source.time(wakeup.waker_time).min(woken_at);
        let flow = self.start_flow(wakeup.waker_thread, wakes_at, "wake", "wakes", wakeup.waker_stack);
        let track = self.tracks.thread(wait.thread, self.sequence);
        let arguments = vec![
            self.sequence.text_argument("object", &object),
            self.sequence.text_argument("reason", reason_in_a_word(wakeup.reason)),
            self.sequence.number_argument("waited_ns", wait.duration as i64),
        ];
        let event =
            TrackEvent { ending_flow: Some(flow), arguments, ..self.sequence.event(track, "woken", "woken") };
        self.sequence.at(woken_at, INSTANT, event);
    }

    fn count(&mut self, process: u32, name: &str, time: u64, bytes: u64) {
        let track = self.tracks.counter(process, name, self.sequence);
        let event = TrackEvent { track, counter_value: Some(bytes as i64), ..TrackEvent::default() };
        self.sequence.at(self.source.time(time), COUNTER, event);
    }

    /// From the summary, which also knows the blocks whose events `--max-size` dropped.
    fn live_memory(&mut self) {
        for ((process, kind), levels) in self.source.live_levels() {
            let name = format!("live {} memory", kind.name());
            levels.points().iter().for_each(|(time, bytes)| self.count(process, &name, *time, *bytes));
        }
    }

    fn sample(&mut self, sample: &Sample) {
        let define = || self.sequence.callstack(&self.source.names.path(sample.stack, 0, self.source.view));
        let callstack = *self.callstacks.entry(sample.stack).or_insert_with(define);
        let (pid, tid) = self.tracks.pid_and_tid(sample.thread);
        self.sequence.put(Packet {
            timestamp: Some(self.source.time(sample.time)),
            sample: Some(PerfSample { pid, tid, callstack }),
            flags: NEEDS_STATE,
            ..Packet::default()
        });
    }
}
