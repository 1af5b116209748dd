//! The starts and ends of threads and processes, and signals between them.

use super::relations::History;
use super::{Here, Link, Outcome, Reason, Relations, Source};
use crate::flow::window::{Window, WindowSample};
use crate::tally::total;
use jtrace_trace::{Action, Medium, PYTHON_JOIN, Wait};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

const MOST_KEPT: usize = 10_000;
/// A thread that is told to stop does so within this part of its life, and one sleep.
const STOPPING_PART: u64 = 33;
/// A process that is killed ends within this time.
const LONGEST_DYING_NS: u64 = 1_000_000_000;
const LEAST_TIMEOUTS_IN_ROW: u32 = 2;
const STEPS_AFTER_TIMEOUT: usize = 8;
const LATEST_ENDS: usize = 8;
const MOST_UNJOINED: usize = 64;

#[derive(Clone)]
struct EndedThread {
    end: Source,
    /// `None` until the thread is gone. Before that, [`Relations`] has it.
    history: Option<History>,
}

#[derive(Clone, Default)]
struct Process {
    parent: u32,
    first_thread: u32,
    /// Its latest call that starts a program or a child.
    launch: Option<Source>,
    end: Option<Source>,
    /// The last step of one that was killed.
    last_seen: Option<Source>,
    latest_signal: Option<Source>,
    /// The pid of the child that ended last, and its end.
    latest_child: Option<(u32, Source)>,
    is_reaped: bool,
    /// The handles of Python threads that have ended and have not been seen to be joined.
    unjoined: Vec<u64>,
}

#[derive(Clone, Default)]
pub struct Lifecycles {
    /// By pid and token.
    creators: FxHashMap<(u32, u64), Source>,
    /// The handle by which each living thread is joined.
    handles: FxHashMap<u32, u64>,
    /// By pid and handle.
    ended: FxHashMap<(u32, u64), EndedThread>,
    processes: FxHashMap<u32, Process>,
    /// The ends of the last few threads and processes, the latest first.
    latest_ends: VecDeque<Source>,
    latest_process_end: Option<Source>,
    /// Python threads that have let their joiner go on, and have yet to end.
    joined_early: FxHashSet<u32>,
}

impl Lifecycles {
    /// Keeps memory bounded.
    pub fn trim(&mut self) {
        if self.processes.len() > MOST_KEPT {
            self.processes.retain(|_, process| process.end.or(process.last_seen).is_none());
        }
        if self.ended.len().max(self.creators.len()) > MOST_KEPT {
            self.ended.clear();
            self.creators.clear();
        }
    }

    pub fn end_of(&self, pid: u32) -> Option<Source> {
        self.processes.get(&pid)?.end
    }

    pub fn latest_process_end(&self) -> Option<Source> {
        self.latest_process_end
    }

    pub fn wake(&mut self, &Here { step, source, .. }: &Here) {
        match step.medium {
            Medium::Thread => _ = self.creators.insert((step.pid, step.object), source),
            Medium::Process => self.processes.entry(step.pid).or_default().launch = Some(source),
            _ => {
                if let Some(target) = self.processes.get_mut(&(step.object as u32)) {
                    target.latest_signal = Some(source);
                }
            }
        }
    }

    pub fn begin(&mut self, here: &Here, relations: &mut Relations) -> Link {
        let step = here.step;
        let creator = if step.medium == Medium::Thread {
            self.handles.insert(step.thread, step.amount);
            self.ended.remove(&(step.pid, step.amount));
            self.creators.remove(&(step.pid, step.object))
        } else {
            let parent = step.object as u32;
            let launch_by = |pid| self.processes.get(&pid).filter(|process| !process.is_reaped)?.launch;
            let exec = launch_by(step.pid).filter(|_| self.end_of(step.pid).is_none());
            let creator = exec.or_else(|| launch_by(parent));
            self.processes
                .insert(step.pid, Process { parent, first_thread: step.thread, ..Process::default() });
            creator
        };
        relations.begin(here, creator);
        Link { needs: Vec::from_iter(creator), ..Link::of(Outcome::Ready) }
    }

    pub fn end(&mut self, &Here { step, source, .. }: &Here) {
        self.latest_ends.truncate(LATEST_ENDS - 1);
        self.latest_ends.push_front(source);
        if step.medium == Medium::Thread {
            if let Some(handle) = self.handles.get(&step.thread) {
                self.ended.insert((step.pid, *handle), EndedThread { end: source, history: None });
                let unjoined = &mut self.processes.entry(step.pid).or_default().unjoined;
                if step.amount == PYTHON_JOIN
                    && !self.joined_early.contains(&step.thread)
                    && unjoined.len() < MOST_UNJOINED
                {
                    unjoined.push(*handle);
                }
            }
            return;
        }
        self.latest_process_end = Some(source);
        let process = self.processes.entry(step.pid).or_default();
        process.end = Some(source);
        let parent = process.parent;
        if let Some(parent) = self.processes.get_mut(&parent) {
            parent.latest_child = Some((step.pid, source));
        }
    }

    pub fn depart(&mut self, here: &Here, last: Option<Source>, relations: &mut Relations) {
        let step = here.step;
        let history = relations.depart(step.thread);
        self.joined_early.remove(&step.thread);
        let ended =
            self.handles.remove(&step.thread).and_then(|handle| self.ended.get_mut(&(step.pid, handle)));
        if let Some(ended) = ended.filter(|ended| ended.end.thread == step.thread) {
            ended.history = Some(history);
        }
        if let Some(process) = self.processes.get_mut(&step.pid)
            && process.first_thread == step.thread
        {
            process.last_seen = last;
        }
    }

    pub fn join(&mut self, here: &Here, relations: &mut Relations) -> Option<Link> {
        let step = here.step;
        let ended = self.ended.remove(&(step.pid, step.object))?;
        if is_openmp_worker(ended.end.thread, here.window) {
            return Some(Link::of(Outcome::Fixed));
        }
        let history = ended.history.as_ref().or(relations.history(ended.end.thread));
        if history.is_some_and(|history| was_told_to_stop(history, ended.end, here, relations)) {
            return Some(Link::of(Outcome::Fixed));
        }
        Some(Link::to(ended.end, Reason::End, step))
    }

    /// `end` is the wake by which a Python thread lets its joiner go on.
    pub fn join_python_thread(&mut self, end: Source, here: &Here, relations: &Relations) -> Link {
        self.joined_early.insert(end.thread);
        let history =
            relations.history(end.thread).or_else(|| self.history_of_unjoined(here.step.pid, end.thread));
        let mut link = match history {
            Some(history) if was_told_to_stop(history, end, here, relations) => Link::of(Outcome::Fixed),
            _ => Link::to(end, Reason::End, here.step),
        };
        link.needs.extend(self.take_unjoined(here, relations));
        link
    }

    /// A thread may be gone by the time that its joiner runs.
    fn history_of_unjoined(&self, pid: u32, thread: u32) -> Option<&History> {
        let handles = &self.processes.get(&pid)?.unjoined;
        let mut ended = handles.iter().filter_map(|handle| self.ended.get(&(pid, *handle)));
        ended.find(|ended| ended.end.thread == thread)?.history.as_ref()
    }

    /// A program that joins one Python thread, or exits, is taken to need those that have ended before.
    pub fn take_unjoined(&mut self, here: &Here, relations: &Relations) -> Vec<Source> {
        let pid = here.step.pid;
        let handles = self.processes.get_mut(&pid).map(|process| std::mem::take(&mut process.unjoined));
        let ended = handles.into_iter().flatten().filter_map(|handle| self.ended.get(&(pid, handle)));
        let is_needed = |ended: &&EndedThread| {
            let history = ended.history.as_ref().or(relations.history(ended.end.thread));
            history.is_none_or(|history| {
                // A Python thread ends a while after its code does, and only its code could have seen a flag.
                was_joiner_waiting(history.last_wait_end, leeway_ns(history, ended.end), here, relations)
                    || !was_told_to_stop(history, ended.end, here, relations)
            })
        };
        ended.filter(is_needed).map(|ended| ended.end).collect()
    }

    pub fn reap(&mut self, here: &Here, latest: &FxHashMap<u32, Source>) -> Option<Link> {
        let step = here.step;
        let pid = match step.object {
            // The call does not say which child it collected.
            0 => self.processes.get(&step.pid)?.latest_child.map(|(pid, _)| pid)?,
            pid => pid as u32,
        };
        let child = self.processes.get_mut(&pid)?;
        child.is_reaped = true;
        let end = child.end.or(child.last_seen).or(latest.get(&child.first_thread).copied())?;
        let was_killed =
            child.latest_signal.is_some_and(|signal| signal.time + LONGEST_DYING_NS >= step.time);
        let link = if was_killed { Link::of(Outcome::Fixed) } else { Link::to(end, Reason::End, step) };
        Some(Link { reaped: Some(pid), ..link })
    }

    /// The signal that ended a wait: one that was sent, or that of a child's end.
    pub fn interrupter(&self, here: &Here) -> Option<Link> {
        let process = self.processes.get(&here.step.pid)?;
        let signal = process.latest_signal.map(|by| (by, Reason::Signal));
        // A child that we killed was told to stop.
        let was_killed =
            |pid| self.processes.get(&pid).is_some_and(|child: &Process| child.latest_signal.is_some());
        let child =
            process.latest_child.filter(|(pid, _)| !was_killed(*pid)).map(|(_, by)| (by, Reason::End));
        let (by, reason) = signal.into_iter().chain(child).max_by_key(|(by, _)| by.time)?;
        (by.time >= here.step.start()).then(|| Link::to(by, reason, here.step))
    }

    /// A thread that does nothing but sleep, and that stops as soon as another has ended, was waiting for that one.
    pub fn end_polled_for(&self, here: &Here, relations: &Relations) -> Option<Link> {
        let step = here.step;
        // Others may stop for the same reason just after it.
        let end = *self.latest_ends.iter().rfind(|end| end.time + step.duration / 2 >= step.start())?;
        // A child can be collected only a little after its end.
        let end = Source { time: end.time.max(step.start()), ..end };
        let history = relations
            .history(step.thread)
            .filter(|history| history.timeouts_in_row >= LEAST_TIMEOUTS_IN_ROW)?;
        let next = here.window.steps_after(here.index).find(|next| next.action != Action::Mark)?;
        // A thread that stops altogether may as well have been told to.
        let stops = next.action == Action::Ends && next.medium == Medium::Thread;
        (!waits_here_again(here) && !stops && history.began <= end.time)
            .then(|| Link::to(end, Reason::End, step))
    }

    /// Before Python 3.8, a pool's own thread polls until the program sets a flag, and the pool's end waits for
    /// that thread.
    pub fn pool_flag_polled_for(&self, here: &Here, latest: &FxHashMap<u32, Source>) -> Option<Link> {
        let step = here.step;
        let setter = *latest.get(&self.processes.get(&step.pid)?.first_thread)?;
        let is_in_pool = here.window.info_of_step(here.index).is_in_multiprocessing;
        let is_during = setter.thread != step.thread && setter.time >= step.start();
        (is_in_pool && is_during && !waits_here_again(here)).then(|| Link::to(setter, Reason::Signal, step))
    }
}

/// Whether the thread soon waits at the same place again.
fn waits_here_again(here: &Here) -> bool {
    let mut later = here.window.steps_after(here.index).take(STEPS_AFTER_TIMEOUT);
    later.any(|next| next.site == here.step.site && next.is_wait() && next.stack == here.step.stack)
}

/// Guesses whether a flag, which is not seen, told a thread to stop. Such a thread worked for nobody whom its joiner
/// needs, and ended just as the joiner came.
fn was_told_to_stop(history: &History, end: Source, here: &Here, relations: &Relations) -> bool {
    let join = here.step;
    let life_ns = end.time.saturating_sub(history.began);
    let is_needed = |partner: &u32| *partner == join.thread || relations.has_joined(join.thread, *partner);
    if history.partners.iter().any(is_needed)
        || history.lock_wait_ns > life_ns / 10
        || has_spun(end.thread, here.window)
    {
        return false;
    }
    let leeway_ns = leeway_ns(history, end);
    let is_near = end.time.abs_diff(join.start()) < leeway_ns;
    let last_joined = relations.history(join.thread).map_or(0, |joiner| joiner.last_joined);
    let is_sibling = |other| is_like(end.thread, other, here.window);
    is_near
        && !was_joiner_waiting(end.time, leeway_ns, here, relations)
        && !is_sibling(join.thread)
        && !is_sibling(last_joined)
}

/// How long a thread may take to stop once it is told to.
fn leeway_ns(history: &History, end: Source) -> u64 {
    let timeout_ns = if history.keeps_timing_out() { history.longest_timeout_ns } else { 0 };
    timeout_ns + timeout_ns / 2 + end.time.saturating_sub(history.began) / STOPPING_PART
}

/// A joiner that had long been waiting for another thread at this time cannot have told this one anything.
fn was_joiner_waiting(time: u64, leeway_ns: u64, here: &Here, relations: &Relations) -> bool {
    relations.history(here.step.thread).is_some_and(|History { last_join, .. }| {
        (last_join.start.saturating_add(leeway_ns)..last_join.end).contains(&time)
    })
}

/// A thread that spins is waiting for another, by means that are not seen.
fn has_spun(thread: u32, window: &Window) -> bool {
    let samples = window.samples_of(thread);
    let spinning = samples.iter().filter(|sample| window.info_of(sample).spins);
    total(spinning.map(WindowSample::ns)) > total(samples.iter().map(WindowSample::ns)) / 20
}

/// Whether two threads lately ran the same functions. Threads that share one job end together anyway.
fn is_like(thread: u32, other: u32, window: &Window) -> bool {
    const LATEST: usize = 64;
    let latest = |thread| window.samples_of(thread).iter().rev().take(LATEST);
    let others = FxHashSet::from_iter(
        latest(other).filter(|sample| sample.wait != Wait::Idle).map(|sample| window.info_of(sample).owner),
    );
    let in_common = latest(thread).filter(|sample| others.contains(&window.info_of(sample).owner));
    total(in_common.map(WindowSample::busy_ns)) > total(latest(thread).map(WindowSample::busy_ns)) / 2
}

/// Its library stops it at exit. What it holds back is in the time that the first thread spends in constructs.
fn is_openmp_worker(thread: u32, window: &Window) -> bool {
    let samples = window.samples_of(thread);
    let is_workers = |sample: &&WindowSample| window.info_of(sample).is_openmp_worker;
    samples.iter().filter(is_workers).count() > samples.len() / 2
}
