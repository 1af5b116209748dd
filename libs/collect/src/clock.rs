//! Turns the ticks in the rings into nanoseconds of `CLOCK_MONOTONIC` since the run began.
//!
//! The counter's rate is measured against that clock over the whole run so far. Corrections change the slope
//! and never the present value, so time does not step and nested calls stay nested.

use jtrace_protocol::arch::{COUNTER_CLOCKSOURCE, counter};
use jtrace_protocol::layout::switch;
use jtrace_trace::MAX_TIME;
use nix::time::{ClockId, clock_gettime};
use procfs_core::sys::kernel::Version as KernelVersion;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum ClockChoice {
    Auto,
    Counter,
    System,
}

/// The first measurement of the rate spans this much, which makes it good to about 0.02%.
const CALIBRATION_NS: u64 = 200_000;
/// A larger error is a suspended machine, not drift.
const MAX_DRIFT_NS: i64 = 5_000_000;

/// The slope of a counter that ticks once a nanosecond.
const SLOPE_ONE: f64 = (1_u64 << 32) as f64;

/// One instant on both clocks.
#[derive(Clone, Copy)]
struct Anchor {
    ticks: u64,
    ns: u64,
}

/// A copy converts as the original did when it was made.
#[derive(Clone, Copy)]
pub struct Clock {
    uses_counter: bool,
    /// `CLOCK_MONOTONIC` at the start of the run.
    zero: u64,
    /// How far `CLOCK_REALTIME` was ahead of that.
    day_ahead_ns: u64,
    /// Where the measurement of the rate began.
    first: Anchor,
    /// A point of the line in use, in nanoseconds since `zero`.
    base: Anchor,
    /// Nanoseconds a tick, times 2^32.
    slope: u64,
    next_correction: u64,
}

fn read_ns(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

pub fn monotonic_ns() -> u64 {
    read_ns(ClockId::CLOCK_MONOTONIC)
}

pub(crate) fn own_cpu_ns() -> u64 {
    read_ns(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// Whether a record belongs to a later round. A time that is far ahead is wild, and must not hold its ring up.
#[inline(always)]
pub(crate) fn is_after_cutoff(ticks: u64, cutoff: u64) -> bool {
    (1..1 << 34).contains(&ticks.wrapping_sub(cutoff))
}

/// The kernel looks at CPU timers only at its tick, whose length is the coarse clock's step.
pub(crate) fn kernel_tick_ns() -> u64 {
    ClockId::CLOCK_MONOTONIC_COARSE
        .res()
        .map_or(10_000_000, |step| Duration::from(step).as_nanos() as u64)
        .max(1)
}

/// Whether a CPU timer that expires inside a system call waits with its signal until the call returns.
pub(crate) fn timers_spare_system_calls() -> bool {
    let first = if cfg!(target_arch = "aarch64") {
        KernelVersion::new(5, 16, 0)
    } else {
        KernelVersion::new(5, 10, 0)
    };
    let release = nix::sys::utsname::uname()
        .ok()
        .and_then(|names| names.release().to_str()?.parse::<KernelVersion>().ok());
    release.is_some_and(|release| release >= first)
}

fn is_counter_trusted() -> bool {
    match std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource") {
        Ok(sources) => sources.split_whitespace().any(|source| source == COUNTER_CLOCKSOURCE),
        // A counter that states its own rate is one that the architecture guarantees.
        Err(_) => jtrace_protocol::arch::counter_hz().is_some(),
    }
}

/// The closest of a few pairs, in case we are interrupted between the readings.
fn anchor() -> Anchor {
    let pair = |_| {
        let before = counter();
        let ns = monotonic_ns();
        let after = counter();
        (after.wrapping_sub(before), Anchor { ticks: before / 2 + after / 2, ns })
    };
    let (_, closest) = (0..5).map(pair).min_by_key(|(spread, _)| *spread).expect("five pairs");
    closest
}

impl Clock {
    pub fn new(choice: ClockChoice) -> Self {
        let uses_counter =
            choice == ClockChoice::Counter || (choice == ClockChoice::Auto && is_counter_trusted());
        let first = anchor();
        let day_ahead_ns = read_ns(ClockId::CLOCK_REALTIME).saturating_sub(monotonic_ns());
        Self { uses_counter, zero: 0, day_ahead_ns, first, base: first, slope: 1 << 32, next_correction: 0 }
    }

    pub fn start(&mut self) {
        while self.uses_counter && monotonic_ns() - self.first.ns < CALIBRATION_NS {}
        let now = anchor();
        self.zero = now.ns;
        self.base = Anchor { ticks: if self.uses_counter { now.ticks } else { now.ns }, ns: 0 };
        if self.uses_counter {
            self.slope = (self.measured_rate(now) * SLOPE_ONE) as u64;
        }
    }

    fn measured_rate(&self, now: Anchor) -> f64 {
        let stated = jtrace_protocol::arch::counter_hz().filter(|_| now.ns - self.first.ns < 100_000_000);
        let measured =
            (now.ns - self.first.ns) as f64 / now.ticks.wrapping_sub(self.first.ticks).max(1) as f64;
        // A slow counter has ticked too seldom at first; but some boards' firmware states a wrong rate.
        stated
            .map(|hz| 1e9 / hz as f64)
            .filter(|rate| (rate / measured - 1.0).abs() < 0.01)
            .unwrap_or(measured)
    }

    /// Call it between rounds.
    pub(crate) fn correct(&mut self) {
        if !self.uses_counter || self.now() < self.next_correction {
            return;
        }
        let now = anchor();
        let truth = now.ns - self.zero;
        let shown = self.to_ns(now.ticks);
        let error = truth as i64 - shown as i64;
        let horizon = truth.clamp(1_000_000, 1_000_000_000);
        if error.abs() > MAX_DRIFT_NS {
            self.first = now;
            self.base = Anchor { ticks: now.ticks, ns: truth };
        } else {
            let catching_up = (error as f64 / horizon.max(100_000_000) as f64).clamp(-1e-4, 1e-4);
            self.slope = (self.measured_rate(now) * (1.0 + catching_up) * SLOPE_ONE) as u64;
            self.base = Anchor { ticks: now.ticks, ns: shown };
        }
        self.next_correction = truth + horizon;
    }

    pub(crate) fn switch(&self) -> u8 {
        if self.uses_counter { switch::COUNTER } else { switch::SYSTEM_CLOCK }
    }

    /// A deadline is by the time of day or by the monotonic clock. Its size tells which, as the latter is far smaller.
    pub(crate) fn time_of_deadline(&self, deadline_ns: u64) -> u64 {
        let ahead_ns = if deadline_ns > self.day_ahead_ns / 2 { self.day_ahead_ns } else { 0 };
        self.since_start(deadline_ns.saturating_sub(ahead_ns))
    }

    pub fn uses_counter(&self) -> bool {
        self.uses_counter
    }

    pub(crate) fn ticks(&self) -> u64 {
        if self.uses_counter { counter() } else { monotonic_ns() }
    }

    pub(crate) fn now(&self) -> u64 {
        self.to_ns(self.ticks())
    }

    #[inline(always)]
    pub(crate) fn to_ns(self, ticks: u64) -> u64 {
        let ticks_since = ticks.wrapping_sub(self.base.ticks) as i64;
        let since = ((i128::from(ticks_since) * i128::from(self.slope as i64)) >> 32) as i64;
        (self.base.ns as i64).wrapping_add(since).clamp(0, MAX_TIME as i64) as u64
    }

    pub(crate) fn since_start(&self, monotonic_ns: u64) -> u64 {
        monotonic_ns.saturating_sub(self.zero)
    }

    pub(crate) fn length_ns(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.slope)) >> 32).min(MAX_TIME.into()) as u64
    }

    /// One whose ticks are the nanoseconds since the run began.
    #[cfg(test)]
    pub(crate) fn plain() -> Self {
        Self { base: Anchor { ticks: 0, ns: 0 }, ..Self::new(ClockChoice::System) }
    }

    pub fn tick_ns(&self) -> f64 {
        self.slope as f64 / SLOPE_ONE
    }

    /// The least step of the clock that times calls.
    pub fn resolution_ns(&self) -> f64 {
        jtrace_protocol::arch::counter_hz().map_or(self.tick_ns(), |hz| self.tick_ns().max(1e9 / hz as f64))
    }
}
