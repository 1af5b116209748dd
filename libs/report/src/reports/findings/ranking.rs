//! Gives each finding its saving, keeps one for each cause, and puts them in order.

use super::finding::{Evidence, Finding, Urgency, Worth};
use super::{gpu_costs, late, parallel, waiting};
use crate::flow::Ending;
use crate::flow::rounds::Driver;
use crate::profile;
use crate::reports::locks::{self, LockRow};
use crate::reports::loops;
use crate::roles::{Role, Roles};
use crate::tally::total;
use crate::text::duration;
use jtrace_trace::GIL_WAIT;
use std::cmp::Reverse;

/// A smaller part of the run is within the error of a saving.
const LEAST_SAVED_PART: u64 = 40;

impl Evidence<'_, '_> {
    pub fn worth_of(&self, gain_ns: u64) -> Worth {
        if self.savings.lack().is_some() {
            return Worth::Unknown;
        }
        if gain_ns < self.savings.length_ns / LEAST_SAVED_PART {
            return Worth::Nothing;
        }
        match self.savings.ending {
            Ending::FromOutside => Worth::Hastens(gain_ns),
            Ending::ByItself | Ending::Paced => Worth::Saves(gain_ns),
        }
    }
}

/// A finding that is about a part of a function's own time gets that part of its saving.
pub fn add_saving(finding: &mut Finding, evidence: &Evidence) {
    let is_own_time = matches!(finding.kind, "cpu" | "sleep" | "file" | "lock" | "slow" | "late")
        && finding.urgency != Urgency::Hang;
    if !is_own_time {
        return;
    }
    let Some(saving) = evidence.savings.of_function(finding.place.name) else { return };
    // A function's waits for the GIL go with whatever it does once it has it.
    let own = evidence
        .own_times
        .iter()
        .filter(|row| row.place.name == finding.place.name && row.calling != Some(GIL_WAIT))
        .filter(|row| !gpu_costs::waits_for_gpu(row));
    let own_ns = total(own.map(|row| row.times.busy() - row.times.spin));
    let part = finding.ns as f64 / own_ns.max(1) as f64;
    let part_ns = (saving.gain_ns.max(saving.path_ns) as f64 * part) as u64;
    finding.worth = evidence.worth_of(if part > 0.9 { saving.gain_ns } else { saving.gain_ns.min(part_ns) });
}

/// Whether most of what a finding is about happened while that lock was held.
fn is_under_lock(finding: &Finding, lock: &LockRow, evidence: &Evidence) -> bool {
    if !matches!(finding.kind, "cpu" | "sleep" | "file") {
        return false;
    }
    let mut in_holder_ns = 0;
    for slice in profile::slices(evidence.runs, evidence.view)
        .filter(|slice| slice.path.leaf().name == finding.place.name)
    {
        let fits = match slice.path.calling.filter(|_| slice.call.is_some()) {
            Some(call) => lock.holder_calls.contains(&call),
            // A function that takes the lock itself also works outside it.
            None => lock.holder_calls.is_empty() && lock.holder.name != lock.waiter.name,
        };
        if fits && slice.path.places.iter().any(|place| place.name == lock.holder.name) {
            in_holder_ns += slice.times.busy();
        }
    }
    in_holder_ns > finding.ns / 2
}

/// A lock's waits and what its holder did meanwhile are one problem. The finding that saves more stands for both.
fn join_locks_with_holders<'run>(findings: &mut Vec<Finding<'run>>, evidence: &Evidence<'run, '_>) {
    if evidence.savings.lack().is_some() || findings.iter().all(|finding| finding.kind != "lock") {
        return;
    }
    for lock in
        locks::rows(evidence.runs, evidence.view).iter().filter(|lock| lock.total_ns >= evidence.least_ns)
    {
        let is_its = |finding: &Finding| {
            finding.kind == "lock" && finding.place == lock.waiter && lock.total_ns > finding.ns / 2
        };
        let Some(waiter) = findings.iter().position(is_its) else { continue };
        let Some(holder) = findings.iter().position(|finding| is_under_lock(finding, lock, evidence)) else {
            continue;
        };
        if findings[waiter].urgency == Urgency::Hang
            || findings[holder].gain_ns() <= findings[waiter].gain_ns() + evidence.least_ns
        {
            findings.remove(holder);
            continue;
        }
        let held_lock = waiting::held_lock(lock);
        findings[holder].lines.push(held_lock.clause.clone());
        findings[holder].held_lock = Some(held_lock);
        findings[holder].advice = "Shorten it, or do it without the lock.".into();
        findings.remove(waiter);
    }
}

pub fn keep_one_for_each_cause<'run>(findings: &mut Vec<Finding<'run>>, evidence: &Evidence<'run, '_>) {
    join_locks_with_holders(findings, evidence);
    let stages = findings.iter().filter(|finding| finding.kind == "stage");
    let in_stages = Vec::from_iter(stages.flat_map(|stage| parallel::functions_under(stage, evidence)));
    let is_in_stage = |finding: &Finding| finding.kind == "cpu" && in_stages.contains(&finding.place.name);
    // The finding on a stage stands for its functions, but for the one to start with.
    let largest = findings.iter().filter(|finding| is_in_stage(finding)).max_by_key(|finding| finding.ns);
    let largest = largest.map(|finding| finding.place);
    findings.retain(|finding| !is_in_stage(finding) || Some(finding.place) == largest);

    if evidence.savings.verdict().is_some() {
        let on_files = Vec::from_iter(
            findings.iter().filter(|finding| finding.kind == "file").map(|finding| finding.place),
        );
        findings.retain(|finding| finding.kind != "slow" || !on_files.contains(&finding.place));
    }
    let source = |finding: &Finding| (finding.place.file.to_string(), finding.place.line);
    let chosen = Vec::from_iter(
        findings.iter().filter(|finding| finding.kind == "slow" && finding.place.line != 0).map(source),
    );
    findings.retain(|finding| finding.kind != "late" || !chosen.contains(&source(finding)));
    late::join_with_causes(findings);
}

/// Those that save nothing go by their cost.
pub fn sort(findings: &mut [Finding]) {
    findings
        .sort_by_key(|finding| (Reverse((finding.urgency, finding.gain_ns(), finding.ns)), finding.place));
}

/// Where the run is paced, a cost counts by the time that it takes from each round.
pub fn add_time_per_round(findings: &mut [Finding], evidence: &Evidence) {
    if evidence.savings.verdict().is_none() || !evidence.savings.is_paced {
        return;
    }
    let loops = loops::rows(evidence.runs, evidence.view);
    let paced = loops.iter().filter(|row| matches!(row.driver, Some(Driver::Clock | Driver::Outside)));
    let Some(main_loop) = paced.max_by_key(|row| row.total_ns) else { return };
    let is_spread =
        |finding: &&mut Finding| matches!(finding.kind, "cpu" | "sleep" | "file") && finding.gain_ns() == 0;
    for finding in findings.iter_mut().filter(is_spread) {
        finding.lines.push(format!("or {} a round", duration(finding.ns / main_loop.rounds.max(1))));
    }
}

/// Says what keeps the best fix from saving all of its time.
pub fn name_next_bottleneck(finding: &mut Finding, evidence: &Evidence) {
    let ([summary], Some(saving)) = (evidence.runs, evidence.savings.of_function(finding.place.name)) else {
        return;
    };
    let gain_ns = finding.gain_ns();
    if gain_ns == 0 || gain_ns > saving.path_ns.min(finding.ns) / 10 * 8 || evidence.savings.is_paced {
        return;
    }
    let left_ns = evidence.savings.length_ns.saturating_sub(gain_ns);
    let roles = Roles::of(summary);
    let others = roles.all.iter().filter(|role| !role.functions.contains(finding.place.name));
    let busy_ns = |role: &Role| role.functions.total() / role.threads.len() as u64;
    let next = others
        .filter(|role| busy_ns(role) > left_ns / 4 * 3 && busy_ns(role) <= left_ns + left_ns / 10)
        .max_by_key(|role| busy_ns(role));
    finding.advice += &match next.and_then(|role| role.functions.top()) {
        Some(next) => format!(" After that, {} sets the pace.", next.function),
        None => " After that, other work sets the pace.".into(),
    };
}
