//! When a thread was blocked: exactly, by perf's context switches, or else by looks and the kernel's totals.

use super::place::Place;
use super::usage::Usage;
use crate::sources::perf::Switch;
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Blocking {
    /// For a wait that is still open, the end is the latest time at which it was known to last.
    pub times: Range<u64>,
    /// `None` unless the thread was seen in this very wait.
    pub place: Option<Box<Place>>,
    /// Since the wait before it.
    pub preempted_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum State {
    Running,
    Queued,
    Blocked,
}

#[derive(Default)]
pub struct Timeline {
    pub open: Option<Blocking>,
    /// Since they were last taken, oldest first.
    pub ended: Vec<Blocking>,
    /// Times before which records are missing.
    pub gaps: Vec<u64>,
    /// `None` without perf events.
    switches: Option<Switches>,
    /// The length of all waits that have ended.
    ended_ns: u64,
}

struct Switches {
    state: State,
    since: u64,
    running_ns: u64,
    preempted_ns: u64,
    preempted_at_last_wait_ns: u64,
    /// A look is later than the records in hand, so it is kept until those have caught up.
    sighting: Option<(u64, Box<Place>)>,
}

impl Timeline {
    pub fn by_switches(state: State, start: u64) -> Self {
        let switches = Switches {
            state,
            since: start,
            running_ns: 0,
            preempted_ns: 0,
            preempted_at_last_wait_ns: 0,
            sighting: None,
        };
        let open = (state == State::Blocked).then_some(Blocking {
            times: start..start,
            place: None,
            preempted_ns: 0,
        });
        Self { open, switches: Some(switches), ..Self::default() }
    }

    pub fn has_switches(&self) -> bool {
        self.switches.is_some()
    }

    /// The time that it has run and has been preempted, if switches tell.
    pub fn running_and_preempted_ns(&self) -> Option<(u64, u64)> {
        self.switches.as_ref().map(|switches| (switches.running_ns, switches.preempted_ns))
    }

    /// For a thread with switches: since when it has been in a wait whose place is not known.
    pub fn unseen_since(&self) -> Option<u64> {
        let open = self.open.as_ref().filter(|open| open.place.is_none())?;
        self.switches.as_ref()?.sighting.is_none().then_some(open.times.start)
    }

    /// All switches before this time have been added.
    pub fn advance(&mut self, time: u64) {
        let Some(switches) = &mut self.switches else { return };
        let time = time.max(switches.since);
        let ns = time - std::mem::replace(&mut switches.since, time);
        match switches.state {
            State::Running => switches.running_ns += ns,
            State::Queued => switches.preempted_ns += ns,
            State::Blocked => {}
        }
        let sighting = switches.sighting.take_if(|(seen_at, _)| *seen_at <= time);
        if let Some(open) = &mut self.open {
            open.times.end = time;
            open.place = open.place.take().or(sighting.map(|(_, place)| place));
        }
    }

    pub fn add_switch(&mut self, switch: Switch, time: u64) {
        if switch != Switch::Resumed {
            self.know_running(time);
        }
        self.advance(time);
        self.end_wait();
        let Some(switches) = &mut self.switches else { return };
        switches.state = match switch {
            Switch::Resumed => State::Running,
            Switch::Preempted => State::Queued,
            Switch::Blocked => State::Blocked,
        };
        if switch == Switch::Blocked {
            let before_ns = std::mem::replace(&mut switches.preempted_at_last_wait_ns, switches.preempted_ns);
            let times = switches.since..switches.since;
            self.open =
                Some(Blocking { times, place: None, preempted_ns: switches.preempted_ns - before_ns });
        }
    }

    /// If the switches say otherwise, some are missing, and the time since the last that is known was no wait.
    pub fn know_running(&mut self, time: u64) {
        let Some(switches) = &mut self.switches else { return };
        if switches.state == State::Running {
            return;
        }
        switches.state = State::Running;
        self.gaps.push(time);
        self.end_wait();
    }

    pub fn end_wait(&mut self) {
        if let Some(wait) = self.open.take() {
            self.ended_ns += wait.times.end - wait.times.start;
            self.ended.push(wait);
        }
    }

    /// `life` is from the thread's start to the look, and `used` is its usage in that time.
    pub fn add_sighting(&mut self, place: Place, life: Range<u64>, used: Usage) {
        let place = Box::new(place);
        if let Some(switches) = &mut self.switches {
            switches.sighting = Some((life.end, place));
            return;
        }
        let known_ns = used.cpu_ns + used.queued_ns + self.ended_ns;
        let mut start = (life.start + known_ns).min(life.end);
        // What it has waited between two looks is shared by the places at which they met it, which favours neither.
        if let Some(last) = self.ended.last_mut() {
            let half_ns = (life.end - start) / 2;
            last.times.end += half_ns;
            self.ended_ns += half_ns;
            start += half_ns;
        }
        self.open = Some(Blocking { times: start..life.end, place: Some(place), preempted_ns: 0 });
    }

    /// The wait that it was in at this time, of those that have not been taken.
    pub fn wait_at(&self, time: u64) -> Option<&Blocking> {
        let later = &self.ended[self.ended.partition_point(|wait| wait.times.end < time)..];
        later.first().or(self.open.as_ref()).filter(|wait| wait.times.start <= time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::{FunctionId, StackId, Wait};
    use proptest::prelude::*;

    fn place(stack: u32) -> Place {
        Place::plain(StackId(stack), FunctionId::NONE, Wait::Sleep)
    }

    fn waits(timeline: &Timeline) -> Vec<(Range<u64>, Option<u32>)> {
        let all = timeline.ended.iter().chain(&timeline.open);
        all.map(|wait| (wait.times.clone(), wait.place.as_ref().map(|place| place.stack.0))).collect()
    }

    #[test]
    fn a_look_names_the_wait_of_its_own_time_though_the_records_lag() {
        let mut timeline = Timeline::by_switches(State::Blocked, 0);
        timeline.add_sighting(place(7), 0..25, Usage::default());
        for (switch, time) in [(Switch::Resumed, 10), (Switch::Blocked, 20), (Switch::Resumed, 30)] {
            timeline.add_switch(switch, time);
        }
        assert_eq!(waits(&timeline), [(0..10, None), (20..30, Some(7))]);
    }

    #[test]
    fn without_switches_the_waits_get_all_that_the_kernel_has_not_counted() {
        let mut timeline = Timeline::default();
        timeline.add_sighting(place(1), 0..100, Usage { cpu_ns: 30, ..Usage::default() });
        timeline.end_wait();
        timeline.add_sighting(place(2), 0..200, Usage { cpu_ns: 60, queued_ns: 20, ..Usage::default() });
        assert_eq!(waits(&timeline), [(30..125, Some(1)), (175..200, Some(2))]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn any_switches_divide_the_whole_life(steps in prop::collection::vec((0..4_usize, 0..50_u64), 0..60)) {
            let mut timeline = Timeline::by_switches(State::Running, 0);
            let mut time = 0;
            for (kind, ns) in steps {
                time += ns;
                match [Switch::Blocked, Switch::Preempted, Switch::Resumed].get(kind) {
                    Some(switch) => timeline.add_switch(*switch, time),
                    None => timeline.advance(time),
                }
            }
            let (running_ns, preempted_ns) = timeline.running_and_preempted_ns().unwrap();
            let waited_ns: u64 = waits(&timeline).iter().map(|(times, _)| times.end - times.start).sum();
            prop_assert_eq!(running_ns + preempted_ns + waited_ns, time);
        }
    }
}
