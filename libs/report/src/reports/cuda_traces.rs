//! The reports with a row for each piece of GPU work, or for each CUDA call.

use crate::table::{Cell, Table};
use crate::{Report, Summary};
use jtrace_trace::GpuWork;

pub const GPU_TRACE: Report = Report {
    usual: false,
    ..Report::new("cuda_gpu_trace", "CUDA GPU Trace", |runs, view| {
        let columns = [
            ("start_ns", "Start (ns)"),
            ("duration_ns", "Duration (ns)"),
            ("correlation", "CorrId"),
            ("device", "Device"),
            ("context", "Ctx"),
            ("stream", "Strm"),
            ("registers", "Reg/Trd"),
            ("static_shared_bytes", "StcSMem"),
            ("dynamic_shared_bytes", "DymSMem"),
            ("bytes", "Bytes"),
            ("grid", "Grid"),
            ("block", "Block"),
            ("caller", "Caller"),
            ("range", "Range"),
            ("name", "Name"),
        ];
        let rows = runs.iter().flat_map(|summary| {
            trace(summary).into_iter().map(|work| {
                let run = &summary.definitions;
                let sizes = |sizes: &[u32]| {
                    Cell::from(sizes.iter().map(u32::to_string).collect::<Vec<_>>().join(" "))
                };
                let ids = [
                    work.correlation,
                    work.device,
                    work.context,
                    work.stream,
                    work.registers,
                    work.static_shared_bytes,
                    work.dynamic_shared_bytes,
                ];
                let caller = (work.caller != 0).then(|| run.path(work.caller, 0, view).leaf().name.function);
                let texts = [
                    caller,
                    work.ranges.last().map(|range| run.text(range.name)),
                    Some(run.text(work.fullest_name())),
                ];
                let numbers = [work.start, work.duration]
                    .map(Cell::from)
                    .into_iter()
                    .chain(ids.map(|id| Cell::Id(id.into())));
                numbers
                    .chain([work.bytes.into(), sizes(&work.grid), sizes(&work.block)])
                    .chain(texts.map(Cell::from))
                    .collect()
            })
        });
        Table::new(&columns, rows)
    })
};

pub const API_TRACE: Report = Report {
    usual: false,
    ..Report::new("cuda_api_trace", "CUDA API Trace", |runs, _| {
        let columns = [
            ("start_ns", "Start (ns)"),
            ("duration_ns", "Duration (ns)"),
            ("correlation", "CorrId"),
            ("result", "Result"),
            ("tid", "TID"),
            ("name", "Name"),
        ];
        let rows = runs.iter().flat_map(|Summary { definitions: run, gpu, .. }| {
            let mut calls: Vec<_> = gpu.api_trace.iter().flatten().collect();
            calls.sort_by_key(|(_, call)| call.start);
            calls.into_iter().map(|(thread, call)| {
                let ids = [
                    call.subject,
                    call.errno.into(),
                    run.threads.get(thread).map_or(0, |thread| thread.tid.into()),
                ]
                .map(Cell::Id);
                [call.start, call.duration]
                    .map(Cell::from)
                    .into_iter()
                    .chain(ids)
                    .chain([run.function_name(call.function).into()])
                    .collect()
            })
        });
        Table::new(&columns, rows)
    })
};

/// In order of time.
pub fn trace(run: &Summary) -> Vec<&GpuWork> {
    let mut trace: Vec<_> = run.gpu.trace.iter().flatten().collect();
    trace.sort_by_key(|work| work.start);
    trace
}
