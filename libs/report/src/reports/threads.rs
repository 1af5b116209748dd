//! `thread_sum`, and `unfinished`: where each thread stood in a call that never returned.

use crate::table::{Cell, Table};
use crate::text::{command_line, file_name};
use crate::{Definitions, Report, profile};
use jtrace_trace::Wait;
use std::cmp::Reverse;

pub const THREAD_SUM: Report = Report::new("thread_sum", "Threads", |runs, _| {
    let columns = [
        ("pid", "PID"),
        ("tid", "TID"),
        ("name", "Name"),
        ("command", "Command"),
        ("total_ns", "Total (ns)"),
        ("cpu_ns", "CPU (ns)"),
        ("wait_ns", "Wait (ns)"),
        ("idle_ns", "Idle (ns)"),
        ("lock_ns", ""),
        ("io_ns", ""),
        ("sleep_ns", ""),
    ];
    let mut threads: Vec<_> = runs
        .iter()
        .flat_map(|run| profile::threads(run).into_iter().map(move |times| (run, times)))
        .collect();
    threads.sort_by_key(|(_, times)| Reverse(times.cpu + times.sampled.wait()));
    let rows = threads.into_iter().map(|(run, times)| {
        let (run, sampled) = (&run.definitions, times.sampled);
        let command =
            run.process_of(times.thread).map_or(String::new(), |process| command_line(&process.command));
        let waits = [
            sampled.wait(),
            sampled.idle(),
            sampled.of(Wait::Lock),
            sampled.of(Wait::Io),
            sampled.of(Wait::Sleep),
        ];
        let known = waits.map(|ns| Cell::from((run.run.sampler != "off").then_some(ns)));
        identity(run, times.thread)
            .into_iter()
            .chain([command.into(), times.lifetime.into(), times.cpu.into()])
            .chain(known)
            .collect()
    });
    Table::new(&columns, rows).with_text_last()
});

pub const UNFINISHED: Report = Report::new("unfinished", "Calls That Never Returned", |runs, view| {
    let columns = [
        ("pid", "PID"),
        ("tid", "TID"),
        ("thread", "Thread"),
        ("name", "Call"),
        ("open_ns", "Open (ns)"),
        ("stack", "Stack"),
    ];
    let mut calls: Vec<_> =
        runs.iter().flat_map(|run| run.unfinished.iter().map(|call| (&run.definitions, call))).collect();
    calls.sort_by_key(|(_, call)| (call.wait() == Wait::Idle, Reverse(call.wait_ns)));
    let rows = calls.into_iter().map(|(run, call)| {
        let stack = run.path(call.stack, 0, view).places.iter().rev().map(|place| place.describe()).collect();
        let cells = [run.function_name(call.function).into(), call.wait_ns.into(), Cell::List(stack)];
        identity(run, call.thread).into_iter().chain(cells).collect()
    });
    Table::new(&columns, rows)
});

/// A thread that was killed before its name was read has its program's.
pub fn name(run: &Definitions, thread: u32) -> &str {
    let program = || run.process_of(thread)?.command.first().map(|path| file_name(path));
    Some(run.thread_name(thread)).filter(|name| !name.is_empty()).or_else(program).unwrap_or_default()
}

fn identity(run: &Definitions, thread: u32) -> [Cell; 3] {
    let (pid, tid) = (
        run.process_of(thread).map(|process| process.pid),
        run.threads.get(&thread).map(|thread| thread.tid),
    );
    let [pid, tid] = [pid, tid].map(|id| id.map_or(Cell::Missing, |id| Cell::Id(id.into())));
    [pid, tid, name(run, thread).into()]
}
