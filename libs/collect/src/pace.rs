//! How long the collector may nap.
//!
//! Each waking takes a processor from the program if none is spare, and being woken by a thread costs that thread
//! too. So a nap is as long as the fullest ring takes to get halfway to `WAKE_AT`, at its recent speed.

use jtrace_protocol::ring::WAKE_AT;

/// Shorter naps are over before a thread's waking would have any effect.
pub const LEAST_WAKEABLE_NS: u64 = 200_000;

#[derive(Default)]
pub struct Pace {
    /// From one round to the next.
    interval_ns: u64,
    last_round: u64,
}

impl Pace {
    /// A round that began at `began` found `fullest` bytes in a ring. Returns when the next is due.
    pub fn next_round(&mut self, began: u64, fullest: u64, longest_ns: u64) -> u64 {
        let filled_in = began.saturating_sub(std::mem::replace(&mut self.last_round, began));
        let at_this_speed = filled_in.saturating_mul(WAKE_AT / 2) / fullest.max(1);
        // A program that calls in bursts is quiet only for a while.
        let lengthened = self.interval_ns + self.interval_ns / 2 + LEAST_WAKEABLE_NS / 4;
        self.interval_ns = at_this_speed.min(lengthened).min(longest_ns);
        began + self.interval_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_program_never_has_to_wake_the_collector_and_a_quiet_one_is_left_alone() {
        for (bytes_per_ms, settled_ns) in [(0, 20_000_000), (WAKE_AT / 2, 1_000_000), (4 * WAKE_AT, 125_000)]
        {
            let (mut pace, mut now, mut interval) = (Pace::default(), 1, 0);
            for _ in 0..50 {
                let fullest = bytes_per_ms * interval / 1_000_000;
                assert!(fullest < WAKE_AT);
                interval = pace.next_round(now, fullest, 20_000_000) - now;
                now += interval;
            }
            assert!(interval.abs_diff(settled_ns) < 10, "{interval}");
        }
    }
}
