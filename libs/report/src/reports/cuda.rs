//! The summaries of CUDA calls, kernels and copies.

use super::calls::{self, CallRow};
use super::timed::{self, TimedRow};
use crate::caps::{OTHER_KERNELS, OTHER_RANGES};
use crate::definitions::Definitions;
use crate::report::Report;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::summary::gpu::WorkSum;
use crate::table::{Columns, Table};
use crate::tally::Tally;
use crate::timing::{Stats, Timing};
use crate::view::View;
use jtrace_trace::{Domain, GpuKind};
use std::cmp::Reverse;

pub const KERNELS: [GpuKind; 2] = [GpuKind::Kernel, GpuKind::Graph];
pub const MEMORY: [GpuKind; 2] = [GpuKind::Copy, GpuKind::Memset];

pub const API_SUM: Report = Report::new("cuda_api_sum", "CUDA API Summary", |runs, _| {
    timed::table(api_rows(runs), |columns| columns.with("errors", "", |row| row.stats.errors))
});

pub const KERNEL_SUM: Report = Report::new("cuda_gpu_kern_sum", "CUDA GPU Kernel Summary", |runs, view| {
    work_table(work_rows(runs, view, KERNELS)).with_heading("calls", "Instances")
});

pub const MEMORY_TIME_SUM: Report =
    Report::new("cuda_gpu_mem_time_sum", "CUDA GPU MemOps Summary by Time", |runs, view| {
        work_table(work_rows(runs, view, MEMORY))
            .with_heading("calls", "Count")
            .with_heading("name", "Operation")
    });

pub const MEMORY_SIZE_SUM: Report =
    Report::new("cuda_gpu_mem_size_sum", "CUDA GPU MemOps Summary by Size", |runs, _| {
        let columns = Columns::<SizeRow>::new()
            .with("total_bytes", "Total (B)", |row| row.bytes.total)
            .with("calls", "Count", |row| row.bytes.calls)
            .with("avg_bytes", "Avg (B)", |row| row.bytes.mean)
            .with("med_bytes", "Med (B)", |row| row.bytes.median)
            .with("min_bytes", "Min (B)", |row| row.bytes.min)
            .with("max_bytes", "Max (B)", |row| row.bytes.max)
            .with("stddev_bytes", "StdDev (B)", |row| row.bytes.deviation)
            .with("name", "Operation", |row| row.name);
        Table::new(columns, size_rows(runs))
    });

fn work_table(rows: Vec<WorkRow>) -> Table {
    timed::table(rows, |columns| {
        columns
            .with("caller", "Launched By", |row| row.caller.map(|place| place.name.function))
            .with("range", "In Range", |row| row.range)
            .with("short_name", "", |row| row.short_name)
    })
}

/// The largest total first.
pub fn api_rows(runs: &[Summary]) -> Vec<CallRow<'_>> {
    let mut rows = calls::rows(runs, Domain::CudaRuntime);
    rows.extend(calls::rows(runs, Domain::CudaDriver));
    rows.sort_by_key(|row| Reverse(row.stats.total));
    rows
}

/// A kernel, or a kind of copy or memset.
pub struct WorkRow<'run> {
    /// With parameters, which tell overloads apart.
    pub name: &'run str,
    pub short_name: &'run str,
    pub stats: Stats,
    /// The one with the most time, as is `range`.
    pub caller: Option<Place<'run>>,
    pub range: Option<&'run str>,
}

impl TimedRow for WorkRow<'_> {
    fn name(&self) -> &str {
        self.name
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }
}

pub struct SizeRow<'run> {
    pub name: &'run str,
    pub bytes: Stats,
}

/// One run's share of a row.
struct Part<'run> {
    name: &'run str,
    run: &'run Definitions,
    sum: &'run WorkSum,
}

/// Gives `row` the parts of each name, in the order of the names.
fn by_name<'run, Row>(
    runs: &'run [Summary],
    kinds: [GpuKind; 2],
    row: impl Fn(&[Part<'run>]) -> Row,
) -> Vec<Row> {
    let mut parts = Vec::new();
    for Summary { definitions: run, gpu, .. } in runs {
        let of_kinds = gpu.work.iter().filter(|(key, _)| kinds.contains(&key.kind));
        parts.extend(of_kinds.map(|(key, sum)| Part {
            name: run.text_or(key.full_name, OTHER_KERNELS),
            run,
            sum,
        }));
    }
    parts.sort_by_key(|part| part.name);
    parts.chunk_by(|a, b| a.name == b.name).map(row).collect()
}

/// The largest total first.
pub fn work_rows<'run>(runs: &'run [Summary], view: &View, kinds: [GpuKind; 2]) -> Vec<WorkRow<'run>> {
    let mut rows = by_name(runs, kinds, |parts| work_row(parts, view));
    rows.sort_unstable_by_key(|row| (Reverse(row.stats.total), row.name));
    rows
}

fn work_row<'run>(parts: &[Part<'run>], view: &View) -> WorkRow<'run> {
    let name = parts[0].name;
    let short_name = if name == OTHER_KERNELS { name } else { parts[0].run.text(parts[0].sum.short_name) };
    // Without debug information, nothing else tells the host function that nvcc names after the kernel.
    let is_glue = |place: &Place| place.name.function == short_name;
    let mut timing = Timing::default();
    let mut callers = Tally::default();
    let mut ranges = Tally::default();
    for Part { run, sum, .. } in parts {
        sum.timing.merge_into(&mut timing);
        for (stack, ns) in sum.callers.iter().filter(|(stack, _)| *stack != 0) {
            if let Some(place) =
                run.path(stack, 0, view).own_places().iter().copied().rfind(|place| !is_glue(place))
            {
                callers.add(place, ns);
            }
        }
        for (range, ns) in sum.ranges.iter().filter(|(range, _)| *range != 0) {
            ranges.add(run.text_or(range, OTHER_RANGES), ns);
        }
    }
    WorkRow { name, short_name, stats: timing.stats(), caller: callers.top(), range: ranges.top() }
}

/// The most bytes first.
pub fn size_rows(runs: &[Summary]) -> Vec<SizeRow<'_>> {
    let mut rows = by_name(runs, MEMORY, |parts| {
        let mut sizes = Timing::default();
        parts.iter().for_each(|part| part.sum.sizes.merge_into(&mut sizes));
        SizeRow { name: parts[0].name, bytes: sizes.stats() }
    });
    rows.sort_by_key(|row| Reverse(row.bytes.total));
    rows
}
