//! `memory_sum`: who holds memory, by function. `resident_sum`: how large each process was.

use crate::memory::{self, Bytes, Pattern, Size};
use crate::report::Report;
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::table::{Cell, Columns, Table};
use crate::tally::total;
use crate::text::{command_line, size};
use crate::view::View;
use jtrace_trace::{Estimate, MemoryKind};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

pub const MEMORY_SUM: Report = Report::new("memory_sum", "Memory by Function", |runs, view| {
    let columns = Columns::<MemoryRow>::new()
        .with("caller", "Caller", |row| row.caller.name.function)
        .with("source", "Source", |row| row.caller.source())
        .with("kind", "Kind", |row| row.kind.name())
        .with("live_bytes", "Live (B)", |row| row.bytes.live.bytes)
        .with("peak_bytes", "At Peak (B)", |row| row.bytes.at_peak.bytes)
        .with("growth_bytes_per_s", "Growth (B/s)", |row| row.growth_bytes_per_s.round())
        .with("allocated_bytes", "Allocated (B)", |row| row.bytes.allocated)
        .with("error_pct", "Error (%)", MemoryRow::error_percent)
        .with("peak_error_pct", "", |row| error_percent(&row.bytes.at_peak))
        .with("freed_at_exit_bytes", "", |row| row.bytes.freed_at_exit)
        .with("pattern", "Pattern", |row| row.pattern.map(Pattern::name))
        .with("processes", "", |row| row.processes)
        .with("module", "", |row| row.caller.name.module)
        .with("called_from", "Called From", |row| describe_callers(&row.callers));
    let rows = rows(runs, view);
    let note = footnote(runs, &rows, view);
    let table = Table::new(columns, rows).with_text_last();
    match note {
        Some(note) => table.with_footnote(0, note),
        None => table,
    }
});

pub const RESIDENT_SUM: Report = Report::new("resident_sum", "Resident Size by Process", |runs, _| {
    let columns = Columns::<Size>::new()
        .with("pid", "PID", |row| Cell::id(row.process.pid))
        .with("command", "Command", |row| command_line(&row.process.command))
        .with("peak_resident_bytes", "Peak (B)", |row| row.peak_bytes)
        .with("last_resident_bytes", "Last Seen (B)", |row| {
            Some(row.resident.last()).filter(|bytes| *bytes != 0)
        })
        .with("growth_bytes_per_s", "Steady Growth (B/s)", |row| {
            row.growth.map(|growth| growth.bytes_per_s().round())
        })
        .with("killed_for_memory", "Killed for Memory", |row| u64::from(row.is_killed_for_memory));
    Table::new(columns, runs.iter().flat_map(memory::sizes).collect()).with_text_last()
});

/// Added up over processes. Its line, callers and pattern are those of the process in which it holds most.
pub struct MemoryRow<'run> {
    pub caller: Place<'run>,
    pub callers: Vec<Name<'run>>,
    pub kind: MemoryKind,
    pub bytes: Bytes,
    pub growth_bytes_per_s: f64,
    pub pattern: Option<Pattern>,
    pub processes: u64,
}

pub fn error_percent(estimate: &Estimate) -> Option<f64> {
    (estimate.bytes != 0).then(|| 100.0 * estimate.error_bytes() / estimate.bytes as f64)
}

impl MemoryRow<'_> {
    /// Of the live bytes, or if there are none, of those at the peak.
    pub fn error_percent(&self) -> Option<f64> {
        error_percent(&self.bytes.live).or_else(|| error_percent(&self.bytes.at_peak))
    }
}

/// `parse [device]`. The heap goes without saying.
pub fn name_with_kind(name: &str, kind: MemoryKind) -> String {
    if kind == MemoryKind::Heap { name.into() } else { format!("{name} [{}]", kind.name()) }
}

pub fn describe_callers(callers: &[Name]) -> String {
    Vec::from_iter(callers.iter().map(|name| name.function)).join(" < ")
}

/// Those that hold most come first.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<MemoryRow<'run>> {
    let mut holdings = Vec::from_iter(runs.iter().flat_map(|run| memory::holdings(run, view)));
    holdings.sort_by_key(|holding| Reverse(holding.bytes.weight()));
    let mut rows = FxHashMap::default();
    for holding in holdings {
        let row = rows.entry((holding.place.name, holding.kind)).or_insert(MemoryRow {
            caller: holding.place,
            callers: holding.callers,
            kind: holding.kind,
            bytes: Bytes::default(),
            growth_bytes_per_s: 0.0,
            pattern: holding.trend.pattern,
            processes: 0,
        });
        row.bytes.add(&holding.bytes);
        row.growth_bytes_per_s += holding.trend.bytes_per_s;
        row.processes += 1;
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| (Reverse(row.bytes.weight()), row.caller, row.kind));
    rows
}

/// For a run in which most of the largest process was in no row.
fn note_on_unseen(run: &Summary, rows: &[MemoryRow]) -> Option<String> {
    const LEAST_UNSEEN_BYTES: u64 = 32_000_000;
    let (_, anonymous) = memory::sizes(run).first()?.anonymous.highest(0);
    let seen = total(rows.iter().map(|row| row.bytes.at_peak.bytes));
    (seen < anonymous / 2 && anonymous - seen >= LEAST_UNSEEN_BYTES).then(|| {
        format!(
            "These are {} of the {} that it had. The rest was not seen to be allocated.",
            size(seen),
            size(anonymous)
        )
    })
}

/// `rows` are all that there are.
pub fn footnote(runs: &[Summary], rows: &[MemoryRow], view: &View) -> Option<String> {
    if !runs.iter().any(|run| run.definitions.run.has_allocations) {
        return Some("Record with --trace memory to get these rows.".into());
    }
    let mut notes = Vec::new();
    if rows.iter().any(|row| row.kind == MemoryKind::Mapped) {
        notes.push("Mapped bytes need not be resident.".into());
    }
    if rows.iter().any(|row| row.processes > 1) {
        notes.push("Rows add up processes, each at its own end and peak.".into());
    }
    if let [run] = runs
        && view.focus.is_none()
        && run.whole.is_none()
    {
        notes.extend(note_on_unseen(run, rows));
    }
    (!notes.is_empty()).then(|| notes.join(" "))
}
