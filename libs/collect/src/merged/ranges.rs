//! Pairs the beginnings and ends of NVTX ranges.

use super::range_names::{RangeNames, text_of};
use crate::emitted::Emitted;
use crate::facts::{NvtxFact, Sampled, Source};
use crate::tables::Tables;
use jtrace_protocol::nvtx::{Attributes, Kind};
use jtrace_trace::{ProcessId, Range, RangeName, Style, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A program that pushes and never pops must not use up our memory.
const MOST_OPEN: usize = 1 << 16;
/// GPU work is tied to this many of the innermost ranges.
const MOST_ENCLOSING: usize = 32;

struct OpenRange {
    range: Range,
    /// The thread's, at the beginning.
    sampled: Sampled,
    is_recorded: bool,
}

#[derive(Default)]
struct ThreadRanges {
    pushed: Vec<OpenRange>,
    enclosing: Option<Arc<[RangeName]>>,
}

#[derive(Default)]
struct ProcessRanges {
    /// A forked child shares its parent's until it adds one.
    names: Arc<RangeNames>,
    /// By handle.
    started: BTreeMap<u64, OpenRange>,
    /// By tid.
    thread_names: FxHashMap<u32, String>,
}

pub struct Ranges {
    tables: Arc<Tables>,
    threads: FxHashMap<ThreadId, ThreadRanges>,
    processes: FxHashMap<ProcessId, ProcessRanges>,
}

/// NVTX's numbers for the types of payload.
mod payload_type {
    pub const U64: i32 = 1;
    pub const I64: i32 = 2;
    pub const F64: i32 = 3;
    pub const U32: i32 = 4;
    pub const I32: i32 = 5;
    pub const F32: i32 = 6;
}

fn integer_payload(attributes: &Attributes) -> Option<i64> {
    let payload = attributes.payload;
    match attributes.payload_type {
        payload_type::U64 | payload_type::I64 => Some(payload as i64),
        payload_type::U32 => Some((payload as u32).into()),
        payload_type::I32 => Some((payload as i32).into()),
        _ => None,
    }
}

fn real_payload(attributes: &Attributes) -> Option<f64> {
    let payload = attributes.payload;
    match attributes.payload_type {
        payload_type::F64 => Some(f64::from_bits(payload)),
        payload_type::F32 => Some(f32::from_bits(payload as u32).into()),
        _ => None,
    }
}

impl OpenRange {
    fn new(style: Style, fact: &NvtxFact, source: Source, names: &RangeNames, tables: &Tables) -> Self {
        let attributes = &fact.message.attributes;
        let domain = names.domain_of(fact);
        let range = Range {
            thread: source.thread.0,
            start: source.time,
            style: style.into(),
            name: names.name_of(fact, &tables.texts).0,
            domain: domain.0,
            category: attributes.category,
            category_name: names.categories.get(&(domain, attributes.category)).map_or(0, |name| name.0),
            color: attributes.has_colour.then_some(attributes.colour),
            integer_payload: integer_payload(attributes),
            real_payload: real_payload(attributes),
            ..Range::default()
        };
        Self { range, sampled: fact.sampled, is_recorded: fact.is_recorded }
    }

    fn end(mut self, sampled: Sampled, source: Source, out: &mut Vec<Emitted>) {
        self.range.end_thread = source.thread.0;
        if self.range.thread == source.thread.0 {
            self.range.cpu_ns = sampled.cpu_ns.saturating_sub(self.sampled.cpu_ns);
            self.range.wait_ns = sampled.wait_ns.saturating_sub(self.sampled.wait_ns);
        }
        self.emit(source.time, out);
    }

    fn abandon(mut self, time: u64, out: &mut Vec<Emitted>) {
        self.range.unfinished = true;
        self.emit(time, out);
    }

    fn emit(self, end: u64, out: &mut Vec<Emitted>) {
        if self.is_recorded {
            out.push(Emitted::other(Range { duration: end.saturating_sub(self.range.start), ..self.range }));
        }
    }
}

impl Ranges {
    pub fn new(tables: Arc<Tables>) -> Self {
        Self { tables, threads: FxHashMap::default(), processes: FxHashMap::default() }
    }

    pub fn take(&mut self, fact: &NvtxFact, source: Source, out: &mut Vec<Emitted>) {
        let ProcessRanges { names, started, thread_names } =
            self.processes.entry(source.process).or_default();
        let ThreadRanges { pushed, enclosing } = self.threads.entry(source.thread).or_default();
        *enclosing = None;
        let tables = &*self.tables;
        let handle = fact.message.handle;
        let domain = names.domain_of(fact);
        let begin = |style| OpenRange::new(style, fact, source, names, tables);
        let mut end = |begun: Option<OpenRange>| match begun {
            Some(begun) => begun.end(fact.sampled, source, out),
            None => tables.notes.say("an NVTX range was ended that had not been begun, and is left out."),
        };
        match fact.message.kind {
            Kind::Mark => end(Some(begin(Style::Mark))),
            Kind::Push => pushed.push(begin(Style::PushPop)),
            Kind::Start => _ = started.insert(handle, begin(Style::StartEnd)),
            Kind::Pop => {
                let innermost = pushed.iter().rposition(|begun| begun.range.domain == domain.0);
                end(innermost.map(|index| pushed.remove(index)));
            }
            Kind::End => end(started.remove(&handle)),
            Kind::Domain | Kind::Register => {
                let name = names.name_of(fact, &tables.texts);
                Arc::make_mut(names).handles.insert(handle, name);
            }
            Kind::Category => {
                let name = names.name_of(fact, &tables.texts);
                Arc::make_mut(names).categories.insert((domain, fact.message.attributes.category), name);
            }
            Kind::Thread => _ = thread_names.insert(handle as u32, text_of(fact)),
            Kind::UsesPayloads => tables.notes.say(
                "ranges and marks from NVTX's payload calls go by their schema's name. Their messages and values are not read.",
            ),
            Kind::UsesUnknown => tables.notes.say("NVTX's counters, memory regions and deferred events are not recorded."),
        }
        if pushed.len() > MOST_OPEN {
            pushed.drain(..MOST_OPEN / 2).for_each(|begun| begun.abandon(source.time, out));
        }
        if started.len() > MOST_OPEN
            && let Some((_, oldest)) = started.pop_first()
        {
            oldest.abandon(source.time, out);
        }
    }

    /// The ranges that a thread has begun and that are open, outermost first.
    pub fn enclosing(&mut self, source: Source) -> Arc<[RangeName]> {
        let started = &self.processes.entry(source.process).or_default().started;
        let ThreadRanges { pushed, enclosing } = self.threads.entry(source.thread).or_default();
        let gather = || {
            let own_started = started
                .values()
                .rev()
                .take(MOST_ENCLOSING)
                .filter(|begun| begun.range.thread == source.thread.0);
            let mut open = Vec::from_iter(
                pushed.iter().rev().take(MOST_ENCLOSING).chain(own_started).map(|begun| &begun.range),
            );
            open.sort_by_key(|range| range.start);
            open.into_iter()
                .map(|range| RangeName { domain: range.domain, name: range.name, style: range.style })
                .collect()
        };
        // Another thread may end a started range, so only pushed ones can be remembered.
        if started.is_empty() { enclosing.get_or_insert_with(gather).clone() } else { gather() }
    }

    /// Returns any name that NVTX has given the thread.
    pub fn end_thread(&mut self, tid: u32, source: Source, out: &mut Vec<Emitted>) -> Option<String> {
        let pushed = self.threads.remove(&source.thread).unwrap_or_default().pushed;
        pushed.into_iter().rev().for_each(|begun| begun.abandon(source.time, out));
        self.processes.get_mut(&source.process)?.thread_names.remove(&tid)
    }

    pub fn fork(&mut self, parent: ProcessId, child: ProcessId) {
        if let Some(names) = self.processes.get(&parent).map(|parent| parent.names.clone()) {
            self.processes.entry(child).or_default().names = names;
        }
    }

    pub fn end_process(&mut self, process: ProcessId, time: u64, out: &mut Vec<Emitted>) {
        let started = self.processes.get_mut(&process).map(|process| std::mem::take(&mut process.started));
        started.unwrap_or_default().into_values().for_each(|begun| begun.abandon(time, out));
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.processes.remove(&process);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_protocol::message::Nvtx;
    use jtrace_trace::Event;

    #[test]
    fn another_thread_may_end_a_started_range_and_a_pushed_one_ends_with_its_thread() {
        let (mut ranges, mut out) = (Ranges::new(Arc::new(Tables::new().0)), Vec::new());
        let source = |time, thread| Source { time, thread: ThreadId(thread), process: ProcessId(1) };
        let fact = |kind| NvtxFact {
            message: Nvtx { kind, ..Nvtx::default() },
            text: b"name".into(),
            sampled: Sampled::default(),
            is_recorded: true,
        };
        ranges.take(&fact(Kind::Start), source(10, 1), &mut out);
        ranges.take(&fact(Kind::Push), source(20, 1), &mut out);
        assert_eq!([1, 2].map(|thread| ranges.enclosing(source(25, thread)).len()), [2, 0]);
        ranges.take(&fact(Kind::End), source(30, 2), &mut out);
        ranges.end_thread(1, source(50, 1), &mut out);
        let brief = |event| {
            if let Event::Range(range) = event {
                Some((range.duration, range.end_thread, range.unfinished))
            } else {
                None
            }
        };
        assert_eq!(
            Vec::from_iter(out.into_iter().map(Emitted::into_event).filter_map(brief)),
            [(20, 2, false), (30, 0, true)]
        );
    }
}
