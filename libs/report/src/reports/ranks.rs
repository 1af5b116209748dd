//! `rank_sum`: how evenly the ranks of one job shared its work.
//!
//! Ranks wait for each other inside MPI and so all last as long. The slow one is told by its time outside.

use super::calls;
use crate::account::AllThreads;
use crate::report::Report;
use crate::summary::Summary;
use crate::table::{Cell, Columns, Table};
use crate::tally::grow;
use crate::text::percent;
use jtrace_trace::Domain;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::slice::from_ref;

pub const RANK_SUM: Report = Report::new("rank_sum", "Ranks", |runs, _| {
    let rows = rows(runs);
    let usual_ns = median(&rows).map_or(0, RankRow::work_ns);
    let imbalance = move |row: &RankRow| (usual_ns != 0).then(|| percent(row.work_ns(), usual_ns) - 100.0);
    let columns = Columns::<RankRow>::new()
        .with("rank", "Rank", |row| Cell::id(row.rank))
        .with("total_ns", "Total (ns)", |row| row.total_ns)
        .with("work_ns", "Outside MPI (ns)", RankRow::work_ns)
        .with("mpi_ns", "In MPI (ns)", |row| row.mpi_ns)
        .with("cpu_ns", "CPU (ns)", |row| row.cpu_ns)
        .with("imbalance_pct", "Over Median (%)", imbalance)
        .with("host", "Host", |row| row.host);
    Table::new(columns, rows)
});

#[derive(Default)]
pub struct RankRow<'run> {
    pub rank: u32,
    pub host: &'run str,
    pub total_ns: u64,
    pub mpi_ns: u64,
    pub cpu_ns: u64,
}

impl RankRow<'_> {
    pub fn work_ns(&self) -> u64 {
        self.total_ns.saturating_sub(self.mpi_ns)
    }
}

/// The most work first. A job of several steps has several runs for a rank.
pub fn rows(runs: &[Summary]) -> Vec<RankRow<'_>> {
    let mut rows = BTreeMap::new();
    for run in runs {
        let Some(rank) = run.definitions.run.rank else { continue };
        let row = rows.entry(rank).or_insert(RankRow {
            rank,
            host: &run.definitions.run.host,
            ..RankRow::default()
        });
        grow(&mut row.total_ns, run.recorded_ns());
        grow(&mut row.cpu_ns, AllThreads::of(from_ref(run)).life.cpu_ns);
        for call in calls::rows(from_ref(run), Domain::Mpi) {
            grow(&mut row.mpi_ns, call.stats.total);
            // A rank that was killed while it waited has its last call open.
            grow(&mut row.mpi_ns, call.stats.unfinished_ns);
        }
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| Reverse(row.work_ns()));
    rows
}

/// Of two in the middle the faster, so that one of two ranks can be slow.
pub fn median<'rows, 'run>(rows: &'rows [RankRow<'run>]) -> Option<&'rows RankRow<'run>> {
    rows.get(rows.len() / 2)
}
