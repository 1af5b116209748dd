//! What an export reads: each run's summary, and its events again on request.

use crate::thinning::Durations;
use jtrace_report::flow::journal::{Journal, Wakeup};
use jtrace_report::memory::{self, Levels};
use jtrace_report::reports::wakes::object_name;
use jtrace_report::shared_clock::{self, Period};
use jtrace_report::stacks::Place;
use jtrace_report::text::{duration, file_name};
use jtrace_report::times::Times;
use jtrace_report::wait_kinds::WaitKinds;
use jtrace_report::{Definitions, Summary, View, profile};
use jtrace_trace::{Event, GpuWork, MAX_TIME, MemoryKind, Range, Sample, Sink, Totals};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

pub struct Runs<'run> {
    pub summaries: &'run [Summary],
    /// Of all runs together.
    pub durations: Durations,
    pub view: &'run View,
    /// Reads the run with this index again.
    pub read: &'run dyn Fn(usize, &mut dyn Sink) -> anyhow::Result<()>,
}

/// A stretch of time on the axis that all runs share.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub start: u64,
    pub end: u64,
}

/// One of the runs.
pub(crate) struct Source<'run> {
    pub index: usize,
    pub summary: &'run Summary,
    pub names: &'run Definitions,
    pub view: &'run View,
    /// Added to its times where all runs share an axis.
    offset: u64,
    wait_kinds: WaitKinds<'run>,
    read: &'run dyn Fn(usize, &mut dyn Sink) -> anyhow::Result<()>,
}

impl<'run> Runs<'run> {
    pub(crate) fn sources(&self) -> impl Iterator<Item = Source<'run>> {
        let offsets = shared_clock::offsets(&Vec::from_iter(self.summaries.iter().map(Period::of)));
        self.summaries.iter().enumerate().map(move |(index, summary)| Source {
            index,
            summary,
            names: &summary.definitions,
            view: self.view,
            offset: offsets[index],
            wait_kinds: WaitKinds::of(summary),
            read: self.read,
        })
    }

    pub(crate) fn lack_of_events(&self) -> Option<String> {
        self.durations.has_totals.then(|| {
            "the export lists only the calls, waits, ranges and GPU work that --max-size kept; jtrace stats has the totals".into()
        })
    }

    pub(crate) fn lack_of_wakers(&self) -> Option<String> {
        let journals = self.summaries.iter().filter_map(|run| run.flow().journal.as_ref());
        let ns = journals.filter_map(|journal| journal.dropped_up_to_ns).max()?;
        Some(format!(
            "there are so many waits that only those over {} all lead to their wakers",
            duration(ns)
        ))
    }

    pub(crate) fn lack_of_samples(&self) -> Option<String> {
        profile::slices(self.summaries, self.view).next().is_none().then(|| {
            "the export has no stacks: the run was too short, used --sample off, or none match the filters"
                .into()
        })
    }

    pub(crate) fn caps_reached(&self) -> BTreeSet<String> {
        let notes = self.summaries.iter().flat_map(Summary::notes_on_caps);
        notes.map(|note| note.trim_end_matches('.').into()).collect()
    }
}

/// A sink cannot fail, so this one keeps the first error and ignores the events after it.
struct UntilError<Take> {
    take: Take,
    outcome: anyhow::Result<()>,
}

impl<Take: FnMut(&Event) -> anyhow::Result<()>> Sink for UntilError<Take> {
    fn accept(&mut self, event: &Event) {
        if self.outcome.is_ok() {
            self.outcome = (self.take)(event);
        }
    }
}

impl<'run> Source<'run> {
    /// Samples outside the view's focus are left out. Those that `--max-size` added up come with the time 0.
    pub fn replay(&self, mut take: impl FnMut(&Event) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut kept = FxHashMap::default();
        let mut keeps = |&Sample { stack, function, .. }: &Sample| {
            *kept
                .entry((stack, function))
                .or_insert_with(|| self.view.keeps(&self.names.path(stack, function, self.view)))
        };
        let mut focused = |event: &Event| match event {
            Event::Sample(sample) if self.view.focus.is_some() && !keeps(sample) => Ok(()),
            _ => take(event),
        };
        let unpacked = |event: &Event| match event {
            Event::Totals(Totals { sample: Some(sample), .. }) => {
                focused(&Sample { time: 0, ..*sample }.into())
            }
            _ => focused(event),
        };
        let mut sink = UntilError { take: unpacked, outcome: Ok(()) };
        (self.read)(self.index, &mut sink)?;
        sink.outcome
    }

    /// For a file that ends before its run did: the time of the calls that were open, which `replay` does not give.
    pub fn closing_samples(&self) -> impl Iterator<Item = &'run Sample> {
        let is_kept =
            |sample: &&Sample| self.view.keeps(&self.names.path(sample.stack, sample.function, self.view));
        self.summary.closing_samples.iter().filter(is_kept)
    }

    /// Moves a time of this run onto the axis that all runs share.
    pub fn time(&self, time: u64) -> u64 {
        time.min(MAX_TIME) + self.offset
    }

    pub fn span(&self, start: u64, duration: u64) -> Interval {
        let start = self.time(start);
        Interval { start, end: start + duration.min(MAX_TIME) }
    }

    /// Divides a sample's time as the reports do.
    pub fn times(&self, sample: &Sample) -> Times {
        self.wait_kinds.times_of(sample)
    }

    pub fn pid(&self, process: u32) -> u32 {
        self.names.processes.get(&process).map_or(0, |process| process.pid)
    }

    pub fn pid_and_tid(&self, thread: u32) -> (u32, u32) {
        self.names.threads.get(&thread).map_or((0, 0), |thread| (self.pid(thread.process), thread.tid))
    }

    pub fn thread_name(&self, thread: u32) -> &'run str {
        self.names.thread_name(thread)
    }

    /// `solver`, or `rank 2: solver`.
    pub fn process_name(&self, process: u32) -> String {
        let program = self.names.processes.get(&process).and_then(|process| process.command.first());
        let program = program.map_or("(unknown)", |path| file_name(path));
        self.names.run.rank.map_or(program.into(), |rank| format!("rank {rank}: {program}"))
    }

    /// `None` for the id 0.
    pub fn text(&self, id: u32) -> Option<&'run str> {
        (id != 0).then(|| self.names.text(id))
    }

    /// `domain:name`, or the name alone in the default domain.
    pub fn range_name(&self, range: &Range) -> Cow<'run, str> {
        let name = self.text(range.name).unwrap_or_default();
        self.text(range.domain).map_or(name.into(), |domain| format!("{domain}:{name}").into())
    }

    /// The user's function at the end of a stack, with its line.
    pub fn describe(&self, stack: u32) -> String {
        self.names.path(stack, 0, self.view).leaf().describe()
    }

    /// The function that waited, woke or held a lock at a stack, as `wake_sum` and `lock_sum` name it.
    pub fn meeting_place(&self, stack: u32) -> Place<'run> {
        self.names.path_to_meeting(stack, self.view).leaf()
    }

    pub fn journal(&self) -> Option<&'run Journal> {
        self.summary.flow().journal.as_ref()
    }

    /// The wake-ups of the threads that the filters kept.
    pub fn wakeups(&self) -> impl Iterator<Item = &'run Wakeup> {
        let all = self.journal().into_iter().flat_map(|journal| &journal.wakeups);
        all.filter(|wakeup| self.has_thread(wakeup.wait.thread))
    }

    /// What a thread waited on.
    pub fn object_name(&self, wakeup: &Wakeup) -> String {
        object_name(wakeup.wait.medium, wakeup.wait.name, Some(wakeup.wait.object), self.names)
    }

    /// A filter may have left it out.
    pub fn has_thread(&self, thread: u32) -> bool {
        self.names.threads.contains_key(&thread)
    }

    /// The live bytes over time, by process and kind.
    pub fn live_levels(&self) -> BTreeMap<(u32, MemoryKind), Levels> {
        let mut parts = BTreeMap::<_, Vec<&Levels>>::new();
        for slice in memory::slices(self.summary, self.view) {
            parts.entry((slice.process, slice.kind)).or_default().push(slice.levels);
        }
        parts.into_iter().map(|(key, levels)| (key, Levels::sum(&levels))).collect()
    }

    pub fn domain(&self, function: u32) -> &'static str {
        let domain = self.names.functions.get(&function).map_or(0, |function| function.domain);
        // In the order of `jtrace_trace::Domain`.
        let known = ["os", "user", "allocator", "cuda_runtime", "cuda_driver", "mpi"];
        known.get(domain as usize).unwrap_or(&"other")
    }
}

pub(crate) fn stream_name(work: &GpuWork) -> String {
    format!("GPU {} stream {}", work.device, work.stream)
}

pub(crate) fn gpu_kind(work: &GpuWork) -> &'static str {
    // In the order of `jtrace_trace::GpuKind`.
    ["kernel", "copy", "memset", "graph"].get(work.kind as usize).unwrap_or(&"other")
}
