//! Finds a process's Python interpreter, and reads its threads' frames, with no help from inside.

use crate::processes::Process;
use crate::processes::address_space::Mapped;
use crate::processes::python::{Python, note_on};
use crate::tables::Tables;
use crate::threads::Context;
use crate::threads::python::{KnownCode, PythonStack, Remote};
use jtrace_python::{Exports, WayToThreads};
use jtrace_symbols::SymbolTable;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;

/// A thread that has no state may well never get one.
const LIST_AGAIN_NS: u64 = 100_000_000;
const SEARCH_AGAIN_NS: u64 = 500_000_000;
const NOTE: &str =
    "a running Python thread is sampled by its Python frames alone. --python off shows its native frames.";

struct Symbols<'layout> {
    mapped: &'layout Mapped,
    table: SymbolTable,
}

impl<'layout> Symbols<'layout> {
    fn of(mapped: &'layout Mapped) -> Self {
        Self { mapped, table: SymbolTable::read(&mapped.module.binary) }
    }

    fn in_memory(&self, in_file: Range<u64>) -> Range<u64> {
        in_file.start.wrapping_add(self.mapped.bias)..in_file.end.wrapping_add(self.mapped.bias)
    }
}

struct ModuleFile<'layout> {
    own: Symbols<'layout>,
    /// Unless it is the program itself.
    program: Option<Symbols<'layout>>,
}

impl Exports for ModuleFile<'_> {
    fn extent_of(&self, name: &str) -> Option<Range<u64>> {
        Some(self.own.in_memory(self.own.table.extent_of(name)?))
    }

    fn extent_in_program(&self, name: &str) -> Option<Range<u64>> {
        let program = self.program.as_ref()?;
        Some(program.in_memory(program.table.extent_of(name)?))
    }

    /// Those that are asked for never change, so the file has them.
    fn word_of(&self, name: &str, index: usize) -> Option<u64> {
        let start = self.own.table.extent_of(name)?.start.checked_add(8 * index as u64)?;
        let bytes = self.own.mapped.module.binary.bytes_at(start..start.checked_add(8)?)?;
        bytes.try_into().ok().map(u64::from_ne_bytes)
    }

    fn data_bounds(&self) -> Option<Range<u64>> {
        Some(self.own.in_memory(self.own.mapped.module.binary.data_addresses()?))
    }
}

/// Call it before any of the module's addresses is named. Returns whether it has an interpreter that can be read.
pub fn adopt_interpreter(mapped: &Mapped, program: &Mapped, process: &Process, tables: &Tables) -> bool {
    let binary = &mapped.module.binary;
    let is_program = program.addresses == mapped.addresses;
    let may_be_python = is_program || binary.name().starts_with("libpython");
    if !may_be_python || !binary.has_dynamic_name("PyEval_EvalCode") {
        return false;
    }
    let file = ModuleFile { own: Symbols::of(mapped), program: (!is_program).then(|| Symbols::of(program)) };
    if !file.has_interpreter() {
        return false;
    }
    match jtrace_python::describe(&file) {
        Ok((_, found)) => {
            process.set_python(Python::new(&found, &process.space.latest_layout()).map(Arc::new));
            tables.notes.say(NOTE);
        }
        Err(unread) => tables.notes.say(note_on(&unread)),
    }
    process.python().is_some()
}

/// Tids here are as the process sees them.
#[derive(Default)]
pub struct PythonThreads {
    way: Option<WayToThreads>,
    states: FxHashMap<u32, u64>,
    next_listing: u64,
    code: KnownCode,
}

impl PythonThreads {
    /// `None` for a thread that is running no Python.
    pub fn stack_of(&mut self, tid: u32, all: &FxHashSet<u32>, context: &Context) -> Option<PythonStack> {
        let memory = &mut Remote::new(context.tid);
        let state = self.state_of(tid, all, memory, context)?;
        memory.stack(state, &mut self.code, context)
    }

    /// For a thread whose stack has been read.
    pub fn name_of(&self, tid: u32, context: &Context) -> Option<String> {
        let state = *self.states.get(&tid)?;
        Remote::new(context.tid).thread_name(state, &context.python.as_ref()?.interpreter)
    }

    pub fn forget_code(&mut self) {
        self.code.clear();
    }

    fn state_of(
        &mut self,
        tid: u32,
        all: &FxHashSet<u32>,
        memory: &mut Remote,
        context: &Context,
    ) -> Option<u64> {
        let python = context.python.as_ref()?;
        let known = self.states.get(&tid).copied();
        if known.is_some_and(|state| python.interpreter.tid_of(state, memory) == Some(tid)) {
            return known;
        }
        let now = context.clock.now();
        if now < self.next_listing {
            return None;
        }
        self.list_states(python, all, memory);
        self.next_listing = now + if self.way.is_some() { LIST_AGAIN_NS } else { SEARCH_AGAIN_NS };
        self.states.get(&tid).copied()
    }

    fn list_states(&mut self, python: &Python, all: &FxHashSet<u32>, memory: &mut Remote) {
        let Python { interpreter, gil: variables, .. } = python;
        let is_thread = |tid| all.contains(&tid);
        let mut states = FxHashMap::default();
        let mut list = |way, memory: &mut Remote| {
            interpreter.visit_states(way, is_thread, memory, |state, memory| {
                states.extend(interpreter.tid_of(state, memory).map(|tid| (tid, state)))
            })
        };
        if !self.way.is_some_and(|way| list(way, memory)) {
            self.way = interpreter.find_way_to_threads(variables.clone(), is_thread, memory);
            if let Some(way) = self.way {
                list(way, memory);
            }
        }
        self.states = states;
    }
}
