//! `thread_sum`: how each thread spent its life.

use crate::account::{self, Life};
use crate::definitions::Definitions;
use crate::report::Report;
use crate::summary::Summary;
use crate::table::{Cell, Columns, Table};
use crate::text::command_line;
use crate::view::View;
use jtrace_trace::Wait;
use std::cmp::Reverse;

pub const THREAD_SUM: Report = Report::new("thread_sum", "Threads", |runs, _| {
    let sampled = |row: &ThreadRow| row.has_sampler.then_some(row.life.sampled);
    let columns = Columns::<ThreadRow>::new()
        .with("pid", "PID", |row| row.thread.pid.map(Cell::id))
        .with("tid", "TID", |row| row.thread.tid.map(Cell::id))
        .with("name", "Name", |row| row.thread.name)
        .with("command", "Command", |row| command_line(row.command))
        .with("total_ns", "Total (ns)", |row| row.life.total_ns)
        .with("cpu_ns", "CPU (ns)", |row| row.life.cpu_ns)
        .with("wait_ns", "Wait (ns)", move |row| sampled(row).map(|times| times.wait()))
        .with("idle_ns", "Idle (ns)", move |row| sampled(row).map(|times| times.idle()))
        .with("lock_ns", "", move |row| sampled(row).map(|times| times.of(Wait::Lock)))
        .with("io_ns", "", move |row| sampled(row).map(|times| times.of(Wait::Io)))
        .with("sleep_ns", "", move |row| sampled(row).map(|times| times.of(Wait::Sleep)))
        .with("start_function", "Started In", |row| row.start_function)
        .with("queued_ns", "Queued (ns)", |row| row.life.account.map(|account| account.queued_ns))
        .with("faults", "Faults", |row| row.life.account.map(|account| account.faults))
        .with("stopped_ns", "", |row| row.life.account.map(|account| account.stopped_ns))
        .with("tracing_ns", "", |row| row.life.account.map(|account| account.tracing_wait_ns))
        .with("unrecorded_ns", "", |row| row.life.account.map(|account| account.unrecorded_ns))
        .with("unexplained_ns", "", |row| row.life.unexplained_wait_ns())
        .with("sampled_cpu_ns", "", |row| row.life.sampled.cpu)
        .with("spin_ns", "Spin (ns)", move |row| sampled(row).map(|times| times.spin));
    Table::new(columns, rows(runs)).with_text_last()
});

#[derive(Clone, Copy)]
pub struct Identity<'run> {
    pub id: u32,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub name: &'run str,
}

impl<'run> Identity<'run> {
    pub(super) fn of(thread: u32, run: &'run Definitions) -> Self {
        Self {
            id: thread,
            pid: run.process_of(thread).map(|process| process.pid),
            tid: run.threads.get(&thread).map(|thread| thread.tid),
            name: run.thread_name(thread),
        }
    }

    pub fn describe(&self) -> String {
        self.tid.map_or(self.name.into(), |tid| format!("{} ({tid})", self.name))
    }
}

pub struct ThreadRow<'run> {
    pub thread: Identity<'run>,
    pub command: &'run [String],
    pub start_ns: u64,
    pub start_function: Option<&'run str>,
    pub life: Life,
    /// Without one, its waits are not known.
    pub has_sampler: bool,
}

/// The busiest first.
pub fn rows(runs: &[Summary]) -> Vec<ThreadRow<'_>> {
    let mut rows = Vec::new();
    for summary in runs {
        let run = &summary.definitions;
        rows.extend(account::lives(summary).map(|(id, life)| ThreadRow {
            thread: Identity::of(id, run),
            command: run.process_of(id).map_or(&[], |process| &process.command),
            start_ns: run.threads[&id].start,
            start_function: start_function(id, run),
            life,
            has_sampler: run.run.sampler != "off",
        }));
    }
    rows.sort_by_key(|row| Reverse(row.life.busy_ns()));
    rows
}

fn start_function(thread: u32, run: &Definitions) -> Option<&str> {
    let end = run.thread_ends.get(&thread)?;
    if end.account.is_none() || end.start_function == 0 {
        return None;
    }
    // Any further places are functions that were inlined at its first instruction.
    Some(run.path(end.start_function, 0, &View::ALL_FRAMES).places[0].name.function)
}
