//! Pairs NVTX ranges, and keeps the names behind handles.

use super::Model;
use super::thread::{Process, Thread};
use jtrace_protocol::nvtx::{HAS_COLOUR, Kind, NARROW, WIDE};
use jtrace_protocol::ring::Record;
use jtrace_trace::{Range, RangeName, Style, readable};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A program that pushes and never pops must not use up our memory.
const MAX_OPEN: usize = 1 << 16;
/// GPU work is tied to this many of the innermost ranges.
const MAX_ENCLOSING: usize = 32;

struct Begun {
    /// With the thread's sampled times so far in place of its own.
    range: Range,
    is_recorded: bool,
}

#[derive(Default)]
pub struct ThreadRanges {
    pushed: Vec<Begun>,
    enclosing: Option<Rc<[RangeName]>>,
}

#[derive(Default)]
pub struct ProcessRanges {
    /// The text of each domain and registered string.
    handles: FxHashMap<u64, u32>,
    categories: FxHashMap<(u32, u32), u32>,
    started: BTreeMap<u64, Begun>,
    pub thread_names: FxHashMap<u32, String>,
}

impl ProcessRanges {
    pub fn inherited(&self) -> Self {
        Self { handles: self.handles.clone(), categories: self.categories.clone(), ..Self::default() }
    }
}

fn wide_text(record: &Record) -> String {
    let bytes: Vec<u8> = record.text().collect();
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|unit| char::from_u32(u32::from_ne_bytes(*unit)).unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}

impl Model<'_> {
    pub(super) fn nvtx(&mut self, thread: &mut Thread, record: &Record, time: u64) {
        let Some(kind) = Kind::from_number(record.word(0)) else { return self.damaged() };
        let (process, handle, category) = (thread.process.clone(), record.word(2), record.word(4) as u32);
        let names = &mut process.borrow_mut().nvtx;
        let domain = names.handles.get(&record.word(1)).copied().unwrap_or(0);
        let name = match record.word(3) {
            _ if matches!(kind, Kind::Pop | Kind::End | Kind::Thread) => 0,
            NARROW => self.text_id(record.text()),
            WIDE => self.text_id(wide_text(record).bytes()),
            registered => names
                .handles
                .get(&registered)
                .copied()
                .unwrap_or_else(|| self.text_id("(unregistered)".bytes())),
        };
        let begin = |style: Style| {
            let (payload, (cpu_ns, wait_ns)) = (record.word(7), thread.account.sampled());
            let range = Range {
                thread: thread.id,
                start: time,
                style: style.into(),
                name,
                domain,
                category,
                category_name: names.categories.get(&(domain, category)).copied().unwrap_or(0),
                color: (record.word(5) & HAS_COLOUR != 0).then_some(record.word(5) as u32),
                integer_payload: [
                    (1, payload as i64),
                    (2, payload as i64),
                    (4, (payload as u32).into()),
                    (5, (payload as i32).into()),
                ]
                .into_iter()
                .find_map(|(payload_type, value)| (payload_type == record.word(6)).then_some(value)),
                real_payload: [(3, f64::from_bits(payload)), (6, f32::from_bits(payload as u32).into())]
                    .into_iter()
                    .find_map(|(payload_type, value)| (payload_type == record.word(6)).then_some(value)),
                cpu_ns,
                wait_ns,
                ..Range::default()
            };
            Begun { range, is_recorded: self.is_recorded(time) }
        };
        let ended = match kind {
            Kind::Mark => Some(begin(Style::Mark)),
            Kind::Push => {
                let begun = begin(Style::PushPop);
                thread.ranges.pushed.push(begun);
                if thread.ranges.pushed.len() > MAX_OPEN {
                    thread
                        .ranges
                        .pushed
                        .drain(..MAX_OPEN / 2)
                        .for_each(|begun| self.end_range(begun, None, time));
                }
                None
            }
            Kind::Start => {
                let begun = begin(Style::StartEnd);
                names.started.insert(handle, begun);
                let oldest = (names.started.len() > MAX_OPEN).then(|| names.started.pop_first()).flatten();
                oldest.into_iter().for_each(|(_, begun)| self.end_range(begun, None, time));
                None
            }
            Kind::Pop | Kind::End => {
                let pushed = &mut thread.ranges.pushed;
                let begun = match kind {
                    Kind::Pop => pushed
                        .iter()
                        .rposition(|begun| begun.range.domain == domain)
                        .map(|index| pushed.remove(index)),
                    _ => names.started.remove(&handle),
                };
                if begun.is_none() {
                    self.output.note("an NVTX range was ended that had not been begun, and is left out.");
                }
                begun
            }
            Kind::Domain | Kind::Register => names.handles.insert(handle, name).and(None),
            Kind::Category => names.categories.insert((domain, category), name).and(None),
            Kind::Thread => {
                let name = if record.word(3) == WIDE {
                    wide_text(record)
                } else {
                    readable(&record.text().collect::<Vec<_>>())
                };
                names.thread_names.insert(handle as u32, name).and(None)
            }
        };
        (thread.ranges.enclosing, thread.latest) = (None, thread.latest.max(time));
        self.work.timed_calls += 1;
        ended.into_iter().for_each(|begun| self.end_range(begun, Some(thread), time));
    }

    /// With no thread to end it, it is unfinished.
    fn end_range(&mut self, Begun { range, is_recorded }: Begun, by: Option<&Thread>, time: u64) {
        let duration = time.saturating_sub(range.start);
        let (cpu, wait) =
            by.filter(|thread| thread.id == range.thread).map_or((0, 0), |thread| thread.account.sampled());
        let (cpu_ns, wait_ns) = (cpu.saturating_sub(range.cpu_ns), wait.saturating_sub(range.wait_ns));
        if is_recorded {
            self.output.emit(Range {
                end_thread: by.map_or(0, |thread| thread.id),
                duration,
                cpu_ns,
                wait_ns,
                unfinished: by.is_none(),
                ..range
            });
        }
    }

    pub(super) fn abandon_pushed_ranges(&mut self, thread: &mut Thread, time: u64) {
        thread.ranges.pushed.drain(..).rev().for_each(|begun| self.end_range(begun, None, time));
    }

    pub(super) fn abandon_started_ranges(&mut self, process: &mut Process, time: u64) {
        std::mem::take(&mut process.nvtx.started)
            .into_values()
            .for_each(|begun| self.end_range(begun, None, time));
    }
}

impl Thread {
    /// The ranges that this thread has begun and that are open, outermost first.
    pub(super) fn enclosing_ranges(&mut self) -> Rc<[RangeName]> {
        let (process, ThreadRanges { pushed, enclosing }) = (self.process.borrow(), &mut self.ranges);
        let gather = || {
            let started = process
                .nvtx
                .started
                .values()
                .rev()
                .take(MAX_ENCLOSING)
                .filter(|begun| begun.range.thread == self.id);
            let mut open: Vec<&Range> =
                pushed.iter().rev().take(MAX_ENCLOSING).chain(started).map(|begun| &begun.range).collect();
            open.sort_by_key(|range| range.start);
            open.into_iter()
                .map(|range| RangeName { domain: range.domain, name: range.name, style: range.style })
                .collect()
        };
        // Another thread may end a started range, so only pushed ones can be remembered.
        if process.nvtx.started.is_empty() { enclosing.get_or_insert_with(gather).clone() } else { gather() }
    }
}
