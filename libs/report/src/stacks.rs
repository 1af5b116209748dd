//! Stack ids as lists of named frames, with libc and the standard library charged to their callers.

use crate::caps::{MAX_STACKS, OTHER_STACKS};
use crate::definitions::{Definitions, LOST, NamedFrame};
use crate::lock_wrappers::{drop_wrappers, is_meeting_call};
use crate::python::{self, Import, Origin};
use crate::spins::is_openmp;
use crate::text::file_name;
use crate::view::View;
use jtrace_trace::{NOT_READABLE, NOT_SAMPLED, PAGE_FAULTS, UNKNOWN_CODE};

/// Deeper than any stack that jtrace records.
const MAX_DEPTH: usize = 8192;
const USUAL_DEPTH: usize = 24;
/// Stands in for the missing outer frames of a cut stack.
pub const OUTER_FRAMES: &str = "(outer frames unknown)";
/// For a stack that is all in the interpreter, as when it starts and ends.
const INTERPRETER: &str = "(Python itself)";

/// What makes two frames the same function, also across runs and rebuilds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Debug)]
pub struct Name<'run> {
    pub function: &'run str,
    /// A file name, without its folder.
    pub module: &'run str,
}

impl Name<'_> {
    /// It is stripped code, which goes by its module and its address.
    pub fn is_address(&self) -> bool {
        !self.module.is_empty()
            && self.function.strip_prefix(self.module).is_some_and(|rest| rest.starts_with('+'))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Debug)]
pub struct Place<'run> {
    pub name: Name<'run>,
    pub file: &'run str,
    pub line: u32,
    pub is_inlined: bool,
    /// The whole path of its module.
    pub path: &'run str,
    pub origin: Origin,
}

impl<'run> Place<'run> {
    pub fn named(function: &'run str) -> Self {
        Self { name: Name { function, module: "" }, ..Self::default() }
    }

    /// It stands for time whose function is not known, so there is nothing in it to fix.
    pub fn is_stand_in(&self) -> bool {
        [NOT_SAMPLED, NOT_READABLE, OTHER_STACKS, INTERPRETER].contains(&self.name.function)
    }

    /// It is no code of the program's.
    pub fn is_made_up(&self) -> bool {
        self.is_stand_in() || self.name.function == PAGE_FAULTS
    }

    pub fn source(&self) -> String {
        if self.line == 0 { self.file.into() } else { format!("{}:{}", self.file, self.line) }
    }

    /// `Stats::record (pipeline.cpp:103)`.
    pub fn describe(&self) -> String {
        let label = self.name.function;
        let with_file = label.rsplit_once('@').filter(|(_, place)| place.contains(file_name(self.file)));
        match self.file {
            "" => label.into(),
            _ => format!("{} ({})", with_file.map_or(label, |(name, _)| name), file_name(&self.source())),
        }
    }
}

pub struct Path<'run> {
    /// Outermost first, and never empty.
    pub places: Vec<Place<'run>>,
    /// How many of them there are up to and including the leaf. Any others are a library's, called from Python.
    own_depth: usize,
    /// The runtime function or the Python library that the leaf was calling, if any.
    pub calling: Option<&'run str>,
    pub import: Option<Import<'run>>,
    pub is_cut: bool,
    pub is_in_openmp: bool,
    /// Its thread was started by the OpenMP library.
    pub is_openmp_worker: bool,
    /// The body of the outermost OpenMP construct that it is in.
    pub region: Option<Place<'run>>,
}

impl<'run> Path<'run> {
    /// The place whose own time it is.
    pub fn leaf(&self) -> Place<'run> {
        self.own_places().last().copied().unwrap_or_default()
    }

    /// The places up to and including the leaf.
    pub fn own_places(&self) -> &[Place<'run>] {
        &self.places[..self.own_depth.min(self.places.len())]
    }

    /// Whether this Python package is among the libraries inside the user's code.
    pub fn is_in_package(&self, package: &str) -> bool {
        let mut libraries = self
            .places
            .iter()
            .rev()
            .take_while(|place| !matches!(place.origin, Origin::UserPython | Origin::Native));
        libraries.any(|place| place.origin.is_python() && python::home_of(place.path) == package)
    }

    pub fn innermost(&self) -> Place<'run> {
        self.places.last().copied().unwrap_or_default()
    }

    pub fn mpi_call(&self) -> Option<&'run str> {
        self.calling.and_then(mpi_name)
    }
}

/// Each MPI function has a second name, with a `P` in front.
pub(crate) fn mpi_name(function: &str) -> Option<&str> {
    // Open MPI reaches this by a tail call.
    if function == "ompi_mpi_finalize" {
        return Some("MPI_Finalize");
    }
    Some(function.strip_prefix('P').unwrap_or(function)).filter(|name| name.starts_with("MPI_"))
}

/// nvcc gives each kernel a host function of the same name, which only calls the launching stub.
fn is_kernel_glue(function: &str, callee: &str) -> bool {
    callee.starts_with("__device_stub_") && callee.contains(function.rsplit(':').next().unwrap_or_default())
}

/// What a walk from a stack's innermost frame to its outermost finds.
#[derive(Default)]
struct Walk<'run> {
    /// Innermost first.
    places: Vec<Place<'run>>,
    /// The outermost of the hidden frames below `places`.
    runtime_callee: Option<Place<'run>>,
    is_cut: bool,
    has_interpreter: bool,
    has_python: bool,
    /// How many of `places` are inside the outermost frame of an OpenMP library.
    inside_openmp: Option<usize>,
    region: Option<Place<'run>>,
}

impl Definitions {
    /// `function` is the traced function that the stack was calling, or 0.
    pub fn path(&self, stack: u32, function: u32, view: &View) -> Path<'_> {
        let Walk { mut places, runtime_callee, is_cut, has_interpreter, has_python, inside_openmp, region } =
            self.walk(stack, view);
        let is_in_openmp = inside_openmp.is_some();
        let is_openmp_worker = inside_openmp == Some(places.len()) && !is_cut;
        places.reverse();
        if places.is_empty() {
            places.push(match runtime_callee {
                _ if has_interpreter => Place::named(INTERPRETER),
                // The call site is all that is known.
                Some(site) if is_cut => site,
                _ if stack == 0 => Place::named("(unknown)"),
                _ => Place::named("(runtime)"),
            });
        }
        let charge = if has_python && !view.runtime_frames { python::charge(&mut places) } else { None };
        let traced = (function != 0).then(|| self.function_name(function));
        if !view.runtime_frames && !has_python && traced.is_some_and(is_meeting_call) {
            drop_wrappers(&mut places);
        }
        if view.runtime_frames {
            places.extend(traced.map(Place::named));
        }
        let hidden = runtime_callee.map(|place| place.name.function);
        let library = charge.as_ref().and_then(|charge| charge.library);
        Path {
            own_depth: charge.as_ref().map_or(places.len(), |charge| charge.own_depth),
            places,
            calling: hidden.and_then(mpi_name).or(traced).or(library).or(hidden),
            import: charge.and_then(|charge| charge.import),
            is_cut,
            is_in_openmp,
            is_openmp_worker,
            region,
        }
    }

    /// For the stack of a call that waits for a thread or a lock, or that wakes one.
    pub fn path_to_meeting(&self, stack: u32, view: &View) -> Path<'_> {
        let mut path = self.path(stack, 0, view);
        if !view.runtime_frames && path.places.iter().all(|place| !place.origin.is_python()) {
            drop_wrappers(&mut path.places);
        }
        path
    }

    fn walk(&self, stack: u32, view: &View) -> Walk<'_> {
        if stack > MAX_STACKS {
            return Walk { places: vec![Place::named(OTHER_STACKS)], ..Walk::default() };
        }
        let mut walk = Walk { places: Vec::with_capacity(USUAL_DEPTH), is_cut: true, ..Walk::default() };
        let mut callee = "";
        let nodes = std::iter::successors(self.stacks.get(stack), |node| self.stacks.get(node.caller));
        for node in nodes.take(MAX_DEPTH) {
            walk.is_cut = node.is_cut || node.caller != 0;
            let Some(frames) = self.locations.frames(node.location) else {
                walk.places.push(Place::named(LOST));
                continue;
            };
            for frame in frames {
                if frame.function == UNKNOWN_CODE && callee == UNKNOWN_CODE {
                    continue;
                }
                let name = Name { function: frame.function, module: frame.module };
                let NamedFrame { file, line, is_inlined, module_path: path, origin, .. } = frame;
                let place = Place { name, file, line, is_inlined, path, origin };
                walk.has_python |= origin.is_python();
                walk.has_interpreter |= frame.is_interpreter;
                if frame.is_interpreter && !view.runtime_frames {
                    // What the interpreter calls in libc is no call of the Python code's.
                    if walk.places.is_empty() {
                        walk.runtime_callee = None;
                    }
                    continue;
                }
                let is_hidden = frame.is_runtime || is_kernel_glue(frame.function, callee);
                callee = frame.function;
                if frame.is_runtime && is_openmp(frame.module) {
                    walk.inside_openmp = Some(walk.places.len());
                    walk.region = if view.runtime_frames { None } else { walk.places.last().copied() };
                }
                if view.runtime_frames || !is_hidden {
                    walk.places.push(place);
                } else if (walk.places.is_empty() && !walk.has_interpreter)
                    || mpi_name(frame.function).is_some()
                {
                    // The frames of the drivers that MPI loads count as a part of the MPI call.
                    walk.places.clear();
                    walk.runtime_callee = Some(place);
                }
            }
        }
        walk
    }
}

impl View {
    pub fn keeps(&self, path: &Path) -> bool {
        self.focus.is_none() || path.places.iter().any(|place| self.is_focus(place.name.function))
    }
}
