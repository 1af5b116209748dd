//! Tables as aligned text, CSV or JSON.

use crate::table::{Cell, Table};
use crate::text::{grouped, printable, shortened};
use crate::{Report, Summary, View, reports, screen};
use anyhow::ensure;
use serde_json::{Map, Value, json};
use std::io::{self, Write};

/// Raised only if a key or a column changes its meaning.
pub(crate) const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Format {
    Table,
    Csv,
    Json,
}

impl Format {
    pub fn check(self, reports: &[&Report]) -> anyhow::Result<()> {
        ensure!(
            self != Self::Csv || reports.len() <= 1,
            "a CSV holds one report; name one, or use --format json"
        );
        Ok(())
    }
}

/// With no report named, a table is the first screen, CSV is `osrt_sum`, and JSON has the usual reports.
pub fn render(
    runs: &[Summary],
    asked: &[&Report],
    view: &View,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    let table = |report: &Report| (report.table)(runs, view);
    match (format, asked) {
        (Format::Table, []) => out.write_all(screen::first_screen(runs, view).as_bytes()),
        (Format::Table, _) => {
            let tables = asked.iter().map(|report| match report.text {
                Some(text) => format!("{}\n\n{}", report.heading(), text(runs, view)),
                None => format!("{}\n\n{}", report.heading(), aligned(&table(report), usize::MAX)),
            });
            write!(out, "{}\n{}", tables.collect::<Vec<_>>().join("\n"), screen::last_lines(runs))
        }
        (Format::Csv, _) => write_csv(&table(asked.first().unwrap_or(&&reports::OSRT_SUM)), out),
        (Format::Json, _) => {
            let usual: Vec<_> = reports::REPORTS.iter().copied().filter(|report| report.usual).collect();
            let mut object = Map::from_iter([("schema_version".into(), json!(SCHEMA_VERSION))]);
            for report in if asked.is_empty() { &usual } else { asked } {
                object.insert(report.name.into(), json_rows(&table(report)));
            }
            serde_json::to_writer_pretty(&mut *out, &object)?;
            writeln!(out)
        }
    }
}

fn shown(cell: &Cell) -> String {
    match cell {
        Cell::Count(count) => grouped(*count),
        Cell::Id(id) => id.to_string(),
        Cell::Real(real) => {
            let tenths = (real.abs() * 10.0).round() as u64;
            format!("{}{}.{}", if *real < 0.0 { "-" } else { "" }, grouped(tenths / 10), tenths % 10)
        }
        Cell::Text(text) => printable(text),
        Cell::List(items) => printable(&items.join("; ")),
        Cell::Missing => "-".into(),
    }
}

/// The first `limit` rows, with their footnotes.
pub(crate) fn aligned(table: &Table, limit: usize) -> String {
    if table.rows.is_empty() {
        return " (no rows)\n".into();
    }
    let rows = &table.rows[..table.rows.len().min(limit)];
    let mut lines = vec![String::new(); rows.len() + 2];
    let is_text = |index: usize| rows.iter().any(|row| matches!(row[index], Cell::Text(_) | Cell::List(_)));
    let mut visible: Vec<_> =
        table.columns.iter().enumerate().filter(|(_, (_, heading))| !heading.is_empty()).collect();
    visible.sort_by_key(|(index, _)| table.text_last && is_text(*index));
    for (place, (index, (_, heading))) in visible.iter().enumerate() {
        // A cut table is a glance, which a template's name of a thousand characters would spoil.
        let longest = if limit == usize::MAX { limit } else { 60 };
        let cells: Vec<String> = rows.iter().map(|row| shortened(&shown(&row[*index]), longest)).collect();
        let is_text = is_text(*index);
        // One very long name must not push the rest of every line off the screen.
        let width = cells.iter().map(|cell| cell.chars().count()).fold(heading.len(), usize::max).min(60);
        let column = [heading.to_string(), "-".repeat(width)].into_iter().chain(cells);
        for (line, cell) in lines.iter_mut().zip(column) {
            *line += if place == 0 { " " } else { "  " };
            *line += &if is_text { format!("{cell:<width$}") } else { format!("{cell:>width$}") };
        }
    }
    let footnotes = table
        .footnotes
        .iter()
        .filter(|(row, _)| *row < limit)
        .map(|(_, text)| format!(" {}", printable(text)));
    lines.into_iter().chain(footnotes).map(|line| format!("{}\n", line.trim_end())).collect()
}

pub(crate) fn json_rows(table: &Table) -> Value {
    let value = |cell: &Cell| match cell {
        Cell::Count(number) | Cell::Id(number) => json!(number),
        Cell::Real(real) => json!(real),
        Cell::Text(text) => json!(text),
        Cell::List(items) => json!(items),
        Cell::Missing => Value::Null,
    };
    let object = |row: &Vec<Cell>| {
        table.columns.iter().zip(row).map(|((key, _), cell)| (*key, value(cell))).collect::<Value>()
    };
    table.rows.iter().map(object).collect()
}

/// A spreadsheet would run text that starts like a formula.
pub(crate) fn inert(text: String) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

pub(crate) fn write_csv(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(table.columns.iter().map(|(key, _)| key))?;
    for row in &table.rows {
        writer.write_record(row.iter().map(|cell| match cell {
            Cell::Count(number) | Cell::Id(number) => number.to_string(),
            Cell::Real(real) => format!("{real:.1}"),
            Cell::Text(_) | Cell::List(_) => inert(shown(cell)),
            Cell::Missing => String::new(),
        }))?;
    }
    out.write_all(&writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_text_is_no_formula() {
        let table = Table::new(&[("name", "")], ["=cmd()", "a,\"b\"\n"].map(|name| vec![name.into()]));
        let mut out = Vec::new();
        write_csv(&table, &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "name\n'=cmd()\n\"a,\"\"b\"\"\\n\"\n");
    }
}
