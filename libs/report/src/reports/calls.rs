//! The reports whose rows are timed functions.

use crate::definitions::LOST;
use crate::table::{Cell, Column, Table};
use crate::text::{counted, duration, grouped, percent};
use crate::timing::Timing;
use crate::{Report, Summary};
use jtrace_trace::Domain;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const OSRT_SUM: Report = Report::new("osrt_sum", "OS Runtime Summary", |runs, _| {
    timing_table(&by_name(runs, Domain::Os), &[("errors", "")], |row| vec![row.timing.errors.into()])
});

pub const MPI_SUM: Report = Report::new("mpi_sum", "MPI Summary", |runs, _| {
    timing_table(&by_name(runs, Domain::Mpi), &[], |_| Vec::new())
});

pub struct Row<'run> {
    pub name: &'run str,
    pub module: &'run str,
    pub timing: Timing,
}

/// The largest total first.
pub fn by_name(runs: &[Summary], domain: Domain) -> Vec<Row<'_>> {
    let mut merged = BTreeMap::<_, Timing>::new();
    for run in runs {
        for (id, timing) in run.timings() {
            let function = run.definitions.functions.get(&id);
            if function.map_or(Domain::Os as i32, |function| function.domain) == domain as i32 {
                let key = function.map_or((LOST, ""), |function| (&function.name, &function.module));
                merged.entry(key).or_default().merge(timing);
            }
        }
    }
    let mut rows: Vec<_> =
        merged.into_iter().map(|((name, module), timing)| Row { name, module, timing }).collect();
    rows.sort_by_key(|row| Reverse((row.timing.total_ns(), row.timing.calls())));
    rows
}

const TIMING_COLUMNS: [Column; 12] = [
    ("time_pct", "Time (%)"),
    ("total_ns", "Total Time (ns)"),
    ("calls", "Num Calls"),
    ("avg_ns", "Avg (ns)"),
    ("med_ns", "Med (ns)"),
    ("min_ns", "Min (ns)"),
    ("max_ns", "Max (ns)"),
    ("stddev_ns", "StdDev (ns)"),
    ("p99_ns", ""),
    ("timed_calls", ""),
    ("unfinished", ""),
    ("name", "Name"),
];

pub fn timing_table(rows: &[Row], extra: &[Column], extra_cells: impl Fn(&Row) -> Vec<Cell>) -> Table {
    let whole = rows.iter().fold(0, |whole, row| row.timing.total_ns().saturating_add(whole));
    let cells = |row: &Row| {
        let timing = &row.timing;
        let measured = |cell: Cell| if timing.timed == 0 { Cell::Missing } else { cell };
        let cells = [
            percent(timing.total_ns(), whole).into(),
            timing.total_ns().into(),
            timing.calls().into(),
            measured(timing.mean().into()),
            measured(timing.median().into()),
            measured(timing.min().into()),
            measured(timing.max().into()),
            measured(timing.deviation().into()),
            measured(timing.percentile(99).into()),
            timing.timed.into(),
            timing.unfinished.into(),
            row.name.into(),
        ];
        cells.into_iter().chain(extra_cells(row)).collect()
    };
    let mut table = Table::new(&[&TIMING_COLUMNS, extra].concat(), rows.iter().map(cells));
    let mut hung = rows.iter().map(|row| row.timing.unfinished_ns).collect::<Vec<_>>();
    hung.sort_by_key(|ns| Reverse(*ns));
    for (index, Row { name, timing, .. }) in rows.iter().enumerate() {
        if timing.counted != 0 {
            let (counted, all) = (grouped(timing.counted), counted(timing.calls(), "call"));
            table.footnotes.push((index, format!("{name}: {counted} of {all} counted, not timed.")));
        }
        if timing.unfinished != 0 {
            let (calls, open) = (counted(timing.unfinished, "call"), duration(timing.unfinished_ns));
            // A hang has no finished time to rank by, so the longest are shown even if their rows are cut.
            let row = if hung.get(3).is_none_or(|fourth| timing.unfinished_ns > *fourth) { 0 } else { index };
            table.footnotes.push((
                row,
                format!("{name}: {calls} never returned; open for {open}, not in the times above."),
            ));
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::aligned;
    use jtrace_trace::{Call, Calls, Event, Function, Sink};

    #[test]
    fn the_table_has_the_layout_that_users_know() {
        let mut run = Summary::default();
        let functions = [("fflush", &[32, 896][..]), ("fclose", &[4256, 6720]), ("fputs_unlocked", &[10560])];
        for ((name, durations), id) in functions.into_iter().zip(1..) {
            run.accept(&Function { id, name: name.into(), ..Default::default() }.into());
            let calls =
                durations.iter().map(|&duration| Call { function: id, duration, ..Default::default() });
            run.accept(&Event::Calls(Calls { thread: 1, calls: calls.collect() }));
        }
        let expected = "
 Time (%)  Total Time (ns)  Num Calls  Avg (ns)  Med (ns)  Min (ns)  Max (ns)  StdDev (ns)  Name
 --------  ---------------  ---------  --------  --------  --------  --------  -----------  --------------
     48.9           10,976          2   5,488.0   5,488.0     4,256     6,720      1,742.3  fclose
     47.0           10,560          1  10,560.0  10,560.0    10,560    10,560          0.0  fputs_unlocked
      4.1              928          2     464.0     464.0        32       896        610.9  fflush
";
        assert_eq!(aligned(&(OSRT_SUM.table)(&[run], &Default::default()), 10), expected[1..]);
    }
}
