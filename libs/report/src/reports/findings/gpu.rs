//! Waiting for the GPU, a GPU that waits, copies from pageable memory, and hot kernels.

use super::{Evidence, Finding};
use crate::profile::{Slice, Tally};
use crate::reports::cuda;
use crate::stacks::Place;
use crate::text::{counted, duration, percent};
use std::collections::BTreeMap;

/// The driver spins while it waits, so this is no computing of the caller's.
pub(super) fn waits_for_gpu(slice: &Slice) -> bool {
    slice.call.is_some()
        && slice.path.calling.is_some_and(|name| {
            name.starts_with("cu") && (name.contains("Synchronize") || name.contains("Memcpy"))
        })
}

pub(super) fn synchronising<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut waits = BTreeMap::<_, Tally<Place>>::new();
    for slice in evidence.slices.iter().filter(|slice| waits_for_gpu(slice)) {
        waits
            .entry((slice.path.leaf().name, slice.path.calling.unwrap_or_default()))
            .or_default()
            .add(slice.path.leaf(), slice.times.busy());
    }
    let finding = |((_, call), lines): ((_, &str), Tally<Place<'run>>)| {
        let (place, ns) = (lines.top()?, lines.total());
        Some(Finding {
            kind: "sync",
            place,
            ns,
            lines: vec![format!("{} waited {} for the GPU in {call}", place.describe(), duration(ns))],
        })
    };
    waits.into_iter().filter_map(finding).collect()
}

pub(super) fn pageable_copies<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut callers = BTreeMap::<_, (Place, [u64; 3])>::new();
    for run in evidence.runs {
        for (stack, added) in &run.gpu.pageable {
            let place = run.definitions.path(*stack, 0, evidence.view).leaf();
            let (_, sums) = callers.entry(place.name).or_insert((place, [0; 3]));
            sums.iter_mut().zip(added).for_each(|(sum, added)| *sum = sum.saturating_add(*added));
        }
    }
    let finding = |(place, [copies, bytes, ns]): (Place<'run>, [u64; 3])| {
        let deed = format!(
            "{} copied {:.1} MB of pageable memory, {}, in {}",
            place.describe(),
            bytes as f64 / 1e6,
            counted(copies, "time"),
            duration(ns)
        );
        Finding {
            kind: "copy",
            place,
            ns,
            lines: vec![deed, "and memory from cudaMallocHost copies faster and can overlap".into()],
        }
    };
    callers.into_values().map(finding).collect()
}

pub(super) fn idle_gpu<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let finding = |(device, busy): (&u32, &crate::gpu::Busy)| {
        let span = busy.span.as_ref().map(|span| span.end - span.start)?;
        let idle = span.checked_sub(busy.total_ns()).filter(|idle| *idle >= span / 2)?;
        let text = format!(
            "GPU {device} was idle for {}, {:.0}% of the time from its first work to its last",
            duration(idle),
            percent(idle, span)
        );
        Some(Finding { kind: "gpu", place: Place::named(""), ns: idle, lines: vec![text] })
    };
    evidence
        .runs
        .iter()
        .flat_map(|run| &run.gpu.devices)
        .filter_map(finding)
        .max_by_key(|finding| finding.ns)
        .into_iter()
        .collect()
}

pub(super) fn hot_kernels<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let kernels = cuda::work(evidence.runs, evidence.view, cuda::KERNELS);
    let all = kernels.values().fold(0, |sum, work| work.timing.total_ns().saturating_add(sum));
    let finding = |work: &cuda::Work<'run>| {
        let (ns, times) = (work.timing.total_ns(), counted(work.timing.calls(), "time"));
        let deed = format!(
            "{} ran {times}, for {}, {:.0}% of all kernel time",
            work.short_name,
            duration(ns),
            percent(ns, all)
        );
        let lines = [deed]
            .into_iter()
            .chain(work.callers.top().map(|place| format!("launched by {}", place.describe())))
            .collect();
        (percent(ns, all) >= 15.0).then_some(Finding {
            kind: "kernel",
            place: Place::named(work.short_name),
            ns,
            lines,
        })
    };
    kernels.values().filter_map(finding).collect()
}
