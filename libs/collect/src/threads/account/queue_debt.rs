//! Finds the time that a thread spent queued after being woken.
//!
//! To the thread's own clocks, and to perf events, that looks like a part of the wait before it. But the kernel keeps
//! a total of all time queued. What that has and the account lacks is taken out of the waits around each look at it.

use crate::sources::procfs::Scheduling;

/// A thread that runs within this time of being woken, on average, has not had to queue.
const LEAST_DELAY_NS: u64 = 300_000;

/// The kernel may end any sleep this much later.
const TIMER_SLACK_NS: u64 = 50_000;

#[derive(Default)]
pub struct QueueDebt {
    /// The kernel's total less the account's, at the first look.
    offset_ns: Option<i128>,
    latest: Scheduling,
    /// How often the thread got a processor between the last two looks.
    runs: u64,
}

impl QueueDebt {
    /// `queued_ns` here and below is the account's total so far.
    pub fn look(&mut self, scheduling: Scheduling, queued_ns: u64) {
        self.offset_ns.get_or_insert(i128::from(scheduling.queued_ns) - i128::from(queued_ns));
        self.runs = scheduling.times_run.saturating_sub(self.latest.times_run).max(1);
        self.latest = scheduling;
    }

    pub fn all_ns(&self, queued_ns: u64) -> u64 {
        let debt = |offset| i128::from(self.latest.queued_ns) - offset - i128::from(queued_ns);
        self.offset_ns.map_or(0, |offset| debt(offset).max(0) as u64)
    }

    /// Only what a sleep took beyond the time asked for can have been spent queued.
    pub fn for_sleep_ns(&self, asked_ns: u64, slept_ns: u64, queued_ns: u64) -> u64 {
        slept_ns.saturating_sub(asked_ns.saturating_add(TIMER_SLACK_NS)).min(self.all_ns(queued_ns))
    }

    pub fn for_wakes_ns(&self, wakes: u64, queued_ns: u64) -> u64 {
        let each_ns = self.all_ns(queued_ns) / self.runs.max(1);
        if each_ns >= LEAST_DELAY_NS { each_ns.saturating_mul(wakes).min(self.all_ns(queued_ns)) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_account_lacks_is_spread_over_the_wakes() {
        let mut debt = QueueDebt::default();
        debt.look(Scheduling { cpu_ns: 0, queued_ns: 7_000_000, times_run: 3 }, 0);
        debt.look(Scheduling { cpu_ns: 0, queued_ns: 27_000_000, times_run: 13 }, 0);
        assert_eq!(
            [0, 15_000_000, 19_000_000].map(|queued_ns| debt.for_wakes_ns(1, queued_ns)),
            [2_000_000, 500_000, 0]
        );
    }

    #[test]
    fn a_sleep_is_never_cut_below_the_time_asked_for() {
        let mut debt = QueueDebt::default();
        debt.look(Scheduling::default(), 0);
        debt.look(Scheduling { cpu_ns: 0, queued_ns: 50_000, times_run: 3 }, 0);
        let queued_us = |slept_us: u64| debt.for_sleep_ns(400_000, slept_us * 1000, 0) / 1000;
        assert_eq!([20, 440, 480, 900].map(queued_us), [0, 0, 30, 50]);
    }
}
