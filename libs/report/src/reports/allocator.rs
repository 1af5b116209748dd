//! `--trace malloc`: the allocator's calls by function, and by caller.

use super::calls::{by_name, timing_table};
use crate::chosen::EdgeSum;
use crate::stacks::Place;
use crate::table::{Cell, Table};
use crate::{Report, Summary, View};
use jtrace_trace::Domain;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const MALLOC_SUM: Report = Report::new("malloc_sum", "Allocator Summary", |runs, _| {
    let callers = by_caller(runs, &View::default());
    let bytes = |name: &str| {
        callers
            .iter()
            .filter(|((_, called), _)| *called == name)
            .fold(0, |sum, (_, edge)| edge.subjects.saturating_add(sum))
    };
    timing_table(&by_name(runs, Domain::Allocator), &[("bytes", "Bytes")], |row| {
        vec![Cell::Count(bytes(row.name))]
    })
    .with_text_last()
});

pub const MALLOC_CALLERS: Report =
    Report::new("malloc_callers", "Allocator Calls by Caller", |runs, view| {
        let mut rows = Vec::from_iter(by_caller(runs, view));
        rows.sort_by_key(|(_, sum)| Reverse(sum.ns));
        let cells = |((place, name), sum): ((Place, &str), EdgeSum)| {
            vec![
                place.name.function.into(),
                name.into(),
                place.source().into(),
                sum.calls.into(),
                sum.subjects.into(),
                sum.ns.into(),
            ]
        };
        let columns = [
            ("caller", "Caller"),
            ("name", "Name"),
            ("source", "Source"),
            ("calls", "Calls"),
            ("bytes", "Bytes"),
            ("total_ns", "Total (ns)"),
        ];
        let mut table = Table::new(&columns, rows.into_iter().map(cells)).with_text_last();
        table.footnotes.push((
            0,
            "Calls through `new` or another library are divided among callers by sampled stacks.".into(),
        ));
        table
    });

fn by_caller<'run>(runs: &'run [Summary], view: &View) -> BTreeMap<(Place<'run>, &'run str), EdgeSum> {
    let mut rows = BTreeMap::<_, EdgeSum>::new();
    for Summary { definitions: run, chosen, .. } in runs {
        for (edge, sum) in &chosen.edges {
            let function = run
                .functions
                .get(&edge.function)
                .filter(|function| function.domain == Domain::Allocator as i32);
            if let Some((function, path)) = function
                .map(|function| (function, run.path(edge.caller, 0, view)))
                .filter(|(_, path)| view.keeps(path))
            {
                let row = rows.entry((path.leaf(), function.name.as_str())).or_default();
                (row.calls, row.ns, row.subjects) = (
                    row.calls.saturating_add(sum.calls),
                    row.ns.saturating_add(sum.ns),
                    row.subjects.saturating_add(sum.subjects),
                );
            }
        }
    }
    rows
}
