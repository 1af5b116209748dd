//! When perf's CPU samples may pause.
//!
//! Python's threads are sampled by their own timers, so while no other thread lives, perf's interrupts buy nothing. But a
//! thread that begins during a pause misses its samples until the next round, so each pause waits longer to begin.

const FIRST_PATIENCE_NS: u64 = 50_000_000;
const PATIENCE_GROWTH: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Order {
    Pause,
    Resume,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Sampling,
    Paused,
    /// A thread that was being made as the samples resumed may have inherited the pause, so the order is repeated.
    Resuming,
}

pub struct PerfPause {
    state: State,
    last_needed: u64,
    patience_ns: u64,
}

impl PerfPause {
    pub fn new() -> Self {
        Self { state: State::Sampling, last_needed: 0, patience_ns: FIRST_PATIENCE_NS }
    }

    pub fn after_round(&mut self, now: u64, is_needed: bool) -> Option<Order> {
        if is_needed {
            self.last_needed = now;
        }
        match self.state {
            State::Sampling if now.saturating_sub(self.last_needed) >= self.patience_ns => {
                self.state = State::Paused;
                Some(Order::Pause)
            }
            State::Paused if is_needed => {
                self.state = State::Resuming;
                self.patience_ns = self.patience_ns.saturating_mul(PATIENCE_GROWTH);
                Some(Order::Resume)
            }
            State::Resuming => {
                self.state = State::Sampling;
                Some(Order::Resume)
            }
            State::Sampling | State::Paused => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The orders of ten minutes of rounds, if samples are needed in every so many of them.
    fn orders(needed_every: u64) -> Vec<Order> {
        let mut pause = PerfPause::new();
        (0..30_000)
            .filter_map(|round| pause.after_round(round * 20_000_000, round % needed_every == 0))
            .collect()
    }

    #[test]
    fn samples_pause_only_while_nobody_needs_them_and_few_children_miss_any() {
        assert_eq!(orders(1), []);
        assert_eq!(orders(u64::MAX), [Order::Pause]);
        let a_child_each_second = orders(50);
        assert_eq!(a_child_each_second, [Order::Pause, Order::Resume, Order::Resume].repeat(3));
    }
}
