//! Writes packets, each name once, and slices in an order that Perfetto nests as they were.

use super::proto::*;
use crate::runs::Interval;
use jtrace_report::interner::Interner;
use jtrace_report::stacks::{Name, Path};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// How many beginnings a track holds back before it gives up those that cannot be a first child.
const MAX_HELD: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dictionary {
    Category,
    EventName,
    ArgumentName,
    ArgumentText,
    FunctionName,
    MappingPath,
}

struct Beginning {
    time: u64,
    parent: u32,
    event: TrackEvent,
}

#[derive(Default)]
pub struct Sequence<'run> {
    pending: Vec<u8>,
    texts: [FxHashMap<String, u64>; 6],
    frames: Interner<Name<'run>>,
    modules: Interner<&'run str>,
    callstacks: u64,
    tracks: u64,
    /// By track, the beginnings that [`Self::slice`] has not written yet, in order of time.
    held: FxHashMap<u64, Vec<Beginning>>,
}

impl<'run> Sequence<'run> {
    pub fn new() -> Self {
        let mut sequence = Self::default();
        sequence.put(Packet { flags: STATE_CLEARED, ..Packet::default() });
        sequence
    }

    pub fn put(&mut self, packet: Packet) {
        prost::encoding::message::encode(1, &Packet { sequence: 1, ..packet }, &mut self.pending);
    }

    pub fn flush(&mut self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.pending).map(|()| self.pending.clear())
    }

    fn define(&mut self, interned: Interned) {
        self.put(Packet { interned: Some(interned.into()), flags: NEEDS_STATE, ..Packet::default() });
    }

    pub fn text(&mut self, dictionary: Dictionary, text: &str) -> u64 {
        let known = &mut self.texts[dictionary as usize];
        if let Some(id) = known.get(text) {
            return *id;
        }
        let id = known.len() as u64 + 1;
        known.insert(text.into(), id);
        let mut interned = Interned::default();
        let field = match dictionary {
            Dictionary::Category => &mut interned.category,
            Dictionary::EventName => &mut interned.event_name,
            Dictionary::ArgumentName => &mut interned.argument_name,
            Dictionary::ArgumentText => &mut interned.argument_text,
            Dictionary::FunctionName => &mut interned.function_name,
            Dictionary::MappingPath => &mut interned.mapping_path,
        };
        *field = Some(Text { id, text: text.into() });
        self.define(interned);
        id
    }

    pub fn callstack(&mut self, path: &Path<'run>) -> u64 {
        let frames = path.places.iter().map(|place| self.frame(place.name)).collect();
        self.callstacks += 1;
        self.define(Interned {
            callstack: Some(Callstack { id: self.callstacks, frames }),
            ..Interned::default()
        });
        self.callstacks
    }

    fn frame(&mut self, name: Name<'run>) -> u64 {
        let (mapping, is_new) = self.modules.id(name.module);
        if is_new {
            let path = self.text(Dictionary::MappingPath, name.module);
            self.define(Interned { mapping: Some(Mapping { id: mapping, path }), ..Interned::default() });
        }
        let (id, is_new) = self.frames.id(name);
        if is_new {
            // Perfetto takes frames at one address for one function.
            let function_name = self.text(Dictionary::FunctionName, name.function);
            let frame = Frame { id, function_name, mapping, address: id };
            self.define(Interned { frame: Some(frame), ..Interned::default() });
        }
        id
    }

    pub fn track(&mut self, track: Track) -> u64 {
        self.tracks += 1;
        self.put(Packet { track: Some(Track { uuid: self.tracks, ..track }.into()), ..Packet::default() });
        self.tracks
    }

    pub fn event(&mut self, track: u64, category: &str, name: &str) -> TrackEvent {
        let category = Some(self.text(Dictionary::Category, category));
        TrackEvent { track, category, name: self.text(Dictionary::EventName, name), ..TrackEvent::default() }
    }

    pub fn argument(&mut self, name: &str) -> Argument {
        Argument { name: self.text(Dictionary::ArgumentName, name), ..Argument::default() }
    }

    pub fn number_argument(&mut self, name: &str, value: i64) -> Argument {
        Argument { integer: Some(value), ..self.argument(name) }
    }

    pub fn text_argument(&mut self, name: &str, text: &str) -> Argument {
        Argument { text: Some(self.text(Dictionary::ArgumentText, text)), ..self.argument(name) }
    }

    pub fn at(&mut self, time: u64, kind: u32, event: TrackEvent) {
        let event = Some(TrackEvent { kind, ..event });
        self.put(Packet { timestamp: Some(time), event, flags: NEEDS_STATE, ..Packet::default() });
    }

    /// Slices come as they end, but of two that begin at one instant Perfetto takes the first in the file for
    /// the outer. So the beginning of a slice with a `parent` other than 0 waits for those around it.
    pub fn slice(&mut self, Interval { start, end }: Interval, parent: u32, event: TrackEvent) {
        let track = event.track;
        if start == end || (parent == 0 && self.held.is_empty()) {
            self.at(start, SLICE_BEGIN, event);
        } else {
            let mut held = self.held.remove(&track).unwrap_or_default();
            let first_inside = held.partition_point(|other| other.time < start);
            held.insert(first_inside, Beginning { time: start, parent, event });
            let settled = if parent == 0 { 0 } else { held.partition_point(|other| other.time <= start) };
            held.drain(settled..).for_each(|inner| self.at(inner.time, SLICE_BEGIN, inner.event));
            if held.len() > MAX_HELD {
                self.release_later_siblings(&mut held);
            }
            if !held.is_empty() {
                self.held.insert(track, held);
            }
        }
        self.at(end, SLICE_END, TrackEvent { track, ..TrackEvent::default() });
    }

    /// Only a first child can begin at the same instant as its parent, so its later siblings need not wait. Beginnings
    /// at one instant stay or go together, and the newest stay because their parent may be the next to come.
    fn release_later_siblings(&mut self, held: &mut Vec<Beginning>) {
        let newest = held[held.len() - 1].time;
        let mut previous_time = None;
        let mut previous_parent = None;
        let mut stays = true;
        let is_settled = |next: &mut Beginning| {
            if previous_time != Some(next.time) {
                stays = next.time == newest || previous_parent != Some(next.parent);
                previous_time = Some(next.time);
                previous_parent = Some(next.parent);
            }
            !stays
        };
        held.extract_if(.., is_settled).for_each(|later| self.at(later.time, SLICE_BEGIN, later.event));
    }

    pub fn release_all(&mut self) {
        for beginning in std::mem::take(&mut self.held).into_values().flatten() {
            self.at(beginning.time, SLICE_BEGIN, beginning.event);
        }
    }
}
