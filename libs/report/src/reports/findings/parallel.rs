//! Stages that set the pace, unbalanced OpenMP loops, and other waits on the critical path.

use super::finding::{Evidence, Finding};
use crate::flow::{Reason, Saving, Subject, Verdict};
use crate::profile;
use crate::roles::Roles;
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::tally::{Tally, total};
use crate::text::{counted, duration, percent};
use std::cmp::Reverse;

/// The least share of the run's length that makes a finding, in percent.
const LEAST_SHARE: f64 = 15.0;
/// The busiest thread has this many times the mean in an unbalanced loop.
const UNBALANCED: f64 = 1.25;
const FUNCTIONS_NAMED: usize = 3;

/// The line of a function that most time is under, and the functions under it with their own time.
fn under<'run>(function: Name, evidence: &Evidence<'run, '_>) -> Option<(Place<'run>, Tally<Name<'run>>)> {
    let mut lines = Tally::default();
    let mut callees = Tally::default();
    for slice in profile::slices(evidence.runs, evidence.view) {
        if let Some(place) = slice.path.places.iter().find(|place| place.name == function) {
            lines.add(*place, slice.times.busy());
            callees.add(slice.path.leaf().name, slice.times.busy() - slice.times.spin);
        }
    }
    Some((lines.top()?, callees))
}

/// How long threads that do other work waited for this one's kind.
fn waited_for_ns(thread: u32, roles: &Roles, summary: &Summary, verdict: &Verdict) -> u64 {
    let role = roles.index_of(thread);
    let program = |thread| summary.definitions.process_of(thread).and_then(|process| process.command.first());
    let is_held_up = |reason, waiter| match reason {
        Reason::Work | Reason::Room | Reason::Barrier => true,
        // A job server waits for its jobs.
        Reason::End => {
            program(waiter) != program(thread) && role.is_some_and(|role| roles.all[role].threads.len() > 2)
        }
        _ => false,
    };
    let waits = verdict.wakes.0.iter().filter(|(key, _)| {
        roles.index_of(key.waker_thread) == role && roles.index_of(key.waiter_thread) != role
    });
    let held_up = waits.filter(|(key, sum)| {
        is_held_up(key.reason, key.waiter_thread) && (sum.waits > 2 || key.reason == Reason::End)
    });
    total(held_up.map(|(_, sum)| sum.total_ns))
}

/// A thread that others wait for, in which no single function has most of the time.
pub fn stages<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let (Some(verdict), [summary]) = (evidence.savings.verdict(), evidence.runs) else { return Vec::new() };
    let length_ns = evidence.savings.length_ns;
    let is_large = |saving: &Saving| percent(saving.gain_ns, length_ns) >= LEAST_SHARE;
    let stages = verdict.savings().filter(|(_, saving)| is_large(saving));
    let mut stages = Vec::from_iter(stages.filter_map(|(subject, saving)| {
        if let Subject::Stage(name) = subject { Some((name, saving)) } else { None }
    }));
    if stages.is_empty() {
        return Vec::new();
    }
    stages.sort_by_key(|(_, saving)| Reverse(saving.gain_ns));
    let roles = Roles::of(summary);
    let mut seen = Vec::new();
    let finding = |(name, saving): (Name, Saving)| {
        let thread = verdict.thread_of_stage(name)?;
        if seen.contains(&roles.index_of(thread))
            || waited_for_ns(thread, &roles, summary, verdict) < length_ns / 4
        {
            return None;
        }
        seen.push(roles.index_of(thread));
        let (place, callees) = under(name, evidence)?;
        let ns = callees.total();
        let ranked = callees.ranked();
        let best_ns = ranked
            .iter()
            .take(FUNCTIONS_NAMED)
            .filter_map(|(name, _)| evidence.savings.of_function(*name))
            .map(|own| own.gain_ns)
            .max();
        if best_ns.unwrap_or(0) > saving.gain_ns / 2 && percent(ranked.first()?.1, ns) >= 2.0 * LEAST_SHARE {
            return None;
        }
        let largest = ranked
            .iter()
            .take(FUNCTIONS_NAMED)
            .map(|(name, own_ns)| format!("{} {:.0}%", name.function, percent(*own_ns, ns)));
        let lines = vec![
            format!(
                "{} sets the pace in {}, with {} in {}",
                place.describe(),
                roles.name_of(thread),
                duration(ns),
                counted(ranked.len() as u64, "function")
            ),
            format!("the largest being {}", Vec::from_iter(largest).join(", ")),
        ];
        let advice =
            "No one function stands out, so give this stage less to do, or split it over more threads.";
        Some(Finding {
            worth: evidence.worth_of(saving.gain_ns),
            ..Finding::new("stage", place, ns, lines, advice)
        })
    };
    stages.into_iter().filter_map(finding).collect()
}

/// The names of the functions whose findings a stage's covers.
pub fn functions_under<'run>(stage: &Finding, evidence: &Evidence<'run, '_>) -> Vec<Name<'run>> {
    under(stage.place.name, evidence)
        .map_or(Vec::new(), |(_, callees)| callees.iter().map(|(name, _)| name).collect())
}

pub fn unbalanced_loops<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut findings = Vec::new();
    for verdict in evidence.runs.iter().map(Summary::flow) {
        for (body, balance) in verdict.balances() {
            let ns = balance.longest_ns.saturating_sub(balance.even_ns);
            if (balance.longest_ns as f64) < UNBALANCED * balance.even_ns as f64 || ns < 2 * evidence.least_ns
            {
                continue;
            }
            let Some((place, _)) = under(body, evidence) else { continue };
            let lines = vec![
                format!("the OpenMP loop in {} is unbalanced", place.describe()),
                format!(
                    "with {} of work in its busiest thread and {} on average in all {}",
                    duration(balance.longest_ns),
                    duration(balance.even_ns),
                    balance.team_size
                ),
            ];
            let saving =
                evidence.savings.verdict().and_then(|verdict| verdict.saving(Subject::Imbalance(body)));
            let finding = Finding::new(
                "imbalance",
                place,
                ns,
                lines,
                "Divide its work evenly, as with schedule(dynamic).",
            );
            findings.push(Finding {
                worth: saving.map_or(finding.worth, |saving| evidence.worth_of(saving.gain_ns)),
                ..finding
            });
        }
    }
    findings
}

/// Waits on the critical path that no other rule is about, as for a server's reply.
pub fn other_waits<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let finding = |rows: &[profile::OwnTime<'run>]| {
        let saving = evidence.savings.of_function(rows[0].place.name)?;
        let ns = saving.path_ns.saturating_sub(total(rows.iter().map(|row| row.times.busy())));
        if percent(ns, evidence.savings.length_ns) < LEAST_SHARE {
            return None;
        }
        let longest =
            rows.iter().max_by_key(|row| row.times.idle()).filter(|row| row.times.idle() >= ns / 2)?;
        let text = format!(
            "{} waited {} in {} for a reply from outside the run",
            longest.place.describe(),
            duration(ns),
            longest.traced_call()?
        );
        let finding =
            Finding::new("wait", longest.place, ns, vec![text], "Send fewer requests, or several at once.");
        Some(Finding { worth: evidence.worth_of(saving.gain_ns.min(ns)), ..finding })
    };
    evidence.own_times.chunk_by(|a, b| a.place.name == b.place.name).filter_map(finding).collect()
}
