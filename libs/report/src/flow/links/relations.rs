//! How threads stand to each other: which feeds which, which hands out work, and which runs by itself.

use super::{Here, Link, Outcome, Reason, Source, Wake};
use jtrace_trace::{Action, Medium, PYTHON_JOIN};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Fewer wakes between two threads may be only those of starting and stopping.
const LEAST_WAKES: u32 = 3;
/// But one is enough that ends a wait for this part of the run so far.
const LONG_WAIT_PART: u64 = 10;
const LEAST_TIMEOUTS: u32 = 5;
/// The two conditions of one queue are no further apart in memory.
const NEAR_BYTES: u64 = 256;
/// A new worker says that it is ready within this time.
const READY_WITHIN_NS: u64 = 300_000;
const MOST_REMEMBERED: usize = 64;
const MOST_PAIRS: usize = 100_000;

/// How often one thread has woken another, and when.
#[derive(Clone, Copy, Default)]
struct Wakes {
    count: u32,
    first: u64,
    last: u64,
    made_room: bool,
}

/// What one thread has done so far.
#[derive(Clone, Default)]
pub struct History {
    pub began: u64,
    /// How many of its sleeps and waits have timed out.
    pub timeouts: u32,
    pub longest_timeout_ns: u64,
    /// These came at one site, with next to no work between them.
    pub timeouts_in_row: u32,
    pub lock_wait_ns: u64,
    pub has_been_woken: bool,
    /// The threads that it has woken, or that have woken it.
    pub partners: Vec<u32>,
    pub last_wait_end: u64,
    /// When it last waited for another's end.
    pub last_join: Range<u64>,
    /// The latest thread whose end it needed.
    pub last_joined: u32,
    /// When it said, as a new worker, that it was ready.
    ready_at: Option<u64>,
    /// It has started a thread or a process, or sent a signal, so it is no new worker.
    directs_others: bool,
    /// When it first signalled each of the first few addresses.
    first_signals: Vec<(u64, u64)>,
    /// The threads that it has woken since it last waited for a result.
    helpers: Vec<u32>,
    /// The thread that ended its latest wait but for locks, or 0 if none did.
    last_waker: u32,
    /// The start of its open wait.
    arrival: Option<Source>,
    /// The site and the object of its latest wait that was not for a lock.
    site: u32,
    object: u64,
    /// The end of its latest wait for room.
    got_room: Option<Source>,
}

impl History {
    pub fn keeps_timing_out(&self) -> bool {
        self.timeouts >= LEAST_TIMEOUTS
    }
}

#[derive(Clone, Default)]
pub struct Relations {
    histories: FxHashMap<u32, History>,
    /// By waker and waiter.
    wakes: FxHashMap<(u32, u32), Wakes>,
    /// The first of each pair waited long for the second or for its end, or was started by it.
    depends: FxHashSet<(u32, u32)>,
}

fn remember(list: &mut Vec<u32>, thread: u32) {
    if list.len() < MOST_REMEMBERED && !list.contains(&thread) {
        list.push(thread);
    }
}

/// A new worker often says that it is ready, and then waits. That hands over no work.
fn is_ready_signal(here: &Here, began: u64) -> bool {
    let is_at_once =
        here.step.time.saturating_sub(began) < READY_WITHIN_NS.saturating_add(here.step.queued_ns);
    let next = here.window.steps_after(here.index).take(3).find(|next| next.medium != Medium::Lock);
    is_at_once && next.is_some_and(|next| next.is_wait())
}

impl Relations {
    pub fn history(&self, thread: u32) -> Option<&History> {
        self.histories.get(&thread)
    }

    fn history_mut(&mut self, thread: u32) -> &mut History {
        self.histories.entry(thread).or_default()
    }

    pub(super) fn begin(&mut self, here: &Here, creator: Option<Source>) {
        self.history_mut(here.step.thread).began = here.step.time;
        if let Some(creator) = creator {
            self.depend(here.step.thread, creator.thread);
        }
    }

    pub(super) fn depart(&mut self, thread: u32) -> History {
        self.histories.remove(&thread).unwrap_or_default()
    }

    pub(super) fn depend(&mut self, thread: u32, on: u32) {
        if self.depends.len() < MOST_PAIRS {
            self.depends.insert((thread, on));
        }
    }

    pub(super) fn direct_others(&mut self, here: &Here) {
        self.history_mut(here.step.thread).directs_others = true;
    }

    pub(super) fn signal(&mut self, here: &Here) {
        let history = self.history_mut(here.step.thread);
        let is_new_worker = history.site == 0 && !history.directs_others;
        if is_new_worker && is_ready_signal(here, history.began.saturating_add(history.lock_wait_ns)) {
            history.ready_at = Some(here.step.time);
            return;
        }
        let signals = &mut history.first_signals;
        if signals.len() < MOST_REMEMBERED / 4
            && signals.iter().all(|(address, _)| *address != here.step.object)
        {
            signals.push((here.step.object, here.step.time));
        }
    }

    /// When one thread first woke or signalled another, by way of this address or one next to it.
    fn first_wake_time(&self, waker: u32, waiter: u32, address: u64) -> u64 {
        let signals = self.histories.get(&waker).into_iter().flat_map(|history| &history.first_signals);
        let near = signals.filter(|(other, _)| other.abs_diff(address) <= NEAR_BYTES).map(|(_, time)| *time);
        near.chain(self.wakes.get(&(waker, waiter)).map(|wakes| wakes.first)).min().unwrap_or(u64::MAX)
    }

    /// A queue begins empty, so of two threads, the one that signalled first is the one that feeds the other.
    pub(super) fn reason(&self, waiter: u32, waker: u32, address: u64) -> Reason {
        if self.first_wake_time(waiter, waker, address) >= self.first_wake_time(waker, waiter, address) {
            return Reason::Work;
        }
        let last = |pair| self.wakes.get(&pair).map_or(0, |wakes: &Wakes| wakes.last);
        if last((waiter, waker)) > last((waker, waiter)) { Reason::Result } else { Reason::Room }
    }

    /// Whether a thread last waited just where another one waits now.
    pub(super) fn is_peer(&self, thread: u32, waiter: u32) -> bool {
        let place = |thread| self.histories.get(&thread).map(|history| (history.site, history.object));
        place(thread).is_some() && place(thread) == place(waiter)
    }

    /// Taking from a full queue does not block, but it does need what the thread that waits for room put there.
    pub(super) fn last_put(&self, waiter: u32) -> Option<Source> {
        self.histories.get(&waiter)?.got_room
    }

    pub(super) fn arrive(&mut self, here: &Here) {
        let history = self.history_mut(here.step.thread);
        history.arrival = Some(here.source);
        let has_worked = here.source.time.saturating_sub(history.last_wait_end) > here.step.duration / 10;
        if history.site != here.step.site || has_worked {
            history.timeouts_in_row = 0;
        }
        if here.step.medium != Medium::Lock {
            history.site = here.step.site;
            history.object = here.step.object;
        }
    }

    pub(super) fn leave(&mut self, here: &Here, link: &mut Link) {
        let step = here.step;
        if let Outcome::Woken(wake) = &mut link.outcome {
            let waker = self.histories.get(&wake.by.thread);
            let keeps_own_time = waker.is_some_and(|waker| waker.keeps_timing_out() && !waker.has_been_woken);
            let is_repeated = self.wakes.contains_key(&(wake.by.thread, step.thread));
            wake.is_by_clock = keeps_own_time && is_repeated && wake.reason == Reason::Work;
            let Wake { by, reason, .. } = *wake;
            if reason == Reason::Result {
                link.needs.extend(self.other_helpers(step.thread, by));
            }
            self.count_wake(by, reason, here);
        }
        let is_joined = matches!(step.medium, Medium::Thread | Medium::Process)
            || (step.medium == Medium::Condition && step.amount == PYTHON_JOIN)
            || link.wake().is_some_and(|wake| wake.reason == Reason::End);
        let is_long = step.duration > step.time / LONG_WAIT_PART
            && link.wake().is_some_and(|wake| wake.reason != Reason::Lock);
        if is_joined || is_long {
            for source in link.sources() {
                self.depend(step.thread, source.thread);
            }
        }
        let history = self.history_mut(step.thread);
        history.arrival = None;
        if step.medium != Medium::Lock {
            history.last_waker = link.sources().next().map_or(0, |source| source.thread);
        }
        if is_joined && link.wake().is_some() {
            history.last_join = step.start()..step.time;
        }
        history.last_wait_end = step.time;
        if is_joined && let Some(end) = link.sources().next() {
            history.last_joined = end.thread;
        }
        if step.action == Action::TimesOut {
            history.timeouts = history.timeouts.saturating_add(1);
            history.timeouts_in_row = history.timeouts_in_row.saturating_add(1);
            history.longest_timeout_ns = history.longest_timeout_ns.max(step.duration);
        }
    }

    /// Only the last helper to finish wakes the thread that handed out the work, but that needed all of them.
    fn other_helpers(&mut self, thread: u32, last: Source) -> Vec<Source> {
        let helpers = std::mem::take(&mut self.history_mut(thread).helpers);
        let Some(site) = self.histories.get(&last.thread).map(|history| history.site) else {
            return Vec::new();
        };
        let others = helpers
            .iter()
            .filter(|helper| **helper != last.thread)
            .filter_map(|helper| self.histories.get(helper));
        // One that has timed out since, or served another thread, finished its part before that.
        let still_helping = others.filter(|history| history.site == site && history.last_waker == thread);
        let arrivals = still_helping.filter_map(|history| history.arrival);
        arrivals.filter(|arrival| arrival.time <= last.time).collect()
    }

    fn count_wake(&mut self, by: Source, reason: Reason, here: &Here) {
        let waiter = here.step.thread;
        let ready_at = self.histories.get(&by.thread).and_then(|waker| waker.ready_at);
        if ready_at.is_some_and(|time| by.time < time + READY_WITHIN_NS) {
            return;
        }
        let history = self.history_mut(waiter);
        match reason {
            // Threads that have nothing else to do with each other share it.
            Reason::Lock if here.is_for_gil() => return,
            Reason::Lock => {
                history.lock_wait_ns = history.lock_wait_ns.saturating_add(here.step.duration);
                return;
            }
            Reason::End | Reason::Signal => return,
            Reason::Room => history.got_room = Some(here.source),
            _ => {}
        }
        history.has_been_woken = true;
        if let Some(waker) = self.histories.get_mut(&by.thread) {
            // A thread that wakes another between its timeouts does more than poll.
            waker.timeouts_in_row = 0;
            if reason == Reason::Work {
                remember(&mut waker.helpers, waiter);
            }
        }
        if self.wakes.len() >= MOST_PAIRS && !self.wakes.contains_key(&(by.thread, waiter)) {
            return;
        }
        let wakes =
            self.wakes.entry((by.thread, waiter)).or_insert(Wakes { first: by.time, ..Wakes::default() });
        wakes.count = wakes.count.saturating_add(1);
        wakes.last = by.time;
        wakes.made_room |= reason == Reason::Room;
        if wakes.count == LEAST_WAKES {
            remember(&mut self.history_mut(waiter).partners, by.thread);
            if let Some(waker) = self.histories.get_mut(&by.thread) {
                remember(&mut waker.partners, waiter);
            }
        }
    }

    pub(super) fn has_joined(&self, thread: u32, other: u32) -> bool {
        self.depends.contains(&(thread, other))
    }

    /// These threads, and all that they could not have done without.
    pub fn needed_by(&self, threads: impl IntoIterator<Item = u32>) -> FxHashSet<u32> {
        let waited = self.partnerships().map(|(waker, waiter, _)| (waiter, waker));
        let fed = self
            .partnerships()
            .filter(|(.., wakes)| wakes.made_room)
            .map(|(waker, waiter, _)| (waker, waiter));
        reachable(threads, waited.chain(fed).chain(self.depends.iter().copied()))
    }

    /// This thread, and all that keep exchanging work with it, directly or not.
    pub fn team_of(&self, thread: u32) -> FxHashSet<u32> {
        let own = self.partnerships().filter(|(waker, waiter, _)| [*waker, *waiter].contains(&thread));
        let least_count = own.map(|(.., wakes)| wakes.count).max().unwrap_or(0) / 4;
        let steady = self.partnerships().filter(|(.., wakes)| wakes.count >= least_count);
        reachable([thread], steady.flat_map(|(waker, waiter, _)| [(waker, waiter), (waiter, waker)]))
    }

    /// Each waker with its waiter.
    fn partnerships(&self) -> impl Iterator<Item = (u32, u32, &Wakes)> {
        let pairs = self.wakes.iter().filter(|(_, wakes)| wakes.count >= LEAST_WAKES);
        pairs.map(|(&(waker, waiter), wakes)| (waker, waiter, wakes))
    }
}

/// The seeds, and all threads that the edges lead to from them.
fn reachable(
    seeds: impl IntoIterator<Item = u32>,
    edges: impl Iterator<Item = (u32, u32)>,
) -> FxHashSet<u32> {
    let mut next = FxHashMap::<u32, Vec<u32>>::default();
    edges.for_each(|(from, to)| next.entry(from).or_default().push(to));
    let mut reached = FxHashSet::default();
    let mut open = Vec::from_iter(seeds);
    while let Some(thread) = open.pop() {
        if reached.insert(thread) {
            open.extend(next.remove(&thread).unwrap_or_default());
        }
    }
    reached
}
