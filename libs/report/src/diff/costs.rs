//! What one run spent on each function, call, lock, file and kernel, under names that outlast a rebuild.

use crate::reports::{allocator, calls, cuda, files, functions, locks, nvtx};
use crate::stacks::Name;
use crate::table::Cell;
use crate::times::Times;
use crate::timing::Timing;
use crate::{Report, Summary, View, profile};
use jtrace_trace::{Domain, Wait};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::slice::from_ref;

/// The reports with timing columns that are compared row by row, beside `osrt_sum`.
const TIMED_REPORTS: [(&Report, &str); 7] = [
    (&functions::FUNC_SUM, "call"),
    (&allocator::MALLOC_SUM, "call"),
    (&calls::MPI_SUM, "call"),
    (&cuda::API_SUM, "call"),
    (&cuda::KERNEL_SUM, "kernel"),
    (&cuda::MEMORY_TIME_SUM, "copy"),
    (&nvtx::NVTX_SUM, "range"),
];

/// A kind and a name.
pub type Key = (&'static str, String);

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub ns: f64,
    pub calls: Option<f64>,
    /// Of `ns` between like runs, as far as one run can tell.
    pub variance: f64,
    /// The part of `ns` in the operating system's calls.
    pub os_ns: f64,
}

#[derive(Default)]
pub struct Costs(pub BTreeMap<Key, Cost>);

/// For a total of pieces that come by chance, as samples and lock waits do.
fn chance(ns: u64, pieces: u64) -> f64 {
    (ns as f64).powi(2) / pieces.max(1) as f64
}

/// For a total of calls whose number is the program's choice.
fn spread(timing: &Timing) -> f64 {
    timing.timed as f64 * timing.deviation().powi(2)
}

/// Code without symbols is named by its address, which a rebuild moves.
fn lasting_name(Name { function, module }: Name) -> String {
    match function.rsplit_once("+0x") {
        Some((stem, _)) if stem == module => format!("(unnamed code in {module})"),
        Some((stem, _)) => stem.into(),
        None => function.into(),
    }
}

impl Costs {
    fn add(
        &mut self,
        kind: &'static str,
        name: impl Into<String>,
        ns: u64,
        calls: Option<u64>,
        variance: f64,
    ) -> &mut Cost {
        let sum = self.0.entry((kind, name.into())).or_default();
        sum.ns += ns as f64;
        sum.calls = calls.map(|calls| sum.calls.unwrap_or(0.0) + calls as f64);
        sum.variance += variance;
        sum
    }

    /// Idle time is left out: it grows whenever another thread gets faster.
    pub fn add_run(&mut self, run: &Summary, is_idle_call: &dyn Fn(&str) -> bool) {
        let (runs, view) = (from_ref(run), &View::default());
        let slices = profile::slices(runs, view);
        let mut sampled = FxHashMap::<_, Times>::default();
        for slice in slices.iter().filter(|slice| slice.call.is_some()) {
            *sampled.entry(slice.path.calling.unwrap_or_default()).or_default() += slice.times;
        }

        // For each call, the variance that a nanosecond in it brings.
        let mut unsteadiness = FxHashMap::default();
        for calls::Row { name, timing, .. } in calls::by_name(runs, Domain::Os) {
            let times = sampled.get(name).copied().unwrap_or_default();
            let waits_for_lock = times.of(Wait::Lock) > times.total() / 2;
            let variance =
                spread(&timing) + if waits_for_lock { chance(timing.total_ns(), timing.timed) } else { 0.0 };
            unsteadiness.insert(name, variance / timing.total_ns().max(1) as f64);
            if !is_idle_call(name) {
                let busy =
                    timing.total_ns().saturating_add(timing.unfinished_ns).saturating_sub(times.idle());
                self.add("call", name, busy, Some(timing.calls()), variance).os_ns += busy as f64;
            }
        }
        let in_call = |name: &str, ns: u64| unsteadiness.get(name).map_or(0.0, |each| each * ns as f64);

        for slice in &slices {
            let (ns, call) = (slice.times.busy(), slice.call.and(slice.path.calling));
            let variance = call.map_or(chance(ns, slice.samples), |call| in_call(call, ns));
            self.add("function", lasting_name(slice.path.leaf().name), ns, None, variance).os_ns +=
                call.map_or(0.0, |_| ns as f64);
        }
        for row in locks::rows(runs, view) {
            // A lock on the heap has another address in each run.
            let lock = if row.lock.starts_with("lock at 0x") { "a lock" } else { row.lock };
            let (name, ns) = (format!("{lock} in {}", lasting_name(row.waiter().name)), row.total_ns());
            let variance = chance(ns, row.waits).max(ns as f64 * row.max_ns as f64 / 2.0);
            self.add("lock", name, ns, Some(row.waits), variance).os_ns += ns as f64;
        }
        for files::Usage { file, function, sum, .. } in files::usages(runs, view) {
            let is_idle = sampled.get(function).is_some_and(|times| times.idle() > times.busy());
            if !is_idle && !is_idle_call(function) {
                self.add("file", file, sum.ns, Some(sum.calls), in_call(function, sum.ns)).os_ns +=
                    sum.ns as f64;
            }
        }
        TIMED_REPORTS.into_iter().for_each(|(report, kind)| self.add_report(run, report, kind));
    }

    fn add_report(&mut self, run: &Summary, report: &Report, kind: &'static str) {
        let table = (report.table)(from_ref(run), &View::default());
        for row in &table.rows {
            let cell = |key| table.columns.iter().position(|column| column.0 == key).map(|index| &row[index]);
            if let [Some(Cell::Text(name)), Some(Cell::Count(ns)), Some(Cell::Count(calls)), deviation] =
                ["name", "total_ns", "calls", "stddev_ns"].map(cell)
            {
                let deviation = if let Some(Cell::Real(deviation)) = deviation { *deviation } else { 0.0 };
                self.add(kind, name, *ns, Some(*calls), *calls as f64 * deviation.powi(2));
            }
        }
    }

    /// Ranks run side by side, so a job takes as long as its longest.
    pub fn add_duration(&mut self, ns: u64) {
        self.add("run", "wall time", ns, None, 0.0);
    }
}
