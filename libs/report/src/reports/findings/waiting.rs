//! Contended locks, and sleeps.

use super::finding::{Evidence, Finding, HeldLock, Urgency};
use crate::profile::{self, OwnTime, Slice};
use crate::reports::locks::{self, LockRow};
use crate::stacks::{Name, Place};
use crate::tally::{Tally, total};
use crate::text::{counted, duration, percent};
use jtrace_trace::{GIL, Wait};
use std::collections::BTreeMap;

/// How far above a sleeper to look for the place where its paths part.
const CALLER_LEVELS: usize = 15;
const MOST_CALLERS_NAMED: usize = 3;

pub fn locks<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut rows = locks::rows(evidence.runs, evidence.view);
    // Other waits for the GIL count against its holder.
    rows.retain(|row| row.lock != GIL || is_hang(row, evidence));
    // Many small locks of one kind, such as one for each bucket, are one problem.
    let mut by_waiter = BTreeMap::<_, Vec<&LockRow>>::new();
    rows.iter().for_each(|row| by_waiter.entry(row.waiter.name).or_default().push(row));
    by_waiter.values().map(|rows| lock_finding(rows, evidence)).collect()
}

/// Any lock may be waited for at the moment when a run ends.
fn is_hang(row: &LockRow, evidence: &Evidence) -> bool {
    row.is_unfinished && row.max_ns >= 2 * evidence.least_ns
}

/// The rows are of one waiter, the longest first.
fn lock_finding<'run>(rows: &[&LockRow<'run>], evidence: &Evidence) -> Finding<'run> {
    let worst = rows[0];
    let ns = total(rows.iter().map(|row| row.total_ns));
    let others = if rows.iter().any(|row| row.lock != worst.lock) { " and other locks" } else { "" };
    let never = if worst.is_unfinished { " and never got it" } else { "" };
    let waiter = worst.waiter.describe();
    let mut lines = vec![format!("{waiter} waited {} for {}{others}{never}", duration(ns), worst.lock)];
    if worst.has_holder {
        lines.push(describe_holder(worst));
    }
    let is_hang = is_hang(worst, evidence);
    let advice = match worst.holder_calls.first() {
        _ if is_hang => "If it is a deadlock, take the locks in the same order everywhere.".into(),
        Some(call) => format!("Let go of the lock before calling {call}."),
        None => "Hold the lock for less time, or split it.".into(),
    };
    let urgency = if is_hang { Urgency::Hang } else { Urgency::None };
    let held_lock = worst.has_holder.then(|| held_lock(worst));
    Finding { urgency, held_lock, ..Finding::new("lock", worst.waiter, ns, lines, advice) }
}

pub fn held_lock<'run>(row: &LockRow<'run>) -> HeldLock<'run> {
    let waiter = row.waiter.describe();
    let clause = format!("while holding {}, for which {waiter} waited {}", row.lock, duration(row.total_ns));
    HeldLock { lock: row.lock, holder: row.holder.name, clause }
}

fn describe_holder(row: &LockRow) -> String {
    let holder = row.holder.describe();
    if row.is_unfinished {
        return format!("held by a thread that was last in {holder}");
    }
    if !row.are_waits_counted {
        let call = row.holder_calls.first().map_or(String::new(), |call| format!(", in {call}"));
        return format!("held by a thread that was in {holder}{call}");
    }
    let how_long = match row.waits {
        // Its waits were counted with another of their holders.
        0 => format!("for {}", duration(row.total_ns)),
        waits => format!("{} for {}", counted(waits, "time"), duration(row.total_ns / waits)),
    };
    match row.holder_calls.join(" and ").as_str() {
        "" => format!("held by {holder}, {how_long}"),
        calls => format!("held by {holder}, {how_long}, in {calls}"),
    }
}

struct Sleeper<'run> {
    place: Place<'run>,
    ns: u64,
    /// Its sleep by caller, then by that caller's caller, and so on.
    callers: [Tally<Name<'run>>; CALLER_LEVELS],
}

pub fn sleeps<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let sleeper = |rows: &[OwnTime<'run>]| {
        let by_line: Tally<_> = rows.iter().map(|row| (row.place, row.times.of(Wait::Sleep))).collect();
        Some(Sleeper { place: by_line.top()?, ns: by_line.total(), callers: Default::default() })
    };
    let functions = evidence.own_times.chunk_by(|a, b| a.place.name == b.place.name);
    let long_sleepers = functions.filter_map(sleeper).filter(|sleeper| sleeper.ns >= evidence.least_ns);
    let mut sleepers = BTreeMap::from_iter(long_sleepers.map(|sleeper| (sleeper.place.name, sleeper)));
    if sleepers.is_empty() {
        return Vec::new();
    }
    for Slice { path, times, .. } in profile::slices(evidence.runs, evidence.view) {
        if let Some(sleeper) = sleepers.get_mut(&path.leaf().name).filter(|_| path.mpi_call().is_none()) {
            for (level, caller) in sleeper.callers.iter_mut().zip(path.own_places().iter().rev().skip(1)) {
                level.add(caller.name, times.of(Wait::Sleep));
            }
        }
    }
    sleepers.values().map(Sleeper::finding).collect()
}

impl<'run> Sleeper<'run> {
    fn finding(&self) -> Finding<'run> {
        let mut text = format!("{} slept {}", self.place.describe(), duration(self.ns));
        if let Some(callers) = self.first_fork() {
            let share =
                |(name, ns): &(Name, u64)| format!("{:.0}% from {}", percent(*ns, self.ns), name.function);
            text += &format!(": {}", Vec::from_iter(callers.iter().map(share)).join(", "));
        } else if let Some(caller) = self.callers[0].top().filter(|_| self.place.file.is_empty()) {
            text += &format!(", called from {}", caller.function);
        }
        Finding::new(
            "sleep",
            self.place,
            self.ns,
            vec![text],
            "Wait for the event itself, or overlap the wait with other work.",
        )
    }

    /// The main callers at the first level at which its paths part.
    fn first_fork(&self) -> Option<Vec<(Name<'run>, u64)>> {
        let main_callers = |level: &Tally<Name<'run>>| {
            let large = level.ranked().into_iter().filter(|(_, ns)| *ns >= self.ns / 20);
            Vec::from_iter(large.take(MOST_CALLERS_NAMED))
        };
        self.callers.iter().map(main_callers).find(|callers| callers.len() > 1)
    }
}
