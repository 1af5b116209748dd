//! Divides the time between two readings of a thread's CPU clock.
//!
//! The readings say exactly how long the thread was off the processor, and how often it blocked and was preempted.
//! What is left to find is where. Perf events say so; without them it is inferred from the calls in the window.

use super::switch_log::{OffCpu, SwitchLog};
use crate::processes::Stops;
use jtrace_table::Class;
use std::ops::Range;

pub struct Window<'thread> {
    pub times: Range<u64>,
    pub off_ns: u64,
    pub blocks: u64,
    pub preemptions: u64,
    /// Some sandboxes count no switches at all.
    pub counts_switches: bool,
    /// At one of its ends, the thread was seen to be blocked outside traced calls.
    pub is_blocked_at_an_end: bool,
    pub short_calls_ns: u64,
    pub waited_for_jtrace_ns: u64,
    /// Only if it agrees with the readings.
    pub log: Option<&'thread SwitchLog>,
    pub stops: &'thread Stops,
}

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct CallTime {
    pub cpu_ns: u64,
    pub wait_ns: u64,
}

/// All the waits add up to the window's `off_ns`.
#[derive(PartialEq, Eq, Default, Debug)]
pub struct Division {
    pub long_calls: Vec<CallTime>,
    pub short_calls: CallTime,
    pub queued_ns: u64,
    pub stopped_ns: u64,
    pub tracing_wait_ns: u64,
    /// Blocked outside traced calls, or queued where that cannot be told apart.
    pub untraced_wait_ns: u64,
}

/// Time off the processor that has no owner yet.
struct Unowned(u64);

impl Unowned {
    fn take(&mut self, most_ns: u64) -> u64 {
        let taken = most_ns.min(self.0);
        self.0 -= taken;
        taken
    }
}

impl Window<'_> {
    /// `long_calls` are parts of the window that do not overlap.
    pub fn divide(&self, long_calls: &[(Range<u64>, Class)]) -> Division {
        let mut unowned = Unowned(self.off_ns);
        let mut division =
            Division { long_calls: vec![CallTime::default(); long_calls.len()], ..Division::default() };
        division.stopped_ns = unowned.take(self.stops.ns_within(&self.times));
        division.tracing_wait_ns = unowned.take(self.waited_for_jtrace_ns);
        let mut blocks_left = self.blocks;
        // Calls that are made in order to wait have the first claim.
        let mut order = Vec::from_iter(0..long_calls.len());
        order.sort_by_key(|index| !matches!(long_calls[*index].1, Class::Lock | Class::Sleep | Class::Idle));
        for index in order {
            let (times, class) = &long_calls[index];
            let stopped_ns = self.stops.ns_within(times).min(division.stopped_ns);
            let length_ns = (times.end - times.start).saturating_sub(stopped_ns);
            let mut off = match self.log {
                Some(log) => log.within(times),
                None => self.infer(length_ns, *class, unowned.0, blocks_left),
            };
            if self.log.is_some() {
                off.blocked_ns = off.blocked_ns.saturating_sub(stopped_ns);
            }
            // `sched_yield` counts as being preempted.
            if *class == Class::Sleep && off.blocked_ns == 0 {
                off = OffCpu { blocked_ns: off.preempted_ns, preempted_ns: 0 };
            }
            blocks_left = blocks_left.saturating_sub(u64::from(off.blocked_ns != 0));
            division.long_calls[index] = CallTime {
                cpu_ns: length_ns.saturating_sub(off.total_ns()),
                wait_ns: unowned.take(off.blocked_ns),
            };
            division.queued_ns += unowned.take(off.preempted_ns);
        }
        self.divide_rest(unowned, blocks_left, long_calls, &mut division);
        division
    }

    /// `unowned_ns` and `blocks` are what earlier calls have left.
    fn infer(&self, length_ns: u64, class: Class, unowned_ns: u64, blocks: u64) -> OffCpu {
        let fits_ns = unowned_ns.min(length_ns);
        let has_blocked = match class {
            Class::Sleep => true,
            Class::Lock | Class::Idle => blocks != 0 || !self.counts_switches,
            // A single absence that is far longer than the call was somewhere else.
            Class::Io | Class::Other => {
                blocks != 0
                    && (blocks.saturating_add(self.preemptions) > 1 || unowned_ns < 2 * length_ns + 1_000_000)
            }
            Class::Wakes => false,
        };
        if has_blocked {
            return OffCpu { blocked_ns: fits_ns, preempted_ns: 0 };
        }
        OffCpu { blocked_ns: 0, preempted_ns: self.infer_preempted_ns(length_ns, class, unowned_ns) }
    }

    /// For a call that did not block.
    fn infer_preempted_ns(&self, length_ns: u64, class: Class, unowned_ns: u64) -> u64 {
        let fits_ns = unowned_ns.min(length_ns);
        // With no wait of its own, such a call is long only if it was preempted.
        if matches!(class, Class::Wakes | Class::Lock | Class::Idle) {
            return fits_ns;
        }
        if self.preemptions == 0 {
            return 0;
        }
        // What fits inside a long call is most likely what made it long.
        if unowned_ns <= length_ns + length_ns / 16 {
            return fits_ns;
        }
        let mean_preemption_ns = unowned_ns / self.preemptions;
        if mean_preemption_ns > length_ns {
            return 0;
        }
        let window_ns = (self.times.end - self.times.start).max(1);
        (u128::from(length_ns) * u128::from(unowned_ns) / u128::from(window_ns)) as u64
    }

    fn divide_rest(
        &self,
        mut unowned: Unowned,
        blocks_left: u64,
        long_calls: &[(Range<u64>, Class)],
        division: &mut Division,
    ) {
        let blocked_ns = match self.log {
            Some(log) => {
                let in_calls_ns: u64 = long_calls.iter().map(|(times, _)| log.within(times).blocked_ns).sum();
                log.within(&self.times).blocked_ns.saturating_sub(in_calls_ns + division.tracing_wait_ns)
            }
            // One call may block many times, so further blocks show nothing beside a call that did.
            None if self.is_blocked_at_an_end
                || (blocks_left != 0 && (blocks_left == self.blocks || self.preemptions == 0)) =>
            {
                unowned.0
            }
            None if blocks_left != 0 => self.short_calls_ns,
            None => 0,
        };
        let may_be_short = blocks_left != 0 && !self.is_blocked_at_an_end;
        let short_wait_ns = unowned.take(if may_be_short { blocked_ns.min(self.short_calls_ns) } else { 0 });
        division.short_calls =
            CallTime { cpu_ns: self.short_calls_ns - short_wait_ns, wait_ns: short_wait_ns };
        division.untraced_wait_ns = unowned.take(blocked_ns - short_wait_ns);
        division.queued_ns += unowned.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::perf::Switch;

    const MS: u64 = 1_000_000;

    fn window<'thread>(stops: &'thread Stops, off_ms: u64, blocks: u64, preemptions: u64) -> Window<'thread> {
        Window {
            times: 0..40 * MS,
            off_ns: off_ms * MS,
            blocks,
            preemptions,
            counts_switches: true,
            is_blocked_at_an_end: false,
            short_calls_ns: 0,
            waited_for_jtrace_ns: 0,
            log: None,
            stops,
        }
    }

    /// For a window that ends with a 10 ms call: the call's CPU time and wait, and what is queued and untraced.
    fn divide_ms(window: &Window, class: Class) -> [u64; 4] {
        let division = window.divide(&[(30 * MS..40 * MS, class)]);
        let call = division.long_calls[0];
        [call.cpu_ns, call.wait_ns, division.queued_ns, division.untraced_wait_ns].map(|ns| ns / MS)
    }

    #[test]
    fn time_off_the_processor_is_a_calls_wait_only_if_it_blocked() {
        let stops = &Stops::default();
        assert_eq!(divide_ms(&window(stops, 0, 0, 0), Class::Io), [10, 0, 0, 0]);
        assert_eq!(divide_ms(&window(stops, 8, 1, 0), Class::Io), [2, 8, 0, 0]);
        assert_eq!(divide_ms(&window(stops, 8, 0, 1), Class::Io), [2, 0, 8, 0]);
        assert_eq!(divide_ms(&window(stops, 15, 0, 1), Class::Io), [10, 0, 15, 0]);
        assert_eq!(divide_ms(&window(stops, 15, 0, 2), Class::Wakes), [0, 0, 15, 0]);
        assert_eq!(divide_ms(&window(stops, 28, 1, 0), Class::Io), [10, 0, 0, 28]);
        assert_eq!(divide_ms(&window(stops, 25, 1, 3), Class::Sleep), [0, 10, 15, 0]);
    }

    #[test]
    fn switch_records_place_what_counts_alone_cannot() {
        let mut log = SwitchLog::default();
        for (time_ms, switch) in
            [(1, Switch::Blocked), (7, Switch::Resumed), (31, Switch::Preempted), (34, Switch::Resumed)]
        {
            log.add(time_ms * MS, switch);
        }
        let stops = &Stops::default();
        assert_eq!(divide_ms(&Window { log: Some(&log), ..window(stops, 9, 1, 1) }, Class::Io), [7, 0, 3, 6]);
    }

    #[test]
    fn a_stop_is_no_part_of_the_call_that_it_interrupted() {
        let stops = &Stops::default();
        stops.begin(32 * MS);
        stops.end(39 * MS);
        assert_eq!(divide_ms(&window(stops, 10, 2, 0), Class::Sleep), [0, 3, 0, 0]);
    }
}
