//! `import_sum`: the time in each of a Python program's `import` statements.

use crate::profile::{self, Slice};
use crate::python::IMPORTS;
use crate::report::Report;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::tally::Tally;
use crate::times::Times;
use crate::view::View;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const AT_START: &str = "(Python's own, at its start)";
const NOT_RUN: &str = "(finding and compiling)";

pub const IMPORT_SUM: Report = Report::new("import_sum", "Python Imports", |runs, view| {
    let columns = Columns::<ImportRow>::new()
        .with("name", "Module", |row| row.module)
        .with("source", "Imported At", |row| row.statement.map(|place| place.source()))
        .with("total_ns", "Total (ns)", |row| row.times.total())
        .with("cpu_ns", "CPU (ns)", |row| row.times.cpu);
    Table::new(columns, rows(runs, view)).with_text_last()
});

pub struct ImportRow<'run> {
    /// The top-level package with most of the statement's time.
    pub module: &'run str,
    pub statement: Option<Place<'run>>,
    /// Without the imports that the user's own module makes in turn, which have their rows.
    pub times: Times,
    /// It is time of [`IMPORTS`], rather than of the user's functions.
    pub is_of_library: bool,
}

#[derive(Default)]
struct RowBuilder<'run> {
    modules: Tally<&'run str>,
    times: Times,
    has_users_code: bool,
}

/// The longest first.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<ImportRow<'run>> {
    let view = &View { runtime_frames: false, ..view.clone() };
    let mut builders = BTreeMap::<_, RowBuilder>::new();
    for Slice { path, times, .. } in profile::slices(runs, view) {
        let Some(import) = path.import else { continue };
        let builder = builders.entry(import.statement).or_default();
        builder.times += times;
        builder.has_users_code |= path.leaf().name != IMPORTS;
        if let Some(module) = import.module {
            builder.modules.add(module, times.total());
        }
    }
    let mut rows = Vec::from_iter(builders.into_iter().map(|(statement, builder)| ImportRow {
        module: if statement.is_none() { AT_START } else { builder.modules.top().unwrap_or(NOT_RUN) },
        statement,
        times: builder.times,
        is_of_library: !builder.has_users_code,
    }));
    rows.sort_by_key(|row| Reverse(row.times.total()));
    rows
}
