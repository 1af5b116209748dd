//! The summaries of CUDA calls, kernels and copies.

use super::calls::{self, Row, timing_table};
use crate::profile::Tally;
use crate::stacks::Place;
use crate::table::{Cell, Table};
use crate::timing::Timing;
use crate::{Report, Summary, View};
use jtrace_trace::{Domain, GpuKind};
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const KERNELS: [GpuKind; 2] = [GpuKind::Kernel, GpuKind::Graph];
pub const MEMORY: [GpuKind; 2] = [GpuKind::Copy, GpuKind::Memset];

pub const API_SUM: Report = Report::new("cuda_api_sum", "CUDA API Summary", |runs, _| {
    timing_table(&api_calls(runs), &[("errors", "")], |row| vec![row.timing.errors.into()])
});

pub const KERNEL_SUM: Report = Report::new("cuda_gpu_kern_sum", "CUDA GPU Kernel Summary", |runs, view| {
    time_table(runs, view, KERNELS).with_heading("calls", "Instances")
});

pub const MEMORY_TIME_SUM: Report =
    Report::new("cuda_gpu_mem_time_sum", "CUDA GPU MemOps Summary by Time", |runs, view| {
        time_table(runs, view, MEMORY).with_heading("calls", "Count").with_heading("name", "Operation")
    });

pub const MEMORY_SIZE_SUM: Report =
    Report::new("cuda_gpu_mem_size_sum", "CUDA GPU MemOps Summary by Size", |runs, view| {
        let columns = [
            ("total_bytes", "Total (B)"),
            ("calls", "Count"),
            ("avg_bytes", "Avg (B)"),
            ("med_bytes", "Med (B)"),
            ("min_bytes", "Min (B)"),
            ("max_bytes", "Max (B)"),
            ("stddev_bytes", "StdDev (B)"),
            ("name", "Operation"),
        ];
        let mut rows = Vec::from_iter(work(runs, view, MEMORY));
        rows.sort_by_key(|(_, work)| Reverse(work.sizes.total_ns()));
        let cells = |(name, Work { sizes, .. }): (&str, Work)| {
            let spread = [
                sizes.mean().into(),
                sizes.median().into(),
                sizes.min().into(),
                sizes.max().into(),
                sizes.deviation().into(),
            ];
            [sizes.total_ns(), sizes.calls()]
                .map(Cell::from)
                .into_iter()
                .chain(spread)
                .chain([name.into()])
                .collect()
        };
        Table::new(&columns, rows.into_iter().map(cells))
    });

pub fn api_calls(runs: &[Summary]) -> Vec<Row<'_>> {
    let mut rows: Vec<_> = [Domain::CudaRuntime, Domain::CudaDriver]
        .into_iter()
        .flat_map(|domain| calls::by_name(runs, domain))
        .collect();
    rows.sort_by_key(|row| Reverse(row.timing.total_ns()));
    rows
}

#[derive(Default)]
pub struct Work<'run> {
    pub timing: Timing,
    sizes: Timing,
    pub short_name: &'run str,
    pub callers: Tally<Place<'run>>,
    ranges: Tally<&'run str>,
}

/// By full name.
pub fn work<'run>(
    runs: &'run [Summary],
    view: &View,
    kinds: [GpuKind; 2],
) -> BTreeMap<&'run str, Work<'run>> {
    let mut merged = BTreeMap::<_, Work>::new();
    for Summary { definitions: run, gpu, .. } in runs {
        for ((_, name), sum) in gpu.work.iter().filter(|((kind, _), _)| kinds.contains(kind)) {
            let (all, short_name) = (merged.entry(run.text(*name)).or_default(), run.text(sum.short_name));
            all.timing.merge(&sum.timing);
            all.sizes.merge(&sum.sizes);
            all.short_name = short_name;
            for (stack, ns) in sum.callers.ranked().into_iter().filter(|(stack, _)| *stack != 0) {
                // Without debug information, nothing else tells the host function that nvcc names after the kernel.
                let is_glue = |place: &&Place| place.name.function == short_name;
                run.path(stack, 0, view)
                    .places
                    .iter()
                    .rfind(|place| !is_glue(place))
                    .inspect(|place| all.callers.add(**place, ns));
            }
            sum.ranges
                .ranked()
                .into_iter()
                .filter(|(range, _)| *range != 0)
                .for_each(|(range, ns)| all.ranges.add(run.text(range), ns));
        }
    }
    merged
}

pub fn timing_rows<'run>(work: &BTreeMap<&'run str, Work>) -> Vec<Row<'run>> {
    let mut rows: Vec<_> =
        work.iter().map(|(name, work)| Row { name, module: "", timing: work.timing.clone() }).collect();
    rows.sort_by_key(|row| Reverse(row.timing.total_ns()));
    rows
}

fn time_table(runs: &[Summary], view: &View, kinds: [GpuKind; 2]) -> Table {
    let work = work(runs, view, kinds);
    timing_table(
        &timing_rows(&work),
        &[("caller", "Launched By"), ("range", "In Range"), ("short_name", "")],
        |row| {
            let work = &work[row.name];
            vec![
                work.callers.top().map(|place| place.name.function).into(),
                work.ranges.top().into(),
                work.short_name.into(),
            ]
        },
    )
}
