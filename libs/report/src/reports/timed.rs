//! The timing columns, which several reports start with.

use crate::table::{Columns, Footnote, Table};
use crate::tally::total;
use crate::text::{counted, duration, grouped, percent};
use crate::timing::Stats;
use std::cmp::Reverse;

/// A hang has no finished time to rank by, so this many are mentioned even if their rows are cut.
const HANGS_ALWAYS_SHOWN: usize = 3;

pub trait TimedRow {
    fn name(&self) -> &str;
    fn stats(&self) -> &Stats;
}

/// `more` adds the report's own columns.
pub fn table<'run, Row: TimedRow + 'run>(
    rows: Vec<Row>,
    more: impl FnOnce(Columns<'run, Row>) -> Columns<'run, Row>,
) -> Table<'run> {
    let whole = total(rows.iter().map(|row| row.stats().total));
    let columns = Columns::<Row>::new()
        .with("time_pct", "Time (%)", move |row| percent(row.stats().total, whole))
        .with("total_ns", "Total Time (ns)", |row| row.stats().total)
        .with("calls", "Num Calls", |row| row.stats().calls)
        .with("avg_ns", "Avg (ns)", |row| measured(row).map(|stats| stats.mean))
        .with("med_ns", "Med (ns)", |row| measured(row).map(|stats| stats.median))
        .with("min_ns", "Min (ns)", |row| measured(row).map(|stats| stats.min))
        .with("max_ns", "Max (ns)", |row| measured(row).map(|stats| stats.max))
        .with("stddev_ns", "StdDev (ns)", |row| measured(row).map(|stats| stats.deviation))
        .with("p99_ns", "", |row| measured(row).map(|stats| stats.p99))
        .with("timed_calls", "", |row| row.stats().timed)
        .with("unfinished", "", |row| row.stats().unfinished)
        .with("name", "Name", |row| row.name().to_string());
    let footnotes = footnotes(&rows);
    let mut table = Table::new(more(columns), rows);
    table.footnotes = footnotes;
    table.with_brief_footnote("Times leave out calls that were counted, not timed, or never returned.")
}

fn measured(row: &impl TimedRow) -> Option<&Stats> {
    Some(row.stats()).filter(|stats| stats.timed != 0)
}

fn footnotes(rows: &[impl TimedRow]) -> Vec<Footnote> {
    let mut hangs = Vec::from_iter(rows.iter().map(|row| row.stats().unfinished_ns));
    hangs.sort_unstable_by_key(|ns| Reverse(*ns));
    let is_long_hang = |ns| hangs.get(HANGS_ALWAYS_SHOWN).is_none_or(|shorter| ns > *shorter);
    let mut footnotes = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let name = row.name();
        let stats = row.stats();
        if stats.counted != 0 {
            let all = counted(stats.calls, "call");
            let text = format!("{name}: {} of {all} counted, not timed.", grouped(stats.counted));
            footnotes.push(Footnote { row: index, text });
        }
        if stats.unfinished != 0 {
            let calls = counted(stats.unfinished, "call");
            let open = duration(stats.unfinished_ns);
            let text = format!("{name}: {calls} never returned; open for {open}, not in the times above.");
            footnotes.push(Footnote { row: if is_long_hang(stats.unfinished_ns) { 0 } else { index }, text });
        }
    }
    footnotes
}
