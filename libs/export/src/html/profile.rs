//! The page's stacks and samples. Samples keep their thread and time, so that a selection can filter them, and stacks
//! keep their lines, so that it can tell each function's line with the most time.

use super::functions::CALL;
use super::{Indexes, column};
use crate::runs::Source;
use jtrace_report::caps::OTHER_STACKS;
use jtrace_report::path_tree::{PathTreeBuilder, ROOT};
use jtrace_report::placing::Placing;
use jtrace_report::profile;
use jtrace_report::stacks::{Name, OUTER_FRAMES, Place};
use jtrace_report::times::{TimeSplit, Times};
use jtrace_trace::Sample;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

/// Beyond this, samples of one thread and stack that are close in time are added up, which loses no time.
const MAX_SAMPLES: usize = 150_000;
/// A browser holds the whole page. Past these the stacks with the least time become one.
const MAX_STACKS_OF_A_RUN: usize = 100_000;
const MAX_NODES: usize = 500_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Frame<'run> {
    place: Place<'run>,
    /// Its own time is its caller's, as that of a traced call or of a Python library is.
    is_library: bool,
}

impl<'run> Frame<'run> {
    fn named(function: &'run str) -> Self {
        Self { place: Place::named(function), is_library: false }
    }
}

#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    times: TimeSplit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    track: u32,
    /// The time, without its last `Profile::time_bits` bits.
    period: u64,
    stack: u32,
    /// How long before its end its stack may have been seen. `None` if any part of it may count in a selection.
    seen_within_ns: Option<u64>,
}

pub struct Profile<'run> {
    paths: PathTreeBuilder<Frame<'run>>,
    /// The page's stacks for those of the current run, by stack and traced function.
    stacks: FxHashMap<(u32, u32), usize>,
    samples: FxHashMap<Key, Stretch>,
    /// Samples are added up within 2^this nanoseconds.
    time_bits: u32,
}

fn merge(samples: &mut FxHashMap<Key, Stretch>, key: Key, added: Stretch) {
    let sum = samples.entry(key).or_insert(Stretch { times: TimeSplit::default(), ..added });
    sum.start = sum.start.min(added.start);
    sum.end = sum.end.max(added.end);
    sum.times += added.times;
}

fn frames<'run>(source: &Source<'run>, stack: u32, function: u32) -> Vec<Frame<'run>> {
    let path = source.names.path(stack, function, source.view);
    let shows_call = !source.view.runtime_frames && (function != 0 || path.mpi_call().is_some());
    let call = path.calling.filter(|_| shows_call).map(|function| Name { function, module: CALL });
    let own_depth = path.own_places().len();
    let places = path.places.into_iter().chain(call.map(|name| Place { name, ..Place::default() }));
    let mut frames = Vec::from_iter(path.is_cut.then_some(Frame::named(OUTER_FRAMES)));
    frames.extend(places.enumerate().map(|(depth, place)| Frame { place, is_library: depth >= own_depth }));
    frames
}

impl<'run> Profile<'run> {
    pub fn new() -> Self {
        Self {
            paths: PathTreeBuilder::new(MAX_NODES, Frame::named(OTHER_STACKS)),
            stacks: FxHashMap::default(),
            samples: FxHashMap::default(),
            time_bits: 0,
        }
    }

    /// Gives the room that there is to the stacks with the most time.
    pub fn begin_run(&mut self, source: &Source<'run>) {
        self.stacks.clear();
        for slice in profile::longest_slices_first(std::slice::from_ref(source.summary), source.view) {
            if self.stacks.len() == MAX_STACKS_OF_A_RUN {
                break;
            }
            self.stack(source, slice.stack, slice.function);
        }
    }

    /// For a stack that is no sample's, and that may be unknown.
    pub fn caller(&mut self, source: &Source<'run>, stack: u32) -> usize {
        if stack == 0 { ROOT } else { self.stack(source, stack, 0) }
    }

    fn stack(&mut self, source: &Source<'run>, stack: u32, function: u32) -> usize {
        if let Some(node) = self.stacks.get(&(stack, function)) {
            return *node;
        }
        if self.stacks.len() == MAX_STACKS_OF_A_RUN {
            return self.paths.overflow_node();
        }
        let node = self.paths.insert(frames(source, stack, function).into_iter());
        self.stacks.insert((stack, function), node);
        node
    }

    pub fn add(&mut self, source: &Source<'run>, track: usize, sample: &Sample) {
        let stack = self.stack(source, sample.stack, sample.function);
        let times = TimeSplit::new(&source.times(sample), &Times::default());
        let start = source.time(sample.time.saturating_sub(times.total()));
        let end = source.time(sample.time);
        // A sum with no time of its own must not join the first samples.
        let sort_time = if sample.time == 0 { u64::MAX } else { end };
        let period = sort_time >> self.time_bits;
        let seen_within_ns = match Placing::of(sample, source.names) {
            Placing::SeenSince(since) if self.time_bits == 0 => Some(sample.time - since),
            _ => None,
        };
        let key = Key { track: track as u32, period, stack: stack as u32, seen_within_ns };
        merge(&mut self.samples, key, Stretch { start, end, times });
        while self.samples.len() > MAX_SAMPLES && self.time_bits < 60 {
            self.double_period();
        }
    }

    /// Makes room by adding up the samples of each two neighbouring periods.
    fn double_period(&mut self) {
        self.time_bits += 1;
        for (key, stretch) in std::mem::take(&mut self.samples) {
            let key = Key { period: key.period >> 1, seen_within_ns: None, ..key };
            merge(&mut self.samples, key, stretch);
        }
    }

    pub fn remark(&self) -> Option<String> {
        self.paths.has_folded.then(|| {
            format!(
                "the page has too many stacks, so those with the least time are added up as {OTHER_STACKS}"
            )
        })
    }

    pub fn describe(self, indexes: &mut Indexes<'run>, data: &mut Value) {
        let paths = self.paths.finish();
        // Of two lines with equal time, reports name the one that sorts first.
        let mut places = paths.frames.clone();
        places.sort_unstable();
        let functions = Vec::from_iter(places.iter().map(|frame| indexes.functions.index(frame.place.name)));
        let files = Vec::from_iter(places.iter().map(|frame| indexes.text(frame.place.file)));
        data["places"] = json!({
            "fn": column(&functions, |function| *function),
            "file": column(&files, |file| *file),
            "line": column(&places, |frame| frame.place.line),
            "isLibrary": column(&places, |frame| u8::from(frame.is_library)),
        });
        let ranks =
            Vec::from_iter(paths.frames.iter().map(|frame| places.partition_point(|other| other < frame)));
        let mut stacks = vec![(ROOT, 0)];
        stacks.extend(paths.nodes().map(|node| (paths.parent(node), ranks[paths.frame_index(node)])));
        data["stacks"] = json!({
            "parent": column(&stacks, |(parent, _)| *parent),
            "place": column(&stacks, |(_, place)| *place),
        });

        let mut samples = Vec::from_iter(self.samples);
        samples.sort_unstable_by_key(|(key, stretch)| (key.track, stretch.start, *key));
        data["samples"] = json!({
            "track": column(&samples, |(key, _)| key.track),
            "stack": column(&samples, |(key, _)| key.stack),
            "seenWithin": column(&samples, |(key, _)| key.seen_within_ns.map_or(super::NONE, |ns| ns as i64)),
            "start": column(&samples, |(_, stretch)| stretch.start),
            "length": column(&samples, |(_, stretch)| stretch.end - stretch.start),
            "cpu": column(&samples, |(_, stretch)| stretch.times.cpu),
            "wait": column(&samples, |(_, stretch)| stretch.times.wait),
            "idle": column(&samples, |(_, stretch)| stretch.times.idle),
        });
        data["sampleGrainNs"] = json!(if self.time_bits == 0 { 0 } else { 1_u64 << self.time_bits });
    }
}
