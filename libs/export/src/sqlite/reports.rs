//! Each report of `jtrace stats` as a table of the same name.

use super::inserter::{Inserter, int};
use crate::Runs;
use jtrace_report::{Cell, REPORTS};
use rusqlite::Connection;
use rusqlite::types::Value;

pub fn write(runs: &Runs, database: &Connection) -> anyhow::Result<()> {
    for report in REPORTS.iter().filter(|report| report.usual) {
        let table = (report.table)(runs.summaries, runs.view);
        let columns: Vec<_> = table.columns.iter().map(|column| format!("\"{}\"", column.key)).collect();
        database.execute_batch(&format!("CREATE TABLE {} ({})", report.name, columns.join(", ")))?;
        let mut inserter = Inserter::new(database, report.name);
        for row in table.rows() {
            inserter.add(row.into_iter().map(|cell| match cell {
                Cell::Count(number) | Cell::Id(number) => int(number),
                Cell::Real(real) => real.into(),
                Cell::Text(text) => text.into(),
                Cell::List(items) => serde_json::Value::from(items).to_string().into(),
                Cell::Missing => Value::Null,
            }))?;
        }
        inserter.finish()?;
    }
    Ok(())
}
