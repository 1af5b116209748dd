//! Every blocked thread's whole stack, and whether some of them are stuck.

use crate::reports::unfinished::{self, UnfinishedRow};
use crate::stacks::Place;
use crate::summary::Summary;
use crate::text::{duration, printable, wrapped};
use crate::view::View;
use rustc_hash::{FxHashMap, FxHashSet};
use std::slice::from_ref;

/// A wait for a lock that is this long, or nearly as long as a shorter run, may be a hang.
const LONG_NS: u64 = 400_000_000;
const LEAST_NS: u64 = 50_000_000;

pub struct Hang {
    /// The waits form a circle, so none of them can end.
    pub is_deadlock: bool,
    pub text: String,
}

type Waiters<'rows, 'run> = FxHashMap<u32, &'rows UnfinishedRow<'run>>;

/// Threads that stand alike share an entry.
fn entries(rows: &[UnfinishedRow], width: usize) -> Vec<String> {
    let mut groups = Vec::<Vec<&UnfinishedRow>>::new();
    let mut indexes = FxHashMap::default();
    for row in rows {
        let index = *indexes.entry((row.describe_call(), &row.stack)).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Vec::new());
        }
        groups[index].push(row);
    }
    groups.sort_by_key(|group| group[0].lock.is_none());
    let mut lines = Vec::new();
    for group in groups {
        let first = group[0];
        let who = Vec::from_iter(group.iter().map(|row| row.thread.describe())).join(", ");
        let heading = format!("{who}: {} in {}", duration(first.open_ns), first.describe_call());
        lines.extend(wrapped(&heading, width, " ", "   "));
        lines.extend(
            first.stack.iter().map(Place::describe).map(|frame| format!("     {}", printable(&frame))),
        );
        if group.iter().any(|row| row.is_uncertain) {
            lines.push("     (these callers are partly a guess, or more are missing)".into());
        }
    }
    lines
}

pub fn thread_stacks(runs: &[Summary], view: &View) -> String {
    let lines = entries(&unfinished::rows(runs, view), super::width_of(view));
    if lines.is_empty() { " No thread was blocked.\n".into() } else { lines.join("\n") + "\n" }
}

/// The waits of a circle, each for a lock that the next one's thread holds.
fn find_circle<'rows, 'run>(
    rows: &'rows [UnfinishedRow<'run>],
    waiters: &Waiters<'rows, 'run>,
) -> Option<Vec<&'rows UnfinishedRow<'run>>> {
    let mut seen = FxHashSet::default();
    rows.iter().filter(|row| waiters.contains_key(&row.thread.id)).find_map(|first| {
        let holders = std::iter::successors(Some(first), |row| waiters.get(&row.holder?.id).copied());
        let chain = Vec::from_iter(holders.take_while(|row| seen.insert(row.thread.id)));
        let last_holder = chain.last()?.holder?.id;
        let start = chain.iter().position(|row| row.thread.id == last_holder)?;
        Some(chain[start..].into())
    })
}

/// `None` unless a thread has long waited for a lock whose holder is as long blocked itself, or is not known.
pub fn find_hang(run: &Summary, view: &View) -> Option<Hang> {
    let rows = unfinished::rows(from_ref(run), view);
    let long_ns = (run.recorded_ns() / 5 * 4).clamp(LEAST_NS, LONG_NS);
    let waiters: Waiters =
        rows.iter().filter(|row| row.open_ns >= long_ns).map(|row| (row.thread.id, row)).collect();
    let is_stuck = |row: &&UnfinishedRow| {
        row.open_ns >= long_ns && row.holder.is_none_or(|holder| waiters.contains_key(&holder.id))
    };
    let (stuck, lock) = rows.iter().filter(is_stuck).find_map(|row| Some((row, row.lock?)))?;
    let circle = find_circle(&rows, &waiters);
    let heading = match &circle {
        Some(circle) => {
            let link = |row: &&UnfinishedRow| {
                Some(format!("waits for {}, held by {}", row.lock?, row.holder?.describe()))
            };
            let links = Vec::from_iter(circle.iter().filter_map(link));
            format!("Deadlock: {} {}.", circle[0].thread.describe(), links.join(", which "))
        }
        None => {
            format!("{} has waited {} for {lock} so far.", stuck.thread.describe(), duration(stuck.open_ns))
        }
    };
    let width = super::width_of(view);
    let lines = [wrapped(&heading, width, "", "  "), entries(&rows, width)].concat();
    Some(Hang { is_deadlock: circle.is_some(), text: lines.join("\n") + "\n" })
}
