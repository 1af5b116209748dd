//! What each thing that tracing does costs the program, from a few costs that are measured on this machine.
//!
//! The factors are fitted to `scripts/bench cost`, which prints the estimate beside the measured slowdown.

use crate::clock::{Clock, monotonic_ns};
use crate::shared_memory::PAGE;
use jtrace_protocol::cuda::{Purpose, WRAPPED_BASE};
use nix::time::{ClockId, clock_gettime};
use std::hint::black_box;
use std::sync::OnceLock;

/// What tracing has done on one thread.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub timed_calls: u64,
    pub counted_calls: u64,
    /// An estimate of those that `--trace memory` let through.
    pub allocator_calls: u64,
    pub messages: u64,
    pub stacks: u64,
    pub stack_bytes: u64,
    pub python_frames: u64,
    /// Samples by the timer or by perf events.
    pub interruptions: u64,
    /// Context switches that perf events saw.
    pub switches: u64,
    /// What CUPTI, or the wrappers and their events, added to CUDA calls.
    pub cuda_ns: u64,
    pub threads: u64,
    pub forks: u64,
    pub programs: u64,
    pub modules: u64,
}

pub struct Costs {
    clock_read_ns: f64,
    system_call_ns: f64,
    /// A thousand multiplications, each of which needs the one before.
    arithmetic_ns: f64,
    /// It is measured when first needed, so that the program need not wait for that.
    fault_ns: OnceLock<f64>,
    /// How many each new thread inherits.
    pub perf_events: u64,
}

fn least_ns(repeats: u32, mut work: impl FnMut()) -> f64 {
    let once = |_| {
        let start = monotonic_ns();
        (0..repeats).for_each(|_| work());
        monotonic_ns() - start
    };
    (0..3).map(once).min().unwrap_or(0) as f64 / f64::from(repeats)
}

fn measure_fault_ns() -> f64 {
    const PAGES: u32 = 32;
    let page = *PAGE as usize;
    // The allocator maps a block of this size afresh, and touches none of it.
    let mut fresh = vec![0_u8; 64 << 20];
    let mut pages = fresh.iter_mut().step_by(page).skip(1);
    least_ns(PAGES, || {
        if let Some(byte) = pages.next() {
            *black_box(byte) = 1;
        }
    })
}

impl Costs {
    pub fn measure(clock: &Clock) -> Self {
        Self {
            clock_read_ns: least_ns(500, || _ = black_box(clock.ticks())),
            system_call_ns: least_ns(50, || _ = black_box(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID))),
            arithmetic_ns: least_ns(2, || {
                _ = black_box((0..1000).fold(black_box(3_u64), |number, _| number.wrapping_mul(number) ^ 1))
            }),
            fault_ns: OnceLock::new(),
            perf_events: 0,
        }
    }

    /// Fixed figures, for tests and the fuzzer.
    pub fn usual() -> Self {
        Self {
            clock_read_ns: 10.0,
            system_call_ns: 200.0,
            arithmetic_ns: 1300.0,
            fault_ns: 1000.0.into(),
            perf_events: 0,
        }
    }

    /// The least that a page fault takes.
    pub fn fault_ns(&self) -> f64 {
        *self.fault_ns.get_or_init(measure_fault_ns)
    }

    fn cycle_ns(&self) -> f64 {
        self.arithmetic_ns / 4000.0
    }

    /// The hooks' own instructions mostly run beside a slow clock read, and show beside a quick one.
    pub fn call_ns(&self) -> f64 {
        (2.6 * self.clock_read_ns).max(self.clock_read_ns + 50.0 * self.cycle_ns())
    }

    /// What an empty function's duration reads as.
    pub fn bias_ns(&self) -> f64 {
        self.call_ns() / 2.0
    }

    pub fn cuda_call_ns(&self, number: u16, purpose: Purpose) -> u64 {
        let cycles = match purpose {
            // A slower poll is only asked less often.
            Purpose::Polls => 0.0,
            _ if number >= WRAPPED_BASE => 600.0,
            Purpose::Query => 1500.0,
            Purpose::StartsWork => 6500.0,
            _ => 3000.0,
        };
        (cycles * self.cycle_ns()) as u64
    }

    /// The part that is on the thread's own CPU clock and in none of its calls or samples.
    pub fn unsampled_ns(&self, effort: &Effort) -> u64 {
        let calls = effort.timed_calls as f64 * (self.call_ns() - self.bias_ns());
        let counts = (effort.counted_calls + effort.allocator_calls) as f64 * 8.0 * self.cycle_ns();
        let messages = effort.messages as f64 * self.call_ns();
        let stacks = effort.stacks as f64 * 4.0 * self.system_call_ns
            + effort.stack_bytes as f64 * self.cycle_ns() / 4.0;
        let python_frames = effort.python_frames as f64 * self.system_call_ns;
        (calls + counts + messages + stacks + python_frames) as u64
    }

    pub fn total_ns(&self, effort: &Effort) -> u64 {
        let inherited_events = self.perf_events * effort.threads.saturating_sub(effort.programs);
        let system_calls = 2 * (effort.interruptions + effort.switches + inherited_events)
            + 30 * effort.threads
            + 20 * effort.forks
            + 150 * effort.programs
            + 4 * effort.modules;
        // What the kernel does with memory and interrupts costs about as its page faults do.
        let faults = 2 * (effort.interruptions + inherited_events)
            + 4 * effort.threads
            + 48 * effort.forks
            + 110 * effort.programs;
        let in_calls = effort.timed_calls as f64 * self.bias_ns();
        let in_faults = if faults == 0 { 0.0 } else { faults as f64 * self.fault_ns() };
        let rest = in_calls + in_faults + system_calls as f64 * self.system_call_ns + effort.cuda_ns as f64;
        self.unsampled_ns(effort).saturating_add(rest as u64)
    }
}
