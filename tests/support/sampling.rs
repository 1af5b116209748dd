//! Which samplers can be tested, and how near to the truth each must come.

use super::{Sandbox, assert_within, not_tested};

/// What a program says that it spent in a function.
#[derive(Clone, Copy, Debug)]
pub struct Spent {
    pub ns: f64,
    /// The user time that the kernel's tick found there.
    pub by_tick_ns: f64,
    pub was_machine_busy: bool,
}

impl Spent {
    /// The timer samples only at the kernel's ticks. Those are off by chance, and on a busy machine, where threads
    /// take turns at ticks, by far more. So the timer's figure may be near either clock's.
    #[track_caller]
    pub fn assert_sampled_within(self, percent: f64, measured: f64, sampler: &str) {
        let mut truth = self.ns;
        if sampler == "timer" {
            if self.by_tick_ns <= self.ns / 4.0 {
                assert!(self.was_machine_busy, "the tick missed nearly all of it: {self:?}");
                return not_tested(
                    "the timer's figure, since the tick missed the program on this busy machine",
                );
            }
            truth = measured.clamp(self.ns.min(self.by_tick_ns), self.ns.max(self.by_tick_ns));
        }
        assert_within(percent, measured, truth, &format!("{sampler}, {self:?}"));
    }
}

/// The samplers that this machine allows. It is said on stderr when perf events are not among them.
pub fn samplers(sandbox: &Sandbox) -> Vec<&'static str> {
    if sandbox.jtrace(&["-q", "--sample", "perf", "--", "true"]).status.success() {
        return vec!["perf", "timer"];
    }
    not_tested("the perf sampler, which this machine bars");
    vec!["timer"]
}
