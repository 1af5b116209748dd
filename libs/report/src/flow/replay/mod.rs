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

use super::gpu::GpuCall;
use super::links::{Link, Outcome, Reason, Source, Wake};
use super::stretches::{Profile, Stretches};
use super::subjects::Subjects;
use super::window::{Node, Window};
use crate::definitions::Definitions;
pub use gpu::GpuWaitKey;
use jtrace_trace::{Action, Medium, Step};
pub use lanes::{FIRST_SUBJECT_LANE, LANES, Lanes, PLAIN_LANE, Part, Standing};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A thread that takes longer to run after it is woken has had to wait for a processor.
const USUAL_WAKING_NS: u64 = 100_000;
/// A thread that is woken to stop ends within so many steps, and this part of the run so far.
const STEPS_TO_STOP: usize = 8;
const STOPPING_PART: u64 = 100;
/// A thread that works for a smaller part of its life is nearly always idle.
const BUSY_PART: u64 = 20;
const MOST_ENDED: usize = 4096;
const MOST_LONG_LIVED: usize = 256;

#[derive(Clone, Default)]
struct Runner {
    now: Standing,
    time: u64,
    began: u64,
    has_ended: bool,
    /// Time in timeouts and the like at one site, which a wake from another thread would have cut short.
    idle: Option<(u32, Lanes)>,
    /// Its time in all waits that were not for locks.
    waited_ns: u64,
    /// Its gain when it first waited for a clock or the outside world, which do not come any sooner.
    paced_gain: Option<Box<Lanes>>,
    load: machine::Load,
    /// Its greatest gain so far, which the order to stop does not take away.
    best_gain: Lanes,
}

/// The end of a process.
#[derive(Clone)]
pub struct Exit {
    pub thread: u32,
    pub time: u64,
    pub standing: Standing,
}

/// How far a thread got, for a run that was ended from outside.
#[derive(Clone)]
pub struct Progress {
    pub time: u64,
    pub standing: Standing,
}

#[derive(Clone, Default)]
pub struct Replay {
    runners: FxHashMap<u32, Box<Runner>>,
    /// By thread, for a join that comes in a later window.
    ended: BTreeMap<u32, Box<Standing>>,
    long_lived: FxHashMap<u32, Progress>,
    machine: machine::Machine,
    jobs: jobs::Jobs,
    pub gpus: gpu::Gpus,
    last_thread: u32,
    /// The end of the process that ended last.
    pub exit: Option<Exit>,
}

/// The standings at the nodes of this window that later ones need.
struct Kept<'window> {
    window: &'window Window<'window>,
    /// For each node, how many links still need it.
    uses: Vec<u32>,
    standings: FxHashMap<usize, Box<Standing>>,
}

impl<'window> Kept<'window> {
    fn new(window: &'window Window, links: &[Link]) -> Self {
        let mut uses = vec![0; 2 * window.steps.len()];
        for source in links.iter().flat_map(Link::sources) {
            if let Some(node) = window.local(source.node) {
                uses[node] += 1;
            }
        }
        Self { window, uses, standings: FxHashMap::default() }
    }

    fn offer(&mut self, node: Node, standing: &Standing) {
        if let Some(local) = self.window.local(self.window.number_of(node))
            && self.uses[local] != 0
        {
            self.standings.insert(local, Box::new(*standing));
        }
    }

    fn take(&mut self, source: &Source) -> Option<Standing> {
        let local = self.window.local(source.node)?;
        self.uses[local] -= 1;
        if self.uses[local] == 0 {
            self.standings.remove(&local).map(|kept| *kept)
        } else {
            self.standings.get(&local).map(|kept| **kept)
        }
    }
}

impl Replay {
    pub fn clear_lane(&mut self, lane: usize) {
        for runner in self.runners.values_mut() {
            runner.now.clear_lane(lane);
            runner.best_gain.make_plain(lane);
            if let Some(gain) = &mut runner.paced_gain {
                gain.make_plain(lane);
            }
            runner.load.clear_lane(lane);
        }
        self.ended.values_mut().for_each(|standing| standing.clear_lane(lane));
        self.long_lived.values_mut().for_each(|progress| progress.standing.clear_lane(lane));
        if let Some(exit) = &mut self.exit {
            exit.standing.clear_lane(lane);
        }
        self.jobs.clear_lane(lane);
        self.gpus.clear_lane(lane);
    }

    /// How many processors the run got when it wanted more, or else how many it may use.
    pub fn processors(&self, run: &Definitions) -> f64 {
        self.machine.when_full().unwrap_or(run.run.processors.max(1).into())
    }

    pub fn progress(&self, thread: u32) -> Option<Progress> {
        self.runners
            .get(&thread)
            .map(|runner| runner.progress())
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
        let kept = &mut Kept::new(window, links);
        let own_profile = &mut Profile::default();
        let cpu_parts = subjects.cpu_parts();
        for &node in &window.nodes {
            if self.machine.is_due(node.time) {
                self.machine.end_slice(node.time, window.run.run.processors, &cpu_parts, &mut self.runners);
            }
            let step = window.step(node);
            let index = node.step as usize;
            let link = &links[index];
            let mut runner = self.runners.remove(&step.thread).unwrap_or_else(|| self.new_runner(node.time));
            if node.is_leaving {
                if is_order_to_stop(index, link, window) {
                    runner.forget_earlier_wakes(step);
                }
                let own_lanes = stretches.weights.lanes_of_step(index);
                runner.leave(step, link, own_lanes, &mut |source| self.standing_at(source, kept));
                self.after_wait(&mut runner, step, link, window);
            } else {
                let profile = stretches.profile(index, own_profile);
                runner.work(step, profile, window.period_ns);
                self.take_point(&mut runner, step, link, window, kept);
                if let Some(meaning) = gpu_calls.get(&index) {
                    let own_lanes = stretches.weights.lanes_of_step(index).collect();
                    let framework_part = profile.gpu_framework_part();
                    let call = gpu::Call { step, meaning, subjects, owners, own_lanes, framework_part };
                    self.gpus.take_call(&call, &mut runner.now);
                }
            }
            runner.time = if step.is_gpu_call() { step.time } else { node.time };
            kept.offer(node, &runner.now);
            self.last_thread = step.thread;
            if step.action == Action::IsGone {
                self.retire(&runner, step);
            } else {
                self.runners.insert(step.thread, runner);
            }
        }
    }

    /// For one whose creator is not known, the best guess is the thread that ran last.
    fn new_runner(&self, time: u64) -> Box<Runner> {
        let now = self.runners.get(&self.last_thread).map(|runner| runner.now).unwrap_or_default();
        Box::new(Runner { now, time, began: time, ..Runner::default() })
    }

    /// For a node of an earlier window, its thread's latest standing has to do.
    fn standing_at(&self, source: &Source, kept: &mut Kept) -> Option<Standing> {
        let latest = || self.runners.get(&source.thread).map(|runner| runner.now);
        kept.take(source).or_else(|| self.ended.get(&source.thread).map(|ended| **ended)).or_else(latest)
    }

    /// Takes the start of a wait, or a step that is no wait.
    fn take_point(
        &mut self,
        runner: &mut Runner,
        step: &Step,
        link: &Link,
        window: &Window,
        kept: &mut Kept,
    ) {
        match step.action {
            Action::Mark if step.object != 0 => runner.load.affinity = step.object,
            Action::Begins => {
                if let Some(source) = link.needs.first()
                    && let Some(standing) = self.standing_at(source, kept)
                {
                    runner.now = standing;
                    runner.now.add_part(Part::Starting, step.time.saturating_sub(source.time));
                    let is_child =
                        window.run.process_of(source.thread).is_none_or(|process| process.pid != step.pid);
                    if step.medium == Medium::Process && is_child {
                        self.jobs.start(source, step.pid, &standing.gain, &self.machine.capacity);
                    }
                }
            }
            Action::Ends => {
                runner.await_all(&link.needs, step.time, &mut |source| self.standing_at(source, kept));
                if step.medium == Medium::Process {
                    self.gpus.limit_to_work_of(step.pid, step.time, &mut runner.now.gain);
                }
                runner.has_ended = true;
                if self.ended.len() == MOST_ENDED {
                    self.ended.pop_first();
                }
                self.ended.insert(step.thread, Box::new(runner.now));
                if step.medium == Medium::Process {
                    self.jobs.end(step.pid, step.time, &runner.now.gain);
                    self.exit = Some(Exit { thread: step.thread, time: step.time, standing: runner.now });
                }
            }
            Action::Wakes | Action::WakesAll => {
                runner.await_all(&link.needs, step.time, &mut |source| self.standing_at(source, kept))
            }
            _ => {}
        }
    }

    fn after_wait(&mut self, runner: &mut Runner, step: &Step, link: &Link, window: &Window) {
        if let Some(pid) = link.reaped
            && let Some(gain) = self.jobs.reap(step.thread, pid, &self.machine.capacity, window.run)
        {
            runner.now.gain.raise_to(&gain);
        }
    }

    fn retire(&mut self, runner: &Runner, step: &Step) {
        self.machine.add_departed(&runner.load);
        let is_long_lived = step.time.saturating_sub(runner.began) >= step.time / 4;
        if is_long_lived && self.long_lived.len() < MOST_LONG_LIVED {
            self.long_lived.insert(step.thread, runner.progress());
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

type StandingAt<'replay> = &'replay mut dyn FnMut(&Source) -> Option<Standing>;

impl Runner {
    fn progress(&self) -> Progress {
        let mut standing = self.now;
        standing.gain.raise_to(&self.best_gain);
        Progress { time: self.time, standing }
    }

    /// Adds the stretch of work that leads up to a step.
    fn work(&mut self, step: &Step, profile: &Profile, period_ns: u64) {
        // How a thread that was killed spent its last moments is not known.
        if step.action == Action::IsGone {
            return;
        }
        let length_ns = step.start().saturating_sub(self.time);
        let queued_ns = step.queued_ns.min(length_ns);
        let running_ns = (length_ns - queued_ns) as f64;
        let whole_ns = profile.whole_ns(period_ns);
        for share in &profile.shares {
            // Work that is not done is not preempted either.
            self.now.gain[share.lane] += length_ns as f64 * share.saved / whole_ns;
            self.now.path[share.lane] += running_ns * share.on_path / whole_ns;
            self.load.saved[share.lane] += running_ns * share.saved / whole_ns;
        }
        self.now.add_part(Part::Queued, queued_ns);
        self.load.cpu_ns += running_ns * profile.cpu_part();
        self.load.queued_ns += queued_ns as f64;
    }

    /// An order to stop would have found a thread that is nearly always idle just so at any earlier time.
    fn forget_earlier_wakes(&mut self, last_wait: &Step) {
        let life_ns = self.time.saturating_sub(self.began).saturating_add(last_wait.duration);
        if self.waited_ns.saturating_add(last_wait.duration) >= life_ns - life_ns / BUSY_PART {
            self.now.gain.raise_to(&Lanes::from_fn(|_| self.waited_ns as f64));
            self.idle = None;
        }
    }

    /// At this time the thread can be no further ahead than each of `needs` allows.
    fn await_all(&mut self, needs: &[Source], time: u64, standing_at: StandingAt) {
        for source in needs {
            if let Some(needed) = standing_at(source) {
                self.now.gain.limit_to(&needed.gain, time.saturating_sub(source.time) as f64);
            }
        }
    }

    /// Adds a wait, according to how it ended.
    fn leave(
        &mut self,
        step: &Step,
        link: &Link,
        own_lanes: impl Iterator<Item = usize>,
        standing_at: StandingAt,
    ) {
        let duration = step.duration as f64;
        let mut needed_at = step.start();
        if !matches!(step.medium, Medium::Lock | Medium::FileLock) {
            self.waited_ns = self.waited_ns.saturating_add(step.duration);
        }
        match link.outcome {
            Outcome::Woken(wake) => {
                needed_at = wake.by.time;
                if let Some(waker) = standing_at(&wake.by) {
                    self.be_woken(step, &wake, &waker, own_lanes);
                }
            }
            Outcome::Ready | Outcome::Cost => {
                let is_sleep = step.action == Action::TimesOut;
                if is_sleep {
                    self.idle_at(step.site).add_to_all(duration);
                }
                for lane in own_lanes {
                    self.now.gain[lane] += duration;
                    self.now.path[lane] += duration;
                    if is_sleep && let Some((_, idle)) = &mut self.idle {
                        idle[lane] -= duration;
                    }
                }
            }
            Outcome::Paced => {
                let paced_gain = self.paced_gain.get_or_insert_with(|| Box::new(self.now.gain));
                self.now.gain.limit_to(paced_gain, 0.0);
                self.now.add_part(Part::Paced, step.duration);
                self.idle_at(step.site).add_to_all(duration);
            }
            Outcome::Fixed | Outcome::Unlinked => {
                let part = if step.medium == Medium::Barrier { Part::Waking } else { Part::Outside };
                self.now.add_part(part, step.duration);
                if step.action == Action::TimesOut
                    || matches!(step.medium, Medium::Descriptors | Medium::Input)
                {
                    self.idle_at(step.site).add_to_all(duration);
                }
            }
        }
        self.await_all(&link.needs, needed_at, standing_at);
    }

    fn idle_at(&mut self, site: u32) -> &mut Lanes {
        self.idle.take_if(|(earlier, _)| *earlier != site);
        let (_, idle) = self.idle.get_or_insert_with(|| (site, Lanes::default()));
        idle
    }

    fn be_woken(
        &mut self,
        step: &Step,
        wake: &Wake,
        waker: &Standing,
        own_lanes: impl Iterator<Item = usize>,
    ) {
        let waking_ns = step.time.saturating_sub(wake.by.time).min(step.duration);
        let before = self.now.gain;
        let mut unhindered = before;
        unhindered.add_to_all(step.duration as f64);
        if wake.reason != Reason::Lock && !wake.is_by_clock {
            // Earlier timeouts at this site were a part of the same wait.
            if let Some((site, idle)) = self.idle.take()
                && site == step.site
            {
                unhindered.add(&idle);
            }
        }
        // What a holder did before it was met by chance has no bearing on the waiter.
        let is_by_chance = wake.reason == Reason::Lock && wake.growth_ns == 0;
        self.now.gain = unhindered;
        self.now.gain.limit_to(&waker.gain, 0.0);
        if !is_by_chance {
            self.now.path = waker.path;
            self.now.add_part(Part::Waking, waking_ns);
        }
        if step.action != Action::TimesOut {
            self.load.queued_ns += waking_ns.saturating_sub(USUAL_WAKING_NS) as f64;
        }
        if wake.reason == Reason::Lock {
            self.now.gain.raise_to(&Lanes::from_fn(|lane| before[lane] - wake.growth_ns as f64));
            for lane in own_lanes {
                self.now.gain[lane] = before[lane] + step.duration as f64;
                self.now.path[lane] += if is_by_chance { step.duration as f64 } else { 0.0 };
            }
        } else if wake.is_by_clock {
            let still_idle = Lanes::from_fn(|lane| unhindered[lane] - self.now.gain[lane]);
            self.idle_at(step.site).add(&still_idle);
        }
    }
}
