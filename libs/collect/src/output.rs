//! Hands events to the sink, and gives out the ids that they refer to.

use jtrace_trace::{Call, Calls, Event, Function, Note, Sink, Text};
use rustc_hash::FxHashSet;

/// A build that starts a thousand static tools should not print a thousand notes.
const MAX_NOTES: usize = 12;

pub struct Output<'sink> {
    sink: &'sink mut dyn Sink,
    functions: u32,
    texts: u32,
    notes: FxHashSet<String>,
    pub is_incomplete: bool,
}

impl<'sink> Output<'sink> {
    pub fn new(sink: &'sink mut dyn Sink) -> Self {
        Self { sink, functions: 0, texts: 0, notes: FxHashSet::default(), is_incomplete: false }
    }

    pub fn emit(&mut self, event: impl Into<Event>) {
        self.sink.accept(&event.into());
    }

    pub fn end_round(&mut self) {
        self.sink.tick();
    }

    /// Leaves `calls` empty, with its memory.
    pub fn calls(&mut self, thread: u32, calls: &mut Vec<Call>) {
        if calls.is_empty() {
            return;
        }
        let event = Event::Calls(Calls { thread, calls: std::mem::take(calls) });
        self.sink.accept(&event);
        if let Event::Calls(batch) = event {
            *calls = batch.calls;
            calls.clear();
        }
    }

    pub fn function(&mut self, function: Function) -> u32 {
        self.functions += 1;
        self.emit(Function { id: self.functions, ..function });
        self.functions
    }

    /// For a text that is defined later.
    pub fn reserve_text(&mut self) -> u32 {
        self.texts += 1;
        self.texts
    }

    pub fn text(&mut self, text: String) -> u32 {
        let id = self.reserve_text();
        self.emit(Text { id, text });
        id
    }

    /// Says each thing once.
    pub fn note(&mut self, text: impl Into<String>) {
        let text =
            if self.notes.len() < MAX_NOTES { text.into() } else { "further notes are left out.".into() };
        self.note_always(text);
    }

    /// A note about calls that went unseen.
    pub fn note_gap(&mut self, text: String) {
        self.is_incomplete = true;
        self.note(text);
    }

    pub fn note_always(&mut self, text: String) {
        if self.notes.insert(text.clone()) {
            self.emit(Note { text });
        }
    }
}
