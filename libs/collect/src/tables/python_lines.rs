//! Gives each line of each Python function one location, in whichever process it runs.

use super::{Notes, Tables, lock};
use jtrace_python::MAX_FRAMES;
use jtrace_trace::{CodeKind, Declaration, Frame, Location, LocationId};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// A program can make new code without end.
const MOST_LINES: usize = 200_000;
const MOST_BYTES: usize = 64 << 20;
const FOLDED: &str = "(other Python code)";

#[derive(PartialEq, Eq, Hash)]
pub struct PythonFunction {
    pub name: String,
    pub file: String,
    pub first_line: u32,
}

#[derive(Default)]
struct Known {
    ids: FxHashMap<(Arc<PythonFunction>, u32), LocationId>,
    bytes: usize,
}

pub struct PythonLines {
    notes: Notes,
    known: Mutex<Known>,
    too_deep_stacks: AtomicU64,
}

impl PythonFunction {
    fn location(&self, id: LocationId, line: u32) -> Location {
        let frame = Frame {
            function: self.name.clone(),
            file: self.file.clone(),
            line,
            runtime: false,
            declaration: Declaration::in_file(&self.file, self.first_line),
        };
        Location {
            id: id.0,
            module: self.file.clone(),
            frames: vec![frame],
            kind: CodeKind::Python.into(),
            ..Location::default()
        }
    }
}

impl PythonLines {
    pub(super) fn new(notes: Notes) -> Self {
        Self { notes, known: Mutex::default(), too_deep_stacks: AtomicU64::new(0) }
    }

    /// `line` is 0 if it is not known.
    pub fn location(&self, function: &Arc<PythonFunction>, line: u32, tables: &Tables) -> LocationId {
        let known = &mut *lock(&self.known);
        let key = (function.clone(), line);
        if let Some(id) = known.ids.get(&key) {
            return *id;
        }
        if known.ids.len() >= MOST_LINES || known.bytes >= MOST_BYTES {
            self.notes.say(format!(
                "there are too many lines of Python to keep apart, so later ones share the name {FOLDED}."
            ));
            return tables.stacks.made_up_location(FOLDED);
        }
        let id = tables.stacks.new_location();
        tables.namer.define_in_turn(function.location(id, line));
        known.bytes += function.name.len() + 2 * function.file.len();
        known.ids.insert(key, id);
        id
    }

    pub fn count_too_deep(&self) {
        self.too_deep_stacks.fetch_add(1, Relaxed);
    }

    pub fn say_what_was_cut(&self) {
        let stacks = match self.too_deep_stacks.load(Relaxed) {
            0 => return,
            1 => "1 stack".into(),
            count => format!("{count} stacks"),
        };
        self.notes.say(format!(
            "{stacks} had over {MAX_FRAMES} Python frames, of which the outermost are left out."
        ));
    }
}
