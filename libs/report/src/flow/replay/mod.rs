//! Replays the run without each subject.
//!
//! The real run's order is kept. Each thread has a gain in each lane: how much earlier it would be. Work of the lane's
//! subject adds to it. A wait adds its length, but leaves the thread no further ahead than its waker. So the next
//! bottleneck limits a saving by itself, and a lane with nothing taken out gains only what tracing added to CUDA calls.

mod gpu;
mod jobs;
mod lanes;
mod machine;
mod streams;
mod thread;

use super::gpu::GpuCall;
use super::links::{Link, Reason, Source};
use super::stretches::{Profile, Stretches};
use super::subjects::Subjects;
use super::window::{Node, Window};
use crate::definitions::Definitions;
pub use gpu::GpuWaitKey;
use jtrace_trace::{Action, Medium, Step};
pub use lanes::{FIRST_SUBJECT_LANE, LANES, LaneState, Lanes, PLAIN_LANE, Part};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use thread::ReplayedThread;

/// A thread that is woken to stop ends within so many steps, and this part of the run so far.
const STEPS_TO_STOP: usize = 8;
const STOPPING_PART: u64 = 100;
const MOST_ENDED: usize = 4096;
const MOST_LONG_LIVED: usize = 256;

/// The end of a process.
#[derive(Clone)]
pub struct Exit {
    pub thread: u32,
    pub time: u64,
    pub state: LaneState,
}

/// How far a thread got, for a run that was ended from outside.
#[derive(Clone)]
pub struct Progress {
    pub time: u64,
    pub state: LaneState,
}

#[derive(Clone, Default)]
pub struct Replay {
    threads: FxHashMap<u32, Box<ReplayedThread>>,
    /// By thread, for a join that comes in a later window.
    ended: BTreeMap<u32, Box<LaneState>>,
    long_lived: FxHashMap<u32, Progress>,
    machine: machine::Machine,
    jobs: jobs::Jobs,
    pub gpus: gpu::Gpus,
    last_thread: u32,
    /// The end of the process that ended last.
    pub exit: Option<Exit>,
}

/// The states at the nodes of this window that later ones need.
struct KeptStates<'window> {
    window: &'window Window<'window>,
    /// For each node, how many links still need it.
    uses: Vec<u32>,
    states: FxHashMap<usize, Box<LaneState>>,
}

impl<'window> KeptStates<'window> {
    fn new(window: &'window Window, links: &[Link]) -> Self {
        let mut uses = vec![0; 2 * window.steps.len()];
        for source in links.iter().flat_map(Link::sources) {
            if let Some(node) = window.local(source.node) {
                uses[node] += 1;
            }
        }
        Self { window, uses, states: FxHashMap::default() }
    }

    fn offer(&mut self, node: Node, state: &LaneState) {
        if let Some(local) = self.window.local(self.window.number_of(node))
            && self.uses[local] != 0
        {
            self.states.insert(local, Box::new(*state));
        }
    }

    fn take(&mut self, source: &Source) -> Option<LaneState> {
        let local = self.window.local(source.node)?;
        self.uses[local] -= 1;
        if self.uses[local] == 0 {
            self.states.remove(&local).map(|kept| *kept)
        } else {
            self.states.get(&local).map(|kept| **kept)
        }
    }
}

impl Replay {
    pub fn clear_lane(&mut self, lane: usize) {
        self.threads.values_mut().for_each(|replayed| replayed.clear_lane(lane));
        self.ended.values_mut().for_each(|state| state.clear_lane(lane));
        self.long_lived.values_mut().for_each(|progress| progress.state.clear_lane(lane));
        if let Some(exit) = &mut self.exit {
            exit.state.clear_lane(lane);
        }
        self.jobs.clear_lane(lane);
        self.gpus.clear_lane(lane);
    }

    /// How many processors the run got when it wanted more, or else how many it may use.
    pub fn processors(&self, run: &Definitions) -> f64 {
        self.machine.when_full().unwrap_or(run.run.processors.max(1).into())
    }

    pub fn progress(&self, thread: u32) -> Option<Progress> {
        self.threads
            .get(&thread)
            .map(|replayed| replayed.progress())
            .or_else(|| self.long_lived.get(&thread).cloned())
    }

    pub fn run(
        &mut self,
        window: &Window,
        links: &[Link],
        stretches: &Stretches,
        gpu_calls: &FxHashMap<usize, GpuCall>,
        subjects: &Subjects,
    ) {
        let owners = &subjects.owners();
        let kept = &mut KeptStates::new(window, links);
        let own_profile = &mut Profile::default();
        let cpu_parts = subjects.cpu_parts();
        for &node in &window.nodes {
            if self.machine.is_due(node.time) {
                self.machine.end_slice(node.time, window.run.run.processors, &cpu_parts, &mut self.threads);
            }
            let step = window.step(node);
            let index = node.step as usize;
            let link = &links[index];
            let mut replayed =
                self.threads.remove(&step.thread).unwrap_or_else(|| self.new_thread(node.time));
            if node.is_leaving {
                if is_order_to_stop(index, link, window) {
                    replayed.forget_earlier_wakes(step);
                }
                let own_lanes = stretches.weights.lanes_of_step(index);
                replayed.leave(step, link, own_lanes, &mut |source| self.state_at(source, kept));
                self.after_wait(&mut replayed, step, link, window);
            } else {
                let profile = stretches.profile(index, own_profile);
                replayed.work(step, profile, window.period_ns);
                self.take_point(&mut replayed, step, link, window, kept);
                if let Some(effect) = gpu_calls.get(&index) {
                    let own_lanes = stretches.weights.lanes_of_step(index).collect();
                    let framework_part = profile.gpu_framework_part();
                    let call = gpu::Call { step, effect, subjects, owners, own_lanes, framework_part };
                    self.gpus.take_call(&call, &mut replayed.now);
                }
            }
            replayed.time = if step.is_gpu_call() { step.time } else { node.time };
            kept.offer(node, &replayed.now);
            self.last_thread = step.thread;
            if step.action == Action::IsGone {
                self.retire(&replayed, step);
            } else {
                self.threads.insert(step.thread, replayed);
            }
        }
    }

    /// For one whose creator is not known, the best guess is the thread that ran last.
    fn new_thread(&self, time: u64) -> Box<ReplayedThread> {
        let now = self.threads.get(&self.last_thread).map(|replayed| replayed.now).unwrap_or_default();
        Box::new(ReplayedThread::new(now, time))
    }

    /// For a node of an earlier window, its thread's latest state has to do.
    fn state_at(&self, source: &Source, kept: &mut KeptStates) -> Option<LaneState> {
        let latest = || self.threads.get(&source.thread).map(|replayed| replayed.now);
        kept.take(source).or_else(|| self.ended.get(&source.thread).map(|ended| **ended)).or_else(latest)
    }

    /// Takes the start of a wait, or a step that is no wait.
    fn take_point(
        &mut self,
        replayed: &mut ReplayedThread,
        step: &Step,
        link: &Link,
        window: &Window,
        kept: &mut KeptStates,
    ) {
        match step.action {
            Action::Mark if step.object != 0 => replayed.load.affinity = step.object,
            Action::Begins => {
                if let Some(source) = link.needs.first()
                    && let Some(state) = self.state_at(source, kept)
                {
                    replayed.now = state;
                    replayed.now.add_part(Part::Starting, step.time.saturating_sub(source.time));
                    let is_child =
                        window.run.process_of(source.thread).is_none_or(|process| process.pid != step.pid);
                    if step.medium == Medium::Process && is_child {
                        self.jobs.start(source, step.pid, &state.gain, &self.machine.capacity);
                    }
                }
            }
            Action::Ends => {
                replayed.await_all(&link.needs, step.time, &mut |source| self.state_at(source, kept));
                if step.medium == Medium::Process {
                    self.gpus.limit_to_work_of(step.pid, step.time, &mut replayed.now.gain);
                }
                replayed.has_ended = true;
                if self.ended.len() == MOST_ENDED {
                    self.ended.pop_first();
                }
                self.ended.insert(step.thread, Box::new(replayed.now));
                if step.medium == Medium::Process {
                    self.jobs.end(step.pid, step.time, &replayed.now.gain);
                    self.exit = Some(Exit { thread: step.thread, time: step.time, state: replayed.now });
                }
            }
            Action::Wakes | Action::WakesAll => {
                replayed.await_all(&link.needs, step.time, &mut |source| self.state_at(source, kept))
            }
            _ => {}
        }
    }

    fn after_wait(&mut self, replayed: &mut ReplayedThread, step: &Step, link: &Link, window: &Window) {
        if let Some(pid) = link.reaped
            && let Some(gain) =
                self.jobs.reap(step.thread, pid, step.time, &self.machine.capacity, window.run)
        {
            replayed.now.gain.raise_to(&gain);
        }
    }

    fn retire(&mut self, replayed: &ReplayedThread, step: &Step) {
        self.machine.add_departed(&replayed.load);
        let is_long_lived = step.time.saturating_sub(replayed.began) >= step.time / 4;
        if is_long_lived && self.long_lived.len() < MOST_LONG_LIVED {
            self.long_lived.insert(step.thread, replayed.progress());
        }
    }
}

/// Whether a thread was woken only to end.
fn is_order_to_stop(index: usize, link: &Link, window: &Window) -> bool {
    if !link.wake().is_some_and(|wake| matches!(wake.reason, Reason::Work | Reason::Result | Reason::Room)) {
        return false;
    }
    let step = &window.steps[index];
    let soon = step.time.saturating_add(step.time / STOPPING_PART);
    let mut next_steps = window.steps_after(index).take(STEPS_TO_STOP).take_while(|next| next.time <= soon);
    let end_or_wait = next_steps
        .find(|next| next.action == Action::Ends || (next.is_wait() && next.medium != Medium::Lock));
    end_or_wait.is_some_and(|next| next.action == Action::Ends && next.medium == Medium::Thread)
}
