//! The parts of the first screen that condense a report instead of cutting it.

use super::section::{Row, Section, label};
use crate::missing_names;
use crate::python::Origin;
use crate::reports::unfinished::{self, THREAD_STACKS, UnfinishedRow};
use crate::reports::wall::{WALL_SUM, WallRow};
use crate::stacks::Place;
use crate::summary::Summary;
use crate::text::{duration, percent, printable, wrapped};
use crate::view::View;
use jtrace_trace::{GENERATED_CODE, OR};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::slice::from_ref;

const FUNCTION_ROWS: usize = 10;
const STAND_ROWS: usize = 8;
/// A call that was open for less than this is no hang.
const LEAST_OPEN_NS: u64 = 20_000_000;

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

/// Where some threads stood. The order of the fields puts waits for locks first, and idle calls last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OpenCall {
    has_no_lock: bool,
    is_idle: bool,
    call: String,
    is_uncertain: bool,
    /// The innermost few frames.
    stack: Vec<String>,
}

impl OpenCall {
    fn of(row: &UnfinishedRow) -> Self {
        // Of a library's frames, the one that the user's code called says enough.
        let users = row.stack.iter().position(|place| place.origin == Origin::UserPython);
        let library_frames = users.unwrap_or(0).saturating_sub(1);
        Self {
            has_no_lock: row.lock.is_none(),
            is_idle: row.is_idle,
            call: row.describe_call(),
            is_uncertain: row.is_uncertain,
            stack: row.stack.iter().skip(library_frames).take(3).map(Place::describe).collect(),
        }
    }
}

/// The threads that stood in the same call, from the same stack.
#[derive(Default)]
struct Group<'run> {
    count: usize,
    longest_ns: u64,
    thread_name: &'run str,
}

fn describe(open: &OpenCall, group: &Group, width: usize) -> Row {
    let who = if group.count > 1 { format!("{} threads", group.count) } else { group.thread_name.into() };
    let time = duration(group.longest_ns);
    let doubt = if open.is_uncertain { " (callers cut or guessed)" } else { "" };
    let text = format!("{who}: {time} in {}, from {}{doubt}", open.call, open.stack.join(" < "));
    Row { lines: wrapped(&text, width, " ", "   ").into_iter().take(3).collect(), footnotes: Vec::new() }
}

pub fn where_threads_stood(runs: &[Summary], view: &View, width: usize) -> Option<Section> {
    let has_exited = |run: &Summary| run.definitions.end.as_ref().is_some_and(|end| end.exit_code.is_some());
    let calls =
        runs.iter().filter(|run| !has_exited(run)).flat_map(|run| unfinished::rows(from_ref(run), view));
    let mut groups = BTreeMap::<OpenCall, Group>::new();
    for call in calls.filter(|call| call.open_ns >= LEAST_OPEN_NS) {
        let group = groups.entry(OpenCall::of(&call)).or_default();
        group.count += 1;
        group.longest_ns = group.longest_ns.max(call.open_ns);
        group.thread_name = call.thread.name;
    }
    if groups.is_empty() {
        return None;
    }
    let is_over = runs.iter().all(|run| !run.is_running && !run.is_left_running());
    let heading = if is_over { "Where threads stood at the end" } else { "Where threads stand" };
    Some(Section {
        brief_footnote: "",
        head: vec![heading.into()],
        rows: groups.iter().take(STAND_ROWS).map(|(open, group)| describe(open, group, width)).collect(),
        row_count: groups.len(),
        report: THREAD_STACKS.name,
        foot: Vec::new(),
        weight: 12,
    })
}
