//! The page's stacks and samples. Samples keep their thread and time, so that a selection can filter them.

use super::columns;
use crate::runs::Source;
use jtrace_report::caps::OTHER_STACKS;
use jtrace_report::path_tree::PathTreeBuilder;
use jtrace_report::profile;
use jtrace_report::stacks::{Name, OUTER_FRAMES, Place};
use jtrace_report::tally::Tally;
use jtrace_report::text::printable;
use jtrace_report::times::{TimeSplit, Times};
use jtrace_trace::Sample;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

/// Beyond this, samples of one thread and stack that are close in time are added up, which loses no time.
const MAX_SAMPLES: usize = 150_000;
/// A browser holds the whole page. Past these the stacks with the least time become one.
const MAX_STACKS_OF_A_RUN: usize = 100_000;
const MAX_NODES: usize = 500_000;

/// The module of the traced call that ends a stack on the page. Reports have no such frame.
const CALL: &str = "library call";

#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    times: TimeSplit,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    thread: u32,
    node: u32,
    /// The time, without its last `Profile::time_bits` bits.
    period: u64,
}

pub struct Profile<'run> {
    paths: PathTreeBuilder<Name<'run>>,
    lines: FxHashMap<Name<'run>, Tally<Place<'run>>>,
    /// The nodes of the current run, by stack and traced function.
    nodes: FxHashMap<(u32, u32), usize>,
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

fn places<'run>(source: &Source<'run>, stack: u32, function: u32) -> Vec<Place<'run>> {
    let path = source.names.path(stack, function, source.view);
    let shows_call = !source.view.runtime_frames && (function != 0 || path.mpi_call().is_some());
    let call = path.calling.filter(|_| shows_call).map(|function| Name { function, module: CALL });
    let mut places = Vec::from_iter(path.is_cut.then_some(Place::named(OUTER_FRAMES)));
    places.extend(path.places);
    places.extend(call.map(|name| Place { name, ..Place::default() }));
    places
}

impl<'run> Profile<'run> {
    pub fn new() -> Self {
        Self {
            paths: PathTreeBuilder::new(MAX_NODES, Place::named(OTHER_STACKS).name),
            lines: FxHashMap::default(),
            nodes: FxHashMap::default(),
            samples: FxHashMap::default(),
            time_bits: 0,
        }
    }

    /// Gives the room that there is to the stacks with the most time.
    pub fn begin_run(&mut self, source: &Source<'run>) {
        self.nodes.clear();
        for slice in profile::longest_slices_first(std::slice::from_ref(source.summary), source.view) {
            if self.nodes.len() == MAX_STACKS_OF_A_RUN {
                break;
            }
            self.node(source, slice.stack, slice.function);
        }
    }

    pub fn node(&mut self, source: &Source<'run>, stack: u32, function: u32) -> usize {
        if let Some(node) = self.nodes.get(&(stack, function)) {
            return *node;
        }
        if self.nodes.len() == MAX_STACKS_OF_A_RUN {
            return self.paths.overflow_node();
        }
        let places = places(source, stack, function);
        for place in &places {
            self.lines.entry(place.name).or_default().add(*place, 1);
        }
        let node = self.paths.insert(places.iter().map(|place| place.name));
        self.nodes.insert((stack, function), node);
        node
    }

    pub fn add(&mut self, source: &Source<'run>, thread: usize, sample: &Sample) {
        let node = self.node(source, sample.stack, sample.function);
        let times = TimeSplit::new(&source.times(sample), &Times::default());
        let start = source.time(sample.time.saturating_sub(times.total()));
        let end = source.time(sample.time);
        // A sum with no time of its own must not join the first samples.
        let period = if sample.time == 0 { u64::MAX } else { end } >> self.time_bits;
        let key = Key { thread: thread as u32, node: node as u32, period };
        merge(&mut self.samples, key, Stretch { start, end, times });
        while self.samples.len() > MAX_SAMPLES && self.time_bits < 60 {
            self.time_bits += 1;
            for (key, stretch) in std::mem::take(&mut self.samples) {
                merge(&mut self.samples, Key { period: key.period >> 1, ..key }, stretch);
            }
        }
    }

    pub fn statement(&self) -> Option<String> {
        self.paths.has_folded.then(|| {
            format!(
                "the page has too many stacks, so those with the least time are added up as {OTHER_STACKS}"
            )
        })
    }

    pub fn describe(self, data: &mut Value) {
        let paths = self.paths.finish();
        let function = |name: &Name| {
            let line = self.lines.get(name).and_then(Tally::top).unwrap_or_default();
            json!({
                "name": printable(name.function),
                "module": printable(name.module),
                "source": printable(&line.source()),
                "isCall": name.module == CALL,
                "isCut": name.function == OUTER_FRAMES,
            })
        };
        data["functions"] = paths.frames.iter().map(function).collect();
        let mut nodes = vec![[0, 0]];
        nodes.extend(paths.nodes().map(|node| [paths.parent(node) as u64, paths.frame_index(node) as u64]));
        data["nodes"] = columns(["parent", "function"], &nodes);
        let row = |(key, Stretch { start, end, times }): (Key, Stretch)| {
            [key.thread.into(), start, end - start, key.node.into(), times.cpu, times.wait, times.idle]
        };
        let mut rows = Vec::from_iter(self.samples.into_iter().map(row));
        rows.sort_unstable();
        data["samples"] = columns(["thread", "start", "length", "node", "cpu", "wait", "idle"], &rows);
        data["sampleGrainNs"] = json!(if self.time_bits == 0 { 0 } else { 1_u64 << self.time_bits });
    }
}
