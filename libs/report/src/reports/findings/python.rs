//! What is particular to Python: imports, the GIL, and a blocked event loop.

use super::finding::{Evidence, Finding, Worth};
use crate::profile;
use crate::python::{IMPORTS, home_of};
use crate::reports::imports::{self, ImportRow};
use crate::reports::locks::{self, LockRow};
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::tally::{Tally, total};
use crate::text::{duration, file_name, percent};
use jtrace_trace::GIL;
use std::slice::from_ref;

/// Of the run's length, in percent.
const LEAST_SHARE_OF_IMPORTS: f64 = 15.0;
const IMPORTS_NAMED: usize = 3;

/// Stands for every other finding on what imports did.
pub fn add_imports<'run>(findings: &mut Vec<Finding<'run>>, evidence: &Evidence<'run, '_>) {
    findings.retain(|finding| finding.place.name != IMPORTS);
    let own_times = evidence.own_times.iter().filter(|row| row.place.name == IMPORTS);
    let all_ns = total(own_times.map(|row| row.times.busy()));
    if all_ns < evidence.least_ns {
        return;
    }
    let mut rows = imports::rows(evidence.runs, evidence.view);
    rows.retain(|row| row.is_of_library && row.statement.is_some());
    let ns = total(rows.iter().map(|row| row.times.busy()));
    let Some(statement) = rows.first().and_then(|row| row.statement) else { return };
    if ns < evidence.least_ns || percent(ns, evidence.savings.length_ns) < LEAST_SHARE_OF_IMPORTS {
        return;
    }
    let describe = |row: &ImportRow| {
        let source = row.statement.unwrap_or_default().source();
        format!("{} {} ({})", row.module, duration(row.times.busy()), file_name(&source))
    };
    let largest = rows.iter().take(IMPORTS_NAMED).filter(|row| row.times.busy() >= ns / 20);
    let text = format!("imports took {}: {}", duration(ns), Vec::from_iter(largest.map(describe)).join(", "));
    let advice = "Import a package only where it is needed, or do more work in one run.";
    let users_part = ns as f64 / all_ns.max(ns) as f64;
    let saving = evidence.savings.of_function(IMPORTS);
    findings.push(Finding {
        worth: saving
            .map_or(Worth::Unknown, |saving| evidence.worth_of((saving.gain_ns as f64 * users_part) as u64)),
        ..Finding::new("import", Place { name: IMPORTS, ..statement }, ns, vec![text], advice)
    });
}

/// A thread that waits for the GIL has done nothing to deserve it, so the waits count against the holder.
pub fn add_gil<'run>(findings: &mut Vec<Finding<'run>>, evidence: &Evidence<'run, '_>) {
    let mut rows = locks::rows(evidence.runs, evidence.view);
    rows.retain(|row| row.lock == GIL && row.has_holder);
    let by_holder: Tally<Name> = rows.iter().map(|row| (row.holder.name, row.total_ns)).collect();
    let holders = by_holder.ranked().into_iter().filter(|(_, ns)| *ns >= evidence.least_ns);
    for (rank, (holder, ns)) in holders.enumerate() {
        let Some(worst) = rows.iter().find(|row| row.holder.name == holder) else { continue };
        let waits = describe_waits(worst, ns);
        let advice = advice_for_holder(worst);
        match findings.iter_mut().find(|finding| finding.place.name == holder) {
            Some(finding) => {
                finding.lines.push(format!("and held the GIL {waits}"));
                finding.advice = advice;
            }
            None if rank == 0 && !worst.holder.is_made_up() => {
                let text = format!("{} held the GIL {waits}", worst.holder.describe());
                let saving = evidence.savings.of_function(holder);
                findings.push(Finding {
                    worth: saving.map_or(Worth::Unknown, |saving| evidence.worth_of(saving.gain_ns)),
                    ..Finding::new("lock", worst.holder, ns, vec![text], advice)
                });
            }
            None => {}
        }
    }
}

fn describe_waits(worst: &LockRow, ns: u64) -> String {
    let waited = format!("while other threads waited {} for it", duration(ns));
    if worst.waiter.name == worst.holder.name {
        waited
    } else {
        format!("{waited}, most of all in {}", worst.waiter.describe())
    }
}

fn advice_for_holder(worst: &LockRow) -> String {
    match worst.holder_calls.first() {
        Some(call) => format!("Release the GIL before calling {call}."),
        None => "Only one thread runs Python at a time. Make it faster, or run it in other processes.".into(),
    }
}

/// asyncio runs each step of a task from here.
fn is_event_loop(place: &Place) -> bool {
    let function = place.name.function.split('@').next().unwrap_or_default();
    matches!(function, "_run" | "Handle._run") && home_of(place.path) == "asyncio"
}

pub fn add_blocked_event_loop(finding: &mut Finding, evidence: &Evidence) {
    let has_asyncio = |run: &&Summary| run.definitions.module("events.py").is_some();
    if !matches!(finding.kind, "sleep" | "file" | "wait") {
        return;
    }
    let slices = evidence
        .runs
        .iter()
        .filter(has_asyncio)
        .flat_map(|run| profile::slices(from_ref(run), evidence.view));
    let in_tasks = slices.filter(|slice| {
        slice.path.leaf().name == finding.place.name && slice.path.own_places().iter().any(is_event_loop)
    });
    if total(in_tasks.map(|slice| slice.times.total())) > finding.ns / 2 {
        finding.lines.push("and no other asyncio task could run meanwhile".into());
        finding.advice = "Await an asynchronous call instead, or move this one to run_in_executor.".into();
    }
}
