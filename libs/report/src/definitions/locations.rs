//! The names of code addresses, with each function, source file and module stored once.

use super::by_id::ById;
use super::labels::{FunctionIndex, Labels};
use crate::caps::MAX_STACKS;
use crate::interner::Interner;
use crate::python::{Origin, origin_of};
use crate::text::file_name;
use jtrace_trace::{Build, CodeKind, Declaration, Frame, Location};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A program or a library.
#[derive(PartialEq, Eq, Hash)]
pub struct Module {
    pub path: Arc<str>,
    /// Without its folder.
    pub name: Arc<str>,
    pub build: Option<Build>,
}

#[derive(Clone, Copy)]
struct StoredLocation {
    address: u64,
    module: u32,
    first_frame: u32,
    frame_count: u32,
    spins: bool,
    is_function: bool,
    kind: CodeKind,
    origin: Origin,
}

struct StoredFrame {
    function: FunctionIndex,
    file: u32,
    line: u32,
    is_runtime: bool,
}

pub struct NamedFrame<'run> {
    /// Longer than its plain name if the run has another function with that name.
    pub function: &'run str,
    /// A file name, without its folder.
    pub module: &'run str,
    pub module_path: &'run str,
    pub origin: Origin,
    pub file: &'run str,
    pub line: u32,
    pub is_runtime: bool,
    pub is_interpreter: bool,
    pub is_inlined: bool,
}

#[derive(Default)]
pub struct Locations {
    pub labels: Labels,
    modules: Interner<Module>,
    files: Interner<Box<str>>,
    frames: Vec<StoredFrame>,
    locations: ById<StoredLocation>,
}

impl Locations {
    pub fn insert(&mut self, location: &Location) {
        // Each location is in a stack, so only folded stacks can refer to these.
        if location.id > MAX_STACKS {
            return;
        }
        let name = file_name(&location.module);
        let module = Module {
            path: self.labels.text(&location.module),
            name: self.labels.text(name),
            build: location.build.clone(),
        };
        let stored = StoredLocation {
            address: location.address,
            module: self.modules.index(module) as u32,
            first_frame: self.frames.len() as u32,
            frame_count: location.frames.len() as u32,
            spins: location.spins,
            is_function: location.is_function,
            kind: location.kind(),
            origin: origin_of(location),
        };
        self.locations.insert(location.id, stored);
        for frame in &location.frames {
            // The runtime's overloads are of no interest, and reports know some of its functions by name.
            let is_hidden = frame.runtime || stored.kind == CodeKind::Interpreter;
            let declaration = if is_hidden { &Declaration::default() } else { &frame.declaration };
            let function = self.labels.add(name, &frame.function, declaration);
            let file =
                self.files.find(&*frame.file).unwrap_or_else(|| self.files.index(frame.file.as_str().into()));
            self.frames.push(StoredFrame {
                function,
                file: file as u32,
                line: frame.line,
                is_runtime: frame.runtime,
            });
        }
    }

    fn stored_frames(&self, location: StoredLocation) -> &[StoredFrame] {
        &self.frames[location.first_frame as usize..][..location.frame_count as usize]
    }

    /// The innermost inlined function first, and the real function last.
    #[inline]
    pub fn frames(&self, id: u32) -> Option<impl Iterator<Item = NamedFrame<'_>>> {
        let location = self.locations.get(id)?;
        let frames = self.stored_frames(location);
        let module = &self.modules()[location.module as usize];
        Some(frames.iter().enumerate().map(move |(index, frame)| NamedFrame {
            function: self.labels.label(frame.function),
            module: &module.name,
            module_path: &module.path,
            origin: location.origin,
            file: &self.files.keys()[frame.file as usize],
            line: frame.line,
            is_runtime: frame.is_runtime,
            is_interpreter: location.kind == CodeKind::Interpreter,
            is_inlined: index + 1 < frames.len(),
        }))
    }

    pub fn spins(&self, id: u32) -> bool {
        self.locations.get(id).is_some_and(|location| location.spins)
    }

    /// The modules that are in a stack.
    pub fn modules(&self) -> &[Module] {
        self.modules.keys()
    }

    /// By the modules' file names.
    pub fn build_ids(&self) -> FxHashMap<Arc<str>, Vec<u8>> {
        self.modules()
            .iter()
            .filter_map(|module| Some((module.name.clone(), module.build.as_ref()?.id.clone())))
            .collect()
    }

    pub fn events(&self) -> impl Iterator<Item = Location> {
        let to_event = |frame: &StoredFrame| Frame {
            function: self.labels.name(frame.function).into(),
            file: self.files.keys()[frame.file as usize].to_string(),
            line: frame.line,
            runtime: frame.is_runtime,
            declaration: self.labels.declaration(frame.function),
        };
        self.locations.iter().map(move |(id, location)| {
            let module = &self.modules()[location.module as usize];
            Location {
                id,
                module: module.path.to_string(),
                address: location.address,
                frames: self.stored_frames(location).iter().map(to_event).collect(),
                spins: location.spins,
                is_function: location.is_function,
                build: module.build.clone(),
                kind: location.kind.into(),
            }
        })
    }
}
