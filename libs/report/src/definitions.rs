//! What a run's ids stand for.

use jtrace_trace::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Stands in for a name that was in a damaged or unwritten part of a file.
pub const LOST: &str = "(name lost)";

#[derive(Default)]
pub struct Definitions {
    pub run: Run,
    pub end: Option<RunEnd>,
    pub functions: FxHashMap<u32, Function>,
    pub texts: FxHashMap<u32, String>,
    pub processes: FxHashMap<u32, Process>,
    pub threads: BTreeMap<u32, Thread>,
    pub thread_ends: FxHashMap<u32, ThreadEnd>,
    pub locations: FxHashMap<u32, Location>,
    pub stacks: FxHashMap<u32, Stack>,
    pub notes: Vec<String>,
}

impl Sink for Definitions {
    fn accept(&mut self, event: &Event) {
        match event {
            Event::Run(run) => self.run = run.clone(),
            Event::RunEnd(end) => self.end = Some(end.clone()),
            Event::Function(function) => {
                _ = self.functions.entry(function.id).or_insert_with(|| function.clone())
            }
            Event::Text(text) => _ = self.texts.insert(text.id, text.text.clone()),
            Event::Process(process) => _ = self.processes.insert(process.id, process.clone()),
            Event::Thread(thread) => _ = self.threads.insert(thread.id, thread.clone()),
            Event::ThreadEnd(end) => _ = self.thread_ends.insert(end.thread, end.clone()),
            Event::Location(location) => _ = self.locations.insert(location.id, location.clone()),
            // The order of ids is what keeps a walk to the root finite.
            Event::Stack(stack) if stack.caller < stack.id => _ = self.stacks.insert(stack.id, stack.clone()),
            Event::Note(note) => self.notes.push(note.text.clone()),
            _ => {}
        }
    }
}

impl Definitions {
    pub fn function_name(&self, id: u32) -> &str {
        self.functions.get(&id).map_or(LOST, |function| &function.name)
    }

    pub fn text(&self, id: u32) -> &str {
        self.texts.get(&id).map_or(LOST, String::as_str)
    }

    pub fn process_of(&self, thread: u32) -> Option<&Process> {
        self.processes.get(&self.threads.get(&thread)?.process)
    }

    pub fn thread_name(&self, thread: u32) -> &str {
        self.thread_ends.get(&thread).map_or("", |end| &end.name)
    }
}
