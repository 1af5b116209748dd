//! `func_sum` and `func_graph`: the functions chosen with `-f`.

use super::calls::{by_name, timing_table};
use crate::stacks::Name;
use crate::table::Table;
use crate::text::file_name;
use crate::{Report, Summary};
use jtrace_trace::Domain;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const FUNC_SUM: Report = Report::new("func_sum", "Function Summary", |runs, _| {
    let extra = [("self_ns", "Self (ns)"), ("module", "Module")];
    let cells = |row: &super::calls::Row| vec![row.timing.self_ns().into(), file_name(row.module).into()];
    let mut table = timing_table(&by_name(runs, Domain::User), &extra, cells).with_text_last();
    if let Some(end) = runs.first().and_then(|run| run.definitions.end.as_ref()) {
        let cost = end.function_cost_ns;
        table.footnotes.push((0, format!("Tracing added {cost:.0} ns to each call. That is taken out, so a few ns either way are noise.")));
    }
    table
});

pub const FUNC_GRAPH: Report = Report::new("func_graph", "Callers and Callees", |runs, view| {
    let mut edges = BTreeMap::<_, (u64, u64)>::new();
    for Summary { definitions: run, chosen, .. } in runs {
        let is_chosen =
            |id| run.functions.get(&id).is_some_and(|function| function.domain == Domain::User as i32);
        for (edge, sum) in
            chosen.edges.iter().filter(|(edge, _)| is_chosen(edge.parent) || is_chosen(edge.function))
        {
            let caller = if edge.parent == 0 {
                run.path(edge.caller, 0, view).leaf().name.function
            } else {
                run.function_name(edge.parent)
            };
            let (calls, ns) = edges.entry((caller, run.function_name(edge.function))).or_default();
            (*calls, *ns) = (calls.saturating_add(sum.calls), ns.saturating_add(sum.ns));
        }
    }
    let is_focus = |function| view.focus.is_none() || view.is_focus(Name { function, module: "" });
    let mut edges: Vec<_> =
        edges.into_iter().filter(|((caller, callee), _)| is_focus(caller) || is_focus(callee)).collect();
    edges.sort_by_key(|(_, (calls, ns))| Reverse((*ns, *calls)));
    let rows = edges
        .into_iter()
        .map(|((caller, callee), (calls, ns))| vec![caller.into(), callee.into(), calls.into(), ns.into()]);
    Table::new(
        &[("caller", "Caller"), ("callee", "Callee"), ("calls", "Calls"), ("total_ns", "Total (ns)")],
        rows,
    )
    .with_text_last()
});
