//! Turns a summary into events and back, so that a file can drop its older detail and keep the totals.

use crate::chosen::Edge;
use crate::profile::Tally;
use crate::summary::{FileKey, FileSum};
use crate::{Definitions, Summary};
use jtrace_trace::*;

impl Definitions {
    fn replay(&self, sink: &mut dyn Sink) {
        let events = [self.run.clone().into()]
            .into_iter()
            .chain(self.functions.values().cloned().map(Event::from))
            .chain(self.texts.iter().map(|(id, text)| Text { id: *id, text: text.clone() }.into()))
            .chain(self.processes.values().cloned().map(Event::from))
            .chain(self.threads.values().cloned().map(Event::from))
            .chain(self.thread_ends.values().cloned().map(Event::from))
            .chain(self.locations.values().cloned().map(Event::from))
            .chain(self.notes.iter().map(|text| Note { text: text.clone() }.into()));
        events.for_each(|event| sink.accept(&event));
        let mut stacks = Vec::from_iter(self.stacks.values());
        stacks.sort_by_key(|stack| stack.id);
        stacks.into_iter().for_each(|stack| sink.accept(&stack.clone().into()));
    }
}

fn shares(tally: &Tally<u32>) -> Vec<Share> {
    tally.ranked().into_iter().map(|(function, ns)| Share { function, ns }).collect()
}

fn add<const N: usize>(sums: [&mut u64; N], added: [u64; N]) {
    sums.into_iter().zip(added).for_each(|(sum, added)| *sum = sum.saturating_add(added));
}

impl Summary {
    /// Gives the names and totals so far, as the start of a new file.
    pub fn replay(&self, sink: &mut dyn Sink) {
        self.definitions.replay(sink);
        let (mut emit, none) = (|totals: Totals| sink.accept(&totals.into()), Totals::default);
        emit(Totals { stalled_ns: self.stalled_ns, ..none() });
        for (function, timing) in self.timings() {
            emit(Totals { function: Some(FunctionTotal { function, times: timing.into() }), ..none() });
        }
        for (key, sum) in &self.samples {
            let (thread, stack, function, wait) = (key.thread, key.stack, key.function, key.wait.into());
            let sample = Sample {
                thread,
                stack,
                function,
                wait,
                cpu_ns: sum.cpu_ns,
                wait_ns: sum.wait_ns,
                ..Sample::default()
            };
            emit(Totals { sample: Some(sample), samples: sum.count, ..none() });
        }
        self.unfinished.iter().for_each(|sample| emit(Totals { unfinished: Some(sample.clone()), ..none() }));
        self.locks.values().for_each(|wait| emit(Totals { lock: Some(wait.clone()), ..none() }));
        for (&FileKey { file, caller, function }, &FileSum { calls, errors, errno, results, ns }) in
            &self.files
        {
            let total = CallsTotal {
                function,
                caller,
                file,
                parent: 0,
                calls,
                ns,
                amount: results,
                errors,
                errno: errno.into(),
            };
            emit(Totals { file: Some(total), ..none() });
        }
        for (&Edge { parent, caller, function }, sum) in &self.chosen.edges {
            let total = CallsTotal {
                function,
                caller,
                parent,
                calls: sum.calls,
                ns: sum.ns,
                amount: sum.subjects,
                ..CallsTotal::default()
            };
            emit(Totals { edge: Some(total), ..none() });
        }
        for (name, sum) in &self.gpu.ranges {
            let total = RangeTotal {
                name: *name,
                times: (&sum.timing).into(),
                cpu_ns: sum.cpu_ns,
                wait_ns: sum.wait_ns,
                gpu_ns: sum.gpu_ns,
            };
            emit(Totals { range: Some(total), ..none() });
        }
        for (&(kind, full_name), sum) in &self.gpu.work {
            let (times, sizes, callers, ranges) =
                ((&sum.timing).into(), (&sum.sizes).into(), shares(&sum.callers), shares(&sum.ranges));
            emit(Totals {
                work: Some(WorkTotal {
                    kind: kind.into(),
                    name: sum.short_name,
                    full_name,
                    times,
                    sizes,
                    callers,
                    ranges,
                }),
                ..none()
            });
        }
        for (&caller, &[calls, amount, ns]) in &self.gpu.pageable {
            emit(Totals {
                pageable: Some(CallsTotal { caller, calls, amount, ns, ..CallsTotal::default() }),
                ..none()
            });
        }
        for (&device, busy) in &self.gpu.devices {
            let span = busy.span.clone().unwrap_or_default();
            emit(Totals {
                device: Some(DeviceTotal {
                    device,
                    start: span.start,
                    end: span.end,
                    busy_ns: busy.total_ns(),
                }),
                ..none()
            });
        }
    }

    pub(crate) fn add_totals(&mut self, totals: &Totals) {
        add([&mut self.stalled_ns], [totals.stalled_ns]);
        if let Some(total) = totals.function.as_ref().filter(|total| total.function < MAX_FUNCTION_ID) {
            self.timing(total.function).merge(&(&total.times).into());
        }
        totals.sample.iter().for_each(|sample| self.add_samples(sample, totals.samples.min(1 << 44)));
        self.unfinished.extend(totals.unfinished.clone());
        totals.lock.iter().for_each(|wait| self.add_lock_wait(wait));
        if let Some(CallsTotal { function, caller, file, calls, ns, amount, errors, errno, .. }) = totals.file
        {
            let sum = FileSum { calls, errors, errno: errno as u16, results: amount, ns };
            self.files.entry(FileKey { file, caller, function }).or_default().merge(&sum);
        }
        if let Some(CallsTotal { function, caller, parent, calls, ns, amount, .. }) = totals.edge {
            let sum = self.chosen.edges.entry(Edge { parent, caller, function }).or_default();
            add([&mut sum.calls, &mut sum.ns, &mut sum.subjects], [calls, ns, amount]);
        }
        if let Some(total) = &totals.range {
            let sum = self.gpu.ranges.entry(total.name).or_default();
            sum.timing.merge(&(&total.times).into());
            add(
                [&mut sum.cpu_ns, &mut sum.wait_ns, &mut sum.gpu_ns],
                [total.cpu_ns, total.wait_ns, total.gpu_ns],
            );
        }
        if let Some(total) = &totals.work {
            let sum = self.gpu.work.entry((total.kind(), total.full_name)).or_default();
            sum.timing.merge(&(&total.times).into());
            sum.sizes.merge(&(&total.sizes).into());
            sum.short_name = total.name;
            total.callers.iter().for_each(|share| sum.callers.add(share.function, share.ns));
            total.ranges.iter().for_each(|share| sum.ranges.add(share.function, share.ns));
        }
        if let Some(total) = &totals.pageable {
            add(
                self.gpu.pageable.entry(total.caller).or_default().each_mut(),
                [total.calls, total.amount, total.ns],
            );
        }
        if let Some(total) = &totals.device {
            self.gpu.devices.entry(total.device).or_default().add_earlier(
                total.start,
                total.end,
                total.busy_ns,
            );
        }
    }
}
