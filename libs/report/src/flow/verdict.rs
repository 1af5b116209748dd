//! What the stages have found, once the run is over or is being looked at.

use super::Stages;
use super::gpu::{FixSum, GpuCalls};
use super::journal::{Journal, Leg};
use super::openmp::Balance;
use super::replay::{GpuWaitKey, LaneState, Lanes, PLAIN_LANE, Part};
use super::rounds::Loops;
use super::spinning::SpinKey;
use super::spots::{FunctionIndex, Functions};
use super::subjects::Subject;
use super::wakes::{WakeSum, Wakes};
use crate::capped_map::CappedMap;
use crate::definitions::Definitions;
use crate::stacks::Name;
use crate::tally::{grow, total};
use jtrace_trace::Wait;
use rustc_hash::{FxHashMap, FxHashSet};

/// A run lasts for a set time if the threads that its end needs use less CPU time than the first of these parts of
/// its length, and the other threads use more than the second.
const LITTLE_PART: u64 = 30;
const MUCH_PART: u64 = 10;
const LEAST_PACED_PERCENT: u64 = 40;
/// A thread that stops this long before the end does not count for how much got done.
const LAST_PART: u64 = 5;

/// What decides how long a run lasts.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Ending {
    /// Its own work.
    ByItself,
    /// Its own work, in rounds that keep to a clock or wait for the outside world.
    Paced,
    /// A signal, a timer or the end of the recording.
    FromOutside,
}

#[derive(Clone, Copy)]
pub struct Saving {
    pub path_ns: u64,
    /// How much sooner the run would end. For one that was ended from outside, how much sooner it would have got as far.
    pub gain_ns: u64,
    /// How long a GPU stood idle for it.
    pub gpu_idle_ns: u64,
}

pub struct Verdict {
    pub ending: Ending,
    pub has_pacing: bool,
    /// The critical path's length, and its parts that are no function's.
    pub path_ns: u64,
    pub parts: Vec<(Part, u64)>,
    pub wakes: Wakes,
    pub loops: Loops,
    pub journal: Option<Journal>,
    /// By thread and stack: the waits that are of another kind than their calls suggest.
    pub waits: FxHashMap<(u32, u32), Wait>,
    /// The thread and the time at which the critical path ends.
    path_end: Option<(u32, u64)>,
    functions: Functions,
    savings: Vec<(Subject, Saving)>,
    stage_threads: FxHashMap<FunctionIndex, u32>,
    spinning: FxHashMap<SpinKey, u64>,
    balances: FxHashMap<FunctionIndex, Balance>,
    gpu_calls: GpuCalls,
    gpu_waits: CappedMap<GpuWaitKey, WakeSum>,
}

/// Time that a CUDA call was blocked by one kernel or kind of copy.
pub struct GpuWait<'run> {
    pub thread: u32,
    pub stack: u32,
    pub function: u32,
    pub work: Name<'run>,
    pub sum: WakeSum,
}

/// Time that threads spun while another did something.
pub struct Spin<'run> {
    pub spinner: Name<'run>,
    pub cause: Name<'run>,
    pub is_in_openmp: bool,
    pub is_parallel: bool,
    pub ns: u64,
}

impl Verdict {
    pub(super) fn of(stages: Stages, run: &Definitions) -> Self {
        let Stages { replay, linker, subjects, sites, .. } = &stages;
        let has_exited = run.end.as_ref().is_some_and(|end| end.exit_code.is_some());
        let busiest =
            subjects.cpu_ns.iter().max_by_key(|(thread, ns)| (**ns, **thread)).map(|(thread, _)| *thread);
        let exit = replay.exit.as_ref().filter(|_| has_exited);
        let mut needed = linker.relations.needed_by(exit.map(|exit| exit.thread));
        let exit = exit.filter(|exit| !only_keep_time(&needed, &subjects.cpu_ns, exit.time));
        let timekeepers =
            if exit.is_none() && has_exited { std::mem::take(&mut needed) } else { FxHashSet::default() };
        let (end_time, state) = match exit {
            Some(exit) => (exit.time, exit.state),
            None => {
                needed = linker.relations.needed_by(busiest);
                let (time, mut state) = progress_of(busiest, &stages);
                if let Some(process) = busiest.and_then(|thread| run.process_of(thread)) {
                    replay.gpus.limit_to_work_of(process.pid, time, &mut state.gain);
                }
                (time, state)
            }
        };
        let path_end = exit.map(|exit| exit.thread).or(busiest).map(|thread| (thread, end_time));
        let since = run.threads.values().map(|thread| thread.start).min().unwrap_or(0);
        let path_ns = end_time.saturating_sub(since);
        let has_pacing = sites.all.iter().any(|(key, site)| {
            let span_ns = site.last_time.saturating_sub(site.first_time);
            let is_needed = run.run.is_attached || needed.contains(&key.thread);
            is_needed && site.paces() && span_ns >= path_ns / 100 * LEAST_PACED_PERCENT
        });
        let ending = match exit {
            // The end of a program that is only sampled is no step.
            None if has_exited && replay.exit.is_none() && is_only_sampled(run) => Ending::ByItself,
            None => Ending::FromOutside,
            Some(_) if has_pacing => Ending::Paced,
            Some(_) => Ending::ByItself,
        };
        let needed_cpu_ns = total(needed.iter().filter_map(|thread| subjects.cpu_ns.get(thread)).copied());
        let saving = |subject, lane: usize| {
            // The work that is left still has to fit on the processors.
            let left_ns =
                needed_cpu_ns.saturating_sub(subjects.cpu_of(subject)) as f64 / replay.processors(run);
            let most_ns = path_ns
                .saturating_sub(left_ns as u64)
                .max(subjects.cpu_of(subject) / u64::from(run.run.processors.max(1)));
            Saving {
                path_ns: state.path[lane] as u64,
                gain_ns: ((state.gain[lane] - state.gain[PLAIN_LANE]) as u64).min(most_ns).min(path_ns),
                gpu_idle_ns: replay.gpus.idle[lane] as u64,
            }
        };
        let mut savings =
            Vec::from_iter(subjects.lanes.iter().map(|(subject, lane)| (*subject, saving(*subject, *lane))));
        savings.sort_by_key(|(subject, _)| *subject);
        Self {
            ending,
            has_pacing,
            path_ns,
            parts: Part::ALL.map(|part| (part, state.path[part as usize] as u64)).into(),
            waits: changed_waits(&stages, &needed, &timekeepers, ending),
            savings,
            wakes: stages.wakes,
            loops: stages.loops,
            journal: stages.journal,
            path_end,
            functions: stages.functions,
            stage_threads: stages.subjects.stage_threads,
            spinning: stages.spinning.0,
            balances: stages.regions.0,
            gpu_calls: stages.gpu_calls,
            gpu_waits: stages.replay.gpus.waits,
        }
    }

    /// `None` without a journal, or if that had no room for the path.
    pub fn path_legs(&self) -> Option<Vec<Leg>> {
        let Some((thread, time)) = self.path_end else { return Some(Vec::new()) };
        self.journal.as_ref()?.path_to(thread, time)
    }

    pub fn savings(&self) -> impl Iterator<Item = (Subject<Name<'_>>, Saving)> {
        self.savings
            .iter()
            .map(|(subject, saving)| (subject.map(|function| self.functions.name(function)), *saving))
    }

    /// `None` if it had too little time to be replayed.
    pub fn saving(&self, subject: Subject<Name>) -> Option<Saving> {
        self.savings().find(|(known, _)| *known == subject).map(|(_, saving)| saving)
    }

    /// In the order of their subjects.
    pub fn gpu_fixes(&self) -> impl Iterator<Item = (Subject<Name<'_>>, &FixSum)> {
        let mut fixes = Vec::from_iter(&self.gpu_calls.fixes);
        fixes.sort_by_key(|(subject, _)| **subject);
        fixes.into_iter().map(|(subject, sum)| (subject.map(|function| self.functions.name(function)), sum))
    }

    pub fn gpu_waits(&self) -> impl Iterator<Item = GpuWait<'_>> {
        self.gpu_waits.iter().map(|(&GpuWaitKey { thread, stack, function, work }, &sum)| GpuWait {
            thread,
            stack,
            function,
            work: self.functions.name(work),
            sum,
        })
    }

    /// The time of the GPU work whose launch was found.
    pub fn followed_gpu_ns(&self) -> u64 {
        self.gpu_calls.followed_ns
    }

    /// For the stack of a CUDA call in a framework's own thread, that of the user's code which gave it the work.
    pub fn users_stack(&self, stack: u32) -> u32 {
        self.gpu_calls.users_stacks.get(&stack).copied().unwrap_or(stack)
    }

    pub fn thread_of_stage(&self, stage: Name) -> Option<u32> {
        self.stage_threads
            .iter()
            .find(|(function, _)| self.functions.name(**function) == stage)
            .map(|(_, thread)| *thread)
    }

    pub fn spins(&self) -> impl Iterator<Item = Spin<'_>> {
        self.spinning.iter().map(|(key, &ns)| Spin {
            spinner: self.functions.name(key.spinner),
            cause: self.functions.name(key.cause),
            is_in_openmp: key.is_in_openmp,
            is_parallel: key.is_parallel,
            ns,
        })
    }

    /// By the body of each OpenMP construct.
    pub fn balances(&self) -> impl Iterator<Item = (Name<'_>, Balance)> {
        self.balances.iter().map(|(body, balance)| (self.functions.name(*body), *balance))
    }
}

/// Whether the threads that the run's end needs do next to nothing, while others work.
fn only_keep_time(needed: &FxHashSet<u32>, cpu_by_thread: &FxHashMap<u32, u64>, length_ns: u64) -> bool {
    let mut needed_ns = 0;
    let mut others_ns = 0;
    for (thread, ns) in cpu_by_thread {
        let sum = if needed.contains(thread) { &mut needed_ns } else { &mut others_ns };
        grow(sum, *ns);
    }
    needed_ns < length_ns / LITTLE_PART && others_ns > length_ns / MUCH_PART
}

fn is_only_sampled(run: &Definitions) -> bool {
    let is_incomplete = run.end.as_ref().is_some_and(|end| end.is_incomplete);
    is_incomplete && run.run.scope.as_ref().is_none_or(String::is_empty)
}

/// The busiest thread's path, and the least gain of the threads that work with it.
fn progress_of(busiest: Option<u32>, stages: &Stages) -> (u64, LaneState) {
    let team = busiest.map(|thread| stages.linker.relations.team_of(thread)).unwrap_or_default();
    let Some(lead) = busiest.and_then(|thread| stages.replay.progress(thread)) else {
        return (0, LaneState::default());
    };
    let mut gain: Lanes = lead.state.gain;
    for other in team.iter().filter_map(|thread| stages.replay.progress(*thread)) {
        if other.time >= lead.time - lead.time / LAST_PART {
            gain.limit_to(&other.state.gain, 0.0);
        }
    }
    (lead.time, LaneState { gain, ..lead.state })
}

/// A wait is idle time if it paces or another thread ends it, and a sleep also if it times the run or is in a thread that
/// nothing needs. A wait that only ever times out, on the way to the run's end, is a sleep.
fn changed_waits(
    stages: &Stages,
    needed: &FxHashSet<u32>,
    timekeepers: &FxHashSet<u32>,
    ending: Ending,
) -> FxHashMap<(u32, u32), Wait> {
    let sites = &stages.sites.all;
    let serving =
        FxHashSet::from_iter(sites.iter().filter(|(_, site)| site.inputs != 0).map(|(key, _)| key.thread));
    let woken = stages.wakes.0.iter().filter(|(key, _)| key.reason == super::Reason::Work);
    let woken = FxHashSet::from_iter(woken.map(|(key, _)| key.waiter_thread));
    let is_loose = |thread| {
        !needed.contains(thread) && !serving.contains(thread) && !woken.contains(thread) && !needed.is_empty()
    };
    let mut waits = stages.earlier_waits.clone();
    for (key, site) in sites {
        let is_unneeded = timekeepers.contains(&key.thread) || is_loose(&key.thread);
        let is_unneeded_sleep = site.is_sleep && is_unneeded && !site.holds_lock;
        let delays_end =
            site.only_times_out() && needed.contains(&key.thread) && ending != Ending::FromOutside;
        let wait = if site.paces() || site.waits_for_threads() || is_unneeded_sleep {
            Wait::Idle
        } else if site.is_sleep || delays_end {
            Wait::Sleep
        } else {
            continue;
        };
        waits.extend(site.stacks.iter().map(|stack| ((key.thread, *stack), wait)));
    }
    waits
}
