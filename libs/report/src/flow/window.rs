//! A bounded part of a run, laid out by time and by thread.

use super::gpu::held::Pieces;
use super::rounds::Repeated;
use super::spots::{Functions, Spot, SpotInfo, SpotInfos};
use crate::definitions::Definitions;
use jtrace_trace::{MAX_TIME, Sample, Step, Wait};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A window is full once it has this many steps, samples or spans.
const MOST: usize = 1 << 15;
/// A window may grow this many times while names are still being looked up.
const GROWTH_FOR_NAMES: usize = 4;
const USUAL_PERIOD_NS: u64 = 4_000_000;
/// About 78 hours. Later times count as this one, so that sums of a damaged file's times cannot overflow.
pub const LATEST_NS: u64 = MAX_TIME >> 8;

/// One call of a chosen function, or one NVTX range.
#[derive(Clone, Copy)]
pub struct Span {
    pub of: Repeated,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    /// What it would have taken untraced.
    pub net_ns: u64,
}

/// The input of the next window.
#[derive(Clone, Default)]
pub struct Gathered {
    pub steps: Vec<Step>,
    pub samples: Vec<Sample>,
    pub spans: Vec<Span>,
    pub pieces: Pieces,
    earlier_steps: u64,
}

impl Gathered {
    pub fn is_full(&self, run: &Definitions) -> bool {
        // From outside no wait is linked to a wake, so there is less need to look ahead.
        let steps = self.steps.len() * if run.run.is_attached { 4 } else { 1 };
        let length = steps.max(self.samples.len()).max(self.spans.len());
        length >= MOST && (length >= MOST * GROWTH_FOR_NAMES || run.has_all_names())
    }

    /// Keeps the latest samples, whose steps and spans may be yet to come.
    pub fn begin_next(&mut self) {
        self.earlier_steps += self.steps.len() as u64;
        self.steps.clear();
        self.spans.clear();
        self.pieces.clear();
        self.samples.drain(..self.samples.len().saturating_sub(MOST / 8));
    }
}

/// A sample, with its stack looked up.
#[derive(Clone, Copy)]
pub struct WindowSample {
    pub time: u64,
    pub cpu_ns: u64,
    pub wait_ns: u64,
    pub wait: Wait,
    /// An index into the window's `spot_infos`.
    pub info_index: u32,
    /// Its place among the window's samples.
    pub number: u32,
}

impl WindowSample {
    pub fn ns(&self) -> u64 {
        self.cpu_ns + self.wait_ns
    }

    /// Without the time that it waited for work.
    pub fn busy_ns(&self) -> u64 {
        if self.wait == Wait::Idle { self.cpu_ns } else { self.ns() }
    }
}

/// One thread's part, in order of time.
#[derive(Default)]
pub struct Timeline {
    pub pid: u32,
    /// Indexes of steps.
    pub steps: Vec<u32>,
    pub samples: Vec<WindowSample>,
}

impl Timeline {
    /// The samples that end after the start, and no later than the end.
    pub fn samples_in(&self, times: &Range<u64>) -> &[WindowSample] {
        let later = &self.samples[self.samples.partition_point(|sample| sample.time <= times.start)..];
        &later[..later.partition_point(|sample| sample.time <= times.end)]
    }
}

/// An instant in a thread's life. A wait has two, and any other step has only its arrival.
#[derive(Clone, Copy)]
pub struct Node {
    pub time: u64,
    pub step: u32,
    pub is_leaving: bool,
}

pub struct Window<'run> {
    pub run: &'run Definitions,
    pub steps: Vec<Step>,
    pub spans: &'run [Span],
    /// The GPU work that the steps launched.
    pub pieces: &'run Pieces,
    /// In order of time.
    pub nodes: Vec<Node>,
    pub timelines: FxHashMap<u32, Timeline>,
    pub spot_infos: Vec<SpotInfo>,
    pub has_gpu_calls: bool,
    pub sample_count: usize,
    /// The time that a sample of a running thread stands for.
    pub period_ns: u64,
    /// For each step, an index into `spot_infos`.
    step_infos: Vec<u32>,
    /// For each step, its place in its thread's timeline.
    places: Vec<u32>,
    earlier_steps: u64,
}

fn clamped(step: &Step) -> Step {
    let time = step.time.min(LATEST_NS);
    let queued_ns = step.queued_ns.min(time);
    let takes_time = step.is_wait() || step.is_gpu_call();
    Step { time, duration: if takes_time { step.duration.min(time) } else { 0 }, queued_ns, ..*step }
}

impl<'run> Window<'run> {
    pub fn new(gathered: &'run Gathered, functions: &mut Functions, run: &'run Definitions) -> Self {
        let steps = Vec::from_iter(gathered.steps.iter().map(clamped));
        let mut timelines = FxHashMap::<u32, Timeline>::default();
        let has_gpu_calls = steps.iter().any(Step::is_gpu_call);
        let mut spot_infos = SpotInfos::new(has_gpu_calls);
        let mut nodes = Vec::with_capacity(2 * steps.len());
        let mut step_infos = Vec::with_capacity(steps.len());
        let mut places = Vec::with_capacity(steps.len());
        for (step, index) in steps.iter().zip(0..) {
            let timeline = timelines.entry(step.thread).or_default();
            timeline.pid = step.pid;
            places.push(timeline.steps.len() as u32);
            timeline.steps.push(index);
            step_infos.push(spot_infos.index(Spot::new(step.stack, step.function), functions, run));
            nodes.push(Node { time: step.start(), step: index, is_leaving: false });
            if step.is_wait() {
                nodes.push(Node { time: step.time, step: index, is_leaving: true });
            }
        }
        nodes.sort_by_key(|node| node.time);
        // An older file has no steps, and then only the samples of chosen functions and ranges matter.
        let samples = if steps.is_empty() && gathered.spans.is_empty() { &[] } else { &gathered.samples[..] };
        for (sample, number) in samples.iter().zip(0..) {
            let time = sample.time.min(LATEST_NS);
            let [cpu_ns, wait_ns] = [sample.cpu_ns, sample.wait_ns].map(|ns| ns.min(LATEST_NS / 4));
            let info_index = spot_infos.index(Spot::new(sample.stack, sample.function), functions, run);
            let looked_up = WindowSample { time, cpu_ns, wait_ns, wait: sample.wait(), info_index, number };
            timelines.entry(sample.thread).or_default().samples.push(looked_up);
        }
        timelines.values_mut().for_each(|timeline| timeline.samples.sort_by_key(|sample| sample.time));
        Self {
            run,
            steps,
            spans: &gathered.spans,
            pieces: &gathered.pieces,
            nodes,
            timelines,
            spot_infos: spot_infos.all,
            has_gpu_calls,
            sample_count: samples.len(),
            period_ns: 1_000_000_000_u64.checked_div(run.run.frequency_hz.into()).unwrap_or(USUAL_PERIOD_NS),
            step_infos,
            places,
            earlier_steps: gathered.earlier_steps,
        }
    }

    pub fn step(&self, node: Node) -> &Step {
        &self.steps[node.step as usize]
    }

    pub fn info_index_of_step(&self, step: usize) -> u32 {
        self.step_infos[step]
    }

    pub fn info_of_step(&self, step: usize) -> &SpotInfo {
        &self.spot_infos[self.step_infos[step] as usize]
    }

    pub fn info_of(&self, sample: &WindowSample) -> &SpotInfo {
        &self.spot_infos[sample.info_index as usize]
    }

    pub fn samples_of(&self, thread: u32) -> &[WindowSample] {
        self.timelines.get(&thread).map_or(&[], |timeline| &timeline.samples)
    }

    /// The same thread's next steps.
    pub fn steps_after(&self, step: usize) -> impl Iterator<Item = &Step> {
        let later = &self.timelines[&self.steps[step].thread].steps[self.places[step] as usize + 1..];
        later.iter().map(|index| &self.steps[*index as usize])
    }

    /// A number for a node that is unique in the run.
    pub fn number_of(&self, node: Node) -> u64 {
        2 * (self.earlier_steps + u64::from(node.step)) + u64::from(node.is_leaving)
    }

    /// A small number for a node, if it is of this window.
    pub fn local(&self, number: u64) -> Option<usize> {
        number.checked_sub(2 * self.earlier_steps).map(|local| local as usize)
    }

    /// Each thread's samples between its first and last step here. Others belong to the windows around this one.
    pub fn own_samples(&self) -> impl Iterator<Item = (u32, &Timeline, &[WindowSample])> {
        let since = if self.earlier_steps == 0 { 0 } else { self.steps.first().map_or(0, |step| step.time) };
        let until = self.nodes.last().map_or(0, |node| node.time);
        self.timelines
            .iter()
            .map(move |(thread, timeline)| (*thread, timeline, timeline.samples_in(&(since..until))))
    }
}
