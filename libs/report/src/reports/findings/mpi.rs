//! Time in MPI, and the rank that the others wait for.

use super::finding::{Evidence, Finding};
use crate::profile::{self, Slice};
use crate::reports::ranks::{self, RankRow};
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::tally::Tally;
use crate::text::{counted, duration};
use crate::view::View;
use std::collections::BTreeMap;
use std::slice::from_ref;

/// A slow rank works this much longer than the median one, and a tenth of the run.
const LEAST_EXCESS_NS: u64 = 20_000_000;
const MOST_RANKS_NAMED: usize = 8;

/// No program can do without these.
fn is_unavoidable(call: &str) -> bool {
    call.starts_with("MPI_Init") || call == "MPI_Finalize"
}

pub fn waits<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut callers = BTreeMap::<_, Tally<Place>>::new();
    for row in &evidence.in_mpi {
        if let Some(call) = row.mpi_call().filter(|call| !is_unavoidable(call)) {
            // Idle time counts too, since a rank that shares its processor yields it instead of spinning.
            callers.entry((row.place.name, call)).or_default().add(row.place, row.times.total());
        }
    }
    let findings = callers.into_iter().filter_map(|((_, call), by_line)| {
        let place = by_line.top()?;
        let ns = by_line.total();
        let text = format!("{} spent {} in {call}", place.describe(), duration(ns));
        Some(Finding::new(
            "mpi",
            place,
            ns,
            vec![text],
            "Overlap it with other work, or even out the ranks' work before it.",
        ))
    });
    findings.collect()
}

/// Its time is what the other ranks could have saved together.
pub fn slow_rank(runs: &[Summary]) -> Option<Finding<'_>> {
    let ranks = ranks::rows(runs);
    let usual = ranks::median(&ranks)?;
    let slow_from = usual.work_ns().saturating_add(LEAST_EXCESS_NS.max(ranks[0].total_ns / 10));
    let (slow, others) = ranks.split_at(ranks.partition_point(|rank| rank.work_ns() >= slow_from));
    let (slowest, also_slow) = slow.split_first()?;
    let excess_ns = slowest.work_ns() - usual.work_ns();
    let mut lines = vec![format!(
        "rank {} on {} is the slowest: it worked for {} outside MPI, and the median rank for {}",
        slowest.rank,
        slowest.host,
        duration(slowest.work_ns()),
        duration(usual.work_ns())
    )];
    let cause = most_extra_work(runs, slowest.rank, usual.rank).filter(|extra| extra.ns >= excess_ns / 10);
    if let Some(extra) = &cause {
        let origin = extra.caller.map_or(String::new(), |caller| format!(", from {}", caller.function));
        lines.push(format!("{} more in {}{origin}", duration(extra.ns), extra.place.describe()));
    }
    if !also_slow.is_empty() {
        lines.push(format!("also slow: {}", listed(also_slow)));
    }
    let place = cause.map_or(Place::default(), |extra| extra.place);
    Some(Finding::new(
        "rank",
        place,
        excess_ns.saturating_mul(others.len() as u64),
        lines,
        "Divide the work more evenly among the ranks.",
    ))
}

fn listed(ranks: &[RankRow]) -> String {
    let numbers = Vec::from_iter(ranks.iter().take(MOST_RANKS_NAMED).map(|row| row.rank.to_string()));
    let rest = if ranks.len() > MOST_RANKS_NAMED { ", ..." } else { "" };
    format!("{} ({}{rest})", counted(ranks.len() as u64, "other rank"), numbers.join(", "))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ExtraWork<'run> {
    ns: u64,
    place: Place<'run>,
    caller: Option<Name<'run>>,
}

fn most_extra_work(runs: &[Summary], slow_rank: u32, usual_rank: u32) -> Option<ExtraWork<'_>> {
    let usual = work_of_rank(runs, usual_rank);
    let extras = work_of_rank(runs, slow_rank).into_iter().filter_map(|(key, by_line)| {
        let ns = by_line.total().checked_sub(usual.get(&key).map_or(0, Tally::total))?;
        let (_, caller) = key;
        Some(ExtraWork { ns, place: by_line.top()?, caller })
    });
    extras.max()
}

/// Busy time outside MPI, by function and caller, then by line.
fn work_of_rank(runs: &[Summary], rank: u32) -> BTreeMap<(Name<'_>, Option<Name<'_>>), Tally<Place<'_>>> {
    let mut work = BTreeMap::<_, Tally<_>>::new();
    for run in runs.iter().filter(|run| run.definitions.run.rank == Some(rank)) {
        for Slice { path, times, .. } in profile::slices(from_ref(run), &View::default()) {
            if path.mpi_call().is_none() && !path.leaf().is_stand_in() {
                let caller = path.own_places().iter().nth_back(1).map(|place| place.name);
                work.entry((path.leaf().name, caller)).or_default().add(path.leaf(), times.busy());
            }
        }
    }
    work
}
