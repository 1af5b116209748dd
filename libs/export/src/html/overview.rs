//! The page's heading, findings and tables, which are the reports of `jtrace stats`.

use crate::runs::Runs;
use jtrace_report::reports::{findings, run_info};
use jtrace_report::tally::total;
use jtrace_report::text::{command_line, printable, rough_duration};
use jtrace_report::{Cell, REPORTS, Report, last_lines};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const MAX_ROWS: usize = 5000;
const MAX_FOOTNOTES: usize = 20;

/// `note` is the page's own, and goes before those of the runs.
pub fn describe(runs: &Runs, note: Option<&str>) -> Value {
    let summaries = runs.summaries;
    let infos = Vec::from_iter(summaries.iter().map(run_info::row));
    let first = infos.first().map(|info| info.run.clone()).unwrap_or_default();
    let findings = findings::rows(summaries, runs.view).into_iter().map(|finding| {
        let advice = match finding.saves_ns() {
            Some(ns) => format!("{} That saves up to {}.", finding.advice, rough_duration(ns)),
            None => finding.advice.clone(),
        };
        json!({
            "kind": finding.kind,
            "name": printable(finding.place.name.function),
            "ns": finding.ns,
            "lines": Vec::from_iter(finding.lines.iter().chain([&advice]).map(|line| printable(line))),
        })
    });
    let mut verdict = Vec::from_iter(note.map(|note| format!("Note: {note}.")));
    verdict.extend(last_lines(summaries).lines().map(String::from));
    // The page has its own forms of these two.
    let has_own_form = |report: &Report| ["findings", "wall_sum"].contains(&report.name);
    let is_asked_for = |report: &Report| report.name == "source" && !runs.view.source_folders.is_empty();
    let reports =
        REPORTS.iter().filter(|report| (report.usual && !has_own_form(report)) || is_asked_for(report));
    json!({
        "command": printable(&command_line(&first.command)),
        "hosts": BTreeSet::from_iter(infos.iter().map(|info| printable(&info.run.host))),
        "processor": printable(&first.processor),
        "startedMs": first.started_unix_ns / 1_000_000,
        "statuses": BTreeSet::from_iter(infos.iter().map(|info| printable(&info.status))),
        "runs": summaries.len(),
        "durationNs": infos.iter().map(|info| info.duration_ns).max(),
        "cpuNs": total(infos.iter().map(|info| info.cpu_ns)),
        "verdict": verdict,
        "version": env!("CARGO_PKG_VERSION"),
        "findings": Vec::from_iter(findings),
        "tables": Vec::from_iter(reports.filter_map(|report| table(report, runs))),
    })
}

fn value(cell: &Cell) -> Value {
    match cell {
        Cell::Count(number) | Cell::Id(number) => json!(number),
        Cell::Real(real) => json!(real),
        Cell::Text(text) => json!(printable(text)),
        Cell::List(items) => json!(printable(&items.join("; "))),
        Cell::Missing => Value::Null,
    }
}

fn table(report: &Report, runs: &Runs) -> Option<Value> {
    let table = (report.table)(runs.summaries, runs.view);
    if table.row_count == 0 {
        return None;
    }
    let shown =
        Vec::from_iter(table.columns.iter().enumerate().filter(|(_, column)| !column.heading.is_empty()));
    let columns = shown.iter().map(|(_, column)| json!({"key": column.key, "title": column.heading}));
    let shown_values = |row: Vec<Cell>| Value::from_iter(shown.iter().map(|(index, _)| value(&row[*index])));
    let mut notes =
        Vec::from_iter(table.footnotes.iter().take(MAX_FOOTNOTES).map(|note| printable(&note.text)));
    if table.row_count > MAX_ROWS {
        notes.push(format!(
            "These are the first {MAX_ROWS} rows of {}: jtrace stats --report {} has all.",
            table.row_count, report.name
        ));
    }
    Some(json!({
        "name": report.name,
        "title": report.title,
        "columns": Vec::from_iter(columns),
        "rows": Vec::from_iter(table.rows().take(MAX_ROWS).map(shown_values)),
        "notes": notes,
    }))
}
