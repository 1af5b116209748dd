//! The page's stacks and samples. Samples keep their thread and time, so that a selection can filter them.

use super::columns;
use crate::interner::Interner;
use crate::runs::Source;
use jtrace_report::profile::Tally;
use jtrace_report::stacks::{Name, Place};
use jtrace_report::text::printable;
use jtrace_report::times::Times;
use jtrace_trace::Sample;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

/// Beyond this, samples of one thread and stack that are close in time are added up, which loses no time.
const MAX_SAMPLES: usize = 150_000;

/// The page's stacks have two kinds of frame that reports lack: the traced call at the end, which has this
/// for its module, and a stand-in for missing outer frames.
const CALL: &str = "library call";
const CUT: &str = "(outer frames unknown)";

#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    times: Times,
}

/// A thread, a node and a stretch of time.
type Key = (usize, u64, u64);

#[derive(Default)]
pub struct Profile<'run> {
    functions: Interner<Name<'run>>,
    /// By function.
    lines: Vec<Tally<Place<'run>>>,
    /// A parent and a function. Ids start at 1, and 0 is the root.
    nodes: Interner<(u64, usize)>,
    /// Of the current run, by stack and traced function.
    stacks: FxHashMap<(u32, u32), u64>,
    samples: FxHashMap<Key, Stretch>,
    /// Samples are added up within 2^this nanoseconds.
    time_bits: u32,
}

fn merge(samples: &mut FxHashMap<Key, Stretch>, key: Key, added: Stretch) {
    let sum = samples.entry(key).or_insert(Stretch { times: Times::default(), ..added });
    (sum.start, sum.end) = (sum.start.min(added.start), sum.end.max(added.end));
    sum.times += added.times;
}

impl<'run> Profile<'run> {
    pub fn node(&mut self, source: &Source<'run>, stack: u32, function: u32) -> u64 {
        *self.stacks.entry((stack, function)).or_insert_with(|| {
            let path = source.names.path(stack, function, source.view);
            let unknown = path.is_cut.then_some(Place::named(CUT));
            let is_shown = !source.view.runtime_frames && (function != 0 || path.mpi_call().is_some());
            let call = path
                .calling
                .filter(|_| is_shown)
                .map(|function| Place { name: Name { function, module: CALL }, ..Place::default() });
            unknown.iter().chain(&path.places).chain(&call).fold(0, |parent, place| {
                let function = self.functions.index(place.name);
                self.lines.resize_with(self.functions.keys.len(), Tally::default);
                self.lines[function].add(*place, 1);
                self.nodes.id((parent, function)).0
            })
        })
    }

    pub fn forget_stacks(&mut self) {
        self.stacks.clear();
    }

    pub fn add(&mut self, source: &Source<'run>, thread: usize, sample: &Sample) {
        let (node, times) = (self.node(source, sample.stack, sample.function), source.times(sample));
        let (start, end) = (source.time(sample.time.saturating_sub(times.total())), source.time(sample.time));
        // A sum with no time of its own must not join the first samples.
        let stretch = if sample.time == 0 { u64::MAX } else { end } >> self.time_bits;
        merge(&mut self.samples, (thread, node, stretch), Stretch { start, end, times });
        while self.samples.len() > MAX_SAMPLES && self.time_bits < 60 {
            self.time_bits += 1;
            for ((thread, node, time), stretch) in std::mem::take(&mut self.samples) {
                merge(&mut self.samples, (thread, node, time >> 1), stretch);
            }
        }
    }

    pub fn describe(self, data: &mut Value) {
        let function = |(name, lines): (&Name, &Tally<Place>)| {
            let source = printable(&lines.top().unwrap_or_default().source());
            json!({"name": printable(name.function), "module": printable(name.module), "source": source, "isCall": name.module == CALL, "isCut": name.function == CUT})
        };
        data["functions"] = self.functions.keys.iter().zip(&self.lines).map(function).collect();
        let nodes = self.nodes.keys.iter().map(|(parent, function)| [*parent, *function as u64]);
        data["nodes"] = columns(["parent", "function"], &Vec::from_iter([[0, 0]].into_iter().chain(nodes)));
        let row = |((thread, node, _), Stretch { start, end, times }): (Key, Stretch)| {
            [thread as u64, start, end - start, node, times.cpu, times.wait(), times.idle()]
        };
        let mut rows = Vec::from_iter(self.samples.into_iter().map(row));
        rows.sort_unstable();
        data["samples"] = columns(["thread", "start", "length", "node", "cpu", "wait", "idle"], &rows);
        data["sampleGrainNs"] = json!(if self.time_bits == 0 { 0 } else { 1_u64 << self.time_bits });
    }
}
