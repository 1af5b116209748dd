//! Command lines may hold secrets. `--no-arguments` keeps only the program's name from each.

use jtrace_report::Summary;
use jtrace_trace::{Event, Note, Process, Run, Sink};

/// How the one note that quotes command lines begins.
pub const SURVIVORS_NOTE: &str = "still running, and left untraced from here on:";

/// `None` for an event that holds no command line.
pub fn without_arguments(event: &Event) -> Option<Event> {
    let name_only = |command: &[String]| Vec::from_iter(command.first().cloned());
    match event {
        Event::Run(run) => Some(Run { command: name_only(&run.command), ..run.clone() }.into()),
        Event::Process(process) => {
            Some(Process { command: name_only(&process.command), ..process.clone() }.into())
        }
        Event::Note(note) if note.text.starts_with(SURVIVORS_NOTE) => {
            Some(Note { text: format!("{SURVIVORS_NOTE} some of the program's children.") }.into())
        }
        _ => None,
    }
}

pub struct WithoutArguments<'sink>(pub &'sink mut dyn Sink);

impl Sink for WithoutArguments<'_> {
    fn accept(&mut self, event: &Event) {
        self.0.accept(without_arguments(event).as_ref().unwrap_or(event));
    }
}

pub fn has_arguments(run: &Summary) -> bool {
    let definitions = &run.definitions;
    definitions.run.command.len() > 1
        || definitions.processes.values().any(|process| process.command.len() > 1)
}
