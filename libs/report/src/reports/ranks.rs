//! `rank_sum`: how evenly the ranks of one job shared its work.
//!
//! Ranks wait for each other inside MPI and so all last as long. The slow one is told by its time outside.

use super::calls::by_name;
use super::findings::Finding;
use crate::profile::{self, Slice, Tally};
use crate::stacks::{Name, Place};
use crate::table::{Cell, Table};
use crate::text::{counted, duration, percent};
use crate::{Report, Summary, View};
use jtrace_trace::Domain;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::slice::from_ref;

/// A slow rank works this much longer than the median one, and a tenth of the run.
const LEAST_EXCESS_NS: u64 = 20_000_000;

pub const RANK_SUM: Report = Report::new("rank_sum", "Ranks", |runs, _| {
    let columns = [
        ("rank", "Rank"),
        ("total_ns", "Total (ns)"),
        ("work_ns", "Outside MPI (ns)"),
        ("mpi_ns", "In MPI (ns)"),
        ("cpu_ns", "CPU (ns)"),
        ("imbalance_pct", "Over Median (%)"),
        ("host", "Host"),
    ];
    let ranks = ranks(runs);
    let cells = |rank: &Rank| {
        let usual = median(&ranks).work_ns();
        let imbalance = (usual != 0).then(|| percent(rank.work_ns(), usual) - 100.0);
        let times = [rank.total_ns, rank.work_ns(), rank.mpi_ns, rank.cpu_ns].map(Cell::from);
        [Cell::Id(rank.number.into())]
            .into_iter()
            .chain(times)
            .chain([imbalance.into(), rank.host().into()])
            .collect()
    };
    Table::new(&columns, ranks.iter().map(cells))
});

#[derive(Default)]
struct Rank<'run> {
    number: u32,
    /// Never empty. A job of several steps has several.
    runs: Vec<&'run Summary>,
    total_ns: u64,
    mpi_ns: u64,
    cpu_ns: u64,
}

impl<'run> Rank<'run> {
    fn work_ns(&self) -> u64 {
        self.total_ns.saturating_sub(self.mpi_ns)
    }

    fn host(&self) -> &'run str {
        &self.runs[0].definitions.run.host
    }

    /// Busy time outside MPI, by function and caller, then by line.
    fn functions(&self) -> BTreeMap<(Name<'run>, Option<Name<'run>>), Tally<Place<'run>>> {
        let mut functions = BTreeMap::<_, Tally<_>>::new();
        let slices = self.runs.iter().flat_map(|run| profile::slices(from_ref(*run), &View::default()));
        for Slice { path, times, .. } in slices.filter(|slice| slice.path.mpi_call().is_none()) {
            let caller = path.places.iter().nth_back(1).map(|place| place.name);
            functions.entry((path.leaf().name, caller)).or_default().add(path.leaf(), times.busy());
        }
        functions
    }
}

/// The most work first.
fn ranks(runs: &[Summary]) -> Vec<Rank<'_>> {
    let mut ranks = BTreeMap::<_, Rank>::new();
    for run in runs {
        let Some(number) = run.definitions.run.rank else { continue };
        let rank = ranks.entry(number).or_insert_with(|| Rank { number, ..Rank::default() });
        rank.runs.push(run);
        rank.total_ns = rank.total_ns.saturating_add(run.recorded_ns());
        rank.cpu_ns = rank.cpu_ns.saturating_add(profile::cpu_ns(from_ref(run)));
        // A rank that was killed while it waited has its last call open.
        for row in by_name(from_ref(run), Domain::Mpi) {
            rank.mpi_ns =
                rank.mpi_ns.saturating_add(row.timing.total_ns()).saturating_add(row.timing.unfinished_ns);
        }
    }
    let mut ranks = Vec::from_iter(ranks.into_values());
    ranks.sort_by_key(|rank| Reverse(rank.work_ns()));
    ranks
}

/// Of two in the middle the faster, so that one of two ranks can be slow.
fn median<'list, 'run>(ranks: &'list [Rank<'run>]) -> &'list Rank<'run> {
    &ranks[ranks.len() / 2]
}

/// Its time is what the other ranks could have saved together.
pub(super) fn imbalance(runs: &[Summary]) -> Option<Finding<'_>> {
    let ranks = ranks(runs);
    let (slowest, usual) = (ranks.first()?, median(&ranks));
    let least = LEAST_EXCESS_NS.max(slowest.total_ns / 10);
    let slow =
        &ranks[..ranks.partition_point(|rank| rank.work_ns() >= usual.work_ns().saturating_add(least))];
    let excess = slow.first()?.work_ns() - usual.work_ns();
    let mut lines = vec![format!(
        "rank {} on {} is the slowest: it worked for {} outside MPI, and the median rank for {}",
        slowest.number,
        slowest.host(),
        duration(slowest.work_ns()),
        duration(usual.work_ns())
    )];
    let (own, others) = (slowest.functions(), usual.functions());
    let extras = own.iter().filter_map(|(key, lines)| {
        Some((lines.total().checked_sub(others.get(key).map_or(0, Tally::total))?, lines.top()?, key.1))
    });
    let cause = extras.max().filter(|(ns, ..)| *ns >= excess / 10);
    lines.extend(cause.map(|(ns, place, caller)| {
        let origin = caller.map_or(String::new(), |caller| format!(", from {}", caller.function));
        format!("{} more in {}{origin}", duration(ns), place.describe())
    }));
    if slow.len() > 1 {
        let numbers = Vec::from_iter(slow[1..].iter().take(8).map(|rank| rank.number.to_string()));
        let (others, rest) =
            (counted(slow.len() as u64 - 1, "other rank"), if slow.len() > 9 { ", ..." } else { "" });
        lines.push(format!("also slow: {others} ({}{rest})", numbers.join(", ")));
    }
    let ns = excess.saturating_mul((ranks.len() - slow.len()) as u64);
    Some(Finding { kind: "rank", place: cause.map_or(Place::default(), |(_, place, _)| place), ns, lines })
}
