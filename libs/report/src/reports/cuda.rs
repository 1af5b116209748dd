//! The summaries of CUDA calls, kernels and copies.

use super::calls::{self, CallRow};
use super::timed::{self, TimedRow};
use crate::caps::{OTHER_KERNELS, OTHER_RANGES};
use crate::python::Origin;
use crate::report::Report;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::summary::gpu::WorkSum;
use crate::table::{Columns, Table};
use crate::tally::{Tally, total};
use crate::text::grouped;
use crate::timing::{Stats, Timing};
use crate::view::View;
use jtrace_trace::{Domain, GpuKind};
use std::cmp::Reverse;

pub const KERNELS: [GpuKind; 2] = [GpuKind::Kernel, GpuKind::Graph];
pub const MEMORY: [GpuKind; 2] = [GpuKind::Copy, GpuKind::Memset];

pub const API_SUM: Report = Report::new("cuda_api_sum", "CUDA API Summary", |runs, _| {
    let rows = api_rows(runs);
    let cut_short = Vec::from_iter(
        rows.iter().enumerate().filter(|(_, row)| row.is_cut_short).map(|(index, row)| (index, row.name)),
    );
    let table = timed::table(rows, |columns| {
        columns
            .with("errors", "", |row| row.stats.errors)
            .with("count_is", "", |row| if row.is_cut_short { "lower bound" } else { "exact" })
    });
    cut_short.into_iter().fold(table, |table, (index, name)| {
        table.with_footnote(
            index,
            format!("{name}: the count is a lower bound, since later calls were not traced."),
        )
    })
});

pub const KERNEL_SUM: Report = Report::new("cuda_gpu_kern_sum", "CUDA GPU Kernel Summary", |runs, view| {
    work_table(work_rows(runs, view, KERNELS)).with_heading("calls", "Instances")
});

/// For the first screen, where a long name would lose the end that tells it apart.
pub const KERNEL_SUM_IN_BRIEF: Report = Report {
    table: |runs, view| {
        const LONGEST_FULL_NAME: usize = 40;
        let mut rows = work_rows(runs, view, KERNELS);
        rows.iter_mut()
            .filter(|row| row.name.len() > LONGEST_FULL_NAME)
            .for_each(|row| row.name = row.short_name);
        work_table(rows).with_heading("calls", "Instances")
    },
    ..KERNEL_SUM
};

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
    let doubts =
        Vec::from_iter(rows.iter().enumerate().filter_map(|(index, row)| Some((index, row.doubt()?))));
    let table = timed::table(rows, |columns| {
        columns
            .with("caller", "Launched By", |row| row.caller.map(|place| place.name.function))
            .with("range", "In Range", |row| row.range)
            .with("short_name", "", |row| row.short_name)
            .with("estimated_calls", "", |row| row.estimated)
            .with("error_ns", "", |row| row.error_ns)
    });
    let table = table
        .with_brief_footnote("Times are from CUDA events. Some are estimated, or too short to time well.");
    doubts.into_iter().fold(table, |table, (index, doubt)| table.with_footnote(index, doubt))
}

pub fn note_on_queries(summary: &Summary) -> Option<String> {
    let functions = summary.definitions.functions.values().filter(|function| function.is_cut_short);
    let example = functions.max_by_key(|function| {
        (super::slow_calls::timing_of(function.id, summary).calls(), Reverse(function.id))
    })?;
    Some(format!(
        "frequent CUDA queries, such as {}, were traced only at first, so their counts are lower bounds. \
         --cuda-calls all traces each one.",
        example.name
    ))
}

/// The user's own line for the stack of a CUDA call.
pub fn users_place<'run>(summary: &'run Summary, stack: u32, view: &View) -> Place<'run> {
    let run = &summary.definitions;
    let mut path = run.path(summary.unfiltered().flow().users_stack(stack), 0, view);
    // Without debug information, nothing else tells the host function that nvcc names after the kernel.
    if path.places.len() > 1 {
        path.places.pop_if(|place| {
            place.origin == Origin::Native && summary.gpu.has_kernel_named(place.name.function, run)
        });
    }
    path.users_place().unwrap_or_else(|| path.leaf())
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
    /// How many of its pieces were not timed, and how far off a time may be, on average.
    pub estimated: u64,
    pub error_ns: u64,
}

impl WorkRow<'_> {
    /// Whether its pieces are long enough for their error not to matter.
    pub fn is_resolved(&self) -> bool {
        self.resolves(self.stats.mean)
    }

    /// Whether its error would not matter in a time of this length.
    pub fn resolves(&self, ns: f64) -> bool {
        const LEAST_ERRORS_IN_TIME: f64 = 3.0;
        ns >= LEAST_ERRORS_IN_TIME * self.error_ns as f64
    }

    fn doubt(&self) -> Option<String> {
        let mut doubts = Vec::new();
        if !self.is_resolved() {
            doubts.push("too short for CUDA events to time well".to_string());
        }
        if self.estimated != 0 {
            doubts.push(format!(
                "{} of {} estimated, not timed",
                grouped(self.estimated),
                grouped(self.stats.calls)
            ));
        }
        (!doubts.is_empty()).then(|| format!("{}: {}.", self.short_name, doubts.join("; ")))
    }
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
    full_name: u32,
    summary: &'run Summary,
    sum: &'run WorkSum,
}

impl<'run> Part<'run> {
    fn label(&self) -> &'run str {
        self.summary.gpu.label(self.full_name, self.sum.short_name, &self.summary.definitions)
    }
}

/// Gives `row` the parts of each name, in the order of the names.
fn by_name<'run, Row>(
    runs: &'run [Summary],
    kinds: [GpuKind; 2],
    row: impl Fn(&[Part<'run>]) -> Row,
) -> Vec<Row> {
    let mut parts = Vec::new();
    for summary @ Summary { definitions: run, gpu, .. } in runs {
        let of_kinds = gpu.work.iter().filter(|(key, _)| kinds.contains(&key.kind));
        parts.extend(of_kinds.map(|(key, sum)| Part {
            name: run.text_or(key.full_name, OTHER_KERNELS),
            full_name: key.full_name,
            summary,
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
    let mut timing = Timing::default();
    let mut callers = Tally::default();
    let mut ranges = Tally::default();
    for Part { summary, sum, .. } in parts {
        let run = &summary.definitions;
        sum.timing.merge_into(&mut timing);
        for (stack, ns) in sum.callers.iter().filter(|(stack, _)| *stack != 0) {
            callers.add(users_place(summary, stack, view), ns);
        }
        for (range, ns) in sum.ranges.iter().filter(|(range, _)| *range != 0) {
            ranges.add(run.text_or(range, OTHER_RANGES), ns);
        }
    }
    WorkRow {
        name,
        short_name: parts[0].label(),
        stats: timing.stats(),
        caller: callers.top(),
        range: ranges.top(),
        estimated: total(parts.iter().map(|part| part.sum.estimated.into())),
        error_ns: total(parts.iter().map(|part| part.sum.all_errors_ns)) / timing.calls().max(1),
    }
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
