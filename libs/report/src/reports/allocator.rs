//! `--trace malloc`: the allocator's calls by function, and by caller.

use super::{calls, timed};
use crate::report::Report;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::summary::chosen::{Edge, EdgeSum};
use crate::table::{Columns, Table};
use crate::tally::total;
use crate::view::View;
use jtrace_trace::Domain;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const MALLOC_SUM: Report = Report::new("malloc_sum", "Allocator Summary", |runs, _| {
    let callers = caller_rows(runs, &View::default());
    let bytes = move |name| total(callers.iter().filter(|row| row.name == name).map(|row| row.bytes));
    let rows = calls::rows(runs, Domain::Allocator);
    timed::table(rows, |columns| columns.with("bytes", "Bytes", move |row| bytes(row.name))).with_text_last()
});

pub const MALLOC_CALLERS: Report =
    Report::new("malloc_callers", "Allocator Calls by Caller", |runs, view| {
        let columns = Columns::<CallerRow>::new()
            .with("caller", "Caller", |row| row.caller.name.function)
            .with("name", "Name", |row| row.name)
            .with("source", "Source", |row| row.caller.source())
            .with("calls", "Calls", |row| row.calls)
            .with("bytes", "Bytes", |row| row.bytes)
            .with("total_ns", "Total (ns)", |row| row.total_ns);
        Table::new(columns, caller_rows(runs, view)).with_text_last().with_footnote(
            0,
            "Calls made inside a library, such as by `strdup`, are divided among callers by sampled stacks.",
        )
    });

pub struct CallerRow<'run> {
    pub caller: Place<'run>,
    /// The allocator's function.
    pub name: &'run str,
    pub calls: u64,
    pub bytes: u64,
    pub total_ns: u64,
}

/// The largest total first.
pub fn caller_rows<'run>(runs: &'run [Summary], view: &View) -> Vec<CallerRow<'run>> {
    let mut sums = BTreeMap::<_, EdgeSum>::new();
    for Summary { definitions: run, chosen, .. } in runs {
        let is_allocation = |(edge, _): &(&Edge, _)| run.is_in_domain(edge.function, Domain::Allocator);
        for (edge, sum) in chosen.edges.iter().filter(is_allocation) {
            let name = run.function_name(edge.function);
            let mut path = run.path(edge.caller, 0, view);
            // A direct call to the program's own allocator looks like one that went on by a tail call. So the
            // allocator's function may be the stack's innermost frame, and it is not its own caller.
            if path.places.len() > 1 {
                path.places.pop_if(|place| place.name.function == name);
            }
            if view.keeps(&path) {
                sums.entry((path.leaf(), name)).or_default().merge(sum);
            }
        }
    }
    let mut rows = Vec::from_iter(sums.into_iter().map(|((caller, name), sum)| CallerRow {
        caller,
        name,
        calls: sum.calls,
        bytes: sum.subjects,
        total_ns: sum.ns,
    }));
    rows.sort_by_key(|row| Reverse(row.total_ns));
    rows
}
