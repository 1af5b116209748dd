//! One thread in the replay: what its work and its waits do to its gain in each lane.

use super::Progress;
use super::lanes::{LaneState, Lanes, Part};
use super::machine::Load;
use crate::flow::links::{Link, Outcome, Reason, Source, Wake};
use crate::flow::stretches::Profile;
use jtrace_trace::{Action, Medium, Step};

/// A thread that takes longer to run after it is woken has had to wait for a processor.
const USUAL_WAKING_NS: u64 = 100_000;
/// A thread that works for a smaller part of its life is nearly always idle.
const BUSY_PART: u64 = 20;

#[derive(Clone, Default)]
pub struct ReplayedThread {
    pub now: LaneState,
    pub time: u64,
    pub began: u64,
    pub has_ended: bool,
    /// Time in timeouts and the like at one site, which a wake from another thread would have cut short.
    idle: Option<(u32, Lanes)>,
    /// Its time in all waits that were not for locks.
    waited_ns: u64,
    /// Its gain when it first waited for a clock or the outside world, which do not come any sooner.
    paced_gain: Option<Box<Lanes>>,
    pub load: Load,
    /// Its greatest gain so far, which the order to stop does not take away.
    pub best_gain: Lanes,
}

type StateAt<'replay> = &'replay mut dyn FnMut(&Source) -> Option<LaneState>;

impl ReplayedThread {
    pub fn new(now: LaneState, time: u64) -> Self {
        Self { now, time, began: time, ..Self::default() }
    }

    pub fn clear_lane(&mut self, lane: usize) {
        self.now.clear_lane(lane);
        self.best_gain.make_plain(lane);
        if let Some(gain) = &mut self.paced_gain {
            gain.make_plain(lane);
        }
        self.load.clear_lane(lane);
    }

    pub fn progress(&self) -> Progress {
        let mut state = self.now;
        state.gain.raise_to(&self.best_gain);
        Progress { time: self.time, state }
    }

    /// Adds the stretch of work that leads up to a step.
    pub fn work(&mut self, step: &Step, profile: &Profile, period_ns: u64) {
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
    pub fn forget_earlier_wakes(&mut self, last_wait: &Step) {
        let life_ns = self.time.saturating_sub(self.began).saturating_add(last_wait.duration);
        if self.waited_ns.saturating_add(last_wait.duration) >= life_ns - life_ns / BUSY_PART {
            self.now.gain.raise_to(&Lanes::from_fn(|_| self.waited_ns as f64));
            self.idle = None;
        }
    }

    /// At this time the thread can be no further ahead than each of `needs` allows.
    pub fn await_all(&mut self, needs: &[Source], time: u64, state_at: StateAt) {
        for source in needs {
            if let Some(needed) = state_at(source) {
                self.now.gain.limit_to(&needed.gain, time.saturating_sub(source.time) as f64);
            }
        }
    }

    /// Adds a wait, according to how it ended.
    pub fn leave(
        &mut self,
        step: &Step,
        link: &Link,
        own_lanes: impl Iterator<Item = usize>,
        state_at: StateAt,
    ) {
        let duration = step.duration as f64;
        let mut needed_at = step.start();
        if !matches!(step.medium, Medium::Lock | Medium::FileLock) {
            self.waited_ns = self.waited_ns.saturating_add(step.duration);
        }
        match link.outcome {
            Outcome::Woken(wake) => {
                needed_at = wake.by.time;
                if let Some(waker) = state_at(&wake.by) {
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
        self.await_all(&link.needs, needed_at, state_at);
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
        waker: &LaneState,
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
