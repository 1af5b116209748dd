//! Chooses what the run is replayed without. Each subject has a lane, and all lanes are replayed at once.

use super::gpu::GpuCall;
use super::links::{Link, Outcome};
use super::openmp::Regions;
use super::replay::{FIRST_SUBJECT_LANE, LANES};
use super::spots::{FunctionIndex, Functions};
use super::window::{Window, WindowSample};
use crate::stacks::Name;
use crate::tally::{Tally, grow, total};
use jtrace_trace::Medium;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const STAGES: usize = 6;
/// A stage is the deepest function that has this much of its thread's busy time, in percent.
const STAGE_SHARE: u64 = 80;
const MOST_STACKS_OF_STAGE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum Subject<Function = FunctionIndex> {
    /// A function's own time.
    Own(Function),
    /// A function with all that it calls, which is nearly all that some thread does.
    Stage(Function),
    /// The uneven division of an OpenMP construct's work.
    Imbalance(Function),
    /// A kernel, or a kind of copy.
    GpuWork(Function),
    /// A function's launches that follow closely on each other, as if they were batched.
    Launching(Function),
    /// A function's waits for the GPU that no copy of a result comes before.
    Synchronising(Function),
    /// What a function's copies lose by the memory being pageable.
    Pageable(Function),
    /// Allocating and freeing GPU memory in turn. The two are often in different functions.
    Allocating,
}

impl<Function> Subject<Function> {
    pub fn map<Other>(self, change: impl FnOnce(Function) -> Other) -> Subject<Other> {
        match self {
            Self::Own(function) => Subject::Own(change(function)),
            Self::Stage(function) => Subject::Stage(change(function)),
            Self::Imbalance(function) => Subject::Imbalance(change(function)),
            Self::GpuWork(function) => Subject::GpuWork(change(function)),
            Self::Launching(function) => Subject::Launching(change(function)),
            Self::Synchronising(function) => Subject::Synchronising(change(function)),
            Self::Pageable(function) => Subject::Pageable(change(function)),
            Self::Allocating => Subject::Allocating,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Record {
    all_ns: u64,
    cpu_ns: u64,
    /// The most in any one thread of each window, added up.
    wall_ns: u64,
}

impl Record {
    /// A function that one thread runs matters more than one with as much time in many.
    fn score(&self) -> u64 {
        self.wall_ns.saturating_add(self.all_ns / 4)
    }
}

#[derive(Clone, Default)]
pub struct Subjects {
    records: FxHashMap<Subject, Record>,
    pub lanes: FxHashMap<Subject, usize>,
    /// A thread that each stage was found in.
    pub stage_threads: FxHashMap<FunctionIndex, u32>,
    /// Each thread's CPU time in its own work.
    pub cpu_ns: FxHashMap<u32, u64>,
}

impl Subjects {
    pub fn lane(&self, subject: Subject) -> Option<usize> {
        self.lanes.get(&subject).copied()
    }

    /// The subject of each lane.
    pub fn owners(&self) -> [Option<Subject>; LANES] {
        let mut owners = [None; LANES];
        self.lanes.iter().for_each(|(subject, lane)| owners[*lane] = Some(*subject));
        owners
    }

    pub fn cpu_of(&self, subject: Subject) -> u64 {
        self.records.get(&subject).map_or(0, |record| record.cpu_ns)
    }

    /// By lane: the part of its time that is CPU time.
    pub fn cpu_parts(&self) -> [f64; LANES] {
        let mut parts = [0.0; LANES];
        for (subject, lane) in &self.lanes {
            let record = self.records[subject];
            parts[*lane] = record.cpu_ns as f64 / record.all_ns.max(1) as f64;
        }
        parts
    }

    /// Returns the lanes that have been given to another subject.
    pub fn choose(
        &mut self,
        window: &Window,
        links: &[Link],
        regions: &Regions,
        gpu_calls: &FxHashMap<usize, GpuCall>,
        functions: &mut Functions,
    ) -> Vec<usize> {
        let mut seen = FxHashMap::<Subject, Record>::default();
        let mut add = |subject, all_ns, cpu_ns| {
            let record = seen.entry(subject).or_default();
            grow(&mut record.all_ns, all_ns);
            grow(&mut record.cpu_ns, cpu_ns);
            record.wall_ns = record.wall_ns.max(all_ns);
        };
        let mut threads = Vec::new();
        for (thread, timeline, samples) in window.own_samples() {
            let work = ThreadWork::of(samples, &timeline.steps, window, links);
            grow(self.cpu_ns.entry(thread).or_default(), work.cpu.total());
            let cpu = FxHashMap::from_iter(work.cpu.iter());
            for (owner, ns) in work.by_owner(window).iter() {
                add(Subject::Own(owner), ns, cpu.get(&owner).copied().unwrap_or(0));
            }
            threads.push((work.busy.total(), thread, work));
        }
        threads.sort_by_key(|(ns, thread, _)| (Reverse(*ns), *thread));
        let most_stages = if window.run.threads.len() > 1 { STAGES } else { 0 };
        for (ns, thread, work) in threads.iter().take(most_stages) {
            if let Some(stage) = work.stage(window).map(|name| functions.index(name)) {
                self.stage_threads.entry(stage).or_insert(*thread);
                add(Subject::Stage(stage), *ns, work.cpu.total());
            }
        }
        for ((_, body), region) in &regions.0 {
            add(Subject::Imbalance(*body), region.longest_ns().saturating_sub(region.even_ns()), 0);
        }
        let mut on_gpu = Tally::default();
        for (index, call) in gpu_calls {
            call.pieces.iter().for_each(|(piece, work)| on_gpu.add(Subject::GpuWork(*work), piece.ns()));
            if let Some(fix) = call.fix {
                on_gpu.add(fix, window.steps[*index].duration + call.lead_in_ns);
            }
        }
        // A thread that waits for the GPU spins, so this is CPU time too.
        on_gpu.iter().for_each(|(subject, ns)| add(subject, ns, ns));
        for (subject, new) in seen {
            let record = self.records.entry(subject).or_default();
            grow(&mut record.all_ns, new.all_ns);
            grow(&mut record.cpu_ns, new.cpu_ns);
            grow(&mut record.wall_ns, new.wall_ns);
        }
        self.assign_lanes()
    }

    fn assign_lanes(&mut self) -> Vec<usize> {
        // A subject loses its savings so far with its lane, so it keeps that against a slightly larger one.
        let score = |subject: &Subject| {
            self.records[subject].score().saturating_mul(if self.lanes.contains_key(subject) { 2 } else { 1 })
        };
        let mut best = Vec::from_iter(self.records.keys().copied().filter(|subject| score(subject) != 0));
        best.sort_by_cached_key(|subject| (Reverse(score(subject)), *subject));
        best.truncate(LANES - FIRST_SUBJECT_LANE);
        self.lanes.retain(|subject, _| best.contains(subject));
        let free = Vec::from_iter(
            (FIRST_SUBJECT_LANE..LANES).filter(|lane| !self.lanes.values().any(|used| used == lane)),
        );
        best.retain(|subject| !self.lanes.contains_key(subject));
        self.lanes.extend(best.iter().copied().zip(free.iter().copied()));
        free.into_iter().take(best.len()).collect()
    }
}

/// A function that may be its thread's stage.
#[derive(Default)]
struct Candidate {
    /// Its time with its callees.
    ns: u64,
    /// The greatest depth at which it was first met in a stack.
    depth: usize,
    /// The number of the last stack that it was in, so that recursion counts once.
    last_stack: usize,
}

struct ThreadWork {
    /// By the index of each spot in the window.
    busy: Tally<u32>,
    cpu: Tally<FunctionIndex>,
}

impl ThreadWork {
    fn of(samples: &[WindowSample], steps: &[u32], window: &Window, links: &[Link]) -> Self {
        let mut work = Self { busy: Tally::default(), cpu: Tally::default() };
        let is_work =
            |sample: &&WindowSample| !window.info_of(sample).spins && !window.info_of(sample).is_made_up;
        let mut waits = steps
            .iter()
            .map(|index| (*index as usize, &window.steps[*index as usize]))
            .filter(|(_, step)| step.is_wait())
            .peekable();
        for sample in samples.iter().filter(is_work) {
            while waits.next_if(|(_, step)| step.time < sample.time).is_some() {}
            let wait = waits.peek().filter(|(_, step)| step.time == sample.time);
            let ns = match wait.map(|(index, step)| (links[*index].outcome, step.medium)) {
                Some((Outcome::Cost, _) | (_, Medium::Lock | Medium::FileLock)) => sample.ns(),
                Some(_) => sample.cpu_ns,
                None => sample.busy_ns(),
            };
            work.busy.add(sample.info_index, ns);
            work.cpu.add(window.info_of(sample).owner, sample.cpu_ns);
        }
        work
    }

    fn by_owner(&self, window: &Window) -> Tally<FunctionIndex> {
        self.busy.iter().map(|(info_index, ns)| (window.spot_infos[info_index as usize].owner, ns)).collect()
    }

    fn stage<'run>(&self, window: &Window<'run>) -> Option<Name<'run>> {
        let heaviest = Vec::from_iter(self.busy.ranked().into_iter().take(MOST_STACKS_OF_STAGE));
        let least_ns = total(heaviest.iter().map(|(_, ns)| *ns)) / 100 * STAGE_SHARE;
        let mut functions = FxHashMap::<Name, Candidate>::default();
        for (&(info_index, ns), number) in heaviest.iter().zip(1..) {
            let path = window.spot_infos[info_index as usize].spot.path(window.run);
            for (depth, place) in path.own_places().iter().enumerate() {
                let function = functions.entry(place.name).or_default();
                if function.last_stack != number {
                    function.last_stack = number;
                    grow(&mut function.ns, ns);
                    function.depth = function.depth.max(depth);
                }
            }
        }
        let common =
            functions.into_iter().filter(|(_, function)| function.ns >= least_ns && function.ns != 0);
        common.max_by_key(|(name, function)| (function.depth, *name)).map(|(name, _)| name)
    }
}
