//! The tables that give things their ids. Every stage may add to them, from any thread.
//!
//! A table sends the event that defines an id before anybody else can learn that id. The last stage takes those
//! events first, so no sink meets an id that has not been defined.

pub mod catalog;
pub mod channels;
mod functions;
pub mod modules;
mod namer;
mod notes;
pub mod open_modules;
pub mod perf_maps;
pub mod python_lines;
mod stacks;
mod texts;

use crate::emitted::Emitted;
use flume::{Receiver, Sender, unbounded};
pub use functions::Functions;
use jtrace_symbols::debug_files::DebugFiles;
use jtrace_trace::Event;
pub use namer::Namer;
pub use notes::Notes;
pub use stacks::Stacks;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use texts::{TextKind, Texts};

pub struct Tables {
    pub definitions: Definitions,
    pub functions: Functions,
    pub texts: Texts,
    pub stacks: Stacks,
    pub modules: open_modules::OpenModules,
    pub python_lines: python_lines::PythonLines,
    pub namer: Namer,
    pub notes: Notes,
    pub channels: channels::Channels,
}

/// Where the events that define ids go.
#[derive(Clone)]
pub struct Definitions(Sender<Emitted>);

impl Definitions {
    pub fn send(&self, event: impl Into<Event>) {
        self.send_bare(Emitted::other(event));
    }

    fn send_bare(&self, event: Emitted) {
        // Nobody listens once the run is over.
        _ = self.0.send(event);
    }
}

impl Tables {
    #[cfg(test)]
    pub fn new() -> (Self, Receiver<Emitted>) {
        Self::with_debug_files(Arc::default())
    }

    pub fn with_debug_files(debug_files: Arc<DebugFiles>) -> (Self, Receiver<Emitted>) {
        let (sender, receiver) = unbounded();
        let definitions = Definitions(sender);
        let notes = Notes::new(definitions.clone());
        let tables = Self {
            functions: Functions::new(definitions.clone()),
            texts: Texts::new(definitions.clone(), notes.clone()),
            stacks: Stacks::new(definitions.clone(), notes.clone()),
            namer: Namer::start(definitions.clone(), notes.clone()),
            modules: open_modules::OpenModules::new(debug_files),
            channels: channels::Channels::default(),
            python_lines: python_lines::PythonLines::new(notes.clone()),
            notes,
            definitions,
        };
        (tables, receiver)
    }
}

// A panic ends a release build, so a poisoned lock needs no handling.

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn read<T>(shared: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    shared.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn write<T>(shared: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    shared.write().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
pub mod testing {
    use super::*;

    pub fn events(definitions: &Receiver<Emitted>) -> Vec<Event> {
        definitions.try_iter().map(Emitted::into_event).collect()
    }

    pub fn notes(definitions: &Receiver<Emitted>) -> Vec<String> {
        let text = |event| if let Event::Note(note) = event { Some(note.text) } else { None };
        events(definitions).into_iter().filter_map(text).collect()
    }
}
