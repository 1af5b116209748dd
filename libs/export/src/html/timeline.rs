//! The page's threads, GPU streams and spans.

use super::columns;
use super::profile::Profile;
use crate::runs::{Source, gpu_kind, stream_name};
use crate::thinning::Thinning;
use jtrace_report::interner::Interner;
use jtrace_report::text::{counted, printable};
use jtrace_trace::{Event, Sample};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::borrow::Cow;

#[derive(PartialEq, Eq, Hash)]
enum Owner {
    Thread(u32),
    /// A process, a device and a stream.
    Stream(u32, u32, u32),
}

struct Span<'run> {
    track: usize,
    start: u64,
    duration: u64,
    kind: &'static str,
    name: Cow<'run, str>,
    detail: Cow<'run, str>,
    stack: u32,
}

#[derive(Default)]
pub struct Timeline<'run> {
    tracks: Vec<Value>,
    /// By run and owner.
    indexes: FxHashMap<(usize, Owner), usize>,
    texts: Interner<Cow<'run, str>>,
    spans: Vec<[u64; 7]>,
    /// By thread and function, how far the current run's samples in that call lean to idle time.
    idleness: FxHashMap<(u32, u32), i128>,
}

impl<'run> Timeline<'run> {
    pub fn begin_run(&mut self, source: &Source) {
        self.idleness.clear();
        source.names.threads.keys().for_each(|thread| _ = self.thread(source, *thread));
    }

    fn track(&mut self, source: &Source, owner: Owner, process: u32, describe: impl Fn() -> Value) -> usize {
        *self.indexes.entry((source.index, owner)).or_insert_with(|| {
            let mut track = describe();
            let name = format!("{} ({})", source.process_name(process), source.pid(process));
            track["process"] = json!(printable(&name));
            track["order"] = json!([source.names.run.rank.unwrap_or(0), source.index, process]);
            self.tracks.push(track);
            self.tracks.len() - 1
        })
    }

    pub fn thread(&mut self, source: &Source, id: u32) -> usize {
        let (process, tid, start) = source
            .names
            .threads
            .get(&id)
            .map_or((0, 0, 0), |thread| (thread.process, thread.tid, thread.start));
        self.track(source, Owner::Thread(id), process, || {
            let end = source.names.thread_ends.get(&id).map_or(source.summary.duration_ns(), |end| end.time);
            let name = printable(source.thread_name(id));
            json!({"name": name, "tid": tid, "start": source.time(start), "end": source.time(end)})
        })
    }

    /// A call's samples come before it.
    pub fn add_sample(&mut self, source: &Source, sample: &Sample) {
        let times = source.times(sample);
        *self.idleness.entry((sample.thread, sample.function)).or_default() +=
            i128::from(times.idle()) - i128::from(times.busy());
    }

    pub fn add(
        &mut self,
        source: &Source<'run>,
        event: &Event,
        thinning: &mut Thinning,
        profile: &mut Profile<'run>,
    ) {
        let names = source.names;
        let mut put = |timeline: &mut Self, span: Span<'run>| {
            let (start, end) = source.span(span.start, span.duration);
            let node = if span.stack == 0 { 0 } else { profile.node(source, span.stack, 0) as u64 };
            let [kind, name, detail] =
                [span.kind.into(), span.name, span.detail].map(|text| timeline.texts.index(text) as u64);
            timeline.spans.push([span.track as u64, start, end - start, kind, name, detail, node]);
        };
        match event {
            Event::Calls(batch) => {
                let track = self.thread(source, batch.thread);
                for call in batch.calls.iter().filter(|call| thinning.keeps(call.duration)) {
                    let kind = match self.idleness.get(&(batch.thread, call.function)) {
                        _ if call.unfinished => "unfinished",
                        Some(1..) => "idle",
                        _ => source.domain(call.function),
                    };
                    let name = names.function_name(call.function).into();
                    let detail = source.text(call.file).unwrap_or_default().into();
                    let (start, duration, stack) = (call.start, call.duration, call.caller);
                    put(self, Span { track, start, duration, kind, name, detail, stack });
                }
            }
            Event::Range(range) if thinning.keeps(range.duration) => {
                let (track, name) = (self.thread(source, range.thread), source.range_name(range));
                let detail = if range.unfinished { "never ended" } else { "" }.into();
                let (start, duration) = (range.start, range.duration);
                put(self, Span { track, start, duration, kind: "range", name, detail, stack: 0 });
            }
            // Waits that were added up have no one place in time. Their calls are shown.
            Event::LockWait(wait)
                if wait.waits <= 1 && wait.max_ns >= wait.total_ns && thinning.keeps(wait.total_ns) =>
            {
                let (track, name) = (self.thread(source, wait.thread), names.text(wait.lock).into());
                let detail = format!("held by {}", source.describe(wait.holder)).into();
                let (start, duration) = (wait.time.saturating_sub(wait.total_ns), wait.total_ns);
                put(self, Span { track, start, duration, kind: "lock", name, detail, stack: wait.waiter });
            }
            Event::GpuWork(work) if thinning.keeps(work.duration) => {
                let owner = Owner::Stream(work.process, work.device, work.stream);
                let describe = || json!({"name": stream_name(work), "tid": null, "start": 0, "end": 0});
                let (track, name) =
                    (self.track(source, owner, work.process, describe), names.text(work.name).into());
                let detail = match work.bytes {
                    0 if work.grid.is_empty() => String::new(),
                    0 => format!("grid {:?}, block {:?}", work.grid, work.block),
                    bytes => counted(bytes, "byte"),
                };
                let (start, duration, stack) = (work.start, work.duration, work.caller);
                put(
                    self,
                    Span { track, start, duration, kind: gpu_kind(work), name, detail: detail.into(), stack },
                );
            }
            _ => {}
        }
    }

    pub fn describe(mut self, data: &mut Value) {
        // Outer spans first, which is the order in which the page stacks them.
        self.spans.sort_unstable_by_key(|span| (span[0], span[1], std::cmp::Reverse(span[2])));
        data["spans"] = columns(["track", "start", "length", "kind", "name", "detail", "node"], &self.spans);
        data["texts"] = self.texts.keys().iter().map(|text| printable(text)).collect();
        data["tracks"] = self.tracks.into();
    }
}
