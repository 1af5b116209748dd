//! Finds what a spinning thread was waiting for: the work that another thread of its process did at that time.

use super::spots::FunctionIndex;
use super::window::{Moment, Window};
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

/// By a sample's number: the meaning of the sample whose function it waited for.
pub type StandIns = Vec<Option<u32>>;

struct Work {
    thread: u32,
    moment: Moment,
}

/// It spins, or is blocked where no step tells for what, as libgomp's threads are.
pub fn is_waiting(moment: &Moment, window: &Window) -> bool {
    let meaning = window.meaning(moment);
    meaning.spins || (moment.wait == Wait::Idle && moment.wait_ns > moment.cpu_ns && meaning.is_in_openmp)
}

impl Spinning {
    pub fn find_stand_ins(&mut self, window: &Window) -> StandIns {
        let mut stand_ins = vec![None; window.sample_count];
        if !window.meanings.iter().any(|meaning| meaning.spins || meaning.is_in_openmp) {
            return stand_ins;
        }
        let mut work = FxHashMap::<u32, Vec<Work>>::default();
        for (&thread, lifeline) in &window.lifelines {
            let is_work =
                |moment: &&Moment| !is_waiting(moment, window) && moment.busy_ns() > moment.ns() / 2;
            work.entry(lifeline.pid)
                .or_default()
                .extend(lifeline.moments.iter().filter(is_work).map(|&moment| Work { thread, moment }));
        }
        work.values_mut().for_each(|work| work.sort_by_key(|work| (work.moment.time, work.thread)));
        for (thread, lifeline, moments) in window.own_moments() {
            for moment in moments.iter().filter(|moment| is_waiting(moment, window)) {
                let Some(other) = nearest(&work[&lifeline.pid], thread, moment, window.period_ns) else {
                    continue;
                };
                stand_ins[moment.number as usize] = Some(other.meaning);
                let spinner = window.meaning(moment);
                let cause = window.meaning(other);
                if spinner.spins {
                    let key = SpinKey {
                        spinner: spinner.owner,
                        is_in_openmp: spinner.is_in_openmp,
                        cause: cause.owner,
                        is_parallel: cause.region.is_some(),
                    };
                    grow(self.0.entry(key).or_default(), moment.cpu_ns);
                }
            }
        }
        stand_ins
    }
}

/// The sample of another thread's work that is nearest in time, if one is near enough.
fn nearest<'work>(
    work: &'work [Work],
    thread: u32,
    waiting: &Moment,
    period_ns: u64,
) -> Option<&'work Moment> {
    // A sample of a running thread is of its very instant, and one of a call covers the call.
    let start = |moment: &Moment| moment.time.saturating_sub(moment.wait_ns);
    let time = start(waiting).midpoint(waiting.time);
    let distance =
        |moment: &&Moment| start(moment).saturating_sub(time).max(time.saturating_sub(moment.time));
    let middle = work.partition_point(|work| work.moment.time < time);
    let around = &work[middle.saturating_sub(NEIGHBOURS)..work.len().min(middle + NEIGHBOURS)];
    let others = around.iter().filter(|work| work.thread != thread).map(|work| &work.moment);
    others.min_by_key(distance).filter(|moment| distance(moment) <= 4 * period_ns)
}
