//! Rounds of loops: the work between two returns to one wait, a call of a chosen function, or an NVTX range.
//!
//! Every round is timed. The slowest are kept with what happened in them, to be compared with the rest.

use super::links::{Link, Outcome, Reason};
use super::pacing::{SiteKey, Sites};
use super::series::{Series, TimedRound};
pub use super::spots::Spot;
use super::window::{Timeline, Window};
use crate::caps::FOLDED;
use crate::tally::{Tally, total};
use crate::timing::Timing;
use jtrace_trace::{Medium, Step, Wait};
use rustc_hash::FxHashMap;
use std::ops::Range;

const LEAST_ROUNDS: u64 = 8;
const MOST_WAIT_LOOPS: usize = 512;
const MOST_LOOPS: usize = 8192;
const COSTLIEST_KEPT: usize = 64;
const LONGEST_KEPT: usize = 8;
const SPOTS_OF_A_ROUND: usize = 48;
/// These two caps are for all loops together.
const MOST_SPOTS: usize = 300_000;
const MOST_SPOTS_OF_ROUNDS: usize = 500_000;
/// The least that a page fault costs.
pub const FAULT_NS: u64 = 500;
/// A thread's faults are counted at its next long call or sample, which may come this much after its round.
const LATE_COUNT_NS: u64 = 20_000_000;

/// What marks the rounds of a loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Repeated {
    Wait(SiteKey),
    /// A function id.
    Chosen(u32),
    /// A `Text`.
    Range(u32),
}

/// What a sample was of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Doing {
    pub spot: Spot,
    /// A [`Wait`], or `None` for CPU time.
    wait: Option<u8>,
}

impl Doing {
    pub fn wait(&self) -> Option<Wait> {
        self.wait.map(|wait| Wait::try_from(i32::from(wait)).unwrap_or_default())
    }
}

/// The longest wait for another thread in a round.
#[derive(Clone, Copy)]
pub struct Blame {
    pub ns: u64,
    pub reason: Reason,
    pub medium: Medium,
    pub name: u32,
    pub thread: u32,
    /// Where that thread woke this one, and where it spent most of the wait.
    pub waker: u32,
    pub busiest: Option<Spot>,
}

#[derive(Clone)]
pub struct Round {
    pub thread: u32,
    pub start: u64,
    pub length_ns: u64,
    /// The part of the length that its samples and faults explain.
    pub own_ns: u64,
    pub queued_ns: u64,
    pub faults: u64,
    pub doings: Vec<(Doing, u64)>,
    pub blame: Option<Blame>,
}

/// What starts each round of a loop.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Driver {
    #[default]
    Itself,
    OtherThread,
    Outside,
    Clock,
}

#[derive(Clone, Default)]
pub struct Loop {
    pub thread: u32,
    /// The stack of the wait.
    pub stack: u32,
    pub driver: Driver,
    /// For a chosen function, only those of its long calls.
    pub lengths: Timing,
    /// From one round's start to the next's.
    pub periods: Timing,
    pub first_start: u64,
    pub all: Tally<Doing>,
    /// The two have the rounds with the most time of their own, and the longest. Each has its greatest first.
    pub costliest: Vec<Round>,
    pub longest: Vec<Round>,
    /// Empty unless it was asked for.
    pub series: Series,
    last_start: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Loops {
    pub loops: FxHashMap<Repeated, Loop>,
    /// Each thread's wait, and the end of its latest.
    open: FxHashMap<u32, (SiteKey, u64)>,
    wait_loops: usize,
    spots: usize,
    spots_of_rounds: usize,
    pub has_folded: bool,
    pub(super) keeps_series: bool,
}

impl Loops {
    pub fn add(&mut self, window: &Window, links: &[Link], sites: &Sites) {
        for (&thread, timeline) in &window.timelines {
            self.add_thread(thread, timeline, window, links, sites);
        }
        let empty = Timeline::default();
        // Many programs name each range after its frame or its item, and those are no loops.
        let mut repeats = FxHashMap::<u32, u32>::default();
        for span in window.spans {
            if let Repeated::Range(name) = span.of {
                *repeats.entry(name).or_default() += 1;
            }
        }
        for span in window.spans {
            if let Repeated::Range(name) = span.of
                && u64::from(repeats[&name]) < LEAST_ROUNDS
                && !self.loops.contains_key(&span.of)
            {
                continue;
            }
            let timeline = window.timelines.get(&span.thread).unwrap_or(&empty);
            let round = RoundIn {
                thread: span.thread,
                times: span.start..span.end,
                length_ns: span.net_ns,
                timeline,
                window,
                links,
            };
            self.add_round(span.of, &round);
        }
    }

    fn add_thread(
        &mut self,
        thread: u32,
        timeline: &Timeline,
        window: &Window,
        links: &[Link],
        sites: &Sites,
    ) {
        let earlier = self.open.get(&thread).copied();
        let best = loop_wait(timeline, window, links, sites);
        let Some(key) = best.map(|(key, _)| key).or(earlier.map(|(key, _)| key)) else { return };
        if !self.loops.contains_key(&Repeated::Wait(key)) {
            if self.wait_loops == MOST_WAIT_LOOPS {
                self.has_folded = true;
                return;
            }
            self.wait_loops += 1;
        }
        let mut since = earlier.filter(|(earlier, _)| *earlier == key).map(|(_, time)| time);
        let mut stack = 0;
        for index in timeline.steps.iter().map(|index| *index as usize) {
            let step = &window.steps[index];
            if is_unplaced(step) {
                since = None;
                if let Some(found) = self.loops.get_mut(&Repeated::Wait(key)) {
                    found.last_start = None;
                }
            }
            if !step.is_wait() || SiteKey::of(window, index) != key {
                continue;
            }
            if let Some(start) = since.replace(step.time).filter(|start| *start <= step.start()) {
                let round = RoundIn {
                    thread,
                    times: start..step.start(),
                    length_ns: step.start() - start,
                    timeline,
                    window,
                    links,
                };
                self.add_round(Repeated::Wait(key), &round);
            }
            stack = step.stack;
        }
        match since {
            Some(since) => self.open.insert(thread, (key, since)),
            None => self.open.remove(&thread),
        };
        let found = self.loops.entry(Repeated::Wait(key)).or_default();
        found.stack = found.stack.max(stack);
        if let Some((_, driver)) = best {
            found.driver = driver;
        }
    }

    fn add_round(&mut self, of: Repeated, round: &RoundIn) {
        if self.loops.len() >= MOST_LOOPS && !self.loops.contains_key(&of) {
            self.has_folded = true;
            return;
        }
        let start = round.times.start;
        let loops = self.loops.len();
        let found = self.loops.entry(of).or_default();
        if self.keeps_series {
            let timed =
                TimedRound { thread: round.thread, start, end: round.times.end, length_ns: round.length_ns };
            found.series.add(timed, loops);
        }
        if let Some(last) = found.last_start.replace(start) {
            found.periods.add_many(start.saturating_sub(last), 1);
        } else if found.lengths.timed == 0 {
            found.thread = round.thread;
            found.first_start = start;
        }
        found.lengths.add_many(round.length_ns, 1);
        let mut sampled_ns = 0_u64;
        for (mut doing, ns) in round.doings() {
            sampled_ns = sampled_ns.saturating_add(ns);
            if !found.all.contains(doing) {
                if self.spots < MOST_SPOTS {
                    self.spots += 1;
                } else {
                    self.has_folded = true;
                    doing.spot.stack = FOLDED;
                }
            }
            found.all.add(doing, ns);
        }
        let is_among = |kept: &[Round], most: usize, ns: fn(&Round) -> u64| {
            kept.get(most - 1).is_none_or(|last| ns(last) < round.length_ns)
        };
        let may_be_costly = round.length_ns >= round.window.period_ns / 4
            && is_among(&found.costliest, COSTLIEST_KEPT, |kept| kept.own_ns);
        let is_long = is_among(&found.longest, LONGEST_KEPT, |kept| kept.length_ns);
        if (!may_be_costly && !is_long) || self.spots_of_rounds > MOST_SPOTS_OF_ROUNDS {
            return;
        }
        let kept = round.keep(sampled_ns);
        let before = found.spots_of_rounds();
        if is_long {
            insert(&mut found.longest, kept.clone(), LONGEST_KEPT, |kept| kept.length_ns);
        }
        insert(&mut found.costliest, kept, COSTLIEST_KEPT, |kept| kept.own_ns);
        self.spots_of_rounds = self.spots_of_rounds + found.spots_of_rounds() - before;
    }
}

impl Loop {
    fn spots_of_rounds(&self) -> usize {
        self.costliest.iter().map(|round| 4 + round.doings.len()).sum()
    }

    pub fn has_enough_rounds(&self) -> bool {
        self.lengths.timed >= LEAST_ROUNDS
    }
}

fn insert(kept: &mut Vec<Round>, round: Round, most: usize, ns: fn(&Round) -> u64) {
    kept.insert(kept.partition_point(|other| ns(other) >= ns(&round)), round);
    kept.truncate(most);
}

/// It may have been the loop's own wait, so the round that it is in cannot be timed.
fn is_unplaced(step: &Step) -> bool {
    step.is_wait() && step.site == 0 && step.function == 0
}

/// One thread's waits at one site, in one window.
#[derive(Default)]
struct Candidate {
    waits: u64,
    ns: u64,
    driver: Driver,
}

/// The wait that a thread keeps returning to: one that paces it, or else the one in which it waits longest for work.
fn loop_wait(
    timeline: &Timeline,
    window: &Window,
    links: &[Link],
    sites: &Sites,
) -> Option<(SiteKey, Driver)> {
    let mut candidates = FxHashMap::<SiteKey, Candidate>::default();
    for index in timeline.steps.iter().map(|index| *index as usize) {
        let step = &window.steps[index];
        let driver = match (links[index].outcome, step.medium) {
            (Outcome::Woken(wake), _) if matches!(wake.reason, Reason::Work | Reason::Barrier) => {
                Driver::OtherThread
            }
            (Outcome::Woken(_), _)
            | (_, Medium::Lock | Medium::FileLock | Medium::Room | Medium::Thread | Medium::Process) => {
                continue;
            }
            _ if !step.is_wait() || is_unplaced(step) => continue,
            (_, Medium::Descriptors | Medium::Input) => Driver::Outside,
            _ => Driver::Itself,
        };
        let candidate = candidates.entry(SiteKey::of(window, index)).or_default();
        candidate.waits += 1;
        candidate.ns = candidate.ns.saturating_add(step.duration);
        if candidate.driver != Driver::OtherThread && driver != Driver::Itself {
            candidate.driver = driver;
        }
    }
    candidates.retain(|_, candidate| candidate.waits > LEAST_ROUNDS);
    // The site knows the waits of earlier windows too.
    let driver_of = |key: &SiteKey, candidate: &Candidate| match sites.all.get(key) {
        Some(site) if site.keeps_to_clock() && !site.awaits_input() => Driver::Clock,
        Some(site) if site.inputs > site.woken => Driver::Outside,
        _ if candidate.driver == Driver::Outside => Driver::Itself,
        _ => candidate.driver,
    };
    let (key, best) = candidates.iter().max_by_key(|(key, candidate)| {
        let paces = sites.all.get(key).is_some_and(|site| site.paces());
        (paces, driver_of(key, candidate) == Driver::OtherThread, candidate.ns)
    })?;
    Some((*key, driver_of(key, best)))
}

/// A round, with the window that tells what happened in it.
struct RoundIn<'window> {
    thread: u32,
    times: Range<u64>,
    length_ns: u64,
    timeline: &'window Timeline,
    window: &'window Window<'window>,
    links: &'window [Link],
}

impl RoundIn<'_> {
    fn doings(&self) -> impl Iterator<Item = (Doing, u64)> {
        self.timeline.samples_in(&self.times).iter().flat_map(|sample| {
            let spot = self.window.info_of(sample).spot;
            let parts = [(None, sample.cpu_ns), (Some(sample.wait as u8), sample.wait_ns)];
            parts.into_iter().filter(|(_, ns)| *ns != 0).map(move |(wait, ns)| (Doing { spot, wait }, ns))
        })
    }

    /// The thread's steps from the round's start on, up to the last that begins by `end`.
    fn steps_until(&self, end: u64) -> impl Iterator<Item = (&Step, &Link)> {
        let step = |index: &u32| (&self.window.steps[*index as usize], &self.links[*index as usize]);
        let first = self.timeline.steps.partition_point(|index| step(index).0.time <= self.times.start);
        self.timeline.steps[first..].iter().map(step).take_while(move |(step, _)| step.start() <= end)
    }

    /// Each step tells the time queued since the one before it, so the first after the round may tell some of its own.
    fn queued_ns(&self, sampled_ns: u64) -> u64 {
        let inside =
            total(self.steps_until(self.times.end).map(|(step, _)| step.queued_ns)).min(self.length_ns);
        let next = self.steps_until(u64::MAX).find(|(step, _)| step.time >= self.times.end);
        let later =
            next.filter(|(step, _)| step.start() > self.times.end).map_or(0, |(step, _)| step.queued_ns);
        inside + later.min((self.length_ns - inside).saturating_sub(sampled_ns))
    }

    fn keep(&self, sampled_ns: u64) -> Round {
        let mut doings = Tally::from_iter(self.doings()).ranked();
        doings.truncate(SPOTS_OF_A_ROUND);
        doings.shrink_to_fit();
        let faults = total(
            self.steps_until(self.times.end.saturating_add(LATE_COUNT_NS))
                .map(|(step, _)| step.faults.into()),
        );
        Round {
            thread: self.thread,
            start: self.times.start,
            length_ns: self.length_ns,
            own_ns: sampled_ns.max(faults.saturating_mul(FAULT_NS)).min(self.length_ns),
            queued_ns: self.queued_ns(sampled_ns),
            faults,
            doings,
            blame: self.blame(),
        }
    }

    fn blame(&self) -> Option<Blame> {
        let waits = self.steps_until(self.times.end).filter(|(step, _)| step.time <= self.times.end);
        let (step, wake) = waits
            .filter_map(|(step, link)| Some((step, link.wake()?)))
            .max_by_key(|(step, _)| step.duration)?;
        let waker = self.window.timelines.get(&wake.by.thread);
        let meanwhile = waker.map_or(&[][..], |waker| waker.samples_in(&(step.start()..wake.by.time)));
        let by_spot: Tally<Spot> =
            meanwhile.iter().map(|sample| (self.window.info_of(sample).spot, sample.busy_ns())).collect();
        Some(Blame {
            ns: step.duration,
            reason: wake.reason,
            medium: step.medium,
            name: step.name,
            thread: wake.by.thread,
            waker: wake.by.stack,
            busiest: by_spot.top(),
        })
    }
}
