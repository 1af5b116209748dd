//! The reports of `jtrace stats`, as the page's tables.

use crate::runs::Runs;
use jtrace_report::text::printable;
use jtrace_report::{Cell, Column, REPORTS, Report};
use serde_json::{Value, json};

const MAX_ROWS: usize = 5000;
const MAX_FOOTNOTES: usize = 20;
/// The page has its own forms of these.
const SHOWN_ELSEWHERE: [&str; 2] = ["findings", "wall_sum"];

pub fn describe(runs: &Runs) -> Value {
    let reports = REPORTS.iter().filter(|report| report.usual && !SHOWN_ELSEWHERE.contains(&report.name));
    reports.filter_map(|report| table(report, runs)).collect()
}

fn title(report: &Report) -> &'static str {
    match report.name {
        "func_sum" => "Chosen Functions",
        _ => report.title.trim_end_matches(" Summary"),
    }
}

/// A cell on the page has its own unit, and without that some headings would be alike. A column with no heading is
/// hidden, and only tells where a row leads.
fn heading(column: &Column) -> &'static str {
    match column.key {
        "slow_calls" => "Slow Calls",
        "slow_ns" => "A Slow Call",
        "waiter_thread" => "Waiter's Thread",
        "waker_thread" => "Waker's Thread",
        _ => column.heading.trim_end_matches(" (ns)"),
    }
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
    let columns = table.columns.iter().map(|column| json!({"key": column.key, "title": heading(column)}));
    let values = |row: Vec<Cell>| Value::from_iter(row.iter().map(value));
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
        "title": title(report),
        "columns": Vec::from_iter(columns),
        "rows": Vec::from_iter(table.rows().take(MAX_ROWS).map(values)),
        "notes": notes,
    }))
}
