//! Late frames, slow requests, and slow calls of chosen functions.

use super::computing::REUSE_MEMORY;
use super::finding::{Evidence, Finding, Urgency};
use crate::flow::rounds::Driver;
use crate::reports::causes::{Cause, Kind};
use crate::reports::loops::{self, LoopRow};
use crate::reports::slow_calls::{self, RARITY, SlowRow};
use crate::stacks::{Name, Place};
use crate::tally::total;

fn advice(cause: &Cause) -> String {
    let function = cause.place.name.function;
    match cause.kind {
        Kind::Cpu => format!("Spread {function}'s work over several rounds, or give it to another thread."),
        Kind::Faults => REUSE_MEMORY.into(),
        Kind::Lock => format!("Make {function} hold the lock for less time."),
        Kind::Io | Kind::Sleep => "Move this wait to another thread.".into(),
        Kind::OtherThread => format!("Do not wait for {function} in the loop, or start it earlier."),
        Kind::Queued => "Free a processor, or raise the thread's priority.".into(),
    }
}

/// Whether somebody is waiting for each round. A stage of a batch job may take its time.
fn has_deadline(row: &LoopRow, cause: &Cause, evidence: &Evidence) -> bool {
    if !evidence.savings.is_paced && cause.rounds.len() == 1 {
        return false;
    }
    match row.driver {
        // From outside only the waits that block are seen, so a busy spell of many requests is one long round.
        Some(Driver::Outside) if evidence.runs.iter().any(|run| run.definitions.run.is_attached) => {
            cause.is_rare
        }
        Some(Driver::Clock | Driver::Outside) => true,
        Some(Driver::OtherThread) if evidence.savings.is_paced => true,
        // A thread that has fallen behind takes many items between two waits, which makes one long round.
        Some(Driver::OtherThread) if !cause.is_rare => false,
        // `func_slow` has them.
        None if row.is_chosen => false,
        _ => row.late.saturating_mul(RARITY) <= row.rounds && cause.kind != Kind::OtherThread,
    }
}

pub fn late_rounds<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let finding = |row: &LoopRow<'run>, cause: &Cause<'run>| {
        let was_asked_for = evidence.view.deadline_ns.is_some();
        let is_warm_up =
            cause.rounds.iter().all(|round| round.start <= row.first_start.saturating_add(row.period_ns));
        if !was_asked_for && (is_warm_up || cause.kind == Kind::Queued || !has_deadline(row, cause, evidence))
        {
            return None;
        }
        let usual_ns = row.usual_ns.min(row.deadline_ns);
        let ns = total(cause.rounds.iter().map(|round| round.length_ns.saturating_sub(usual_ns)));
        let lines = vec![
            format!("{}: {}", row.place.describe(), row.lateness()),
            format!("and {}", row.reason(cause)),
        ];
        let urgency = match cause.rounds.len() {
            _ if !was_asked_for && !evidence.savings.is_paced => Urgency::None,
            1 => Urgency::LateOnce,
            _ => Urgency::LateOften,
        };
        let finding = Finding { urgency, ..Finding::new("late", cause.place, ns, lines, advice(cause)) };
        Some((cause.kind == Kind::OtherThread, finding))
    };
    let rows = loops::rows(evidence.runs, evidence.view);
    let mut findings =
        Vec::from_iter(rows.iter().flat_map(|row| row.causes.iter().filter_map(|cause| finding(row, cause))));
    // Each stage after a late one is late too, and so is each of a pool's threads.
    findings
        .sort_by_key(|(is_effect, finding)| (finding.place.name, *is_effect, std::cmp::Reverse(finding.ns)));
    findings.dedup_by_key(|(_, finding)| finding.place.name);
    findings.into_iter().map(|(_, finding)| finding).collect()
}

pub fn slow_functions<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let finding = |row: SlowRow<'run>| {
        let cause = row.own_cause()?;
        let place = Place { name: Name { function: row.name, ..cause.place.name }, ..cause.place };
        Some(Finding::new(
            "slow",
            place,
            row.total_ns,
            vec![format!("{}: {}", row.name, row.sentence())],
            advice(cause),
        ))
    };
    let mut findings = Vec::from_iter(slow_calls::rows(evidence.runs).into_iter().filter_map(finding));
    // Every chosen function between the cause and the top has the same slow calls; the innermost costs least.
    findings.sort_by_key(|finding| (finding.place.file, finding.place.line, finding.ns));
    findings.dedup_by_key(|finding| (finding.place.file, finding.place.line));
    findings
}

fn mentions(finding: &Finding, lock: &str) -> bool {
    finding.lines.iter().any(|line| line.contains(lock))
}

/// Whether a finding on late rounds blames the holder of the lock that another finding is about.
fn is_about_same_lock(late: &Finding, other: &Finding) -> bool {
    other.held_lock.as_ref().is_some_and(|held| held.holder == late.place.name && mentions(late, held.lock))
}

/// What only makes some rounds late is told best by the finding on those, which then also says who waited for a lock.
pub fn join_with_causes(findings: &mut Vec<Finding>) {
    let all_late = Vec::from_iter(findings.extract_if(.., |finding| finding.kind == "late"));
    let mut kept = Vec::new();
    for mut late in all_late {
        let is_told = |other: &Finding| {
            (other.place.name == late.place.name || is_about_same_lock(&late, other))
                && late.ns > other.ns / 2
        };
        let told = Vec::from_iter(findings.extract_if(.., |other| is_told(other)));
        for held in told.into_iter().filter_map(|other| other.held_lock) {
            if !mentions(&late, held.lock) {
                late.lines.push(held.clause);
            }
        }
        let adds_nothing =
            late.urgency == Urgency::None && findings.iter().any(|other| is_about_same_lock(&late, other));
        if !adds_nothing {
            kept.push(late);
        }
    }
    findings.append(&mut kept);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reports::findings::finding::HeldLock;

    /// The kinds and texts that are left of a finding on late rounds, and one on a sleep under a lock.
    fn joined(late_text: &str, late_ns: u64) -> Vec<(&'static str, String)> {
        let place = Place::named("save");
        let held_lock = HeldLock { lock: "g_stats", holder: place.name, clause: "holding g_stats".into() };
        let sleep = Finding::new("sleep", place, 100, vec!["slept".into(), held_lock.clause.clone()], "");
        let late = Finding::new("late", place, late_ns, vec![late_text.into()], "");
        let mut findings = vec![Finding { held_lock: Some(held_lock), ..sleep }, late];
        join_with_causes(&mut findings);
        findings.iter().map(|finding| (finding.kind, finding.lines.join(", "))).collect()
    }

    #[test]
    fn exactly_one_finding_names_the_lock_whichever_is_kept() {
        let sleep = ("sleep", "slept, holding g_stats".to_string());
        assert_eq!(joined("late", 90), [("late", "late, holding g_stats".into())]);
        assert_eq!(joined("late for g_stats", 90), [("late", "late for g_stats".into())]);
        assert_eq!(joined("late for g_stats", 10), std::slice::from_ref(&sleep));
        assert_eq!(joined("late", 10), [sleep, ("late", "late".into())]);
    }
}
