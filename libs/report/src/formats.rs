//! Tables as aligned text, CSV or JSON, written a row at a time.

use crate::table::{Cell, Table};
use crate::text::{grouped, printable, shortened};
use serde_json::{Value, json};
use std::io::{self, Write};

/// Raised only if a key or a column changes its meaning.
const SCHEMA_VERSION: u32 = 1;
/// One very long name must not push the rest of every line off the screen.
const WIDEST_COLUMN: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Format {
    Table,
    Csv,
    Json,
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

struct AlignedColumn {
    index: usize,
    heading: &'static str,
    width: usize,
    is_text: bool,
}

fn line(columns: &[AlignedColumn], text_in: impl Fn(&AlignedColumn) -> String) -> String {
    let padded = columns.iter().map(|column| {
        let text = text_in(column);
        let width = column.width;
        if column.is_text { format!("{text:<width$}") } else { format!("{text:>width$}") }
    });
    format!(" {}", Vec::from_iter(padded).join("  ")).trim_end().into()
}

/// The columns that have a heading, each as wide as its first `limit` rows need.
fn measure(table: &Table, limit: usize) -> Vec<AlignedColumn> {
    let mut columns = Vec::new();
    for (index, column) in table.columns.iter().enumerate().filter(|(_, column)| !column.heading.is_empty()) {
        columns.push(AlignedColumn {
            index,
            heading: column.heading,
            width: column.heading.len(),
            is_text: false,
        });
    }
    for row in table.rows().take(limit) {
        for column in &mut columns {
            let cell = &row[column.index];
            column.width = column.width.max(shown(cell).chars().count()).min(WIDEST_COLUMN);
            column.is_text |= matches!(cell, Cell::Text(_) | Cell::List(_));
        }
    }
    columns.sort_by_key(|column| table.text_last && column.is_text);
    columns
}

fn heading_lines(columns: &[AlignedColumn]) -> [String; 2] {
    [line(columns, |column| column.heading.into()), line(columns, |column| "-".repeat(column.width))]
}

pub fn write_aligned(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    if table.row_count == 0 {
        writeln!(out, " (no rows)")?;
    } else {
        let columns = measure(table, usize::MAX);
        heading_lines(&columns).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        for row in table.rows() {
            writeln!(out, "{}", line(&columns, |column| shown(&row[column.index])))?;
        }
    }
    table.footnotes.iter().try_for_each(|footnote| writeln!(out, " {}", printable(&footnote.text)))
}

/// The column that the reader would miss least.
fn column_to_drop(columns: &[AlignedColumn], table: &Table) -> Option<usize> {
    const FIRST_TO_GO: [&str; 9] =
        ["stddev", "min_", "p99", "med_", "style", "errors", "module", "max_", "avg_"];
    let key = |column: &AlignedColumn| table.columns[column.index].key;
    let unimportant =
        FIRST_TO_GO.iter().find_map(|start| columns.iter().position(|column| key(column).starts_with(start)));
    unimportant.or_else(|| columns.iter().rposition(|column| !key(column).ends_with("name")))
}

/// The width of a line, if text is shortened to `longest_text`.
fn line_width(columns: &[AlignedColumn], longest_text: usize) -> usize {
    let width =
        |column: &AlignedColumn| if column.is_text { column.width.min(longest_text) } else { column.width };
    columns.iter().map(|column| width(column) + 2).sum::<usize>().saturating_sub(1)
}

/// The headings and the first `limit` rows, with the columns that fit in `width`.
pub fn fitted(table: &Table, limit: usize, width: usize) -> ([String; 2], Vec<String>) {
    /// Names are shortened this far before a column is dropped, and then further if need be.
    const USUAL_TEXT: usize = 28;
    const SHORTEST_TEXT: usize = 8;
    let mut columns = measure(table, limit);
    while line_width(&columns, USUAL_TEXT) > width && columns.len() > 3 {
        let Some(index) = column_to_drop(&columns, table) else { break };
        columns.remove(index);
    }
    let longest_text = (SHORTEST_TEXT..=WIDEST_COLUMN)
        .rfind(|longest| line_width(&columns, *longest) <= width)
        .unwrap_or(SHORTEST_TEXT);
    for column in columns.iter_mut().filter(|column| column.is_text) {
        column.width = column.width.min(longest_text);
    }
    let row_line =
        |row: Vec<Cell>| line(&columns, |column| shortened(&shown(&row[column.index]), column.width));
    (heading_lines(&columns), table.rows().take(limit).map(row_line).collect())
}

fn json_value(cell: Cell) -> Value {
    match cell {
        Cell::Count(number) | Cell::Id(number) => json!(number),
        Cell::Real(real) => json!(real),
        Cell::Text(text) => text.into(),
        Cell::List(items) => items.into(),
        Cell::Missing => Value::Null,
    }
}

/// One object, with a list of rows under each table's name.
pub fn write_json<'run>(
    tables: impl IntoIterator<Item = (&'static str, Table<'run>)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    write!(out, "{{\n  \"schema_version\": {SCHEMA_VERSION}")?;
    for (name, table) in tables {
        write!(out, ",\n  \"{name}\": [")?;
        for (index, row) in table.rows().enumerate() {
            let keys = table.columns.iter().map(|column| column.key);
            let object = Value::from_iter(keys.zip(row.into_iter().map(json_value)));
            let separator = if index == 0 { "" } else { "," };
            write!(out, "{separator}\n    {}", format!("{object:#}").replace('\n', "\n    "))?;
        }
        write!(out, "{}]", if table.row_count == 0 { "" } else { "\n  " })?;
    }
    writeln!(out, "\n}}")
}

/// A spreadsheet would run text that starts like a formula.
pub fn inert(text: String) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

pub fn write_csv(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    // The csv crate's own conversion hides the kind, by which callers tell a closed pipe.
    let plain = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let field = |cell: &Cell| match cell {
        Cell::Count(number) | Cell::Id(number) => number.to_string(),
        Cell::Real(real) => format!("{real:.1}"),
        Cell::Text(_) | Cell::List(_) => inert(shown(cell)),
        Cell::Missing => String::new(),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(table.columns.iter().map(|column| column.key)).map_err(plain)?;
    for row in table.rows() {
        writer.write_record(row.iter().map(field)).map_err(plain)?;
    }
    writer.flush()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Columns;

    fn table_of(names: &[&'static str]) -> Table<'static> {
        Table::new(Columns::<&str>::new().with("name", "", |name| *name), names.to_vec())
    }

    #[test]
    fn csv_text_is_no_formula() {
        let mut out = Vec::new();
        write_csv(&table_of(&["=cmd()", "a,\"b\"\n"]), &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "name\n'=cmd()\n\"a,\"\"b\"\"\\n\"\n");
    }

    #[test]
    fn json_is_laid_out_as_if_it_were_written_whole() {
        let mut out = Vec::new();
        write_json([("some", table_of(&["a\nb", "c"])), ("none", table_of(&[]))], &mut out).unwrap();
        let whole = json!({"schema_version": 1, "some": [{"name": "a\nb"}, {"name": "c"}], "none": []});
        assert_eq!(String::from_utf8(out).unwrap(), format!("{whole:#}\n"));
    }
}
