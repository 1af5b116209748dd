//! `wall_sum` and `line_sum`: time by function, and by line.

use crate::account::{AllThreads, Life};
use crate::profile::{self, Slice};
use crate::report::Report;
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::tally::Tally;
use crate::times::{TimeSplit, Times};
use crate::view::View;
use jtrace_trace::Wait;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;

const QUEUED: &str = "(queued)";
const STOPPED: &str = "(stopped)";
const TRACING: &str = "(tracing)";
pub const UNEXPLAINED: &str = "(unexplained)";

pub const WALL_SUM: Report = Report::new("wall_sum", "Time by Function", |runs, view| {
    let mut rows = function_rows(runs, view);
    if view.focus.is_some() || rows.is_empty() {
        return table(rows);
    }
    let first = rows.len();
    let parts = parts_in_no_function(&AllThreads::of(runs).life);
    rows.extend(parts.iter().map(|part| WallRow {
        place: Place::named(part.name),
        own_place: Place::named(part.name),
        all: part.times,
        own: part.times,
        caller: None,
    }));
    let mut table = table(rows);
    for (part, row) in parts.iter().zip(first..) {
        table = table.with_footnote(row, format!("{} is time {}.", part.name, part.meaning));
    }
    table
});

pub const LINE_SUM: Report = Report {
    usual: false,
    ..Report::new("line_sum", "Time by Line", |runs, view| table(line_rows(runs, view)))
};

fn table(rows: Vec<WallRow>) -> Table {
    let names = Columns::<WallRow>::new()
        .with("name", "Name", |row| row.place.name.function)
        .with("module", "Module", |row| row.place.name.module)
        .with("source", "Source", |row| row.place.source());
    Table::new(with_time_columns(names, |row| TimeSplit::new(&row.all, &row.own)), rows).with_text_last()
}

pub(super) fn with_time_columns<'run, Row: 'run>(
    columns: Columns<'run, Row>,
    split: fn(&Row) -> TimeSplit,
) -> Columns<'run, Row> {
    columns
        .with("total_ns", "Total (ns)", move |row| split(row).total())
        .with("self_ns", "Self (ns)", move |row| split(row).own)
        .with("cpu_ns", "CPU (ns)", move |row| split(row).cpu)
        .with("wait_ns", "Wait (ns)", move |row| split(row).wait)
        .with("idle_ns", "Idle (ns)", move |row| split(row).idle)
}

pub struct WallRow<'run> {
    /// The line with the most time.
    pub place: Place<'run>,
    /// The line with the most time of its own.
    pub own_place: Place<'run>,
    /// With callees; recursion counts once.
    pub all: Times,
    pub own: Times,
    /// The caller that leads to most of its own time.
    pub caller: Option<Name<'run>>,
}

/// The busiest first.
pub fn function_rows<'run>(runs: &'run [Summary], view: &View) -> Vec<WallRow<'run>> {
    rows_by(runs, view, |place| place.name)
}

pub(super) fn all_line_rows<'run>(runs: &'run [Summary], view: &View) -> Vec<WallRow<'run>> {
    rows_by(runs, view, |place| (place.name, place.file, place.line))
}

/// The lines of the functions in focus, or else the lines with time of their own.
pub fn line_rows<'run>(runs: &'run [Summary], view: &View) -> Vec<WallRow<'run>> {
    let mut rows = all_line_rows(runs, view);
    if view.focus.is_some() {
        rows.retain(|row| view.is_focus(row.place.name.function));
    } else {
        rows.retain(|row| row.own.total() != 0);
        rows.sort_by_key(|row| Reverse(row.own.busy()));
    }
    rows
}

#[derive(Default)]
struct RowBuilder<'run> {
    all: Times,
    own: Times,
    lines: Tally<Place<'run>>,
    own_lines: Tally<Place<'run>>,
    callers: Tally<Name<'run>>,
    /// The number of the last slice that it was in, by which recursion is told.
    last_slice: usize,
}

fn rows_by<'run, Key: Hash + Eq>(
    runs: &'run [Summary],
    view: &View,
    key: impl Fn(&Place<'run>) -> Key,
) -> Vec<WallRow<'run>> {
    let mut builders = FxHashMap::<Key, Box<RowBuilder>>::default();
    for (Slice { path, times, .. }, number) in profile::slices(runs, view).zip(1..) {
        for place in path.places.iter().rev() {
            let builder = builders.entry(key(place)).or_default();
            if builder.last_slice != number {
                builder.last_slice = number;
                builder.all += times;
                builder.lines.add(*place, times.busy());
            }
        }
        let leaf = path.leaf();
        let builder = builders.entry(key(&leaf)).or_default();
        builder.own += times;
        builder.own_lines.add(leaf, times.busy());
        if let Some(caller) = path.own_places().iter().rfind(|place| place.name != leaf.name) {
            builder.callers.add(caller.name, times.busy());
        }
    }
    let mut rows = Vec::from_iter(builders.into_values().map(|builder| WallRow {
        place: builder.lines.top().unwrap_or_default(),
        own_place: builder.own_lines.top().unwrap_or_default(),
        all: builder.all,
        own: builder.own,
        caller: builder.callers.top(),
    }));
    rows.sort_unstable_by_key(|row| (Reverse((row.all.busy(), row.all.total())), row.own.total(), row.place));
    rows
}

/// Thread time that is in no sample.
pub struct Part {
    pub name: &'static str,
    pub times: Times,
    pub meaning: &'static str,
}

pub fn parts_in_no_function(life: &Life) -> Vec<Part> {
    let Some(account) = life.account else {
        let meaning = "spent waiting for a processor, in page faults, in untraced calls and in jtrace";
        return vec![Part { name: UNEXPLAINED, times: life.leftover(), meaning }];
    };
    let part = |name, cpu_ns, wait_ns, meaning| Part {
        name,
        times: Times::new(cpu_ns, Wait::Other, wait_ns),
        meaning,
    };
    let mut parts = vec![
        part(QUEUED, 0, account.queued_ns, "in which a thread was ready to run and had no processor"),
        part(STOPPED, 0, account.stopped_ns, "in which a thread was stopped by Ctrl-Z or a signal"),
        part(
            TRACING,
            account.tracing_cpu_ns,
            account.tracing_wait_ns,
            "spent in jtrace's hooks, or waiting for jtrace",
        ),
    ];
    parts.retain(|part| part.times.total() != 0);
    let meaning = "in no sample: in system calls that jtrace does not see, or blocked at an unknown place";
    parts.push(Part { name: UNEXPLAINED, times: life.leftover(), meaning });
    parts
}
