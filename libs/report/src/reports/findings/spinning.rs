//! CPU time that threads spend only on waiting.

use super::finding::{Evidence, Finding};
use super::gpu_costs::waits_for_gpu;
use crate::stacks::Name;
use crate::tally::{Tally, total};
use crate::text::{duration, percent};

/// Spinning is a finding of its own from this share of all CPU time on, in percent.
const LEAST_SHARE: f64 = 15.0;

/// Adds the spinning of other threads to the finding on what they waited for, or else makes one of it.
pub fn add_spinning<'run>(findings: &mut Vec<Finding<'run>>, evidence: &Evidence<'run, '_>) {
    let spins = Vec::from_iter(evidence.runs.iter().flat_map(|run| run.flow().spins()));
    // Inside a construct, that is its imbalance.
    let spins = spins.iter().filter(|spin| !(spin.is_in_openmp && spin.is_parallel));
    let by_cause: Tally<_> = spins.clone().map(|spin| (spin.cause, spin.ns)).collect();
    let mut explained_ns = 0;
    for (cause, ns) in by_cause.iter().filter(|(_, ns)| *ns >= evidence.least_ns) {
        let is_on_cause = |finding: &Finding| {
            finding.place.name == cause && matches!(finding.kind, "cpu" | "sleep" | "file")
        };
        let Some(finding) = findings.iter_mut().find(|finding| is_on_cause(finding)) else { continue };
        let Some(most) =
            spins.clone().filter(|spin| spin.cause == cause).max_by_key(|spin| (spin.ns, spin.spinner))
        else {
            continue;
        };
        explained_ns += ns;
        if most.is_in_openmp {
            finding.lines.push(format!("and OpenMP workers spun for {} while it ran", duration(ns)));
            finding.advice = "It is a serial part: run it in parallel too, or shorten it.".into();
        } else {
            finding.lines.push(format!(
                "and {} spun for {} while it ran",
                spinner_name(most.spinner),
                duration(ns)
            ));
        }
    }
    let has_imbalance = findings.iter().any(|finding| finding.kind == "imbalance");
    let spinning = evidence.own_times.iter().filter(|row| !waits_for_gpu(row));
    let by_line: Tally<_> = spinning.map(|row| (row.place, row.times.spin)).collect();
    let ns = by_line.total().saturating_sub(explained_ns);
    let share = percent(ns, total(evidence.own_times.iter().map(|row| row.times.cpu)));
    if share < LEAST_SHARE || ns < evidence.least_ns || explained_ns != 0 || has_imbalance {
        return;
    }
    let Some(place) = by_line.top() else { return };
    let is_in_openmp = spins.clone().any(|spin| spin.is_in_openmp) || place.name.function == "(runtime)";
    let who = if place.file.is_empty() { spinner_name(place.name).into() } else { place.describe() };
    let mut lines = vec![format!("{who} spun for {}, {share:.0}% of all CPU time", duration(ns))];
    if let Some(cause) = by_cause.top() {
        lines.push(format!("most of all while another thread ran {}", cause.function));
    }
    let advice = if is_in_openmp {
        "Use fewer threads, or give them more of the work. OMP_WAIT_POLICY=passive stops OpenMP's spinning."
    } else {
        "Block instead of spinning, or use fewer threads."
    };
    findings.push(Finding { worth: evidence.worth_of(0), ..Finding::new("spin", place, ns, lines, advice) });
}

fn spinner_name(spinner: Name<'_>) -> &str {
    match spinner.module {
        "" => "worker threads",
        // It has no name but its address.
        module if spinner.function.starts_with(module) => module,
        _ => spinner.function,
    }
}
