//! Ties each piece of GPU work to the call that launched it, and says what is missing.

use super::gpu_events::{EventClock, Piece};
use super::gpu_records::Activity;
use crate::emitted::Emitted;
use crate::facts::{GpuFact, Source};
use crate::tables::{Tables, TextKind, Texts};
use jtrace_protocol::cuda::FLUSH_MS;
use jtrace_protocol::message::Message;
use jtrace_protocol::record::MAX_TEXT;
use jtrace_symbols::demangle;
use jtrace_trace::{GpuKind, GpuWork, MAX_TIME, ProcessId, RangeName, StackId, TextId, readable};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Far more than can be in flight between two flushes.
const LAUNCHES_KEPT: usize = 1 << 17;
const CUPTI_YIELDED: &str =
    "the program began to use CUPTI itself, so CUDA is missing from then on. --cuda events works beside it.";

struct Launch {
    source: Source,
    stack: StackId,
    ranges: Arc<[RangeName]>,
}

/// With events, contexts and streams are known by address, and numbered here.
#[derive(Default)]
struct Numbers(FxHashMap<u32, u32>);

impl Numbers {
    fn of(&mut self, address: u32) -> u32 {
        let next = self.0.len() as u32 + 1;
        *self.0.entry(address).or_insert(next)
    }
}

#[derive(Clone, Copy)]
struct KernelNames {
    short: TextId,
    full: TextId,
    symbol: TextId,
}

impl KernelNames {
    fn of_symbol(symbol: &str, texts: &Texts) -> Self {
        let id = |name: &str| texts.id(TextKind::Kernel, name.as_bytes());
        // A symbol that was cut short cannot be demangled, and trying can take minutes.
        if symbol.len() >= MAX_TEXT {
            let name = id(symbol);
            return Self { short: name, full: name, symbol: name };
        }
        Self { short: id(&demangle::short(symbol)), full: id(&demangle::full(symbol)), symbol: id(symbol) }
    }

    fn unnamed(texts: &Texts) -> Self {
        let name = texts.id(TextKind::Kernel, b"(unnamed kernel)");
        Self { short: name, full: name, symbol: name }
    }
}

#[derive(Default)]
struct ProcessGpu {
    /// By correlation.
    launches: BTreeMap<u32, Launch>,
    kernels: FxHashMap<u64, KernelNames>,
    /// What to add to CUPTI's times.
    clock_offset: u64,
    why_not_cupti: String,
    events: EventClock,
    missing: u64,
    is_unflushed: bool,
    flushes_seldom: bool,
    contexts: Numbers,
    streams: Numbers,
}

impl ProcessGpu {
    fn numbered(&mut self, work: GpuWork) -> GpuWork {
        GpuWork { context: self.contexts.of(work.context), stream: self.streams.of(work.stream), ..work }
    }
}

pub struct Gpu {
    tables: Arc<Tables>,
    /// Otherwise work with no recorded launch is left out.
    records_everything: bool,
    processes: FxHashMap<ProcessId, ProcessGpu>,
}

impl Gpu {
    pub fn new(tables: Arc<Tables>, records_everything: bool) -> Self {
        Self { tables, records_everything, processes: FxHashMap::default() }
    }

    pub fn add_launch(&mut self, correlation: u32, stack: StackId, ranges: Arc<[RangeName]>, source: Source) {
        let launches = &mut self.processes.entry(source.process).or_default().launches;
        launches.insert(correlation, Launch { source, stack, ranges });
        if launches.len() > LAUNCHES_KEPT {
            launches.pop_first();
        }
    }

    pub fn use_events(&mut self, process: ProcessId, why_not_cupti: String) {
        let gpu = self.processes.entry(process).or_default();
        gpu.why_not_cupti = why_not_cupti;
        gpu.is_unflushed = true;
    }

    pub fn take(&mut self, fact: &GpuFact, source: Source, out: &mut Vec<Emitted>) {
        let Tables { texts, notes, .. } = &*self.tables;
        let gpu = self.processes.entry(source.process).or_default();
        let activity = Activity(&fact.text);
        match fact.message {
            Message::UsingCupti(cupti) => {
                gpu.is_unflushed = true;
                gpu.flushes_seldom = !cupti.flushes_often;
            }
            Message::GpuFlushed(_) => gpu.is_unflushed = false,
            Message::CuptiYielded(_) => notes.say_gap(CUPTI_YIELDED),
            Message::KernelNamed(named) => {
                gpu.kernels.insert(named.kernel, KernelNames::of_symbol(&readable(&fact.text), texts));
            }
            Message::KernelAliased(alias) => {
                if let Some(&names) = gpu.kernels.get(&alias.same_as) {
                    gpu.kernels.insert(alias.kernel, names);
                }
            }
            Message::CuptiClock(clock) => {
                gpu.clock_offset = source.time.wrapping_sub(clock.now_ns);
                gpu.missing = gpu.missing.saturating_add(clock.dropped_records);
            }
            Message::EventGap(gap) => gpu.events.add_gap(gap.ns),
            Message::GpuUntimed(untimed) => gpu.missing = gpu.missing.saturating_add(untimed.pieces),
            Message::GpuActivity(recorded) => {
                let Some(times) = activity.times() else {
                    gpu.missing = gpu.missing.saturating_add(1);
                    return;
                };
                let work = GpuWork {
                    start: times.start.wrapping_add(gpu.clock_offset),
                    duration: times.end - times.start,
                    ..activity.work(texts)
                };
                self.pass_on(work, recorded.kernel, source.process, out);
            }
            Message::GpuTimed(timed) => {
                let work = GpuWork {
                    start: fact.instant.saturating_sub_signed(timed.ns_before_anchor),
                    duration: timed.duration_ns,
                    ..gpu.numbered(activity.work(texts))
                };
                gpu.events.add_timed(work, timed.kernel, timed.shape, &fact.event_times);
            }
            Message::GpuEstimated(estimated) => {
                let work = gpu.numbered(activity.work(texts));
                gpu.events.add_estimated(work, estimated.kernel, estimated.shape, source.time);
            }
            Message::GpuCollected(_) => self.settle(source.process, fact.instant, source.time, out),
            _ => {}
        }
    }

    fn settle(&mut self, process: ProcessId, until: u64, now: u64, out: &mut Vec<Emitted>) {
        let pieces = self.processes.get_mut(&process).map(|gpu| gpu.events.settle(until, now));
        for Piece { work, kernel, .. } in pieces.unwrap_or_default() {
            self.pass_on(work, kernel, process, out);
        }
    }

    fn pass_on(&self, work: GpuWork, kernel: u64, process: ProcessId, out: &mut Vec<Emitted>) {
        let gpu = &self.processes[&process];
        let mut work = GpuWork {
            process: process.0,
            start: work.start.min(MAX_TIME),
            duration: work.duration.min(MAX_TIME),
            ..work
        };
        if work.kind() == GpuKind::Kernel {
            let names = gpu.kernels.get(&kernel).copied();
            let names = names.unwrap_or_else(|| KernelNames::unnamed(&self.tables.texts));
            work.name = names.short.0;
            work.full_name = names.full.0;
            work.symbol = names.symbol.0;
        }
        match gpu.launches.get(&work.correlation) {
            Some(Launch { source, stack, ranges }) => out.push(Emitted::other(GpuWork {
                thread: source.thread.0,
                launched_at: source.time,
                caller: stack.0,
                ranges: ranges.to_vec(),
                ..work
            })),
            None if self.records_everything => out.push(Emitted::other(work)),
            None => {}
        }
    }

    pub fn end_process(&mut self, process: ProcessId, out: &mut Vec<Emitted>) {
        self.settle(process, u64::MAX, 0, out);
        let Some(ProcessGpu { events, why_not_cupti, missing, is_unflushed, flushes_seldom, .. }) =
            self.processes.remove(&process)
        else {
            return;
        };
        let notes = &self.tables.notes;
        if let Some(error_us) = events.error_ns().map(|ns| ns as f64 / 1e3) {
            let estimates = match events.estimated {
                0 => String::new(),
                count => format!(
                    " To save time, {}% of the launches, all short, were estimated from like ones.",
                    (100 * count).div_ceil(count + events.timed)
                ),
            };
            notes.say(format!(
                "GPU times are from CUDA events ({why_not_cupti}), so each may be off by {error_us:.0} us.{estimates}"
            ));
        }
        if missing != 0 {
            notes.say_gap(format!(
                "{missing} kernels or copies are missing: they had not finished at exit, or found no buffer."
            ));
        }
        if is_unflushed && flushes_seldom {
            notes.say_gap(
                "a CUDA process ended abruptly, so its last thousands of kernels and copies may be missing.",
            );
        } else if is_unflushed {
            notes.say_gap(format!(
                "a CUDA process ended abruptly, so GPU work from about its last {FLUSH_MS} ms is missing."
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_protocol::cuda::activity::{self, copy};
    use jtrace_protocol::message::GpuActivity;
    use jtrace_trace::{Event, ThreadId};

    #[test]
    fn in_a_part_of_a_run_only_work_with_a_recorded_launch_is_kept() {
        let (mut gpu, mut out) = (Gpu::new(Arc::new(Tables::new().0), false), Vec::new());
        let source = |time, thread| Source { time, thread: ThreadId(thread), process: ProcessId(1) };
        gpu.add_launch(7, StackId(3), Arc::new([]), source(5, 1));
        for correlation in [6, 7] {
            let mut text = vec![0; copy::BYTES_READ];
            for (offset, value) in [
                (0, activity::MEMSET as u8),
                (activity::START, 10),
                (activity::END, 30),
                (copy::CORRELATION, correlation),
            ] {
                text[offset] = value;
            }
            gpu.take(
                &GpuFact {
                    message: Message::GpuActivity(GpuActivity { kernel: 0 }),
                    text,
                    instant: 0,
                    event_times: Default::default(),
                },
                source(50, 2),
                &mut out,
            );
        }
        let brief = |event| {
            if let Event::GpuWork(work) = event {
                Some((work.thread, work.launched_at, work.caller, work.duration))
            } else {
                None
            }
        };
        assert_eq!(
            Vec::from_iter(out.into_iter().map(Emitted::into_event).filter_map(brief)),
            [(1, 5, 3, 20)]
        );
    }
}
