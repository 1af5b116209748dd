//! One table of the live view, as text that is safe to show.

use jtrace_report::text::{duration, percent, printable};
use std::cmp::Reverse;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Figure(u16),
    /// With its share of the room that the figures leave.
    Text(u16),
}

pub struct Column {
    pub heading: &'static str,
    pub width: Width,
}

pub struct Cell {
    pub text: String,
    /// 0 for a text.
    amount: u64,
}

impl Cell {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self { text: printable(text.as_ref()), amount: 0 }
    }

    pub fn number(number: u64) -> Self {
        Self { text: number.to_string(), amount: number }
    }

    pub fn time(ns: u64) -> Self {
        Self { text: duration(ns), amount: ns }
    }

    /// 100% is one thread's whole time.
    pub fn share(ns: u64, whole_ns: u64) -> Self {
        let share = percent(ns, whole_ns);
        Self { text: if share < 0.5 { "-".into() } else { format!("{share:.0}%") }, amount: ns }
    }
}

pub struct Row {
    pub cells: Vec<Cell>,
    /// What Enter shows of it. Its title is that of the row itself.
    pub detail: Option<Detail>,
}

pub struct Detail {
    pub title: String,
    pub lines: Vec<String>,
}

impl Detail {
    pub fn new(title: &str, lines: impl IntoIterator<Item = String>) -> Self {
        Self { title: printable(title), lines: lines.into_iter().map(|line| printable(&line)).collect() }
    }
}

pub struct Sheet {
    /// The first one's heading is the sheet's title.
    pub columns: &'static [Column],
    /// In the usual order.
    pub rows: Vec<Row>,
    /// How many lines each row takes.
    pub row_height: u16,
}

impl Sheet {
    /// Figures go from the greatest down, and texts by the alphabet.
    pub fn rows_by(&self, column: Option<usize>) -> Vec<&Row> {
        let mut rows = Vec::from_iter(&self.rows);
        if let Some(column) = column {
            rows.sort_by_key(|row| (Reverse(row.cells[column].amount), &row.cells[column].text));
        }
        rows
    }
}
