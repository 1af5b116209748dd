//! `func_sum` and `func_graph`: the functions chosen with `-f`.

use super::{calls, timed};
use crate::report::Report;
use crate::summary::Summary;
use crate::summary::chosen::EdgeSum;
use crate::table::{Columns, Table};
use crate::text::file_name;
use crate::view::View;
use jtrace_trace::Domain;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const FUNC_SUM: Report = Report::new("func_sum", "Function Summary", |runs, _| {
    let table = timed::table(calls::rows(runs, Domain::User), |columns| {
        columns
            .with("self_ns", "Self (ns)", |row| row.self_ns)
            .with("module", "Module", |row| file_name(row.module))
    });
    let table = table.with_text_last();
    let Some(end) = runs.first().and_then(|run| run.definitions.end.as_ref()) else { return table };
    let cost = end.function_cost_ns;
    let text = format!(
        "Tracing added {cost:.0} ns to each call. That is taken out, so a few ns either way are noise."
    );
    table.with_footnote(0, text)
});

pub const FUNC_GRAPH: Report = Report::new("func_graph", "Callers and Callees", |runs, view| {
    let columns = Columns::<EdgeRow>::new()
        .with("caller", "Caller", |row| row.caller)
        .with("callee", "Callee", |row| row.callee)
        .with("calls", "Calls", |row| row.calls)
        .with("total_ns", "Total (ns)", |row| row.total_ns);
    Table::new(columns, edge_rows(runs, view)).with_text_last()
});

pub struct EdgeRow<'run> {
    pub caller: &'run str,
    pub callee: &'run str,
    pub calls: u64,
    pub total_ns: u64,
}

/// The largest total first.
pub fn edge_rows<'run>(runs: &'run [Summary], view: &View) -> Vec<EdgeRow<'run>> {
    let mut sums = BTreeMap::<_, EdgeSum>::new();
    for Summary { definitions: run, chosen, .. } in runs {
        let is_chosen = |function| run.is_in_domain(function, Domain::User);
        for (edge, sum) in
            chosen.edges.iter().filter(|(edge, _)| is_chosen(edge.parent) || is_chosen(edge.function))
        {
            let caller = match edge.parent {
                0 => run.path(edge.caller, 0, view).leaf().name.function,
                parent => run.function_name(parent),
            };
            sums.entry((caller, run.function_name(edge.function))).or_default().merge(sum);
        }
    }
    let rows = sums.into_iter().map(|((caller, callee), sum)| EdgeRow {
        caller,
        callee,
        calls: sum.calls,
        total_ns: sum.ns,
    });
    let is_wanted =
        |row: &EdgeRow| view.focus.is_none() || view.is_focus(row.caller) || view.is_focus(row.callee);
    let mut rows = Vec::from_iter(rows.filter(is_wanted));
    rows.sort_by_key(|row| Reverse((row.total_ns, row.calls)));
    rows
}
