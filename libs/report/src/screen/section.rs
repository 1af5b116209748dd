//! A table of the first screen, which gives up rows so that the whole fits.

use crate::formats::fitted;
use crate::report::Report;
use crate::summary::Summary;
use crate::text::{printable, shortened, wrapped};
use crate::view::View;

const LEAST_ROWS: usize = 2;
const MOST_FOOTNOTE_LINES: usize = 3;

pub struct Section {
    pub head: Vec<String>,
    pub rows: Vec<Row>,
    /// How many rows there are in all, and the report that has them.
    pub row_count: usize,
    pub report: &'static str,
    pub foot: Vec<String>,
    pub brief_footnote: &'static str,
    /// Sections keep rows in proportion to this. The lightest goes first if that is not enough.
    pub weight: usize,
}

#[derive(Default)]
pub struct Row {
    pub lines: Vec<String>,
    /// They go under the table.
    pub footnotes: Vec<String>,
}

impl From<String> for Row {
    fn from(line: String) -> Self {
        Self { lines: vec![line], footnotes: Vec::new() }
    }
}

impl Section {
    pub fn of_report(
        report: &'static Report,
        runs: &[Summary],
        view: &View,
        limit: usize,
        width: usize,
    ) -> Option<Self> {
        let table = (report.table)(runs, view);
        if table.row_count == 0 {
            return None;
        }
        let (headings, lines) = fitted(&table, limit, width);
        let mut rows = Vec::from_iter(lines.into_iter().map(Row::from));
        for footnote in &table.footnotes {
            if let Some(row) = rows.get_mut(footnote.row) {
                row.footnotes.extend(wrapped(&footnote.text, width, " ", " "));
            }
        }
        let head = [report.heading()].into_iter().chain(headings).collect();
        Some(Self {
            head,
            rows,
            row_count: table.row_count,
            report: report.name,
            foot: Vec::new(),
            brief_footnote: table.brief_footnote,
            weight: 1,
        })
    }

    pub fn lines(&self) -> Vec<String> {
        let more = self.row_count.saturating_sub(self.rows.len());
        let more = (more != 0).then(|| format!(" {more} more: --report {} shows all.", self.report));
        let rows = self.rows.iter().flat_map(|row| &row.lines);
        let mut footnotes = Vec::from_iter(self.rows.iter().flat_map(|row| row.footnotes.clone()));
        if footnotes.len() > MOST_FOOTNOTE_LINES {
            footnotes = vec![format!(" {}", self.brief_footnote)];
        }
        self.head.iter().chain(rows).chain(&footnotes).chain(&more).chain(&self.foot).cloned().collect()
    }
}

/// A name that is padded or shortened to this width.
pub fn label(text: &str, width: usize) -> String {
    format!("{:<width$}", shortened(&printable(text), width))
}

/// Each section takes a blank line too. The first one always stays.
pub fn fit(sections: &mut Vec<Section>, most_lines: usize) {
    while sections.iter().map(|section| section.lines().len() + 1).sum::<usize>() > most_lines {
        let long = sections.iter_mut().filter(|section| section.rows.len() > LEAST_ROWS);
        if let Some(longest) = long.max_by_key(|section| 100 * section.rows.len() / section.weight) {
            longest.rows.pop();
            continue;
        }
        let Some(lightest) = (1..sections.len()).min_by_key(|index| sections[*index].weight) else { return };
        sections.remove(lightest);
    }
}
