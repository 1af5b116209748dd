//! The page's heading, findings and tables, which are the reports of `jtrace stats`.

use crate::Runs;
use jtrace_report::reports::{findings, run_info};
use jtrace_report::text::{command_line, printable};
use jtrace_report::{Cell, REPORTS, Report, last_lines, profile};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const MAX_ROWS: usize = 5000;

pub fn describe(runs: &Runs) -> Value {
    let summaries = runs.summaries;
    let first = summaries.first().map(|run| run.definitions.run.clone()).unwrap_or_default();
    let findings = findings::findings(summaries, runs.view).into_iter().map(|finding| {
        json!({
            "kind": finding.kind,
            "name": printable(finding.place.name.function),
            "ns": finding.ns,
            "lines": Vec::from_iter(finding.lines.iter().map(|line| printable(line))),
        })
    });
    let hosts = BTreeSet::from_iter(summaries.iter().map(|run| printable(&run.definitions.run.host)));
    let statuses = BTreeSet::from_iter(summaries.iter().map(|run| printable(&run_info::status(run))));
    // The page has its own forms of these two.
    let reports =
        REPORTS.iter().filter(|report| report.usual && !["findings", "wall_sum"].contains(&report.name));
    json!({
        "command": printable(&command_line(&first.command)),
        "hosts": hosts,
        "processor": printable(&first.processor),
        "startedMs": first.started_unix_ns / 1_000_000,
        "statuses": statuses,
        "runs": summaries.len(),
        "durationNs": summaries.iter().map(|run| run.duration_ns()).max(),
        "cpuNs": profile::cpu_ns(summaries),
        "verdict": Vec::from_iter(last_lines(summaries).lines()),
        "version": env!("CARGO_PKG_VERSION"),
        "findings": Vec::from_iter(findings),
        "tables": Vec::from_iter(reports.filter_map(|report| table(report, runs))),
    })
}

fn table(report: &Report, runs: &Runs) -> Option<Value> {
    let table = Some((report.table)(runs.summaries, runs.view)).filter(|table| !table.rows.is_empty())?;
    let cell = |cell: &Cell| match cell {
        Cell::Count(number) | Cell::Id(number) => json!(number),
        Cell::Real(real) => json!(real),
        Cell::Text(text) => json!(printable(text)),
        Cell::List(items) => json!(printable(&items.join("; "))),
        Cell::Missing => Value::Null,
    };
    let shown = Vec::from_iter((0..table.columns.len()).filter(|index| !table.columns[*index].1.is_empty()));
    let columns =
        shown.iter().map(|index| json!({"key": table.columns[*index].0, "title": table.columns[*index].1}));
    let rows = table
        .rows
        .iter()
        .take(MAX_ROWS)
        .map(|row| Value::from_iter(shown.iter().map(|index| cell(&row[*index]))));
    let cut = (table.rows.len() > MAX_ROWS).then(|| {
        format!(
            "These are the first {MAX_ROWS} rows of {}: jtrace stats --report {} has all.",
            table.rows.len(),
            report.name
        )
    });
    let notes = table.footnotes.iter().take(20).map(|(_, text)| printable(text)).chain(cut);
    Some(json!({
        "name": report.name,
        "title": report.title,
        "columns": Vec::from_iter(columns),
        "rows": Vec::from_iter(rows),
        "notes": Vec::from_iter(notes),
    }))
}
