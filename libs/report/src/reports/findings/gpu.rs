//! What the replay says of the GPU: which kernels set the pace, what kept it idle, and which CUDA calls could go.

use super::finding::{Evidence, Finding, Worth};
use super::gpu_costs;
use crate::caps::OTHER_KERNELS;
use crate::flow::gpu::{FixSum, GPU};
use crate::flow::{Saving, Subject, Verdict};
use crate::reports::cuda::{self, WorkRow};
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::tally::{Tally, total};
use crate::text::{counted, duration, percent, size};

/// Fewer calls are taken as start-up, and not as a part of a loop.
const LEAST_CALLS: u64 = 5;
const LEAST_LAUNCHES: u64 = 500;
/// A kernel that saves nothing is still mentioned if it has this much of the run, in percent.
const LEAST_SHARE_OF_IDLE_KERNEL: f64 = 15.0;

pub fn findings<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let (Some(verdict), [summary]) = (evidence.savings.verdict(), evidence.runs) else {
        return gpu_costs::findings(evidence);
    };
    if summary.gpu.work.is_empty() {
        return Vec::new();
    }
    let replayed = Replayed { evidence, summary, verdict };
    let mut findings =
        Vec::from_iter(verdict.gpu_fixes().filter_map(|(fix, sum)| replayed.on_calls(fix, sum)));
    let rows = |kinds| cuda::work_rows(evidence.runs, evidence.view, kinds);
    let pageable_ns = total(summary.gpu.pageable.iter().map(|(_, copies)| copies.ns));
    let has_pageable = findings.iter().any(|finding| finding.kind == "copy");
    // Copies from pageable memory have their own finding.
    let copies =
        rows(cuda::MEMORY).into_iter().filter(|row| !has_pageable || row.stats.total > 2 * pageable_ns);
    findings.extend(
        copies.filter_map(|row| replayed.on_work(&row, "copy", "Copy less, or while a kernel runs.")),
    );
    let advice = gpu_costs::SPEED_UP_KERNEL;
    findings.extend(rows(cuda::KERNELS).iter().filter_map(|row| replayed.on_work(row, "kernel", advice)));
    findings
}

struct Replayed<'run, 'evidence> {
    evidence: &'evidence Evidence<'run, 'evidence>,
    summary: &'run Summary,
    verdict: &'run Verdict,
}

impl<'run> Replayed<'run, '_> {
    fn users_place(&self, stack: u32) -> Place<'run> {
        cuda::users_place(self.summary, stack, self.evidence.view)
    }

    fn on_work(&self, row: &WorkRow<'run>, kind: &'static str, advice: &str) -> Option<Finding<'run>> {
        let name = Name { function: row.name, module: GPU };
        let worth = self.evidence.worth_of(self.verdict.saving(Subject::GpuWork(name))?.gain_ns);
        let is_large =
            percent(row.stats.total, self.evidence.savings.length_ns) >= LEAST_SHARE_OF_IDLE_KERNEL;
        if !row.is_resolved() || row.name == OTHER_KERNELS || (worth == Worth::Nothing && !is_large) {
            return None;
        }
        let mut lines = vec![gpu_costs::describe_work(row)];
        lines.extend(gpu_costs::describe_launcher(row));
        let waits = self.verdict.gpu_waits().filter(|wait| wait.work == name);
        let waiters: Tally<_> =
            waits.map(|wait| ((self.users_place(wait.stack), wait.function), wait.sum.total_ns)).collect();
        if let Some(&((waiter, function), ns)) =
            waiters.ranked().first().filter(|(_, ns)| *ns >= row.stats.total / 4)
        {
            let call = self.summary.definitions.function_name(function);
            lines.push(format!("while {} waited {} for it in {call}", waiter.describe(), duration(ns)));
        }
        Some(Finding {
            worth,
            ..Finding::new(kind, Place::named(row.short_name), row.stats.total, lines, advice)
        })
    }

    fn length_of_each(&self, mean_ns: u64) -> String {
        let kernels = cuda::work_rows(self.evidence.runs, self.evidence.view, cuda::KERNELS);
        let most_frequent = kernels.iter().max_by_key(|row| row.stats.calls);
        if most_frequent.is_none_or(|row| row.resolves(mean_ns as f64)) {
            format!("{} each", duration(mean_ns))
        } else {
            "too short for CUDA events to time".into()
        }
    }

    fn on_calls(&self, fix: Subject<Name<'run>>, sum: &FixSum) -> Option<Finding<'run>> {
        let Saving { gain_ns, .. } = self.verdict.saving(fix)?;
        let by_line: Tally<_> = sum.stacks.iter().map(|(stack, ns)| (self.users_place(stack), ns)).collect();
        let place = by_line.top()?;
        let who = place.describe();
        let call = self.summary.definitions.function_name(sum.functions.top()?);
        let times = counted(sum.calls, "time");
        let host = duration(sum.host_ns);
        let is_python = place.origin.is_python();
        let (kind, text, advice) = match fix {
            Subject::Launching(_) if sum.calls >= LEAST_LAUNCHES => (
                "launch",
                format!(
                    "{who} spent {host} on {} of small GPU work, {}",
                    counted(sum.calls, "piece"),
                    self.length_of_each(sum.gpu_ns / sum.calls)
                ),
                if is_python {
                    "Use larger batches, or fuse the launches with a compiler or a CUDA graph."
                } else {
                    "Batch them into fewer, larger launches, or replay them as a CUDA graph."
                },
            ),
            Subject::Pageable(_) => (
                "copy",
                format!(
                    "{who} copied {} of pageable memory, {times}, in {}",
                    size(sum.bytes),
                    duration(sum.gpu_ns)
                ),
                if is_python {
                    "Pin that memory, as with pin_memory=True, so that it copies faster and can overlap."
                } else {
                    gpu_costs::PIN_IT
                },
            ),
            Subject::Synchronising(_) if sum.calls >= LEAST_CALLS => (
                "sync",
                format!(
                    "{who} waited {host} for the GPU in {call}, {times}, and could have worked meanwhile"
                ),
                if is_python {
                    "Drop the synchronisation, or read values such as item() less often."
                } else {
                    "No result was copied back before it, so drop it unless the CPU needs the work done."
                },
            ),
            Subject::Allocating if sum.calls >= LEAST_CALLS => (
                "allocation",
                format!(
                    "{who} keeps allocating and freeing GPU memory: {} took {host}",
                    counted(sum.calls, "call")
                ),
                "Allocate once, before the loop, and reuse it. Each free also waits for the GPU.",
            ),
            _ => return None,
        };
        let worth = self.evidence.worth_of(gain_ns);
        // A long wait, or many launches, are no fault in themselves.
        let needs_saving = matches!(kind, "sync" | "launch");
        if needs_saving && gain_ns < self.evidence.least_ns.min(self.evidence.savings.length_ns / 20) {
            return None;
        }
        Some(Finding { worth, ..Finding::new(kind, place, sum.host_ns.max(gain_ns), vec![text], advice) })
    }
}

/// The time that a function spends on launching is CPU time too. So its `launch` finding replaces its `cpu` finding,
/// if it saves at least two thirds as much.
pub fn drop_computing_that_is_launching(findings: &mut Vec<Finding>) {
    let of_kind = |kind| {
        let findings = findings.iter().filter(move |finding| finding.kind == kind);
        findings.map(|finding| (finding.place.name, finding.gain_ns()))
    };
    let covered = of_kind("cpu")
        .filter(|(name, cpu_ns)| of_kind("launch").any(|(other, ns)| other == *name && ns >= cpu_ns / 3 * 2));
    let covered = Vec::from_iter(covered.map(|(name, _)| name));
    findings.retain(|finding| finding.kind != "cpu" || !covered.contains(&finding.place.name));
}

pub fn add_idle_gpu(finding: &mut Finding, evidence: &Evidence) {
    let subject = match finding.kind {
        "cpu" | "sleep" | "file" | "lock" | "wait" => Subject::Own(finding.place.name),
        "stage" => Subject::Stage(finding.place.name),
        _ => return,
    };
    let saving = evidence.savings.verdict().and_then(|verdict| verdict.saving(subject));
    let idle_ns = saving.map_or(0, |saving| saving.gpu_idle_ns.min(finding.ns));
    if idle_ns >= evidence.least_ns / 2 {
        finding.lines.push(format!("and kept the GPU idle for {}", duration(idle_ns)));
    }
}
