//! Divides a thread's time so that no instant counts twice.
//!
//! Time inside calls is shared out by the stacks that calls give; CPU samples that land inside a call are
//! dropped. Each call's stack comes with the thread's CPU time, so the time spent off the processor since the
//! previous one is known. If the thread blocked in that window, that time is the calls' wait. If not, it was
//! preempted, and the time is nobody's.

use jtrace_table::Class;
use jtrace_trace::MAX_TIME;

/// What came with a call's stack.
pub struct Taken {
    pub stack: u32,
    pub time: u64,
    pub cpu_ns: u64,
    pub switches: u64,
    /// The time in short calls that it stands for, or `None` for the call's own.
    pub weight_ns: Option<u64>,
}

#[derive(Default)]
pub struct Account {
    /// In the current window.
    in_calls_ns: u64,
    window_start: u64,
    window_cpu: u64,
    window_switches: u64,
    cpu_at_start: u64,
    cpu_seen: u64,
    /// The thread said it as it ended.
    is_cpu_final: bool,
    /// The CPU time that samples have been given.
    shared_out: u64,
    waited: u64,
}

impl Account {
    pub fn new(time: u64, cpu_ns: u64) -> Self {
        Self {
            window_start: time,
            window_cpu: cpu_ns,
            cpu_at_start: cpu_ns,
            cpu_seen: cpu_ns,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn add_call(&mut self, duration: u64) {
        self.in_calls_ns = self.in_calls_ns.wrapping_add(duration);
    }

    pub fn saw_cpu(&mut self, cpu_ns: u64) {
        self.cpu_seen = self.cpu_seen.max(cpu_ns.min(MAX_TIME));
    }

    pub fn saw_last_cpu(&mut self, cpu_ns: u64) {
        self.saw_cpu(cpu_ns);
        self.is_cpu_final = true;
    }

    pub fn cpu_at_start(&self) -> u64 {
        self.cpu_at_start
    }

    /// The kernel's figure covers the thread's whole life, so it serves only if all of that was recorded.
    pub fn cpu_ns(&self, is_whole: bool) -> u64 {
        let seen = if is_whole { self.cpu_seen.saturating_sub(self.cpu_at_start) } else { 0 };
        if is_whole && self.is_cpu_final { seen } else { seen.max(self.shared_out) }
    }

    pub fn window_ns(&self, taken: &Taken) -> u64 {
        taken.time.saturating_sub(self.window_start)
    }

    /// Closes the window, and returns the CPU time and the wait that the stack stands for.
    pub fn split(&mut self, taken: &Taken, duration: u64, class: Class) -> (u64, u64) {
        let cpu = taken.cpu_ns.saturating_sub(self.window_cpu);
        let off = taken.time.saturating_sub(self.window_start).saturating_sub(cpu);
        // `sched_yield` counts as preemption, and some sandboxes count no switches at all.
        let has_blocked = taken.switches != self.window_switches
            || class == Class::Sleep
            || (taken.switches == 0 && matches!(class, Class::Lock | Class::Idle));
        let weight = taken.weight_ns.unwrap_or(duration);
        let share_off = (weight as f64 * (off as f64 / self.in_calls_ns.max(1) as f64).min(1.0)) as u64;
        let (cpu, wait) = match (has_blocked, taken.weight_ns) {
            (true, None) => (weight - off.min(weight), off.min(weight)),
            (true, Some(_)) => (weight.saturating_sub(share_off), share_off),
            // A preemption that fits inside a long call is most likely what made it long.
            (false, None) => (weight.checked_sub(off).unwrap_or(weight).min(cpu), 0),
            (false, Some(_)) => (weight, 0),
        };
        (self.window_start, self.window_cpu, self.window_switches) =
            (taken.time, taken.cpu_ns, taken.switches);
        self.in_calls_ns = 0;
        self.saw_cpu(taken.cpu_ns);
        self.waited = self.waited.saturating_add(wait);
        (self.share_out(cpu), wait)
    }

    /// The CPU time and the wait of all samples so far.
    pub fn sampled(&self) -> (u64, u64) {
        (self.shared_out, self.waited)
    }

    pub fn share_out(&mut self, cpu_ns: u64) -> u64 {
        self.shared_out = self.shared_out.saturating_add(cpu_ns);
        cpu_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One 10 ms read that ends at 30 ms.
    fn long_read(cpu_ms: u64, switches: u64) -> (u64, u64) {
        let taken = Taken { stack: 1, time: 30, cpu_ns: cpu_ms, switches, weight_ns: None };
        Account::new(0, 0).split(&taken, 10, Class::Io)
    }

    #[test]
    fn time_off_the_processor_is_a_wait_only_if_the_thread_blocked() {
        assert_eq!(long_read(30, 0), (10, 0));
        assert_eq!(long_read(22, 1), (2, 8));
        assert_eq!(long_read(22, 0), (2, 0));
        assert_eq!(long_read(15, 0), (10, 0));
    }
}
