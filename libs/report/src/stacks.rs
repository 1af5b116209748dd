//! Stack ids as lists of named frames, with libc and the standard library charged to their callers.

use crate::View;
use crate::definitions::{Definitions, LOST};
use crate::text::file_name;

/// Deeper than any stack that jtrace records.
const MAX_DEPTH: usize = 8192;

/// What makes two frames the same function, also across runs and rebuilds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Debug)]
pub struct Name<'run> {
    pub function: &'run str,
    /// A file name, without its folder.
    pub module: &'run str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Debug)]
pub struct Place<'run> {
    pub name: Name<'run>,
    pub file: &'run str,
    pub line: u32,
    pub is_inlined: bool,
}

impl<'run> Place<'run> {
    pub fn named(function: &'run str) -> Self {
        Self { name: Name { function, module: "" }, ..Self::default() }
    }

    pub fn source(&self) -> String {
        if self.line == 0 { self.file.into() } else { format!("{}:{}", self.file, self.line) }
    }

    /// `Stats::record (pipeline.cpp:103)`.
    pub fn describe(&self) -> String {
        match self.file {
            "" => self.name.function.into(),
            _ => format!("{} ({})", self.name.function, file_name(&self.source())),
        }
    }
}

pub struct Path<'run> {
    /// Outermost first, and never empty.
    pub places: Vec<Place<'run>>,
    /// The runtime function that the last place was calling, if any.
    pub calling: Option<&'run str>,
    pub is_cut: bool,
}

impl<'run> Path<'run> {
    pub fn leaf(&self) -> Place<'run> {
        self.places.last().copied().unwrap_or_default()
    }

    pub fn mpi_call(&self) -> Option<&'run str> {
        self.calling.and_then(mpi_name)
    }
}

/// Each MPI function has a second name, with a `P` in front.
fn mpi_name(function: &str) -> Option<&str> {
    // Open MPI reaches this by a tail call.
    if function == "ompi_mpi_finalize" {
        return Some("MPI_Finalize");
    }
    Some(function.strip_prefix('P').unwrap_or(function)).filter(|name| name.starts_with("MPI_"))
}

impl Definitions {
    /// `function` is the traced function that the stack was calling, or 0.
    pub fn path(&self, stack: u32, function: u32, view: &View) -> Path<'_> {
        let nodes = std::iter::successors(self.stacks.get(&stack), |node| self.stacks.get(&node.caller))
            .take(MAX_DEPTH);
        let (mut places, mut calling, mut is_cut) = (Vec::new(), None, true);
        let (mut outermost_runtime, mut callee) = (None, "");
        for node in nodes {
            is_cut = node.cut || node.caller != 0;
            let Some(location) = self.locations.get(&node.location) else {
                places.push(Place::named(LOST));
                continue;
            };
            for (index, frame) in location.frames.iter().enumerate() {
                let name = Name { function: &frame.function, module: file_name(&location.module) };
                let place = Place {
                    name,
                    file: &frame.file,
                    line: frame.line,
                    is_inlined: index + 1 < location.frames.len(),
                };
                // nvcc gives each kernel a host function of the same name, which only calls the launching stub.
                let is_kernel_glue = callee.starts_with("__device_stub_")
                    && callee.contains(name.function.rsplit(':').next().unwrap_or_default());
                callee = name.function;
                if view.runtime_frames || !(frame.runtime || is_kernel_glue) {
                    places.push(place);
                } else if places.is_empty() || mpi_name(name.function).is_some() {
                    // The drivers that MPI loads are its own affair.
                    places.clear();
                    (calling, outermost_runtime) = (Some(name.function), Some(place));
                }
            }
        }
        places.reverse();
        let called = (function != 0).then(|| self.function_name(function));
        if places.is_empty() {
            let is_site_alone = is_cut && outermost_runtime.is_some();
            places.push(if is_site_alone {
                outermost_runtime.unwrap_or_default()
            } else {
                Place::named(if stack == 0 { "(unknown)" } else { "(runtime)" })
            });
        }
        places.extend(called.filter(|_| view.runtime_frames).map(Place::named));
        Path { places, calling: calling.and_then(mpi_name).or(called).or(calling), is_cut }
    }
}

impl View {
    pub fn is_focus(&self, name: Name) -> bool {
        self.focus.as_ref().is_some_and(|focus| focus.is_match(name.function))
    }

    pub fn keeps(&self, path: &Path) -> bool {
        self.focus.is_none() || path.places.iter().any(|place| self.is_focus(place.name))
    }
}
