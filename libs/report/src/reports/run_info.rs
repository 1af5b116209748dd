//! `run_info`: one row for each run.

use super::critical_path::Savings;
use crate::account::AllThreads;
use crate::caps::FOLDED;
use crate::report::Report;
use crate::summary::Summary;
use crate::table::{Cell, Columns, Table};
use crate::tally::grow;
use crate::text::{command_line, percent};
use jtrace_trace::{Run, RunEnd};
use std::slice::from_ref;

pub const RUN_INFO: Report = Report::new("run_info", "Run", |runs, _| {
    let columns = Columns::<RunRow>::new()
        .with("command", "Command", |row| command_line(&row.run.command))
        .with("host", "Host", |row| row.run.host.as_str())
        .with("status", "Status", |row| row.status.clone())
        .with("duration_ns", "Duration (ns)", |row| row.duration_ns)
        .with("sampler", "Sampler", |row| row.run.sampler.as_str())
        .with("overhead_ns", "Overhead (ns)", |row| row.end.map(|end| end.overhead_ns))
        .with("stalled_ns", "Stalled (ns)", |row| row.stalled_ns)
        .with("lost", "Lost", |row| row.end.filter(|_| !row.run.is_attached).map(|end| end.lost_calls))
        .with("notes", "", |row| row.notes.clone())
        .with("lost_stacks", "", |row| row.end.map(|end| end.lost_stacks))
        .with("processor", "Processor", |row| row.run.processor.as_str())
        .with("clock_resolution_ns", "Tick (ns)", |row| row.run.clock_resolution_ns)
        .with("rank", "", |row| row.run.rank.map(Cell::id))
        .with("whole_stacks_pct", "", |row| row.whole_stacks_pct)
        .with("recorded_ns", "", |row| row.recorded_ns)
        .with("explained_pct", "Explained (%)", |row| row.explained_pct)
        .with("added_ns", "", |row| row.end.and_then(|end| end.added_ns))
        .with("no_savings_because", "", |row| row.no_savings_because)
        .with("peak_resident_bytes", "", |row| row.peak_resident_bytes);
    Table::new(columns, runs.iter().map(row).collect())
});

pub struct RunRow<'run> {
    pub run: &'run Run,
    pub end: Option<&'run RunEnd>,
    pub status: String,
    pub duration_ns: u64,
    pub recorded_ns: u64,
    /// Added up over threads, as is `stalled_ns`.
    pub cpu_ns: u64,
    pub stalled_ns: u64,
    pub notes: Vec<String>,
    pub no_savings_because: Option<&'static str>,
    pub whole_stacks_pct: Option<f64>,
    pub explained_pct: Option<f64>,
    /// Of the largest process.
    pub peak_resident_bytes: Option<u64>,
}

pub fn row(summary: &Summary) -> RunRow<'_> {
    let threads = AllThreads::of(from_ref(summary));
    RunRow {
        run: &summary.definitions.run,
        end: summary.definitions.end.as_ref(),
        status: status(summary),
        duration_ns: summary.duration_ns(),
        recorded_ns: summary.recorded_ns(),
        cpu_ns: threads.life.cpu_ns,
        stalled_ns: summary.stalled_ns,
        notes: summary.notes(),
        no_savings_because: Savings::of(from_ref(summary)).lack(),
        whole_stacks_pct: whole_stacks_percent(summary),
        explained_pct: threads.explained_percent(),
        peak_resident_bytes: crate::memory::peak_resident_bytes(summary),
    }
}

pub fn status(summary: &Summary) -> String {
    match summary.definitions.end.as_ref().map(|end| (end.exit_code, &end.signal)) {
        Some((Some(code), _)) => format!("exited {code}"),
        Some((_, Some(signal))) => format!("killed by {signal}"),
        Some(_) if summary.is_left_running() => "left running".into(),
        Some(_) => "ended".into(),
        None if summary.is_running => "still running".into(),
        None => "last seen".into(),
    }
}

/// Of the stacks that were taken and kept, the share that reach their thread's start.
fn whole_stacks_percent(summary: &Summary) -> Option<f64> {
    let mut whole = 0;
    let mut all = 0;
    for (key, sum) in summary.samples.sums.iter().filter(|(key, _)| !key.is_borrowed && key.stack != FOLDED) {
        grow(&mut all, sum.count);
        if summary.definitions.stacks.get(key.stack).is_some_and(|stack| !stack.is_cut) {
            grow(&mut whole, sum.count);
        }
    }
    (all != 0).then(|| percent(whole, all))
}
