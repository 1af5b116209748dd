//! Single waits and the course of the critical path, which a timeline draws. Reports need only sums, so this is kept
//! on request.

use super::links::{Link, Reason, Source};
use super::window::Window;
use jtrace_trace::{Action, Medium, Step};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

/// Hops cannot be thinned, since the path may lead through any of them. So there is more room for them than for waits.
const HOPS_FOR_EACH_WAIT: usize = 5;

/// One wait that another thread ended.
#[derive(Clone, Copy)]
pub struct Wakeup {
    pub wait: Step,
    pub reason: Reason,
    pub waker_thread: u32,
    pub waker_time: u64,
    pub waker_stack: u32,
}

/// From `time` on, a thread carries on the chain of work that another had brought up to `source_time`.
#[derive(Clone, Copy)]
struct Hop {
    thread: u32,
    time: u64,
    source_thread: u32,
    source_time: u64,
}

/// The critical path's stay on one thread.
#[derive(Clone, PartialEq, Debug)]
pub struct Leg {
    pub thread: u32,
    pub times: Range<u64>,
}

/// What the calls on one lock have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LockCall {
    pub pid: u32,
    pub function: u32,
    pub address: u64,
}

#[derive(Clone)]
pub struct Journal {
    limit: usize,
    /// At least the longest `limit` of them.
    pub wakeups: Vec<Wakeup>,
    /// Some that were no longer than this have been dropped.
    pub dropped_up_to_ns: Option<u64>,
    /// Each lock's `Text`, or 0 if it has no name.
    pub lock_names: FxHashMap<LockCall, u32>,
    /// In order of time. `None` once there are too many.
    hops: Option<Vec<Hop>>,
}

/// As in the replay: a lock's holder that was met by chance is not on the waiter's chain.
fn source_of_chain(step: &Step, link: &Link) -> Option<Source> {
    if step.action == Action::Begins {
        return link.needs.first().copied();
    }
    link.wake().filter(|wake| wake.reason != Reason::Lock || wake.growth_ns != 0).map(|wake| wake.by)
}

impl Journal {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            wakeups: Vec::new(),
            dropped_up_to_ns: None,
            lock_names: FxHashMap::default(),
            hops: Some(Vec::new()),
        }
    }

    pub(super) fn add(&mut self, window: &Window, links: &[Link]) {
        for node in &window.nodes {
            let step = window.step(*node);
            if step.is_wait() && !node.is_leaving {
                continue;
            }
            let link = &links[node.step as usize];
            self.add_lock_name(step, window);
            self.add_wakeup(step, link);
            self.add_hop(step, link);
        }
    }

    fn add_lock_name(&mut self, step: &Step, window: &Window) {
        let is_for_lock = step.is_wait() && step.medium == Medium::Lock;
        // The calls that unlock a futex look just like those that wait for it.
        if is_for_lock
            && self.lock_names.len() < self.limit
            && window.run.function_name(step.function) != "futex"
        {
            let call = LockCall { pid: step.pid, function: step.function, address: step.object };
            self.lock_names.insert(call, step.name);
        }
    }

    fn add_wakeup(&mut self, step: &Step, link: &Link) {
        let Some(wake) = link.wake() else { return };
        if self.dropped_up_to_ns.is_some_and(|ns| step.duration <= ns) {
            return;
        }
        self.wakeups.push(Wakeup {
            wait: *step,
            reason: wake.reason,
            waker_thread: wake.by.thread,
            waker_time: wake.by.time,
            waker_stack: wake.by.stack,
        });
        if self.wakeups.len() > self.limit + self.limit / 2 {
            self.wakeups.select_nth_unstable_by_key(self.limit, |wakeup| Reverse(wakeup.wait.duration));
            self.dropped_up_to_ns = Some(self.wakeups[self.limit].wait.duration);
            self.wakeups.truncate(self.limit);
        }
    }

    fn add_hop(&mut self, step: &Step, link: &Link) {
        let Some(source) = source_of_chain(step, link) else { return };
        let Some(hops) = &mut self.hops else { return };
        if hops.len() >= self.limit * HOPS_FOR_EACH_WAIT {
            self.hops = None;
            return;
        }
        hops.push(Hop {
            thread: step.thread,
            time: step.time,
            source_thread: source.thread,
            source_time: source.time,
        });
    }

    /// The chain that leads up to an instant of a thread, earliest leg first. The first leg starts at 0, whenever its
    /// thread began. `None` if the run had too many hops.
    pub fn path_to(&self, thread: u32, time: u64) -> Option<Vec<Leg>> {
        let mut legs = Vec::new();
        let mut leg = Leg { thread, times: 0..time };
        for hop in self.hops.as_ref()?.iter().rev() {
            if hop.thread == leg.thread && hop.time <= leg.times.end {
                legs.push(Leg { thread: leg.thread, times: hop.time..leg.times.end });
                leg = Leg { thread: hop.source_thread, times: 0..hop.source_time.min(hop.time) };
            }
        }
        legs.push(leg);
        legs.reverse();
        Some(legs)
    }
}
