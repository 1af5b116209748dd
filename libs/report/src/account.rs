//! Where each thread's life went: its samples, the kernel's CPU figure, and the account that its end carries.

use crate::summary::Summary;
use crate::tally::{grow, total};
use crate::text::percent;
use crate::times::Times;
use crate::wait_kinds::WaitKinds;
use jtrace_trace::{Account, MAX_TIME, Wait};
use rustc_hash::FxHashMap;

fn sampled_by_thread(run: &Summary) -> FxHashMap<u32, Times> {
    let kinds = WaitKinds::of(run);
    let mut threads = FxHashMap::<_, Times>::default();
    for (key, sum) in run.samples.sums.iter() {
        *threads.entry(key.thread).or_default() += kinds.times_of_sum(key, sum);
    }
    threads
}

/// The life of one thread, or of several added up.
#[derive(Clone, Copy, Default)]
pub struct Life {
    pub total_ns: u64,
    /// The kernel's figure, which includes what no sample explains.
    pub cpu_ns: u64,
    pub sampled: Times,
    /// `None` in older files, with no sampler, and for a stretch of a run.
    pub account: Option<Account>,
}

impl Life {
    pub fn account_or_zero(&self) -> Account {
        self.account.unwrap_or_default()
    }

    /// The part in which recording was on.
    pub fn recorded_ns(&self) -> u64 {
        self.total_ns.saturating_sub(self.account_or_zero().unrecorded_ns)
    }

    /// What rankings go by.
    pub fn busy_ns(&self) -> u64 {
        self.cpu_ns.saturating_add(self.sampled.wait())
    }

    /// The time off the processor that has a known reason.
    fn explained_wait_ns(&self) -> u64 {
        let account = self.account_or_zero();
        total([
            self.sampled.wait(),
            self.sampled.idle(),
            account.queued_ns,
            account.stopped_ns,
            account.tracing_wait_ns,
        ])
    }

    /// The time off the processor that has no known reason.
    pub fn unexplained_wait_ns(&self) -> u64 {
        self.recorded_ns().saturating_sub(self.cpu_ns).saturating_sub(self.explained_wait_ns())
    }

    /// The time that is in neither a sample nor a known part of the account.
    pub fn leftover(&self) -> Times {
        let known_cpu = self.sampled.cpu.saturating_add(self.account_or_zero().tracing_cpu_ns);
        let cpu = self.cpu_ns.saturating_sub(known_cpu);
        let all = self.recorded_ns().saturating_sub(known_cpu).saturating_sub(self.explained_wait_ns());
        Times::new(cpu, Wait::Other, all.saturating_sub(cpu))
    }

    /// It holds only for a single thread. Samples that are only an estimate explain nothing.
    fn explained_ns(&self) -> u64 {
        let account = self.account_or_zero();
        let sampled_cpu = self.sampled.cpu.saturating_sub(account.not_sampled_ns);
        total([sampled_cpu, account.tracing_cpu_ns, self.explained_wait_ns()]).min(self.recorded_ns())
    }

    pub fn add(&mut self, other: &Self) {
        grow(&mut self.total_ns, other.total_ns);
        grow(&mut self.cpu_ns, other.cpu_ns);
        self.sampled += other.sampled;
        let Some(added) = other.account else { return };
        let sum = self.account.get_or_insert_default();
        grow(&mut sum.queued_ns, added.queued_ns);
        grow(&mut sum.stopped_ns, added.stopped_ns);
        grow(&mut sum.tracing_wait_ns, added.tracing_wait_ns);
        grow(&mut sum.unrecorded_ns, added.unrecorded_ns);
        grow(&mut sum.tracing_cpu_ns, added.tracing_cpu_ns);
        grow(&mut sum.untraced_kernel_ns, added.untraced_kernel_ns);
        grow(&mut sum.not_sampled_ns, added.not_sampled_ns);
        grow(&mut sum.untraced_wait_ns, added.untraced_wait_ns);
        grow(&mut sum.faults, added.faults);
    }
}

/// Each thread's id and life, in the order of the ids.
pub fn lives(run: &Summary) -> impl Iterator<Item = (u32, Life)> {
    let by_thread = sampled_by_thread(run);
    run.definitions.threads.iter().map(move |(&id, thread)| {
        let end = run.definitions.thread_ends.get(&id);
        let end_time = end.map_or(run.duration_ns(), |end| end.time);
        let sampled = by_thread.get(&id).copied().unwrap_or_default();
        let kernel_cpu = end.map(|end| end.cpu_ns).filter(|cpu| *cpu != 0);
        let life = Life {
            total_ns: end_time.saturating_sub(thread.start).min(MAX_TIME),
            cpu_ns: kernel_cpu.unwrap_or(sampled.cpu).min(MAX_TIME),
            sampled,
            account: end.and_then(|end| end.account),
        };
        (id, life)
    })
}

/// Roughly how long the run would have been if other programs had left the processors free.
pub fn length_on_idle_machine(run: &Summary) -> u64 {
    let mut longest_queued_ns = 0;
    let mut cpu_ns = 0;
    for (_, life) in lives(run) {
        longest_queued_ns = longest_queued_ns.max(life.account_or_zero().queued_ns);
        grow(&mut cpu_ns, life.cpu_ns);
    }
    let length_ns = run.recorded_ns();
    // Threads that outnumber the processors would still queue behind each other.
    let shortest_ns = cpu_ns / u64::from(run.definitions.run.processors.max(1));
    length_ns.saturating_sub(longest_queued_ns).max(shortest_ns).min(length_ns)
}

/// All the threads of some runs.
#[derive(Default)]
pub struct AllThreads {
    pub life: Life,
    /// A job stops as a whole, so this stands for the wall time that it was stopped.
    pub longest_stop_ns: u64,
    explained_ns: u64,
}

impl AllThreads {
    pub fn of(runs: &[Summary]) -> Self {
        let mut all = Self::default();
        for (_, life) in runs.iter().flat_map(lives) {
            all.life.add(&life);
            all.longest_stop_ns = all.longest_stop_ns.max(life.account_or_zero().stopped_ns);
            grow(&mut all.explained_ns, life.explained_ns());
        }
        all
    }

    pub fn unexplained_ns(&self) -> u64 {
        self.life.recorded_ns().saturating_sub(self.explained_ns)
    }

    /// `None` if no thread has an account.
    pub fn explained_percent(&self) -> Option<f64> {
        self.life.account.map(|_| 100.0 - percent(self.unexplained_ns(), self.life.recorded_ns()))
    }
}
