//! What the analysis needs to know of a stack, worked out once for each window.

use crate::caps::{OTHER_STACKS, kept_stack};
use crate::definitions::Definitions;
use crate::interner::Interner;
use crate::stacks::{Name, Path};
use crate::view::View;

const MOST_FUNCTIONS: usize = 100_000;

/// A function of the program's, by its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Debug)]
pub struct FunctionIndex(u32);

/// Numbers the functions by their names, for the whole run.
#[derive(Clone, Default)]
pub struct Functions {
    /// The module, a NUL and the function.
    names: Interner<Box<str>>,
    /// A buffer for looking a name up without allocating.
    key: String,
    renamings_seen: usize,
}

impl Functions {
    /// A function's label grows when another with its name turns up.
    pub fn follow_renamings(&mut self, run: &Definitions) {
        let renamings = &run.locations.labels.renamings;
        for renaming in &renamings[std::mem::replace(&mut self.renamings_seen, renamings.len())..] {
            let key = |function| format!("{}\0{function}", renaming.module);
            if let Some(index) = self.names.find(key(&renaming.old).as_str()) {
                self.names.replace(index, key(&renaming.new).into());
            }
        }
    }

    pub fn index(&mut self, name: Name) -> FunctionIndex {
        self.key.clear();
        self.key.extend([name.module, "\0", name.function]);
        let index = self.names.find(self.key.as_str()).unwrap_or_else(|| {
            let is_full = self.names.keys().len() >= MOST_FUNCTIONS;
            self.names.index(if is_full { format!("\0{OTHER_STACKS}") } else { self.key.clone() }.into())
        });
        FunctionIndex(index as u32)
    }

    pub fn name(&self, FunctionIndex(index): FunctionIndex) -> Name<'_> {
        let (module, function) = self.names.keys()[index as usize].split_once('\0').unwrap_or_default();
        Name { function, module }
    }
}

/// Where a sample or a call was.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Spot {
    pub stack: u32,
    /// The traced function that the stack was calling, or 0.
    pub function: u32,
}

impl Spot {
    pub fn new(stack: u32, function: u32) -> Self {
        Self { stack: kept_stack(stack), function }
    }

    pub fn path(self, run: &Definitions) -> Path<'_> {
        run.path(self.stack, self.function, &View::default())
    }
}

/// What the stages need to know of a [`Spot`].
pub struct SpotInfo {
    pub spot: Spot,
    /// The function whose own time it is.
    pub owner: FunctionIndex,
    /// The owner stands for something that is not known.
    pub is_made_up: bool,
    pub spins: bool,
    pub is_in_openmp: bool,
    pub is_openmp_worker: bool,
    /// It is a call that Python's `multiprocessing` makes for its own ends.
    pub is_in_multiprocessing: bool,
    /// Only the replay of CUDA calls reads it, so it is false in a window that has none.
    pub is_in_gpu_framework: bool,
    /// The body of the OpenMP construct that it is in.
    pub region: Option<FunctionIndex>,
}

pub struct SpotInfos {
    spots: Interner<Spot>,
    pub all: Vec<SpotInfo>,
    has_gpu_calls: bool,
}

impl SpotInfos {
    pub fn new(has_gpu_calls: bool) -> Self {
        Self { spots: Interner::default(), all: Vec::new(), has_gpu_calls }
    }

    /// Returns the spot's index in `all`.
    pub fn index(&mut self, spot: Spot, functions: &mut Functions, run: &Definitions) -> u32 {
        let index = self.spots.index(spot);
        if index == self.all.len() {
            let path = spot.path(run);
            self.all.push(SpotInfo {
                spot,
                owner: functions.index(path.leaf().name),
                is_made_up: path.leaf().is_made_up(),
                spins: run.spins(spot.stack, spot.function),
                is_in_openmp: path.is_in_openmp,
                is_openmp_worker: path.is_openmp_worker,
                is_in_multiprocessing: path.is_in_package("multiprocessing"),
                is_in_gpu_framework: self.has_gpu_calls && path.is_in_gpu_framework(),
                region: path.region.map(|body| functions.index(body.name)),
            });
        }
        index as u32
    }
}
