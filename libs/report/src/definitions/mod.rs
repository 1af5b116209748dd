//! What a run's ids stand for.

mod by_id;
mod labels;
mod locations;
mod texts;

use crate::caps::{MAX_STACKS, MAX_TEXTS, OTHER_NAMES};
use crate::text::program_name;
use by_id::ById;
use jtrace_trace::{Domain, Event, Function, Note, Process, Run, RunEnd, Sink, Stack, Thread, ThreadEnd};
pub(crate) use labels::Labels;
use locations::Locations;
pub(crate) use locations::{Module, NamedFrame};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use texts::Texts;

/// Stands in for a name that was in a damaged or unwritten part of a file.
pub const LOST: &str = "(name lost)";

/// A [`Stack`] without its id.
#[derive(Clone, Copy)]
pub(crate) struct StackNode {
    pub caller: u32,
    pub location: u32,
    pub is_cut: bool,
}

#[derive(Default)]
pub struct Definitions {
    pub run: Run,
    pub end: Option<RunEnd>,
    pub functions: FxHashMap<u32, Function>,
    pub processes: FxHashMap<u32, Process>,
    pub threads: BTreeMap<u32, Thread>,
    pub thread_ends: FxHashMap<u32, ThreadEnd>,
    pub notes: Vec<String>,
    pub(crate) texts: Texts,
    pub(crate) locations: Locations,
    pub(crate) stacks: ById<StackNode>,
    pub(crate) has_folded_stacks: bool,
    /// The highest location in any stack.
    last_location: u32,
    /// `--max-size` dropped the run's older events.
    pub(crate) has_totals: bool,
}

impl Sink for Definitions {
    fn accept(&mut self, event: &Event) {
        match event {
            Event::Run(run) => self.run = run.clone(),
            Event::RunEnd(end) => self.end = Some(end.clone()),
            Event::Function(function) => {
                let known = self.functions.entry(function.id).or_insert_with(|| function.clone());
                known.is_cut_short |= function.is_cut_short;
            }
            Event::Text(text) => self.texts.insert(text),
            Event::Process(process) => _ = self.processes.insert(process.id, process.clone()),
            Event::Thread(thread) => _ = self.threads.insert(thread.id, thread.clone()),
            Event::ThreadEnd(end) if end.is_helper => _ = self.threads.remove(&end.thread),
            Event::ThreadEnd(end) => _ = self.thread_ends.insert(end.thread, end.clone()),
            Event::Location(location) => self.locations.insert(location),
            Event::Stack(stack) => self.add_stack(stack),
            Event::Note(note) => self.notes.push(note.text.clone()),
            Event::Totals(_) => self.has_totals = true,
            _ => {}
        }
    }
}

impl Definitions {
    fn add_stack(&mut self, stack: &Stack) {
        // The order of ids is what keeps a walk to the root finite.
        if stack.caller >= stack.id {
            return;
        }
        if stack.id > MAX_STACKS {
            self.has_folded_stacks = true;
            return;
        }
        let node = StackNode { caller: stack.caller, location: stack.location, is_cut: stack.cut };
        self.stacks.insert(stack.id, node);
        self.last_location = self.last_location.max(stack.location);
    }

    /// Locations are named in order, a little after their first use.
    pub(crate) fn has_all_names(&self) -> bool {
        self.last_location == 0 || self.locations.frames(self.last_location).is_some()
    }

    /// The first module with this file name.
    pub(crate) fn module(&self, name: &str) -> Option<&Module> {
        self.locations.modules().iter().find(|module| *module.name == *name)
    }

    pub fn function_name(&self, id: u32) -> &str {
        self.functions.get(&id).map_or(LOST, |function| &function.name)
    }

    pub(crate) fn is_in_domain(&self, function: u32, domain: Domain) -> bool {
        self.functions.get(&function).is_some_and(|function| function.domain == domain as i32)
    }

    pub fn text(&self, id: u32) -> &str {
        self.text_or(id, OTHER_NAMES)
    }

    /// `folded` stands for every name past the cap.
    pub fn text_or(&self, id: u32, folded: &'static str) -> &str {
        self.texts.get(id).unwrap_or(if id > MAX_TEXTS || self.texts.has_folded { folded } else { LOST })
    }

    pub fn process_of(&self, thread: u32) -> Option<&Process> {
        self.processes.get(&self.threads.get(&thread)?.process)
    }

    /// Empty if the thread's end is not known.
    pub(crate) fn own_thread_name(&self, thread: u32) -> &str {
        self.thread_ends.get(&thread).map_or("", |end| &end.name)
    }

    /// A thread that was killed before its name was read has its program's.
    pub fn thread_name(&self, thread: u32) -> &str {
        match self.own_thread_name(thread) {
            "" => self.process_of(thread).and_then(|process| program_name(&process.command)).unwrap_or(""),
            name => name,
        }
    }

    /// Gives the events that would define all of this again.
    pub(crate) fn replay(&self, sink: &mut dyn Sink) {
        let stacks = self.stacks.iter().map(|(id, node)| Stack {
            id,
            caller: node.caller,
            location: node.location,
            cut: node.is_cut,
        });
        let events = [self.run.clone().into()]
            .into_iter()
            .chain(self.functions.values().cloned().map(Event::from))
            .chain(self.texts.events().map(Event::from))
            .chain(self.processes.values().cloned().map(Event::from))
            .chain(self.threads.values().cloned().map(Event::from))
            .chain(self.locations.events().map(Event::from))
            .chain(stacks.map(Event::from))
            .chain(self.thread_ends.values().cloned().map(Event::from))
            .chain(self.notes.iter().map(|text| Note { text: text.clone() }.into()));
        events.for_each(|event| sink.accept(&event));
    }
}
