//! Tells when a thread wakes in step with the kernel's tick. The timer fires only at ticks, so it then always sees
//! the same part of the thread's loop, or none of it.

use std::f64::consts::TAU;

const LEAST_WAKES: u64 = 20;
/// 1 if all wakes have the same phase, and near 0 if they are spread evenly.
const LEAST_AGREEMENT: f64 = 0.6;
/// Longer bursts of work are sampled all along, whatever their phase.
const MOST_TICKS_A_BURST: u64 = 4;
const LEAST_CPU_NS: u64 = 40_000_000;

/// Adds up each wake's phase as a point on a circle.
#[derive(Default)]
pub struct Lockstep {
    wakes: u64,
    sines: f64,
    cosines: f64,
}

impl Lockstep {
    pub fn add_wake(&mut self, time: u64, tick_ns: u64) {
        let (sine, cosine) = (TAU * (time % tick_ns) as f64 / tick_ns as f64).sin_cos();
        self.wakes += 1;
        self.sines += sine;
        self.cosines += cosine;
    }

    /// `cpu_ns` is the thread's time outside calls, which only the timer can share out.
    pub fn misleads_timer(&self, cpu_ns: u64, tick_ns: u64) -> bool {
        self.wakes >= LEAST_WAKES
            && self.sines.hypot(self.cosines) >= LEAST_AGREEMENT * self.wakes as f64
            && (LEAST_CPU_NS..self.wakes * MOST_TICKS_A_BURST * tick_ns).contains(&cpu_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_period_of_whole_ticks_misleads() {
        let misleads = |period_ns: u64| {
            let mut lockstep = Lockstep::default();
            (0..100).for_each(|round| lockstep.add_wake(round * period_ns + round % 7 * 30_000, 4_000_000));
            lockstep.misleads_timer(300_000_000, 4_000_000)
        };
        assert_eq!([20_000_000, 19_370_000].map(misleads), [true, false]);
    }
}
