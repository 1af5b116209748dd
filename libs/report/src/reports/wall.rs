//! `wall_sum` and `line_sum`: time by function, and by line.

use crate::profile::{self, Slice, Tally};
use crate::stacks::{Name, Place};
use crate::table::{Cell, Column, Table};
use crate::times::Times;
use crate::{Report, Summary, View};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::hash::Hash;

pub const WALL_SUM: Report = Report::new("wall_sum", "Time by Function", |runs, view| {
    let slices = profile::slices(runs, view);
    let mut table = table(&by_function(&slices));
    if view.focus.is_none() && !slices.is_empty() {
        table.rows.push(unexplained(runs, &slices));
        let causes = "(unexplained) is time spent waiting for a processor, in page faults, in untraced calls and in jtrace.";
        table.footnotes.push((table.rows.len() - 1, causes.into()));
    }
    table
});

pub const LINE_SUM: Report = Report {
    usual: false,
    ..Report::new("line_sum", "Time by Line", |runs, view| {
        let slices = profile::slices(runs, view);
        let mut rows = rows_by(&slices, |place| (place.name, place.file, place.line));
        rows.retain(|row| is_wanted_line(row, view));
        if view.focus.is_none() {
            rows.sort_by_key(|row| Reverse(row.own.busy()));
        }
        table(&rows)
    })
};

fn is_wanted_line(row: &Row, view: &View) -> bool {
    if view.focus.is_some() { view.is_focus(row.place.name) } else { row.own.total() != 0 }
}

pub const TIME_COLUMNS: [Column; 5] = [
    ("total_ns", "Total (ns)"),
    ("self_ns", "Self (ns)"),
    ("cpu_ns", "CPU (ns)"),
    ("wait_ns", "Wait (ns)"),
    ("idle_ns", "Idle (ns)"),
];

pub fn time_cells(all: &Times, own: &Times) -> [Cell; 5] {
    [all.total(), own.total(), all.cpu, all.wait(), all.idle()].map(Cell::from)
}

pub struct Row<'run> {
    /// The line with the most time.
    pub place: Place<'run>,
    /// With callees; recursion counts once.
    pub all: Times,
    pub own: Times,
    /// The caller that leads to most of its own time.
    pub caller: Option<Name<'run>>,
}

/// The busiest first.
pub fn by_function<'run>(slices: &[Slice<'run>]) -> Vec<Row<'run>> {
    rows_by(slices, |place| place.name)
}

fn rows_by<'run, Key: Hash + Eq + Copy>(
    slices: &[Slice<'run>],
    key: impl Fn(&Place<'run>) -> Key,
) -> Vec<Row<'run>> {
    #[derive(Default)]
    struct Sums<'run> {
        all: Times,
        own: Times,
        lines: Tally<Place<'run>>,
        callers: Tally<Name<'run>>,
    }
    let (mut sums, mut seen) = (FxHashMap::<Key, Sums>::default(), FxHashSet::default());
    for Slice { path, times, .. } in slices {
        seen.clear();
        for place in path.places.iter().rev().filter(|place| seen.insert(key(place))) {
            let sum = sums.entry(key(place)).or_default();
            sum.all += *times;
            sum.lines.add(*place, times.busy());
        }
        let (leaf, sum) = (path.leaf(), sums.entry(key(&path.leaf())).or_default());
        sum.own += *times;
        if let Some(caller) = path.places.iter().rfind(|place| place.name != leaf.name) {
            sum.callers.add(caller.name, times.busy());
        }
    }
    let row = |sum: Sums<'run>| Row {
        place: sum.lines.top().unwrap_or_default(),
        all: sum.all,
        own: sum.own,
        caller: sum.callers.top(),
    };
    let mut rows: Vec<_> = sums.into_values().map(row).collect();
    rows.sort_by_key(|row| (Reverse((row.all.busy(), row.all.total())), row.own.total(), row.place));
    rows
}

fn table(rows: &[Row]) -> Table {
    let names = [("name", "Name"), ("module", "Module"), ("source", "Source")];
    let cells = |Row { place, all, own, .. }: &Row| {
        let names = [place.name.function.into(), place.name.module.into(), place.source().into()];
        names.into_iter().chain(time_cells(all, own)).collect()
    };
    Table::new(&[&names[..], &TIME_COLUMNS].concat(), rows.iter().map(cells)).with_text_last()
}

fn unexplained(runs: &[Summary], slices: &[Slice]) -> Vec<Cell> {
    let sampled: Times = slices.iter().map(|slice| slice.times).sum();
    let lifetimes =
        runs.iter().flat_map(profile::threads).fold(0, |sum, thread| thread.lifetime.saturating_add(sum));
    let cpu = profile::cpu_ns(runs).saturating_sub(sampled.cpu);
    let total = lifetimes.saturating_sub(sampled.total()).max(cpu);
    ["(unexplained)", "", ""]
        .map(Cell::from)
        .into_iter()
        .chain([total, total, cpu, total - cpu, 0].map(Cell::from))
        .collect()
}
