//! I/O that is tiny, failing or slow, and calls that are slow only now and then.

use super::finding::{Evidence, Finding};
use crate::reports::calls::{self, CallRow};
use crate::reports::files::{self, Usage};
use crate::stacks::Place;
use crate::summary::files::FileSum;
use crate::tally::Tally;
use crate::text::{counted, duration, file_name, grouped, shortened};
use jtrace_trace::{Domain, Transfer, Wait};
use std::collections::BTreeMap;

const TINY_BYTES: u64 = 128;
const MANY_CALLS: u64 = 100;
/// Slow calls are rare if they are at most one in this many.
const RARITY: u64 = 20;

/// One function's calls to one function of libc, on any file.
#[derive(Default)]
struct FileCalls<'run> {
    /// The part of their time that was neither idle, nor a lock, nor preemption.
    sampled_ns: u64,
    sum: FileSum,
    by_line: Tally<Place<'run>>,
    by_file: Tally<&'run str>,
    by_errno: Tally<u16>,
    transfer: Transfer,
}

/// The GPU driver's own calls are no I/O of the program's.
fn is_gpu_device(file: &str) -> bool {
    ["/dev/nvidia", "/dev/nvhost", "/dev/nvmap", "/dev/nvgpu"].iter().any(|start| file.starts_with(start))
}

fn is_poll(call: &str) -> bool {
    call.contains("poll") || call.contains("select")
}

pub fn files<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    // An event loop has to poll.
    let on_files = evidence
        .own_times
        .iter()
        .filter(|row| row.call != Some(Wait::Idle) || !row.calling.is_some_and(is_poll));
    let sampled = on_files.filter_map(|row| {
        Some(((row.place.name, row.traced_call()?), row.times.work() + row.times.of(Wait::Io)))
    });
    let mut groups = BTreeMap::new();
    for (key, sampled_ns) in Tally::from_iter(sampled).iter().filter(|(_, ns)| *ns >= evidence.least_ns) {
        groups.insert(key, FileCalls { sampled_ns, ..FileCalls::default() });
    }
    if groups.is_empty() {
        return Vec::new();
    }
    let is_wanted = |usage: &Usage| !usage.is_copy_source && !is_gpu_device(usage.file);
    for usage in files::usages(evidence.runs, evidence.view).filter(is_wanted) {
        if let Some(group) = groups.get_mut(&(usage.caller.name, usage.function)) {
            group.add(&usage);
        }
    }
    let first_end = evidence.runs.first().and_then(|run| run.definitions.end.as_ref());
    let bias_ns = first_end.map_or(0.0, |end| end.call_bias_ns);
    let findings = groups.into_iter().filter_map(|((_, function), group)| {
        let place = group.by_line.top()?;
        let ns = group.sampled_ns.min(group.sum.ns).saturating_sub((bias_ns * group.sum.calls as f64) as u64);
        let (clause, advice) = group.describe(function, ns);
        Some(Finding::new("file", place, ns, vec![format!("{} {clause}", place.describe())], advice))
    });
    findings.collect()
}

impl<'run> FileCalls<'run> {
    fn add(&mut self, usage: &Usage<'run>) {
        self.sum.merge(&usage.sum);
        self.by_line.add(usage.caller, usage.sum.ns);
        self.by_file.add(usage.file, usage.sum.ns);
        self.by_errno.add(usage.sum.errno, usage.sum.errors);
        self.transfer = usage.transfer;
    }

    /// `data.csv and 2 others`.
    fn describe_files(&self) -> String {
        let top = self.by_file.top().unwrap_or_default();
        let is_plain_file = top.starts_with('/') && !top.starts_with("/dev/");
        let name = shortened(if is_plain_file { file_name(top) } else { top }, 50);
        match self.by_file.iter().skip(1).count() {
            0 => name,
            others => format!("{name} and {}", counted(others as u64, "other")),
        }
    }

    /// The rest of a sentence that starts with the caller, and the advice.
    fn describe(&self, function: &str, ns: u64) -> (String, &'static str) {
        let sum = &self.sum;
        let file = self.describe_files();
        let time = duration(ns);
        let times = counted(sum.calls, "time");
        if sum.errors >= MANY_CALLS && sum.errors >= sum.calls / 2 {
            let error =
                std::io::Error::from_raw_os_error(self.by_errno.top().unwrap_or(0).into()).to_string();
            let cause = error.split(" (").next().unwrap_or_default();
            let clause = format!(
                "called {function} on {file} {times}, in {time}, and {} failed: {cause}",
                grouped(sum.errors)
            );
            return (clause, "Remember the answer, or wait for a change, instead of asking again.");
        }
        let verb = match self.transfer {
            Transfer::None => {
                return (
                    format!("spent {time} in {function} on {file}, called {times}"),
                    "Make this call less often, or on another thread.",
                );
            }
            Transfer::Reads => "read",
            Transfer::Writes => "wrote",
        };
        let successes = sum.calls.saturating_sub(sum.errors).max(1);
        let bytes_each = (sum.results as f64 / successes as f64).round() as u64;
        if sum.calls >= MANY_CALLS && (1..=TINY_BYTES).contains(&bytes_each) {
            let clause = format!("{verb} {file} {times}, {} each, in {time}", counted(bytes_each, "byte"));
            let is_socket = self.by_file.top().is_some_and(|file| file.starts_with("socket"));
            let advice = if is_socket {
                "Move several messages at once, if the protocol allows."
            } else {
                "Use a buffer, so that each call moves more."
            };
            return (clause, advice);
        }
        let bytes = counted(sum.results, "byte");
        let clause =
            format!("spent {time} in {function} on {file}: {bytes} in {}", counted(sum.calls, "call"));
        (clause, "Move less data, or move it while other work goes on.")
    }
}

pub fn rare_slow_calls<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let finding = |row: CallRow<'run>| {
        if row.slow_ns < evidence.least_ns || row.slow_calls.saturating_mul(RARITY) > row.stats.timed {
            return None;
        }
        // A call that was only preempted, or that waited for work, is nothing to fix.
        let in_call = evidence.own_times.iter().filter(|own| own.traced_call() == Some(row.name));
        let blocked: Tally<_> =
            in_call.map(|own| (own.place, own.times.of(Wait::Io) + own.times.of(Wait::Other))).collect();
        if blocked.total() < row.slow_ns / 2 {
            return None;
        }
        let place = blocked.top()?;
        let lines = vec![
            format!(
                "{} of {} to {} took {} each",
                grouped(row.slow_calls),
                counted(row.stats.timed, "call"),
                row.name,
                duration(row.slow_ns / row.slow_calls)
            ),
            format!(
                "where the usual one takes {}; mostly from {}",
                duration(row.stats.median as u64),
                place.describe()
            ),
        ];
        Some(Finding::new(
            "slow",
            place,
            row.slow_ns,
            lines,
            "Make these calls on a thread that can afford to wait.",
        ))
    };
    calls::rows(evidence.runs, Domain::Os).into_iter().filter_map(finding).collect()
}
