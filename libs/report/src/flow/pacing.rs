//! Judges the waits that no thread ended, by all the waits from the same place in the same thread.
//!
//! A wait paces if it is for work from outside, keeps to evenly spaced deadlines, or shrinks as the work before it
//! grows. A sleep or a timeout of fixed length is a cost.

use super::links::{Link, Outcome, Reason};
use super::spots::FunctionIndex;
use super::window::Window;
use crate::tally::grow;
use jtrace_trace::{Action, Medium, Step};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_SITES: usize = 50_000;
/// How far before the end of a lock's hold to look for sleeps.
const STEPS_UNDER_LOCK: usize = 8;
/// The cap on the stacks of all sites together.
const MOST_STACKS: usize = 200_000;
const LEAST_ROUNDS: u64 = 4;
/// Deadlines are in whole microseconds in some libraries.
const EVEN_WITHIN_NS: u64 = 1100;
/// A length that changes by less is one that only the reading of the clock changes.
const LEAST_CHANGE_NS: f64 = 15_000.0;
const MILLISECOND_NS: u64 = 1_000_000;
const LEAST_CORRELATION: f64 = 0.6;
const LEAST_BLOCKED_NS: u64 = 30_000;
/// A loop that waits for a smaller part of its time is not held back by that.
const LEAST_WAITING_PART: u64 = 50;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SiteKey {
    pub thread: u32,
    site: u32,
    owner: FunctionIndex,
}

impl SiteKey {
    pub fn of(window: &Window, index: usize) -> Self {
        let step = &window.steps[index];
        Self { thread: step.thread, site: step.site, owner: window.info_of_step(index).owner }
    }
}

/// The correlation between the changes in two series from one round to the next.
#[derive(Clone, Copy, Default)]
struct Correlation {
    last: Option<(f64, f64)>,
    products: f64,
    squares: (f64, f64),
}

impl Correlation {
    fn add(&mut self, first: f64, second: f64) {
        if let Some((last_first, last_second)) = self.last.replace((first, second)) {
            self.products += (first - last_first) * (second - last_second);
            self.squares.0 += (first - last_first).powi(2);
            self.squares.1 += (second - last_second).powi(2);
        }
    }

    fn is_opposed(&self) -> bool {
        -self.products > LEAST_CORRELATION * (self.squares.0 * self.squares.1).sqrt()
    }
}

/// What is known of all the waits at one place in one thread.
#[derive(Clone, Default)]
pub struct Site {
    pub stacks: FxHashSet<u32>,
    pub first_time: u64,
    pub last_time: u64,
    pub woken: u64,
    pub timeouts: u64,
    /// It is a sleep, rather than a wait for something.
    pub is_sleep: bool,
    is_poll: bool,
    /// Another thread waited for a lock that was held across it.
    pub holds_lock: bool,
    /// A thread's end cut its sleeps short.
    polls: bool,
    /// The time in all its waits, and in those for another thread, locks aside.
    all_ns: u64,
    for_threads_ns: u64,
    /// The waits that blocked for work from outside, and for how long.
    pub inputs: u64,
    input_ns: u64,
    /// The waits whose length is studied.
    rounds: u64,
    last_deadline: u64,
    last_spacing: u64,
    even_rounds: u64,
    changed_rounds: u64,
    /// Changes by a millisecond or more in a time that is known to have been asked for, and not only measured.
    timer_changes: u64,
    last_length: u64,
    /// How the length goes with the work since the last wait, and with the time since the last deadline.
    with_work: Correlation,
    with_lateness: Correlation,
}

impl Site {
    fn study(&mut self, step: &Step, length: u64) {
        let deadline = step.start().saturating_add(length);
        let spacing = deadline.saturating_sub(self.last_deadline);
        // After a late round, which did not wait at all, the work is that of several.
        let follows_late_round =
            self.rounds > 1 && step.start().saturating_sub(self.last_time) > self.last_spacing;
        if self.rounds != 0 && !follows_late_round {
            let change_ns = length.abs_diff(self.last_length);
            self.even_rounds += u64::from(spacing.abs_diff(self.last_spacing) <= EVEN_WITHIN_NS);
            self.changed_rounds += u64::from(change_ns as f64 >= LEAST_CHANGE_NS);
            self.timer_changes += u64::from(change_ns >= MILLISECOND_NS && length < step.duration);
            self.with_work.add(length as f64, step.start().saturating_sub(self.last_time) as f64);
            self.with_lateness.add(length as f64, step.start().saturating_sub(self.last_deadline) as f64);
        }
        self.rounds += 1;
        self.last_deadline = deadline;
        self.last_spacing = spacing;
        self.last_length = length;
    }

    fn add(&mut self, step: &Step, link: &Link) {
        if self.last_time == 0 {
            self.first_time = step.start();
        }
        self.is_sleep = step.medium == Medium::Nothing;
        self.is_poll = step.medium == Medium::Descriptors;
        grow(&mut self.all_ns, step.duration);
        match (link.outcome, step.action, step.medium) {
            (Outcome::Woken(wake), ..) => {
                self.woken += 1;
                grow(&mut self.for_threads_ns, if wake.reason == Reason::Lock { 0 } else { step.duration });
                self.polls |= self.is_sleep && wake.reason == Reason::End;
            }
            (_, Action::TimesOut, _) => {
                self.timeouts += 1;
                // One that is late asks for nothing, and its deadline is not known.
                if step.amount != 0 {
                    self.study(step, step.amount.min(step.duration));
                }
            }
            (Outcome::Unlinked, Action::Waits, Medium::Descriptors | Medium::Input) => {
                self.inputs += u64::from(step.amount >= LEAST_BLOCKED_NS);
                grow(&mut self.input_ns, step.amount);
            }
            (Outcome::Unlinked, Action::Waits, Medium::Reply | Medium::DescriptorsForReply) => {
                self.study(step, step.duration)
            }
            _ => {}
        }
        self.last_time = step.time;
    }

    pub fn keeps_to_clock(&self) -> bool {
        // An event loop works out each timeout from its next timer.
        let is_timer =
            self.is_poll && self.timer_changes * 10 >= self.timeouts && self.timeouts >= LEAST_ROUNDS;
        let is_even = self.even_rounds > self.rounds / 2;
        // A few brief waits may seem to shrink by chance, and could not hold a loop back.
        let shrinks = self.changed_rounds * 20 >= self.rounds
            && self.is_much_of_its_time(self.all_ns)
            && (self.with_work.is_opposed() || self.with_lateness.is_opposed());
        self.rounds >= LEAST_ROUNDS && self.woken < self.rounds && (is_even || shrinks || is_timer)
    }

    pub fn awaits_input(&self) -> bool {
        self.inputs >= LEAST_ROUNDS && self.is_much_of_its_time(self.input_ns)
    }

    fn is_much_of_its_time(&self, ns: u64) -> bool {
        ns >= self.last_time.saturating_sub(self.first_time) / LEAST_WAITING_PART
    }

    pub fn paces(&self) -> bool {
        self.keeps_to_clock() || self.awaits_input()
    }

    pub fn waits_for_threads(&self) -> bool {
        self.polls || self.for_threads_ns > self.all_ns / 2
    }

    /// Nothing ever came of waiting here.
    pub fn only_times_out(&self) -> bool {
        self.timeouts != 0 && self.woken == 0 && self.inputs == 0
    }

    fn outcome(&self, step: &Step) -> Outcome {
        match (step.action, step.medium) {
            // A late round does not wait for its clock.
            (Action::TimesOut, _) if step.amount == 0 => Outcome::Fixed,
            (Action::TimesOut, _) if self.paces() => Outcome::Paced,
            (Action::TimesOut, _) if self.is_sleep || self.only_times_out() => Outcome::Cost,
            (Action::Waits, Medium::Reply | Medium::DescriptorsForReply) if self.keeps_to_clock() => {
                Outcome::Paced
            }
            (Action::Waits, Medium::Reply | Medium::DescriptorsForReply | Medium::Nothing) => Outcome::Cost,
            (Action::Waits, Medium::Descriptors | Medium::Input) if step.amount < LEAST_BLOCKED_NS => {
                Outcome::Ready
            }
            (Action::Waits, Medium::Descriptors | Medium::Input) if self.paces() => Outcome::Paced,
            (Action::Waits, Medium::Lock | Medium::FileLock | Medium::Room) => Outcome::Cost,
            (Action::Waits, _) if step.duration < LEAST_BLOCKED_NS => Outcome::Ready,
            _ => Outcome::Fixed,
        }
    }
}

#[derive(Clone, Default)]
pub struct Sites {
    pub all: FxHashMap<SiteKey, Site>,
    stacks: usize,
}

impl Sites {
    /// Leaves no wait unlinked.
    pub fn judge(&mut self, window: &Window, links: &mut [Link]) {
        let waits = || window.steps.iter().enumerate().filter(|(_, step)| step.is_wait());
        for (index, step) in waits() {
            let key = SiteKey::of(window, index);
            if self.all.len() >= MOST_SITES && !self.all.contains_key(&key) {
                continue;
            }
            let site = self.all.entry(key).or_default();
            site.add(step, &links[index]);
            if self.stacks < MOST_STACKS && site.stacks.insert(step.stack) {
                self.stacks += 1;
            }
        }
        for (index, _) in waits() {
            self.find_sleeps_under_lock(window, index, &links[index]);
        }
        let unknown = Site::default();
        for (index, step) in waits() {
            if links[index].outcome == Outcome::Unlinked {
                let site = self.all.get(&SiteKey::of(window, index)).unwrap_or(&unknown);
                links[index].outcome = site.outcome(step);
            }
        }
    }

    /// If this is a wait for a lock, marks the sites at which its holder slept meanwhile.
    fn find_sleeps_under_lock(&mut self, window: &Window, index: usize, link: &Link) {
        let Some(wake) = link.wake().filter(|wake| wake.reason == Reason::Lock) else { return };
        let Some(holder) = window.timelines.get(&wake.by.thread) else { return };
        let time_of = |index: &u32| window.steps[*index as usize].time;
        let before_unlock =
            &holder.steps[..holder.steps.partition_point(|index| time_of(index) <= wake.by.time)];
        let latest = before_unlock.iter().rev().take(STEPS_UNDER_LOCK);
        for held in latest.take_while(|held| time_of(held) > window.steps[index].start()) {
            if let Some(site) = self.all.get_mut(&SiteKey::of(window, *held as usize)) {
                site.holds_lock |= site.is_sleep;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_that_shrink_as_work_grows_pace_a_loop_only_if_they_are_much_of_it() {
        let paces = |wait_ns: u64| {
            let mut site = Site::default();
            let mut time = 0;
            for round in 0..10 {
                let duration = wait_ns * (1 + round % 2);
                time += 50 * MILLISECOND_NS - round % 2 * wait_ns / 2 + duration;
                let step =
                    Step { time, duration, action: Action::Waits, medium: Medium::Reply, ..Step::default() };
                site.add(&step, &Link::default());
            }
            site.paces()
        };
        assert_eq!([paces(50_000), paces(5 * MILLISECOND_NS)], [false, true]);
    }
}
