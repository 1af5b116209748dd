//! What one run spent on each function, call, lock, file and kernel, under names that outlast a rebuild.
//!
//! Idle time is left out: it grows whenever another thread gets faster.

use crate::account::AllThreads;
use crate::profile::{self, OwnTime};
use crate::reports::{calls, cuda, files, locks, nvtx};
use crate::stacks::Name;
use crate::summary::Summary;
use crate::times::Times;
use crate::timing::Stats;
use crate::view::View;
use jtrace_trace::{Domain, Wait};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::slice::from_ref;

pub const WALL_TIME: Key = Key { kind: "run", name: Cow::Borrowed("wall time") };

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key<'run> {
    pub kind: &'static str,
    pub name: Cow<'run, str>,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub ns: f64,
    pub calls: Option<f64>,
    /// The variance of `ns` between like runs, as far as one run can tell.
    pub variance: f64,
    /// The part of `ns` in the operating system's calls.
    pub os_ns: f64,
    /// The part of `ns` in which the thread itself was queued or stopped: an exact time less its samples.
    pub delayed_ns: f64,
    /// The part of `ns` that queueing may have lengthened by an unknown amount, as when a lock's holder is queued.
    pub exposed_ns: f64,
}

impl Cost {
    pub fn add(&mut self, other: &Self) {
        self.ns += other.ns;
        self.calls = other.calls.map(|calls| calls + self.calls.unwrap_or(0.0)).or(self.calls);
        self.variance += other.variance;
        self.os_ns += other.os_ns;
        self.delayed_ns += other.delayed_ns;
        self.exposed_ns += other.exposed_ns;
    }

    fn of_timed(stats: &Stats) -> Self {
        let calls = stats.calls as f64;
        Self {
            ns: stats.total as f64,
            calls: Some(calls),
            variance: calls * stats.deviation.powi(2),
            ..Self::default()
        }
    }
}

/// The variance of a total of pieces that come by chance, as samples and lock waits do.
fn chance(ns: u64, pieces: u64) -> f64 {
    (ns as f64).powi(2) / pieces.max(1) as f64
}

/// Code without symbols is named by its address, which a rebuild moves.
pub fn lasting_name(Name { function, module }: Name<'_>) -> Cow<'_, str> {
    match function.rsplit_once("+0x") {
        Some((stem, _)) if stem == module => format!("(unnamed code in {module})").into(),
        Some((stem, _)) => stem.into(),
        None => without_line(function).into(),
    }
}

/// A label may end in a line, which tells apart lambdas in one function. An edit moves that too.
fn without_line(label: &str) -> &str {
    let Some(at) = label.rfind('@') else { return label };
    match label[at..].find(':') {
        Some(colon) => &label[..at + colon],
        None => label,
    }
}

/// What the rows of functions and files take from the row of a call.
#[derive(Clone, Copy, Default)]
struct OsCall {
    variance_per_ns: f64,
    delayed_ns: u64,
    is_mostly_idle: bool,
}

struct Costing<'run, 'call> {
    run: &'run [Summary],
    is_idle_call: &'call dyn Fn(&str) -> bool,
    take: &'call mut dyn FnMut(Key<'run>, Cost),
    /// The time that all threads were queued or stopped.
    delayed_ns: u64,
}

/// A key may be given several costs, which add up.
pub fn for_each<'run>(
    run: &'run Summary,
    is_idle_call: &dyn Fn(&str) -> bool,
    take: &mut dyn FnMut(Key<'run>, Cost),
) {
    let run = from_ref(run);
    let account = AllThreads::of(run).life.account_or_zero();
    let delayed_ns = account.queued_ns.saturating_add(account.stopped_ns);
    let mut costing = Costing { run, is_idle_call, take, delayed_ns };
    let own_times = profile::own_times(run, &View::default());
    let os_calls = costing.os_calls(&own_times);
    costing.functions(&own_times, &os_calls);
    costing.files(&os_calls);
    costing.locks();
    costing.other_calls();
    costing.ranges();
    costing.gpu_work();
}

impl<'run> Costing<'run, '_> {
    fn give(&mut self, kind: &'static str, name: impl Into<Cow<'run, str>>, cost: Cost) {
        (self.take)(Key { kind, name: name.into() }, cost);
    }

    fn delay_within(&self, exact_ns: u64, sampled_ns: u64) -> u64 {
        exact_ns.saturating_sub(sampled_ns).min(self.delayed_ns)
    }

    fn os_calls(&mut self, own_times: &[OwnTime]) -> FxHashMap<&'run str, OsCall> {
        let mut sampled = FxHashMap::<_, Times>::default();
        for row in own_times {
            if let Some(call) = row.traced_call() {
                *sampled.entry(call).or_default() += row.times;
            }
        }
        let mut os_calls = FxHashMap::default();
        for calls::CallRow { name, stats, .. } in calls::rows(self.run, Domain::Os) {
            let times = sampled.get(name).copied().unwrap_or_default();
            let mut variance = stats.timed as f64 * stats.deviation.powi(2);
            if times.of(Wait::Lock) > times.total() / 2 {
                variance += chance(stats.total, stats.timed);
            }
            let exact_ns = stats.total.saturating_add(stats.unfinished_ns);
            let delayed_ns = self.delay_within(exact_ns, times.total());
            let variance_per_ns = variance / stats.total.max(1) as f64;
            os_calls.insert(
                name,
                OsCall { variance_per_ns, delayed_ns, is_mostly_idle: times.idle() > times.busy() },
            );
            if !(self.is_idle_call)(name) {
                let ns = exact_ns.saturating_sub(times.idle()) as f64;
                let cost = Cost {
                    ns,
                    calls: Some(stats.calls as f64),
                    variance,
                    os_ns: ns,
                    delayed_ns: delayed_ns as f64,
                    exposed_ns: times.of(Wait::Lock) as f64,
                };
                self.give("call", name, cost);
            }
        }
        os_calls
    }

    fn functions(&mut self, own_times: &[OwnTime<'run>], os_calls: &FxHashMap<&str, OsCall>) {
        for row in own_times {
            let ns = row.times.busy();
            let variance = match row.traced_call().and_then(|name| os_calls.get(name)) {
                Some(call) => call.variance_per_ns * ns as f64,
                // An estimate is worth no more than one sample.
                None if row.place.is_stand_in() => chance(ns, 1),
                None => chance(ns, row.samples),
            };
            let os_ns = if row.call.is_some() { ns as f64 } else { 0.0 };
            let exposed_ns = row.times.of(Wait::Lock) as f64;
            let cost = Cost { ns: ns as f64, variance, os_ns, exposed_ns, ..Cost::default() };
            self.give("function", lasting_name(row.place.name), cost);
        }
    }

    fn files(&mut self, os_calls: &FxHashMap<&str, OsCall>) {
        for files::Usage { file, function, sum, .. } in files::usages(self.run, &View::default()) {
            let call = os_calls.get(function).copied().unwrap_or_default();
            if call.is_mostly_idle || (self.is_idle_call)(function) {
                continue;
            }
            let ns = sum.ns as f64;
            let cost = Cost {
                ns,
                calls: Some(sum.calls as f64),
                variance: call.variance_per_ns * ns,
                os_ns: ns,
                // All of the call's delay may have been on this one file.
                delayed_ns: sum.ns.min(call.delayed_ns) as f64,
                exposed_ns: 0.0,
            };
            self.give("file", file, cost);
        }
    }

    fn locks(&mut self) {
        for row in locks::rows(self.run, &View::default()) {
            // A lock on the heap has another address in each run.
            let lock = if row.lock.starts_with("lock at 0x") { "a lock" } else { row.lock };
            let ns = row.total_ns as f64;
            let longest_ns = row.max_ns.min(row.total_ns) as f64;
            let variance = chance(row.total_ns, row.waits).max(ns * longest_ns / 2.0);
            let cost = Cost {
                ns,
                calls: Some(row.waits as f64),
                variance,
                os_ns: ns,
                delayed_ns: 0.0,
                exposed_ns: ns,
            };
            self.give("lock", format!("{lock} in {}", lasting_name(row.waiter.name)), cost);
        }
    }

    /// Samples do not tell how much of these calls was queued.
    fn other_calls(&mut self) {
        for domain in [Domain::User, Domain::Allocator, Domain::Mpi, Domain::CudaRuntime, Domain::CudaDriver]
        {
            for row in calls::rows(self.run, domain) {
                self.give(
                    "call",
                    row.name,
                    Cost { exposed_ns: row.stats.total as f64, ..Cost::of_timed(&row.stats) },
                );
            }
        }
    }

    fn ranges(&mut self) {
        for row in nvtx::rows(self.run) {
            let delayed_ns =
                self.delay_within(row.stats.total, row.cpu_ns.saturating_add(row.wait_ns)) as f64;
            let cost = Cost { delayed_ns, exposed_ns: row.wait_ns as f64, ..Cost::of_timed(&row.stats) };
            self.give("range", row.name, cost);
        }
    }

    fn gpu_work(&mut self) {
        for (kind, gpu_kinds) in [("kernel", cuda::KERNELS), ("copy", cuda::MEMORY)] {
            for row in cuda::work_rows(self.run, &View::default(), gpu_kinds) {
                self.give(kind, row.name, Cost::of_timed(&row.stats));
            }
        }
    }
}
