//! Contended locks, and sleeps.

use super::{Evidence, Finding};
use crate::profile::{Slice, Tally};
use crate::reports::locks;
use crate::stacks::Name;
use crate::text::{counted, duration, percent};
use jtrace_trace::Wait;
use std::collections::BTreeMap;

pub(super) fn locks<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    // Many small locks of one kind, such as one for each bucket, are one problem.
    let mut by_waiter = BTreeMap::<_, Vec<locks::Row>>::new();
    for row in locks::rows(evidence.runs, evidence.view) {
        by_waiter.entry(row.waiter().name).or_default().push(row);
    }
    let finding = |rows: Vec<locks::Row<'run>>| {
        let (worst, ns) = (&rows[0], rows.iter().map(locks::Row::total_ns).fold(0, u64::saturating_add));
        let others = if rows.iter().any(|row| row.lock != worst.lock) { " and other locks" } else { "" };
        let never = if worst.is_unfinished { " and never got it" } else { "" };
        let mut lines = vec![format!(
            "{} waited {} for {}{others}{never}",
            worst.waiter().describe(),
            duration(ns),
            worst.lock
        )];
        if worst.has_holder && worst.is_unfinished {
            lines.push(format!("held by a thread that was last in {}", worst.holder().describe()));
        } else if worst.has_holder {
            let (times, each) =
                (counted(worst.waits, "time"), duration(worst.total_ns() / worst.waits.max(1)));
            let calls = Some(worst.holder_calls().join(" and ")).filter(|calls| !calls.is_empty());
            let doing = calls.map_or(String::new(), |calls| format!(", in {calls}"));
            lines.push(format!("held by {}, {times} for {each}{doing}", worst.holder().describe()));
        }
        Finding { kind: "lock", place: worst.waiter(), ns, lines }
    };
    by_waiter.into_values().map(finding).collect()
}

pub(super) fn sleeps<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut by_sleeper = BTreeMap::<_, Vec<&Slice>>::new();
    for slice in evidence.slices.iter().filter(|slice| slice.times.of(Wait::Sleep) != 0) {
        by_sleeper.entry(slice.path.leaf().name).or_default().push(slice);
    }
    let finding = |slices: Vec<&Slice<'run>>| {
        let lines: Tally<_> =
            slices.iter().map(|slice| (slice.path.leaf(), slice.times.of(Wait::Sleep))).collect();
        let (place, ns) = (lines.top().unwrap_or_default(), lines.total());
        let share = |(name, part): &(Name, u64)| format!("{:.0}% from {}", percent(*part, ns), name.function);
        let origins =
            first_fork(&slices, ns).map(|callers| callers.iter().map(share).collect::<Vec<_>>().join(", "));
        let origins = origins.map_or(String::new(), |origins| format!(": {origins}"));
        Finding {
            kind: "sleep",
            place,
            ns,
            lines: vec![format!("{} slept {}{origins}", place.describe(), duration(ns))],
        }
    };
    by_sleeper.into_values().map(finding).collect()
}

/// The main callers at the first level above the sleeper at which its paths part.
fn first_fork<'run>(slices: &[&Slice<'run>], total_ns: u64) -> Option<Vec<(Name<'run>, u64)>> {
    let callers_at = |level: usize| {
        let caller = |slice: &&Slice<'run>| {
            Some((slice.path.places.iter().nth_back(level)?.name, slice.times.of(Wait::Sleep)))
        };
        let ranked = slices.iter().filter_map(caller).collect::<Tally<_>>().ranked();
        ranked.into_iter().filter(|(_, ns)| *ns >= total_ns / 20).take(3).collect::<Vec<_>>()
    };
    (1..16).map(callers_at).find(|callers| callers.len() > 1)
}
