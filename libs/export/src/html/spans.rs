//! The timeline's spans: calls, ranges and GPU work.

use super::profile::Profile;
use super::{Indexes, column};
use crate::runs::{Interval, Source, gpu_kind};
use crate::thinning::Thinning;
use jtrace_report::flow::journal::LockCall;
use jtrace_report::reports::wakes::object_name;
use jtrace_report::text::counted;
use jtrace_trace::{Call, Calls, Event, GpuWork, Medium, Range, Sample, Style};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// A thread that waits starts nothing, so its call is among the last few spans that began before any instant of it.
const SPANS_SEARCHED: usize = 4;
/// A wait for Python's GIL is a call for every 5 ms.
const MOST_CALLS_OF_A_WAIT: usize = 4096;

/// page/tracks.js has each one's colour and name.
pub type Kind = &'static str;

/// Where and when a piece of GPU work was launched.
#[derive(Clone, Copy)]
pub struct Launch {
    track: usize,
    time: u64,
}

#[derive(Default)]
pub struct Span {
    pub track: usize,
    pub start: u64,
    pub end: u64,
    pub kind: Kind,
    /// These three are indexes of texts. Ranges nest only within their domain.
    pub name: usize,
    pub detail: usize,
    pub domain: usize,
    pub stack: usize,
    /// The part of its length that reports leave out: what tracing added, or all of a recursive or unfinished call.
    pub uncounted_ns: u64,
    pub is_unfinished: bool,
    pub launch: Option<Launch>,
}

impl Span {
    fn may_wait(&self) -> bool {
        !matches!(self.kind, "user" | "range" | "async" | "mark")
    }
}

pub struct Spans<'run> {
    pub thinning: Thinning<'run>,
    pub all: Vec<Span>,
    /// By thread and function, how far the current run's samples in that call lean to idle time.
    idleness: FxHashMap<(u32, u32), i128>,
}

impl<'run> Spans<'run> {
    pub fn new(thinning: Thinning<'run>) -> Self {
        Self { thinning, all: Vec::new(), idleness: FxHashMap::default() }
    }

    pub fn begin_run(&mut self) {
        self.idleness.clear();
    }

    pub fn add(
        &mut self,
        source: &Source<'run>,
        event: &Event,
        indexes: &mut Indexes<'run>,
        profile: &mut Profile<'run>,
    ) {
        match event {
            Event::Sample(sample) => self.add_sample(source, sample),
            Event::Calls(batch) => self.add_calls(source, batch, indexes, profile),
            Event::Range(range) if self.thinning.keeps_range(range) => self.add_range(source, range, indexes),
            Event::GpuWork(work) if self.thinning.keeps(work.duration) => {
                let span =
                    Span { stack: profile.caller(source, work.caller), ..of_work(source, work, indexes) };
                self.all.push(span);
            }
            _ => {}
        }
    }

    /// A call's samples come before it.
    fn add_sample(&mut self, source: &Source, sample: &Sample) {
        let times = source.times(sample);
        *self.idleness.entry((sample.thread, sample.function)).or_default() +=
            i128::from(times.idle()) - i128::from(times.busy());
    }

    fn add_calls(
        &mut self,
        source: &Source<'run>,
        batch: &Calls,
        indexes: &mut Indexes<'run>,
        profile: &mut Profile<'run>,
    ) {
        let track = indexes.tracks.thread(source, batch.thread);
        let (pid, _) = source.pid_and_tid(batch.thread);
        for call in batch.calls.iter().filter(|call| self.thinning.keeps(call.duration)) {
            let lock = lock_of(source, pid, call);
            let kind = if lock.is_some() {
                "lock"
            } else if self.idleness.get(&(batch.thread, call.function)).is_some_and(|idleness| *idleness > 0)
            {
                "idle"
            } else {
                source.domain(call.function)
            };
            let Interval { start, end } = source.span(call.start, call.duration);
            let counted_ns = if call.recursive || call.unfinished { 0 } else { call.net_ns() };
            self.all.push(Span {
                track,
                start,
                end,
                kind,
                name: indexes.text(source.names.function_name(call.function)),
                detail: match lock {
                    Some(lock) => indexes.text(lock),
                    None => indexes.text(source.text(call.file).unwrap_or_default()),
                },
                stack: profile.caller(source, call.caller),
                uncounted_ns: (end - start).saturating_sub(counted_ns),
                is_unfinished: call.unfinished,
                ..Span::default()
            });
        }
    }

    fn add_range(&mut self, source: &Source<'run>, range: &Range, indexes: &mut Indexes<'run>) {
        let Interval { start, end } = source.span(range.start, range.duration);
        let (kind, domain) = match range.style() {
            Style::PushPop => ("range", source.text(range.domain)),
            Style::StartEnd => ("async", None),
            Style::Mark => ("mark", None),
        };
        self.all.push(Span {
            track: indexes.tracks.thread(source, range.thread),
            start,
            end,
            kind,
            name: indexes.text(source.range_name(range)),
            domain: indexes.text(domain.unwrap_or_default()),
            uncounted_ns: if range.unfinished { end - start } else { 0 },
            is_unfinished: range.unfinished,
            ..Span::default()
        });
    }

    pub fn remark(&self) -> Option<String> {
        self.thinning.remark()
    }

    /// Outer spans first, which is the order in which the page stacks them. Of two that are alike in time, the outer
    /// ended later and so was added later.
    pub fn sort(&mut self) {
        self.all.reverse();
        self.all.sort_by_key(|span| (span.track, span.start, Reverse(span.end)));
    }

    /// The calls that a thread may have been waiting in during a stretch, once they are sorted.
    pub fn calls_during(&self, track: usize, start: u64, end: u64) -> impl Iterator<Item = (usize, &Span)> {
        let begun_by = |time| self.all.partition_point(|span| (span.track, span.start) <= (track, time));
        let near = begun_by(start).saturating_sub(SPANS_SEARCHED)..begun_by(end);
        let spans = near.take(MOST_CALLS_OF_A_WAIT).map(|index| (index, &self.all[index]));
        spans.filter(move |(_, span)| span.track == track && span.may_wait() && start < span.end)
    }

    /// Call it once they are sorted.
    pub fn describe(self, data: &mut Value) {
        let spans = &self.all;
        let kinds = Vec::from_iter(BTreeSet::from_iter(spans.iter().map(|span| span.kind)));
        let launches =
            Vec::from_iter(spans.iter().enumerate().filter_map(|(index, span)| Some((index, span.launch?))));
        data["launches"] = json!({
            "span": column(&launches, |(span, _)| *span),
            "track": column(&launches, |(_, launch)| launch.track),
            "time": column(&launches, |(_, launch)| launch.time),
        });
        data["spans"] = json!({
            "track": column(spans, |span| span.track),
            "start": column(spans, |span| span.start),
            "length": column(spans, |span| span.end - span.start),
            "kind": column(spans, |span| kinds.partition_point(|kind| *kind < span.kind)),
            "name": column(spans, |span| span.name),
            "detail": column(spans, |span| span.detail),
            "domain": column(spans, |span| span.domain),
            "stack": column(spans, |span| span.stack),
            "uncounted": column(spans, |span| span.uncounted_ns),
            "isUnfinished": column(spans, |span| u8::from(span.is_unfinished)),
        });
        data["spanKinds"] = json!(kinds);
    }
}

/// The name of the lock that a call waited for, if it is such a call.
fn lock_of(source: &Source, pid: u32, call: &Call) -> Option<String> {
    let lock_call = LockCall { pid, function: call.function, address: call.subject };
    let name = source.journal()?.lock_names.get(&lock_call)?;
    Some(object_name(Medium::Lock, *name, Some(call.subject), source.names))
}

fn of_work<'run>(source: &Source<'run>, work: &GpuWork, indexes: &mut Indexes<'run>) -> Span {
    let Interval { start, end } = source.span(work.start, work.duration);
    let detail = match work.bytes {
        0 if work.grid.is_empty() => String::new(),
        0 => format!("grid {:?}, block {:?}", work.grid, work.block),
        bytes => counted(bytes, "byte"),
    };
    let detail = if work.is_estimated { format!("{detail}; its times are estimated") } else { detail };
    let launcher = indexes.tracks.find_thread(source, work.thread);
    Span {
        track: indexes.tracks.stream(source, work),
        start,
        end,
        kind: gpu_kind(work),
        name: indexes.text(source.summary.label_of(work)),
        detail: indexes.text(detail),
        launch: launcher.map(|track| Launch { track, time: source.time(work.launched_at) }),
        ..Span::default()
    }
}
