//! Holds steps back until the GPU work that they launched has been reported, which happens only after it has ended.

use super::Piece;
use crate::flow::window::{Gathered, Span};
use jtrace_trace::{Action, GpuWork, Sample, Step};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The cap on held steps and samples. It also sets the cap on launches whose work has come.
const MOST_HELD: usize = 1 << 18;
/// The parts of a graph may be reported one after another.
const LEAST_DELAY_NS: u64 = 250_000_000;
/// Some calls start no work, as while a graph is captured. They are given up so long after a later one's has come.
const PATIENCE_NS: u64 = 2_000_000_000;

/// A launch is known by its thread and its correlation.
pub type Pieces = FxHashMap<(u32, u32), Vec<Piece>>;

#[derive(Clone)]
pub enum Input {
    Steps(Vec<Step>),
    Sample(Sample),
    Span(Span),
}

#[derive(Clone, Default)]
pub struct Held {
    inputs: VecDeque<Input>,
    count: usize,
    pieces: Pieces,
    latest_step: u64,
    latest_reported_launch: u64,
}

impl Input {
    fn count(&self) -> usize {
        if let Self::Steps(steps) = self { steps.len() } else { 1 }
    }

    fn launches(&self) -> impl Iterator<Item = &Step> {
        let steps = if let Self::Steps(steps) = self { &steps[..] } else { &[] };
        steps.iter().filter(|step| step.action == Action::StartsGpuWork)
    }
}

pub fn key_of(launch: &Step) -> (u32, u32) {
    (launch.thread, launch.object as u32)
}

impl Held {
    pub fn add_work(&mut self, work: &GpuWork) {
        // Its launch was not recorded.
        if work.thread == 0 {
            return;
        }
        // These are of launches that will never come, or that were given up.
        if self.pieces.len() >= 2 * MOST_HELD {
            self.pieces.clear();
        }
        let pieces =
            self.pieces.entry((work.thread, work.correlation)).or_insert_with(|| Vec::with_capacity(1));
        if pieces.len() < MOST_HELD {
            pieces.push(Piece::of(work));
        }
        self.latest_reported_launch = self.latest_reported_launch.max(work.launched_at);
    }

    pub fn add(&mut self, input: Input) {
        if let Input::Steps(steps) = &input {
            self.latest_step = steps.last().map_or(self.latest_step, |step| step.time);
        }
        self.count += input.count();
        self.inputs.push_back(input);
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.count >= MOST_HELD
    }

    /// Whether the oldest input need wait no longer.
    pub fn has_ready(&self) -> bool {
        let Some(oldest) = self.inputs.front() else { return false };
        let Some(last) = oldest.launches().last() else { return true };
        if self.is_full() {
            return true;
        }
        let age_ns = self.latest_step.saturating_sub(last.time);
        let is_overtaken = self.latest_reported_launch > last.time && age_ns >= PATIENCE_NS;
        let is_reported = |launch: &Step| self.pieces.contains_key(&key_of(launch));
        is_overtaken || (age_ns >= LEAST_DELAY_NS && oldest.launches().all(is_reported))
    }

    pub fn pass_on_oldest(&mut self, gathered: &mut Gathered) {
        let Some(input) = self.inputs.pop_front() else { return };
        self.count -= input.count();
        gathered.pieces.extend(input.launches().filter_map(|step| self.pieces.remove_entry(&key_of(step))));
        match input {
            Input::Steps(steps) => gathered.steps.extend(steps),
            Input::Sample(sample) => gathered.samples.push(sample),
            Input::Span(span) => gathered.spans.push(span),
        }
    }
}
