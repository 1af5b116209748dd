//! What leads from one track to another: each wait's waker, each lock wait's holders, and the critical path.

use super::spans::{Span, Spans};
use super::{Indexes, column, index_or_none};
use crate::runs::{Interval, Runs, Source};
use jtrace_report::flow::Reason;
use jtrace_report::flow::journal::{Leg, Wakeup};
use jtrace_report::reports::critical_path::Savings;
use jtrace_report::reports::wakes::reason_in_a_word;
use jtrace_report::text::{duration, grouped};
use jtrace_trace::{Event, LockWait};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;

const MAX_HOLDS: usize = 100_000;
const MAX_LEGS: usize = 100_000;
/// A run adds up the shorter parts of lock waits, which then have no place in time.
const LEAST_PLACED_NS: u64 = 1_000_000;

/// A function in another thread, which woke a wait or held a lock.
#[derive(Clone, Copy)]
struct OtherThread {
    track: Option<usize>,
    function: Option<usize>,
    /// A text: the function with its line, or empty if that is not known.
    place: usize,
}

/// A stretch in which a thread waited for another.
#[derive(Clone, Copy)]
struct Wait {
    track: usize,
    start: u64,
    end: u64,
    /// The length of the wait that this is a part of.
    whole_ns: u64,
    /// A text.
    object: usize,
    other: OtherThread,
}

impl Wait {
    fn length(&self) -> u64 {
        self.end - self.start
    }

    /// Its part in each of the calls that it took place in, with that call's index.
    fn in_calls(&self, spans: &Spans) -> impl Iterator<Item = (usize, Self)> {
        spans.calls_during(self.track, self.start, self.end).filter_map(|(index, call)| {
            let part = Self { start: self.start.max(call.start), end: self.end.min(call.end), ..*self };
            let call_ns = call.end - call.start;
            // A far longer call is only around the one that waited, which was thinned away.
            let is_the_wait = call_ns / 2 <= self.whole_ns && part.length() >= call_ns.min(self.length()) / 2;
            is_the_wait.then_some((index, part))
        })
    }
}

struct Wake {
    wait: Wait,
    time: u64,
    is_for_lock: bool,
    /// A text.
    reason: usize,
}

#[derive(Default)]
pub struct Waits {
    wakes: Vec<Wake>,
    holds: Vec<Wait>,
    /// Some holds that were no longer than this have been dropped.
    dropped_up_to_ns: Option<u64>,
    /// Of the current run, by thread and stack.
    other_threads: FxHashMap<(u32, u32), OtherThread>,
}

/// Whether it is one wait, or one holder's turn in a wait, and not a sum of several.
fn has_place_in_time(wait: &LockWait) -> bool {
    let is_whole = wait.waits == 1 && wait.max_ns == wait.total_ns;
    is_whole || (wait.waits <= 1 && wait.max_ns >= wait.total_ns && wait.total_ns >= LEAST_PLACED_NS)
}

impl Waits {
    pub fn begin_run<'run>(&mut self, source: &Source<'run>, indexes: &mut Indexes<'run>) {
        self.other_threads.clear();
        source.wakeups().for_each(|wakeup| self.add_wakeup(source, wakeup, indexes));
    }

    fn other_thread<'run>(
        &mut self,
        source: &Source<'run>,
        thread: u32,
        stack: u32,
        indexes: &mut Indexes<'run>,
    ) -> OtherThread {
        *self.other_threads.entry((thread, stack)).or_insert_with(|| {
            let place = (stack != 0).then(|| source.meeting_place(stack));
            OtherThread {
                track: indexes.tracks.find_thread(source, thread),
                function: place.and_then(|place| indexes.functions.find(place.name)),
                place: indexes.text(place.map(|place| place.describe()).unwrap_or_default()),
            }
        })
    }

    fn add_wakeup<'run>(&mut self, source: &Source<'run>, wakeup: &Wakeup, indexes: &mut Indexes<'run>) {
        let Interval { start, end } = source.span(wakeup.wait.start(), wakeup.wait.duration);
        let wait = Wait {
            track: indexes.tracks.thread(source, wakeup.wait.thread),
            start,
            end,
            whole_ns: end - start,
            object: indexes.text(source.object_name(wakeup)),
            other: self.other_thread(source, wakeup.waker_thread, wakeup.waker_stack, indexes),
        };
        let reason = indexes.text(reason_in_a_word(wakeup.reason));
        let is_for_lock = wakeup.reason == Reason::Lock;
        self.wakes.push(Wake { wait, time: source.time(wakeup.waker_time), is_for_lock, reason });
    }

    pub fn add<'run>(&mut self, source: &Source<'run>, event: &Event, indexes: &mut Indexes<'run>) {
        let Event::LockWait(wait) = event else { return };
        if !has_place_in_time(wait) || self.dropped_up_to_ns.is_some_and(|ns| wait.total_ns <= ns) {
            return;
        }
        let Interval { start, end } = source.span(wait.time.saturating_sub(wait.total_ns), wait.total_ns);
        let hold = Wait {
            track: indexes.tracks.thread(source, wait.thread),
            start,
            end,
            whole_ns: wait.max_ns,
            object: indexes.text(source.names.text(wait.lock)),
            other: self.other_thread(source, wait.holder_thread, wait.holder, indexes),
        };
        self.holds.push(hold);
        if self.holds.len() > MAX_HOLDS + MAX_HOLDS / 2 {
            self.holds.select_nth_unstable_by_key(MAX_HOLDS, |hold| Reverse(hold.length()));
            self.dropped_up_to_ns = Some(self.holds[MAX_HOLDS].length());
            self.holds.truncate(MAX_HOLDS);
        }
    }

    pub fn remark(&self) -> Option<String> {
        let least = duration(self.dropped_up_to_ns?);
        Some(format!("there are so many lock waits that only holders of over {least} are all named"))
    }

    /// A run that was watched from outside has no calls, so there a lock wait needs a span of its own.
    fn add_missing_spans(&self, spans: &mut Spans) {
        spans.sort();
        let lacks_call = |hold: &&Wait| {
            hold.in_calls(spans).next().is_none() && spans.thinning.keeps_all_of_length(hold.length())
        };
        let span = |&Wait { track, start, end, object, .. }: &Wait| Span {
            track,
            start,
            end,
            kind: "lock",
            name: object,
            detail: object,
            ..Span::default()
        };
        let missing = Vec::from_iter(self.holds.iter().filter(lacks_call).map(span));
        // `sort` reverses spans that are alike in time, so this undoes what the first one did to them.
        spans.all.reverse();
        spans.all.extend(missing);
        spans.sort();
    }

    /// Sorts the spans, and gives those that waited the name of what they waited on.
    pub fn describe(self, spans: &mut Spans, data: &mut Value) {
        self.add_missing_spans(spans);
        let last_call = |wake: &Wake| wake.wait.in_calls(spans).last().map(|(span, _)| span);
        let mut wakes = Vec::from_iter(self.wakes.iter().filter_map(|wake| Some((last_call(wake)?, wake))));
        let mut holds = Vec::from_iter(self.holds.iter().flat_map(|hold| hold.in_calls(spans)));
        wakes.sort_by_key(|(span, wake)| (*span, wake.time));
        holds.sort_by_key(|(span, hold)| (*span, hold.end));
        for (span, wake) in &wakes {
            let span = &mut spans.all[*span];
            if wake.is_for_lock {
                span.kind = "lock";
            }
            if span.detail == 0 {
                span.detail = wake.wait.object;
            }
        }
        for (span, hold) in &holds {
            spans.all[*span].kind = "lock";
            spans.all[*span].detail = hold.object;
        }
        data["wakes"] =
            describe_other_threads(&Vec::from_iter(wakes.iter().map(|(span, wake)| (*span, wake.wait))));
        data["wakes"]["time"] = column(&wakes, |(_, wake)| wake.time).into();
        data["wakes"]["reason"] = column(&wakes, |(_, wake)| wake.reason).into();
        data["holds"] = describe_other_threads(&holds);
        data["holds"]["start"] = column(&holds, |(_, hold)| hold.start).into();
        data["holds"]["end"] = column(&holds, |(_, hold)| hold.end).into();
    }
}

fn describe_other_threads(waits: &[(usize, Wait)]) -> Value {
    json!({
        "span": column(waits, |(span, _)| *span),
        "track": column(waits, |(_, wait)| index_or_none(wait.other.track)),
        "fn": column(waits, |(_, wait)| index_or_none(wait.other.function)),
        "place": column(waits, |(_, wait)| wait.other.place),
    })
}

struct CriticalPath {
    /// In order of time.
    legs: Vec<Leg>,
    /// Says why some or all of the legs are missing.
    note: Option<String>,
}

fn critical_path(runs: &Runs) -> CriticalPath {
    let savings = Savings::of(runs.summaries);
    let Some(verdict) = savings.verdict() else {
        let note = savings.lack().map(|lack| format!("No critical path is drawn, because {lack}."));
        return CriticalPath { legs: Vec::new(), note };
    };
    let Some(mut legs) = verdict.path_legs() else {
        let note = Some("The run has too many wake-ups to draw its critical path.".into());
        return CriticalPath { legs: Vec::new(), note };
    };
    if legs.len() <= MAX_LEGS {
        return CriticalPath { legs, note: None };
    }
    let note = format!(
        "Only the longest {} of the critical path's {} legs are drawn.",
        grouped(MAX_LEGS as u64),
        grouped(legs.len() as u64)
    );
    legs.sort_unstable_by_key(|leg| Reverse(leg.times.end - leg.times.start));
    legs.truncate(MAX_LEGS);
    legs.sort_unstable_by_key(|leg| leg.times.start);
    CriticalPath { legs, note: Some(note) }
}

pub fn describe_path(runs: &Runs, sources: &[Source], indexes: &mut Indexes) -> Value {
    let CriticalPath { legs, note } = critical_path(runs);
    // Only a single run has a path.
    let place = |leg: &Leg| {
        let source = sources.first()?;
        let began = source.names.threads.get(&leg.thread)?.start;
        let track = indexes.tracks.find_thread(source, leg.thread)?;
        let start = source.time(leg.times.start.max(began).min(leg.times.end));
        Some((track, Interval { start, end: source.time(leg.times.end) }))
    };
    let legs = Vec::from_iter(legs.iter().filter_map(place));
    json!({
        "note": note,
        "legs": {
            "track": column(&legs, |(track, _)| *track),
            "start": column(&legs, |(_, times)| times.start),
            "end": column(&legs, |(_, times)| times.end),
        },
    })
}
