//! Functions that use much of the processor.

use super::{Evidence, Finding};
use crate::profile::{self, Tally};
use crate::reports::slow_calls::{SlowCalls, slow_calls};
use crate::stacks::{Name, Place};
use crate::text::{duration, percent};
use jtrace_trace::Wait;
use std::collections::BTreeMap;

/// Of all CPU time, in percent. A flat profile has nothing above it.
const LEAST_SHARE: f64 = 15.0;
/// Fewer could be chance.
const LEAST_SAMPLES: u64 = 8;

pub(super) fn hot_functions<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut functions = BTreeMap::<_, (Tally<Place>, Tally<Option<&str>>, u64)>::new();
    // CPU time in I/O and in locks belongs to the findings about those.
    for slice in evidence.slices.iter().filter(|slice| {
        matches!(slice.call, None | Some(Wait::Other | Wait::Sleep)) && !super::gpu::waits_for_gpu(slice)
    }) {
        let (lines, callees, samples) = functions.entry(slice.path.leaf().name).or_default();
        lines.add(slice.path.leaf(), slice.times.cpu);
        callees.add(slice.path.calling, slice.times.cpu);
        *samples += slice.samples;
    }
    let sampled = evidence.slices.iter().fold(0, |sum, slice| slice.times.cpu.saturating_add(sum));
    let all_cpu = profile::cpu_ns(evidence.runs).max(sampled);
    let finding = |(lines, callees, samples): (Tally<Place<'run>>, Tally<Option<&str>>, u64)| {
        let (place, ns) = (lines.top()?, lines.total());
        let mut text = format!(
            "{} used {}, {:.0}% of all CPU time",
            place.describe(),
            duration(ns),
            percent(ns, all_cpu)
        );
        if let Some((Some(callee), part)) =
            callees.ranked().into_iter().find(|(callee, part)| callee.is_some() && *part >= ns / 3)
        {
            text += &format!("; {:.0}% of that in {callee}", percent(part, ns));
        }
        (percent(ns, all_cpu) >= LEAST_SHARE && samples >= LEAST_SAMPLES).then_some(Finding {
            kind: "cpu",
            place,
            ns,
            lines: vec![text],
        })
    };
    functions.into_values().filter_map(finding).collect()
}

pub(super) fn slow_functions<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let finding = |slow: SlowCalls<'run>| {
        let culprit = slow.culprit?;
        let lines = vec![format!("{}: {}", slow.name, slow.sentence())];
        Some(Finding {
            kind: "slow",
            place: Place { name: Name { function: slow.name, ..culprit.name }, ..culprit },
            ns: slow.total_ns,
            lines,
        })
    };
    let mut findings: Vec<_> =
        slow_calls(evidence.runs, evidence.view).into_iter().filter_map(finding).collect();
    // Every chosen function between the cause and the top has the same slow calls; the innermost costs least.
    findings.sort_by_key(|finding| (finding.place.file, finding.place.line, finding.ns));
    findings.dedup_by_key(|finding| (finding.place.file, finding.place.line));
    findings
}
