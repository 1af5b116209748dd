//! The parts of the first screen that condense a report instead of cutting it.

use super::section::{Row, Section};
use crate::missing_names;
use crate::python::Origin;
use crate::reports::unfinished::{self, THREAD_STACKS};
use crate::reports::wall::{WALL_SUM, WallRow};
use crate::stacks::Place;
use crate::summary::Summary;
use crate::text::{duration, percent, printable, shortened, wrapped};
use crate::view::View;
use jtrace_trace::{GENERATED_CODE, OR};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::slice::from_ref;

const FUNCTION_ROWS: usize = 10;
const STAND_ROWS: usize = 8;
/// A call that was open for less than this is no hang.
const LEAST_OPEN_NS: u64 = 20_000_000;

pub fn label(text: &str, width: usize) -> String {
    format!("{:<width$}", shortened(&printable(text), width))
}

/// `busy_ns` is that of all functions together, without spinning.
pub fn functions(runs: &[Summary], mut rows: Vec<WallRow>, busy_ns: u64, width: usize) -> Option<Section> {
    const CELL: usize = 9;
    let own_ns = |row: &WallRow| row.own.busy() - row.own.spin;
    rows.retain(|row| percent(own_ns(row), busy_ns) >= 1.0 && own_ns(row) >= 1_000_000);
    rows.sort_by_key(|row| Reverse(own_ns(row)));
    let row_count = rows.len();
    rows.truncate(FUNCTION_ROWS);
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

/// Threads that stood in the same call, from the same stack.
#[derive(Default)]
struct Stand<'run> {
    count: usize,
    longest_ns: u64,
    thread_name: &'run str,
}

/// For a run that goes on, or a hang that a signal ended.
pub fn where_threads_stood(runs: &[Summary], view: &View, width: usize) -> Option<Section> {
    let has_exited = |run: &Summary| run.definitions.end.as_ref().is_some_and(|end| end.exit_code.is_some());
    let calls =
        runs.iter().filter(|run| !has_exited(run)).flat_map(|run| unfinished::rows(from_ref(run), view));
    let mut stands = BTreeMap::<_, Stand>::new();
    for call in calls.filter(|call| call.open_ns >= LEAST_OPEN_NS) {
        // Of a library's frames, the one that the user's code called says enough.
        let users = call.stack.iter().position(|place| place.origin == Origin::UserPython);
        let library_frames = users.unwrap_or(0).saturating_sub(1);
        let stack = Vec::from_iter(call.stack.iter().skip(library_frames).take(3).map(Place::describe));
        let stand = stands
            .entry((call.lock.is_none(), call.is_idle, call.describe_call(), call.is_uncertain, stack))
            .or_default();
        stand.count += 1;
        stand.longest_ns = stand.longest_ns.max(call.open_ns);
        stand.thread_name = call.thread.name;
    }
    let rows = stands.iter().take(STAND_ROWS).map(|((.., call, is_uncertain, stack), stand)| {
        let who = if stand.count > 1 { format!("{} threads", stand.count) } else { stand.thread_name.into() };
        let doubt = if *is_uncertain { " (callers cut or guessed)" } else { "" };
        let text =
            format!("{who}: {} in {call}, from {}{doubt}", duration(stand.longest_ns), stack.join(" < "));
        Row { lines: wrapped(&text, width, " ", "   ").into_iter().take(3).collect(), footnotes: Vec::new() }
    });
    let is_over = runs.iter().all(|run| !run.is_running && !run.is_left_running());
    let head = vec![if is_over { "Where threads stood at the end" } else { "Where threads stand" }.into()];
    let section = Section {
        brief_footnote: "",
        head,
        rows: rows.collect(),
        row_count: stands.len(),
        report: THREAD_STACKS.name,
        foot: Vec::new(),
        weight: 12,
    };
    (!stands.is_empty()).then_some(section)
}
