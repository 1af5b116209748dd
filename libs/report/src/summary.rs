//! Adds up one run's events, by id. Names are looked up only when a report is made.

use crate::definitions::Definitions;
use crate::times::Times;
use crate::timing::Timing;
use jtrace_trace::{Call, Event, LockWait, MAX_FUNCTION_ID, Sample, Sink, Wait};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SampleKey {
    pub thread: u32,
    pub stack: u32,
    pub function: u32,
    pub wait: Wait,
}

#[derive(Clone, Copy, Default)]
pub struct SampleSum {
    pub cpu_ns: u64,
    pub wait_ns: u64,
    pub count: u64,
}

impl SampleSum {
    pub fn times(&self, wait: Wait) -> Times {
        Times::new(self.cpu_ns, wait, self.wait_ns)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileKey {
    pub file: u32,
    pub caller: u32,
    pub function: u32,
}

impl FileKey {
    #[inline(always)]
    fn of(call: &Call) -> Self {
        Self { file: call.file, caller: call.caller, function: call.function }
    }
}

#[derive(Clone, Copy, Default)]
pub struct FileSum {
    pub calls: u64,
    pub errors: u64,
    /// Of the latest error.
    pub errno: u16,
    /// The results added up, which are bytes if the function moves any.
    pub results: u64,
    pub ns: u64,
}

impl FileSum {
    pub fn merge(&mut self, other: &Self) {
        self.calls = self.calls.wrapping_add(other.calls);
        self.errors = self.errors.wrapping_add(other.errors);
        self.errno = if other.errors == 0 { self.errno } else { other.errno };
        self.results = self.results.wrapping_add(other.results);
        self.ns = self.ns.wrapping_add(other.ns);
    }
}

#[derive(Default)]
pub struct Summary {
    pub definitions: Definitions,
    /// Part of its file could not be read.
    pub is_damaged: bool,
    /// It is being printed while the run goes on.
    pub is_running: bool,
    /// By function id.
    timings: Vec<Option<Box<Timing>>>,
    pub(crate) samples: FxHashMap<SampleKey, SampleSum>,
    pub(crate) unfinished: Vec<Sample>,
    pub(crate) files: FxHashMap<FileKey, FileSum>,
    /// By lock, waiting thread, and the two stacks.
    pub(crate) locks: FxHashMap<[u32; 4], LockWait>,
    pub(crate) chosen: crate::chosen::Chosen,
    pub(crate) gpu: crate::gpu::Gpu,
    pub(crate) stalled_ns: u64,
    /// The latest time seen, which stands in for the duration of a run whose end is missing.
    latest: u64,
}

impl Sink for Summary {
    fn accept(&mut self, event: &Event) {
        match event {
            Event::Calls(batch) => {
                batch
                    .calls
                    .chunk_by(|a, b| FileKey::of(a) == FileKey::of(b) && a.parent == b.parent)
                    .for_each(|calls| self.add_calls(batch.thread, calls));
                self.gpu.add_calls(batch, &self.definitions);
                self.latest = self.latest.max(batch.calls.last().map_or(0, Call::end));
            }
            Event::Counted(counted) if counted.function < MAX_FUNCTION_ID => {
                let timing = self.timing(counted.function);
                timing.counted = timing.counted.saturating_add(counted.calls);
                if counted.file != 0 {
                    let key =
                        FileKey { file: counted.file, caller: counted.caller, function: counted.function };
                    self.files.entry(key).or_default().merge(&FileSum {
                        calls: counted.calls,
                        results: counted.bytes,
                        ..FileSum::default()
                    });
                }
            }
            Event::Range(range) => self.gpu.add_range(range),
            Event::GpuWork(work) => self.gpu.add_work(work),
            Event::Sample(sample) => self.add_sample(sample),
            Event::LockWait(wait) => self.add_lock_wait(wait),
            Event::Totals(totals) => self.add_totals(totals),
            Event::Stall(stall) => self.stalled_ns = self.stalled_ns.saturating_add(stall.duration),
            _ => {
                self.chosen.accept(event);
                self.definitions.accept(event);
            }
        }
    }
}

pub(crate) fn merge_waits(sum: &mut LockWait, wait: &LockWait) {
    sum.waits = sum.waits.saturating_add(wait.waits);
    sum.total_ns = sum.total_ns.saturating_add(wait.total_ns);
    sum.max_ns = sum.max_ns.max(wait.max_ns);
    sum.unfinished |= wait.unfinished;
    sum.holder = wait.holder;
    for added in wait.holder_calls.iter().take(64) {
        match sum.holder_calls.iter_mut().find(|share| share.function == added.function) {
            Some(share) => share.ns = share.ns.saturating_add(added.ns),
            None => sum.holder_calls.push(*added),
        }
    }
    sum.holder_calls.truncate(64);
}

impl Summary {
    /// Also keeps what a report with a row for each kernel or CUDA call needs, if one is asked for.
    pub fn for_reports(reports: &[&crate::Report]) -> Self {
        let mut summary = Self::default();
        let is_asked = |name| reports.iter().any(|report| report.name == name);
        (summary.gpu.trace, summary.gpu.api_trace) =
            (is_asked("cuda_gpu_trace").then(Vec::new), is_asked("cuda_api_trace").then(Vec::new));
        summary
    }

    /// They are of one function, on one file, from one stack.
    #[inline(always)]
    fn add_calls(&mut self, thread: u32, calls: &[Call]) {
        let (key, mut sum) = (FileKey::of(&calls[0]), FileSum::default());
        let timing = self.timing(key.function);
        calls.iter().for_each(|call| timing.add(call));
        self.chosen.add_calls(thread, calls);
        if key.file != 0 {
            for call in calls {
                let (errors, results) = (call.failed.into(), call.result.max(0) as u64);
                sum.merge(&FileSum { calls: 1, errors, errno: call.errno, results, ns: call.duration });
            }
            self.files.entry(key).or_default().merge(&sum);
        }
    }

    pub(crate) fn add_lock_wait(&mut self, wait: &LockWait) {
        let first =
            || LockWait { lock: wait.lock, thread: wait.thread, waiter: wait.waiter, ..LockWait::default() };
        merge_waits(
            self.locks.entry([wait.lock, wait.thread, wait.waiter, wait.holder]).or_insert_with(first),
            wait,
        );
    }

    pub(crate) fn add_samples(&mut self, sample: &Sample, count: u64) {
        let key = SampleKey {
            thread: sample.thread,
            stack: sample.stack,
            function: sample.function,
            wait: sample.wait(),
        };
        let sum = self.samples.entry(key).or_default();
        (sum.cpu_ns, sum.wait_ns) =
            (sum.cpu_ns.saturating_add(sample.cpu_ns), sum.wait_ns.saturating_add(sample.wait_ns));
        sum.count += count;
    }

    fn add_sample(&mut self, sample: &Sample) {
        self.add_samples(sample, 1);
        self.latest = self.latest.max(sample.time);
        self.chosen.add_sample(sample);
        if sample.unfinished {
            self.unfinished.push(sample.clone());
        }
    }

    #[inline(always)]
    pub(crate) fn timing(&mut self, function: u32) -> &mut Timing {
        if self.timings.len() <= function as usize {
            self.timings.resize(function as usize + 1, None);
        }
        self.timings[function as usize].get_or_insert_default()
    }

    pub(crate) fn timings(&self) -> impl Iterator<Item = (u32, &Timing)> {
        self.timings.iter().zip(0..).filter_map(|(timing, function)| Some((function, timing.as_deref()?)))
    }

    pub fn recorded_ns(&self) -> u64 {
        self.definitions.end.as_ref().map_or(self.latest, |end| end.recorded_ns)
    }

    pub fn duration_ns(&self) -> u64 {
        self.definitions.end.as_ref().map_or(self.latest, |end| end.duration_ns)
    }
}
