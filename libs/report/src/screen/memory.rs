//! The first screen's table of who holds memory.

use super::section::{Row, Section, label};
use crate::memory::Pattern;
use crate::reports::memory::{self, MEMORY_SUM, MemoryRow};
use crate::summary::Summary;
use crate::text::{size, wrapped};
use crate::view::View;

const MOST_ROWS: usize = 8;
const HEADING: &str = "Memory held by";
/// The width of all but the names.
const CELLS_WIDTH: usize = 46;

fn name(row: &MemoryRow) -> String {
    let name = match row.callers.first().filter(|_| row.caller.name.is_address()) {
        Some(named) => format!("(under {})", named.function),
        None => row.caller.name.function.into(),
    };
    memory::name_with_kind(&name, row.kind)
}

fn cells([live, peak, allocated, error, pattern]: [&str; 5]) -> String {
    format!("{live:>9}{peak:>9}{allocated:>11}{error:>7}  {pattern}").trim_end().into()
}

pub fn holders(runs: &[Summary], view: &View, width: usize) -> Option<Section> {
    let mut rows = memory::rows(runs, view);
    let row_count = rows.len();
    let footnote = memory::footnote(runs, &rows, view);
    rows.truncate(MOST_ROWS);
    let longest = rows.iter().map(|row| name(row).chars().count()).max()?;
    let name_width = longest.max(HEADING.len()).min(width - CELLS_WIDTH);
    let line = |row: &MemoryRow| {
        let bytes = [row.bytes.live.bytes, row.bytes.at_peak.bytes, row.bytes.allocated];
        let [live, peak, allocated] = bytes.map(|bytes| if bytes == 0 { "-".into() } else { size(bytes) });
        let error = row.error_percent().map_or("-".into(), |percent| format!("{percent:.0}%"));
        let pattern = row.pattern.map_or("", Pattern::name);
        Row::from(format!(
            " {}{}",
            label(&name(row), name_width),
            cells([&live, &peak, &allocated, &error, pattern])
        ))
    };
    Some(Section {
        brief_footnote: "",
        head: vec![
            label(HEADING, name_width + 1) + &cells(["at end", "at peak", "allocated", "error", "pattern"]),
        ],
        rows: rows.iter().map(line).collect(),
        row_count,
        report: MEMORY_SUM.name,
        foot: footnote.map_or(Vec::new(), |note| wrapped(&note, width, " ", " ")),
        weight: 12,
    })
}
