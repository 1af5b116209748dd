//! Finds what a spinning thread was waiting for: the work that another thread of its process did at that time.

use super::spots::FunctionIndex;
use super::window::{Window, WindowSample};
use crate::tally::grow;
use jtrace_trace::Wait;
use rustc_hash::FxHashMap;

/// How many samples to search on each side.
const NEIGHBOURS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpinKey {
    pub spinner: FunctionIndex,
    pub is_in_openmp: bool,
    /// What the other thread ran, and whether that was in an OpenMP construct.
    pub cause: FunctionIndex,
    pub is_parallel: bool,
}

/// The time spent spinning, by who spun and what it waited for.
#[derive(Clone, Default)]
pub struct Spinning(pub FxHashMap<SpinKey, u64>);

/// For each sample of a thread that was waiting, the `info_index` of the sample that it waited for.
pub type AwaitedWork = Vec<Option<u32>>;

struct Work {
    thread: u32,
    sample: WindowSample,
}

/// It spins, or is blocked where no step tells for what, as libgomp's threads are.
pub fn is_waiting(sample: &WindowSample, window: &Window) -> bool {
    let info = window.info_of(sample);
    info.spins || (sample.wait == Wait::Idle && sample.wait_ns > sample.cpu_ns && info.is_in_openmp)
}

impl Spinning {
    pub fn find_awaited_work(&mut self, window: &Window) -> AwaitedWork {
        let mut awaited_work = vec![None; window.sample_count];
        if !window.spot_infos.iter().any(|info| info.spins || info.is_in_openmp) {
            return awaited_work;
        }
        let mut work = FxHashMap::<u32, Vec<Work>>::default();
        for (&thread, timeline) in &window.timelines {
            let is_work =
                |sample: &&WindowSample| !is_waiting(sample, window) && sample.busy_ns() > sample.ns() / 2;
            work.entry(timeline.pid)
                .or_default()
                .extend(timeline.samples.iter().filter(is_work).map(|&sample| Work { thread, sample }));
        }
        work.values_mut().for_each(|work| work.sort_by_key(|work| (work.sample.time, work.thread)));
        for (thread, timeline, samples) in window.own_samples() {
            for sample in samples.iter().filter(|sample| is_waiting(sample, window)) {
                let Some(other) = nearest(&work[&timeline.pid], thread, sample, window.period_ns) else {
                    continue;
                };
                awaited_work[sample.number as usize] = Some(other.info_index);
                let spinner = window.info_of(sample);
                let cause = window.info_of(other);
                if spinner.spins {
                    let key = SpinKey {
                        spinner: spinner.owner,
                        is_in_openmp: spinner.is_in_openmp,
                        cause: cause.owner,
                        is_parallel: cause.region.is_some(),
                    };
                    grow(self.0.entry(key).or_default(), sample.cpu_ns);
                }
            }
        }
        awaited_work
    }
}

/// The sample of another thread's work that is nearest in time, if one is near enough.
fn nearest<'work>(
    work: &'work [Work],
    thread: u32,
    waiting: &WindowSample,
    period_ns: u64,
) -> Option<&'work WindowSample> {
    // A sample of a running thread is of its very instant, and one of a call covers the call.
    let start = |sample: &WindowSample| sample.time.saturating_sub(sample.wait_ns);
    let time = start(waiting).midpoint(waiting.time);
    let distance =
        |sample: &&WindowSample| start(sample).saturating_sub(time).max(time.saturating_sub(sample.time));
    let middle = work.partition_point(|work| work.sample.time < time);
    let around = &work[middle.saturating_sub(NEIGHBOURS)..work.len().min(middle + NEIGHBOURS)];
    let others = around.iter().filter(|work| work.thread != thread).map(|work| &work.sample);
    others.min_by_key(distance).filter(|sample| distance(sample) <= 4 * period_ns)
}
