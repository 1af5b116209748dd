//! The first screen's list of where threads stood, for a run that goes on or a hang that a signal ended.

use super::section::{Row, Section};
use crate::python::Origin;
use crate::reports::unfinished::{self, THREAD_STACKS, UnfinishedRow};
use crate::stacks::Place;
use crate::summary::Summary;
use crate::text::{duration, wrapped};
use crate::view::View;
use std::collections::BTreeMap;
use std::slice::from_ref;

const MOST_ROWS: usize = 8;
/// A call that was open for less than this is no hang.
const LEAST_OPEN_NS: u64 = 20_000_000;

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
        rows: groups.iter().take(MOST_ROWS).map(|(open, group)| describe(open, group, width)).collect(),
        row_count: groups.len(),
        report: THREAD_STACKS.name,
        foot: Vec::new(),
        weight: 12,
    })
}
