//! The first screen's table of the functions with the most time of their own.

use super::section::{Row, Section, label};
use crate::missing_names;
use crate::reports::wall::{WALL_SUM, WallRow};
use crate::summary::Summary;
use crate::text::{duration, percent, printable, wrapped};
use jtrace_trace::{GENERATED_CODE, OR};
use std::cmp::Reverse;

const MOST_ROWS: usize = 10;

/// `busy_ns` is that of all functions together, without spinning.
pub fn functions(runs: &[Summary], mut rows: Vec<WallRow>, busy_ns: u64, width: usize) -> Option<Section> {
    const CELL: usize = 9;
    let own_ns = |row: &WallRow| row.own.busy() - row.own.spin;
    rows.retain(|row| percent(own_ns(row), busy_ns) >= 1.0 && own_ns(row) >= 1_000_000);
    rows.sort_by_key(|row| Reverse(own_ns(row)));
    let row_count = rows.len();
    rows.truncate(MOST_ROWS);
    let room = width - 2 * CELL - 3;
    let longest = rows.iter().map(|row| row.place.name.function.chars().count()).max()?;
    let name_width = longest.clamp("Your functions".len(), room * 3 / 5);
    let line = |row: &WallRow| {
        let cell = |ns| format!("{:>CELL$}", if ns <= busy_ns / 1000 { "-".into() } else { duration(ns) });
        let times = [row.own.work(), row.own.wait()].map(cell).concat();
        let caller = label(row.caller.map_or("", |caller| caller.function), room - name_width);
        Row::from(
            format!(" {}{times}  {caller}", label(row.place.name.function, name_width))
                .trim_end()
                .to_string(),
        )
    };
    let head = format!(
        "{}{:>CELL$}{:>CELL$}  mostly called from",
        label("Your functions", name_width + 1),
        "running",
        "waiting"
    );
    let foot = hint_on_names(runs, &rows).map_or(Vec::new(), |hint| wrapped(&hint, width, " ", " "));
    Some(Section {
        brief_footnote: "",
        head: vec![head],
        rows: rows.iter().map(line).collect(),
        row_count,
        report: WALL_SUM.name,
        foot,
        weight: 6,
    })
}

/// A note says what to do about stripped code.
fn hint_on_names(runs: &[Summary], rows: &[WallRow]) -> Option<String> {
    if rows.iter().any(|row| row.place.name.function.contains(OR) && !row.place.name.module.is_empty()) {
        return Some("Functions joined by 'or' share one address, so either may have run.".into());
    }
    let top = rows.iter().map(|row| row.place).find(|place| !place.is_made_up())?;
    if !top.file.is_empty() || top.name.is_address() || ["", GENERATED_CODE].contains(&top.name.module) {
        return None;
    }
    let module = runs.iter().find_map(|run| run.definitions.module(top.name.module))?;
    Some(printable(&missing_names::how_to_get_lines(module)))
}
