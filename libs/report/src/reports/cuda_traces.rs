//! The reports with a row for each piece of GPU work, or for each CUDA call.

use crate::report::Report;
use crate::summary::Summary;
use crate::table::{Cell, Columns, Table};
use crate::view::View;
use jtrace_trace::{Call, GpuWork};

pub const GPU_TRACE: Report = Report {
    usual: false,
    ..Report::new("cuda_gpu_trace", "CUDA GPU Trace", |runs, view| {
        let columns = Columns::<GpuTraceRow>::new()
            .with("start_ns", "Start (ns)", |row| row.work.start)
            .with("duration_ns", "Duration (ns)", |row| row.work.duration)
            .with("correlation", "CorrId", |row| Cell::id(row.work.correlation))
            .with("device", "Device", |row| Cell::id(row.work.device))
            .with("context", "Ctx", |row| Cell::id(row.work.context))
            .with("stream", "Strm", |row| Cell::id(row.work.stream))
            .with("registers", "Reg/Trd", |row| Cell::id(row.work.registers))
            .with("static_shared_bytes", "StcSMem", |row| Cell::id(row.work.static_shared_bytes))
            .with("dynamic_shared_bytes", "DymSMem", |row| Cell::id(row.work.dynamic_shared_bytes))
            .with("bytes", "Bytes", |row| row.work.bytes)
            .with("grid", "Grid", |row| spaced(&row.work.grid))
            .with("block", "Block", |row| spaced(&row.work.block))
            .with("caller", "Caller", |row| row.caller)
            .with("range", "Range", |row| row.range)
            .with("name", "Name", |row| row.name);
        Table::new(columns, gpu_rows(runs, view))
    })
};

pub const API_TRACE: Report = Report {
    usual: false,
    ..Report::new("cuda_api_trace", "CUDA API Trace", |runs, _| {
        let columns = Columns::<ApiTraceRow>::new()
            .with("start_ns", "Start (ns)", |row| row.call.start)
            .with("duration_ns", "Duration (ns)", |row| row.call.duration)
            .with("correlation", "CorrId", |row| Cell::id(row.call.subject))
            .with("result", "Result", |row| Cell::id(row.call.errno))
            .with("tid", "TID", |row| Cell::id(row.tid))
            .with("name", "Name", |row| row.name);
        Table::new(columns, api_rows(runs))
    })
};

pub(crate) fn spaced(sizes: &[u32]) -> String {
    Vec::from_iter(sizes.iter().map(u32::to_string)).join(" ")
}

pub struct GpuTraceRow<'run> {
    pub work: &'run GpuWork,
    pub name: &'run str,
    pub caller: Option<&'run str>,
    /// The innermost.
    pub range: Option<&'run str>,
}

/// Each run's in the order of time.
pub fn gpu_rows<'run>(runs: &'run [Summary], view: &View) -> Vec<GpuTraceRow<'run>> {
    let mut rows = Vec::new();
    for Summary { definitions: run, gpu, .. } in runs {
        let first = rows.len();
        rows.extend(gpu.trace.iter().flatten().map(|work| GpuTraceRow {
            work,
            name: run.text(work.fullest_name()),
            caller: (work.caller != 0).then(|| run.path(work.caller, 0, view).leaf().name.function),
            range: work.ranges.last().map(|range| run.text(range.name)),
        }));
        rows[first..].sort_by_key(|row| row.work.start);
    }
    rows
}

pub struct ApiTraceRow<'run> {
    pub call: &'run Call,
    pub name: &'run str,
    pub tid: u32,
}

/// Each run's in the order of time.
pub fn api_rows(runs: &[Summary]) -> Vec<ApiTraceRow<'_>> {
    let mut rows = Vec::new();
    for Summary { definitions: run, gpu, .. } in runs {
        let first = rows.len();
        rows.extend(gpu.api_trace.iter().flatten().map(|(thread, call)| ApiTraceRow {
            call,
            name: run.function_name(call.function),
            tid: run.threads.get(thread).map_or(0, |thread| thread.tid),
        }));
        rows[first..].sort_by_key(|row| row.call.start);
    }
    rows
}
