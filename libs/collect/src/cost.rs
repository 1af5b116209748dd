//! Estimates what tracing cost the program, from two costs that are measured on this machine at the start.
//!
//! The factors are fitted to `scripts/bench`, which prints the estimate beside the measured slowdown.

use crate::clock::{Clock, monotonic_ns};
use nix::time::{ClockId, clock_gettime};
use std::hint::black_box;

#[derive(Default)]
pub struct Work {
    pub timed_calls: u64,
    pub counted_calls: u64,
    pub stacks: u64,
    pub samples: u64,
    pub threads: u64,
    pub programs: u64,
}

pub struct Costs {
    clock_read_ns: f64,
    system_call_ns: f64,
}

fn least_ns(repeats: u32, work: impl Fn()) -> f64 {
    let once = |_| {
        let start = monotonic_ns();
        (0..repeats).for_each(|_| work());
        monotonic_ns() - start
    };
    (0..3).map(once).min().unwrap_or(0) as f64 / f64::from(repeats)
}

impl Costs {
    pub fn measure(clock: &Clock) -> Self {
        Self {
            clock_read_ns: least_ns(500, || _ = black_box(clock.ticks())),
            system_call_ns: least_ns(50, || _ = black_box(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID))),
        }
    }

    /// The hooks' own instructions, scaled to this processor's speed.
    fn hooks_ns(&self) -> f64 {
        (self.system_call_ns / 40.0).clamp(5.0, 20.0)
    }

    pub fn call_ns(&self) -> f64 {
        2.0 * self.clock_read_ns + self.hooks_ns()
    }

    /// What an empty function's duration reads as.
    pub fn bias_ns(&self) -> f64 {
        self.call_ns() / 2.0
    }

    pub fn total_ns(&self, work: &Work) -> u64 {
        let system_calls = 4 * work.stacks + 25 * work.samples + 40 * work.threads + 1500 * work.programs;
        let calls =
            work.timed_calls as f64 * self.call_ns() + work.counted_calls as f64 * self.hooks_ns() / 2.0;
        (calls + system_calls as f64 * self.system_call_ns) as u64
    }
}
