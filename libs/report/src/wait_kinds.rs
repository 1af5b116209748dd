//! Divides a sample's time as the reports do. A call alone does not tell whether it spins, idles or loses time.
//!
//! That is always judged by the whole run, so that no filter changes it.

use crate::summary::Summary;
use crate::summary::samples::{SampleKey, SampleSum};
use crate::tally::grow;
use crate::times::Times;
use jtrace_trace::{Sample, Wait};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct WaitKinds<'run> {
    run: &'run Summary,
    /// It is empty unless the file has no steps, which would tell this better.
    idle_sleepers: FxHashSet<u32>,
}

impl<'run> WaitKinds<'run> {
    pub fn of(run: &'run Summary) -> Self {
        let run = run.unfiltered();
        let has_steps = run.definitions.run.has_steps;
        Self { run, idle_sleepers: if has_steps { FxHashSet::default() } else { idle_sleepers(run) } }
    }

    pub fn times_of(&self, sample: &Sample) -> Times {
        let spins = self.run.definitions.spins(sample.stack, sample.function);
        let wait = match sample.wait() {
            _ if sample.wait_ns == 0 => Wait::Other,
            Wait::Sleep if spins || self.idle_sleepers.contains(&sample.thread) => Wait::Idle,
            by_call => self.run.flow().waits.get(&(sample.thread, sample.stack)).copied().unwrap_or(by_call),
        };
        let mut times = Times::new(sample.cpu_ns, wait, sample.wait_ns);
        times.spin = if spins { times.cpu } else { 0 };
        times
    }

    pub(crate) fn times_of_sum(&self, key: &SampleKey, sum: &SampleSum) -> Times {
        let SampleKey { thread, stack, function, .. } = *key;
        let SampleSum { cpu_ns, wait_ns, .. } = *sum;
        self.times_of(&Sample {
            thread,
            stack,
            function,
            cpu_ns,
            wait_ns,
            wait: key.wait().into(),
            ..Sample::default()
        })
    }
}

#[derive(Clone, Copy, Default)]
struct SleepAndWork {
    sleep_ns: u64,
    work_ns: u64,
}

/// Threads that only sleep while others in their process work, such as a watchdog.
fn idle_sleepers(run: &Summary) -> FxHashSet<u32> {
    let process = |thread| run.definitions.threads.get(&thread).map_or(0, |thread| thread.process);
    let mut threads = FxHashMap::<u32, SleepAndWork>::default();
    let mut work_by_process = FxHashMap::<u32, u64>::default();
    for (key, sum) in run.samples.sums.iter() {
        let thread = threads.entry(key.thread).or_default();
        let is_held_up = !matches!(key.wait(), Wait::Sleep | Wait::Idle);
        let work_ns = sum.cpu_ns.saturating_add(if is_held_up { sum.wait_ns } else { 0 });
        grow(&mut thread.sleep_ns, if key.wait() == Wait::Sleep { sum.wait_ns } else { 0 });
        grow(&mut thread.work_ns, work_ns);
        grow(work_by_process.entry(process(key.thread)).or_default(), work_ns);
    }
    threads.retain(|thread, own| {
        let work_of_others = work_by_process[&process(*thread)] - own.work_ns;
        own.work_ns < own.sleep_ns / 50 && work_of_others > own.sleep_ns / 10
    });
    threads.into_keys().collect()
}
