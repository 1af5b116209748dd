//! For a run that cannot be replayed: waits for the GPU, an idle GPU, pageable copies and hot kernels, by their cost.

use super::finding::{Evidence, Finding};
use crate::caps::OTHER_KERNELS;
use crate::profile::OwnTime;
use crate::reports::cuda::{self, WorkRow};
use crate::spins::is_wait_for_gpu;
use crate::stacks::Place;
use crate::summary::busy::Busy;
use crate::summary::gpu::{Copier, CopySum};
use crate::tally::{Tally, total};
use crate::text::{counted, duration, percent};
use std::collections::BTreeMap;

/// Of all kernel time, in percent.
const LEAST_SHARE: f64 = 15.0;

pub const PIN_IT: &str = "Pin that memory with cudaMallocHost, so that it copies faster and can overlap.";
pub const SPEED_UP_KERNEL: &str = "Make this kernel faster, or launch it less often.";

pub fn findings<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    [synchronising, pageable_copies, idle_gpu, hot_kernels].iter().flat_map(|rule| rule(evidence)).collect()
}

pub fn describe_work(row: &WorkRow) -> String {
    format!(
        "{} ran {} on the GPU, for {}",
        row.short_name,
        counted(row.stats.calls, "time"),
        duration(row.stats.total)
    )
}

pub fn describe_launcher(row: &WorkRow) -> Option<String> {
    row.caller.map(|place| format!("launched by {}", place.describe()))
}

/// The driver spins while it waits, so this is no computing of the caller's.
pub fn waits_for_gpu(row: &OwnTime) -> bool {
    row.traced_call()
        .is_some_and(|name| is_wait_for_gpu(name) || (name.starts_with("cu") && name.contains("Memcpy")))
}

fn synchronising<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut waits = BTreeMap::<_, Tally<Place>>::new();
    for row in evidence.own_times.iter().filter(|row| waits_for_gpu(row)) {
        let by_line = waits.entry((row.place.name, row.calling.unwrap_or_default())).or_default();
        by_line.add(row.place, row.times.busy());
    }
    let findings = waits.into_iter().filter_map(|((_, call), by_line)| {
        let place = by_line.top()?;
        let ns = by_line.total();
        let text = format!("{} waited {} for the GPU in {call}", place.describe(), duration(ns));
        Some(Finding::new(
            "sync",
            place,
            ns,
            vec![text],
            "Do other work before waiting, or make the GPU's work shorter.",
        ))
    });
    findings.collect()
}

fn pageable_copies<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut callers = BTreeMap::<_, (Tally<Place>, CopySum)>::new();
    for run in evidence.runs {
        for (&Copier(stack), copies) in run.gpu.pageable.iter() {
            let place = cuda::users_place(run, stack, evidence.view);
            let (by_line, sum) = callers.entry(place.name).or_default();
            by_line.add(place, copies.ns);
            sum.merge(copies);
        }
    }
    let findings = callers.into_values().filter_map(|(by_line, sum)| {
        let place = by_line.top()?;
        let text = format!(
            "{} copied {:.1} MB of pageable memory, {}, in {}",
            place.describe(),
            sum.bytes as f64 / 1e6,
            counted(sum.copies, "time"),
            duration(sum.ns)
        );
        Some(Finding::new("copy", place, sum.ns, vec![text], PIN_IT))
    });
    findings.collect()
}

/// Only the idlest.
fn idle_gpu<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let finding = |(device, busy): (&u32, &Busy)| {
        let span = busy.span.as_ref().map(|span| span.end - span.start)?;
        let idle = span.checked_sub(busy.total_ns()).filter(|idle| *idle >= span / 2)?;
        let text = format!(
            "GPU {device} was idle for {}, {:.0}% of the time from its first work to its last",
            duration(idle),
            percent(idle, span)
        );
        Some(Finding::new(
            "gpu",
            Place::named(""),
            idle,
            vec![text],
            "Prepare the next work while the GPU runs, or launch it in larger pieces.",
        ))
    };
    let devices = evidence.runs.iter().flat_map(|run| &run.gpu.devices);
    Vec::from_iter(devices.filter_map(finding).max_by_key(|finding| finding.ns))
}

fn hot_kernels<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let kernels = cuda::work_rows(evidence.runs, evidence.view, cuda::KERNELS);
    let all_ns = total(kernels.iter().map(|row| row.stats.total));
    let share = |row: &WorkRow| percent(row.stats.total, all_ns);
    let finding = |row: &WorkRow<'run>| {
        let ns = row.stats.total;
        let mut lines = vec![describe_work(row), format!("{:.0}% of all kernel time", share(row))];
        lines.extend(describe_launcher(row));
        Finding::new("kernel", Place::named(row.short_name), ns, lines, SPEED_UP_KERNEL)
    };
    kernels
        .iter()
        .filter(|row| share(row) >= LEAST_SHARE && row.name != OTHER_KERNELS && row.is_resolved())
        .map(finding)
        .collect()
}
