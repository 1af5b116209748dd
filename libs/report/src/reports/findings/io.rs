//! I/O that is tiny, failing or slow, and calls that are slow only now and then.

use super::{Evidence, Finding};
use crate::profile::Tally;
use crate::reports::calls::by_name;
use crate::reports::files::{Usage, usages};
use crate::stacks::Place;
use crate::summary::FileSum;
use crate::text::{counted, duration, file_name, grouped, shortened};
use crate::times::Times;
use jtrace_trace::{Domain, Transfer, Wait};
use std::collections::BTreeMap;

const TINY_BYTES: u64 = 128;
const MANY_CALLS: u64 = 100;
/// A rare slow call takes this many times the median, and a millisecond.
const SLOW_FACTOR: u64 = 20;

#[derive(Default)]
struct Group<'run> {
    sum: FileSum,
    lines: Tally<Place<'run>>,
    files: Tally<&'run str>,
    transfer: Transfer,
}

fn is_gpu_device(file: &str) -> bool {
    ["/dev/nvidia", "/dev/nvhost", "/dev/nvmap", "/dev/nvgpu"].iter().any(|start| file.starts_with(start))
}

pub(super) fn files<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let mut sampled = BTreeMap::<_, Times>::new();
    for slice in evidence.slices.iter().filter(|slice| slice.call.is_some()) {
        *sampled.entry((slice.path.leaf().name, slice.path.calling.unwrap_or_default())).or_default() +=
            slice.times;
    }
    sampled.retain(|_, times| times.cpu + times.of(Wait::Io) >= evidence.least_ns);
    if sampled.is_empty() {
        return Vec::new();
    }
    let mut groups = BTreeMap::<_, Group>::new();
    // The GPU driver's own calls are no I/O of the program's.
    let is_wanted = |usage: &Usage| {
        sampled.contains_key(&(usage.caller.name, usage.function)) && !is_gpu_device(usage.file)
    };
    for usage in usages(evidence.runs, evidence.view).into_iter().filter(is_wanted) {
        let group = groups.entry((usage.caller.name, usage.function)).or_default();
        group.sum.merge(&usage.sum);
        group.lines.add(usage.caller, usage.sum.ns);
        group.files.add(usage.file, usage.sum.ns);
        group.transfer = usage.transfer;
    }
    let bias = evidence
        .runs
        .first()
        .and_then(|run| run.definitions.end.as_ref())
        .map_or(0.0, |end| end.call_bias_ns);
    let finding = |(key @ (_, function), group): ((_, &str), Group<'run>)| {
        // Samples tell how much of the calls' time was neither idle, nor a lock, nor preemption.
        let times = sampled.get(&key)?;
        let real = (times.cpu + times.of(Wait::Io)).min(group.sum.ns);
        let (place, ns) = (group.lines.top()?, real.saturating_sub((bias * group.sum.calls as f64) as u64));
        Some(Finding {
            kind: "file",
            place,
            ns,
            lines: vec![format!("{} {}", place.describe(), deed(&group, function, ns))],
        })
    };
    groups.into_iter().filter_map(finding).collect()
}

fn deed(Group { sum, files, transfer, .. }: &Group, function: &str, ns: u64) -> String {
    let (ranked, time, times) = (files.ranked(), duration(ns), counted(sum.calls, "time"));
    let first = ranked.first().map_or("", |(name, _)| {
        if name.starts_with("/dev/") {
            name
        } else if name.starts_with('/') {
            file_name(name)
        } else {
            name
        }
    });
    let others = if ranked.len() > 1 {
        format!(" and {}", counted(ranked.len() as u64 - 1, "other"))
    } else {
        String::new()
    };
    let (file, each) = (
        shortened(first, 50) + &others,
        (sum.results as f64 / sum.calls.saturating_sub(sum.errors).max(1) as f64).round() as u64,
    );
    let verb = if *transfer == Transfer::Reads { "read" } else { "wrote" };
    match transfer {
        _ if sum.errors >= MANY_CALLS && sum.errors >= sum.calls / 2 => {
            let cause = std::io::Error::from_raw_os_error(sum.errno.into()).to_string();
            let cause = cause.split(" (").next().unwrap_or_default();
            format!(
                "called {function} on {file} {times}, in {time}, and {} failed: {cause}",
                grouped(sum.errors)
            )
        }
        Transfer::None => format!("spent {time} in {function} on {file}, called {times}"),
        _ if sum.calls >= MANY_CALLS && (1..=TINY_BYTES).contains(&each) => {
            format!("{verb} {file} {times}, {} each, in {time}", counted(each, "byte"))
        }
        _ => format!(
            "spent {time} in {function} on {file}: {} in {}",
            counted(sum.results, "byte"),
            counted(sum.calls, "call")
        ),
    }
}

pub(super) fn rare_slow_calls<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let finding = |row: crate::reports::calls::Row<'run>| {
        let median = row.timing.median() as u64;
        let (calls, ns) = row.timing.tail(median.saturating_mul(SLOW_FACTOR).max(1_000_000));
        (ns >= evidence.least_ns && calls * 20 <= row.timing.timed).then_some(())?;
        // A call that was only preempted, or that waited for work, is nothing to fix.
        let in_call = evidence
            .slices
            .iter()
            .filter(|slice| slice.call.is_some() && slice.path.calling == Some(row.name));
        let callers: Tally<_> = in_call
            .map(|slice| (slice.path.leaf(), slice.times.of(Wait::Io) + slice.times.of(Wait::Other)))
            .collect();
        let place = callers.top().filter(|_| callers.total() >= ns / 2)?;
        let lines = vec![
            format!(
                "{} of {} to {} took {} each",
                grouped(calls),
                counted(row.timing.timed, "call"),
                row.name,
                duration(ns / calls)
            ),
            format!("where the usual one takes {}; mostly from {}", duration(median), place.describe()),
        ];
        Some(Finding { kind: "slow", place, ns, lines })
    };
    by_name(evidence.runs, Domain::Os).into_iter().filter_map(finding).collect()
}
