//! `osrt_sum` and `mpi_sum`, and the rows of every report on timed functions.

use super::timed::{self, TimedRow};
use crate::definitions::LOST;
use crate::report::Report;
use crate::summary::Summary;
use crate::timing::{Stats, Timing};
use jtrace_trace::Domain;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A slow call takes this many times the median, and at least `LEAST_SLOW_NS`.
const SLOW_FACTOR: u64 = 20;
const LEAST_SLOW_NS: u64 = 1_000_000;

pub const OSRT_SUM: Report = Report::new("osrt_sum", "OS Runtime Summary", |runs, _| {
    timed::table(rows(runs, Domain::Os), |columns| columns.with("errors", "", |row| row.stats.errors))
});

pub const MPI_SUM: Report =
    Report::new("mpi_sum", "MPI Summary", |runs, _| timed::table(rows(runs, Domain::Mpi), |columns| columns));

pub struct CallRow<'run> {
    pub name: &'run str,
    pub module: &'run str,
    pub stats: Stats,
    /// For a chosen function, without the recorded calls made from it.
    pub self_ns: u64,
    pub slow_calls: u64,
    /// The time of the slow calls together.
    pub slow_ns: u64,
    /// Its later calls were not traced.
    pub is_cut_short: bool,
}

impl TimedRow for CallRow<'_> {
    fn name(&self) -> &str {
        self.name
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }
}

/// The largest total first.
pub fn rows(runs: &[Summary], domain: Domain) -> Vec<CallRow<'_>> {
    let mut by_name = BTreeMap::<_, Vec<&Timing>>::new();
    let mut cut_short = Vec::new();
    for run in runs {
        for (id, timing) in run.timings() {
            let function = run.definitions.functions.get(&id);
            if function.map_or(Domain::Os as i32, |function| function.domain) == domain as i32 {
                let key = function.map_or((LOST, ""), |function| (&function.name, &function.module));
                by_name.entry(key).or_default().push(timing);
                if let Some(function) = function
                    && function.is_cut_short
                {
                    cut_short.push(function.name.as_str());
                }
            }
        }
    }
    let mut rows =
        Vec::from_iter(by_name.into_iter().map(|((name, module), parts)| row(name, module, &parts)));
    rows.iter_mut().for_each(|row| row.is_cut_short = cut_short.contains(&row.name));
    rows.sort_by_key(|row| Reverse((row.stats.total, row.stats.calls)));
    rows
}

fn row<'run>(name: &'run str, module: &'run str, parts: &[&Timing]) -> CallRow<'run> {
    let mut timing = Timing::default();
    parts.iter().for_each(|part| timing.merge(part));
    let stats = timing.stats();
    let slow_from = (stats.median as u64).saturating_mul(SLOW_FACTOR).max(LEAST_SLOW_NS);
    let (slow_calls, slow_ns) = timing.tail(slow_from);
    CallRow { name, module, stats, self_ns: timing.self_ns(), slow_calls, slow_ns, is_cut_short: false }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::write_aligned;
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
        let mut text = Vec::new();
        write_aligned(&(OSRT_SUM.table)(&[run], &Default::default()), &mut text).unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), expected[1..]);
    }
}
