//! The tables' columns, and the rows that fill them. A row's values come in the order of its table's columns.

use super::table::Value::{Null, Text};
use super::table::{Table, Value, number, number_if, text};
use crate::runs::{Source, gpu_kind};
use jtrace_report::reports::{nvtx, threads};
use jtrace_trace::{
    Allocation, Calls, CopySource, Counted, GpuWork, LockWait, Range, Resident, Sample, Transfer,
};

/// Each table's columns, with a `$` on those of text. Every table is written, so that no query lacks one.
pub const TABLES: [(&str, &str); 10] = [
    (
        "calls",
        "run pid tid domain$ name$ start_ns calls duration_ns open_ns nested_ns is_recursive errors file$ \
         read_bytes written_bytes stack",
    ),
    ("samples", "run pid tid time_ns stack call$ cpu_ns wait_ns idle_ns"),
    ("frames", "run stack depth name$ module$ file$ line"),
    ("locks", "run pid tid time_ns lock$ waits total_ns max_ns waiter_stack holder_tid holder_stack"),
    ("ranges", "run pid tid start_ns duration_ns style$ domain$ name$"),
    ("gpu", "run pid tid start_ns duration_ns kind$ name$ short_name$ device stream correlation bytes stack"),
    (
        "threads",
        "run pid tid name$ start_ns total_ns cpu_ns start_function$ queued_ns faults stopped_ns tracing_ns \
         unrecorded_ns unexplained_ns sampled_cpu_ns",
    ),
    ("runs", "run command$ status$ started_unix_ns duration_ns recorded_ns added_ns peak_resident_bytes"),
    ("resident", "run pid time_ns bytes anonymous_bytes"),
    ("allocations", "run pid tid time_ns kind$ bytes block_bytes stack"),
];

/// Adds the rows of one run to its tables.
pub struct Rows<'export, 'run> {
    pub source: &'export Source<'run>,
    /// The run's id, which starts every row.
    pub run: Value<'run>,
}

impl<'run> Rows<'_, 'run> {
    /// The columns `run`, `pid` and `tid`.
    fn who(&self, thread: u32) -> [Value<'run>; 3] {
        let (pid, tid) = self.source.pid_and_tid(thread);
        [self.run, number(pid), number_if(tid != 0, tid)]
    }

    fn tid(&self, thread: u32) -> Value<'run> {
        let [_, _, tid] = self.who(thread);
        tid
    }

    /// The columns `domain` and `name`.
    fn function(&self, function: u32) -> [Value<'run>; 2] {
        [Text(self.source.domain(function)), Text(self.source.names.function_name(function))]
    }

    fn transfer(&self, function: u32) -> Option<Transfer> {
        self.source.names.functions.get(&function).map(|function| function.transfer())
    }

    pub fn add_calls(&self, batch: &Calls, table: &mut Table<'run>) -> anyhow::Result<()> {
        let who = self.who(batch.thread);
        for calls in batch.calls.chunk_by(|a, b| a.function == b.function) {
            let name = self.function(calls[0].function);
            let transfer = self.transfer(calls[0].function);
            for call in calls {
                let moved = |direction| number_if(transfer == Some(direction), call.result.max(0));
                let rest = [
                    number(call.start),
                    number(1),
                    number_if(!call.unfinished, call.net_ns()),
                    number_if(call.unfinished, call.duration),
                    number(call.nested_ns),
                    number(call.recursive),
                    number(call.failed),
                    text(self.source.text(call.file)),
                    moved(Transfer::Reads),
                    moved(Transfer::Writes),
                    number(call.caller),
                ];
                table.add(&[&who, &name, &rest])?;
            }
        }
        Ok(())
    }

    pub fn add_counted(&self, counted: &Counted, table: &mut Table<'run>) -> anyhow::Result<()> {
        let transfer = self.transfer(counted.function);
        let moved = |direction| number_if(transfer == Some(direction), counted.bytes);
        let untimed = [number(counted.time), number(counted.calls), Null, Null, Null, number(0), number(0)];
        let file = [text(self.source.text(counted.file)), moved(Transfer::Reads), moved(Transfer::Writes)];
        table.add(&[
            &self.who(counted.thread),
            &self.function(counted.function),
            &untimed,
            &file,
            &[number(counted.caller)],
        ])
    }

    /// The call itself has its own row, with the time and the file that was written.
    pub fn add_copy_source(&self, copy: &CopySource, table: &mut Table<'run>) -> anyhow::Result<()> {
        let name = [Text("copy_source"), Text(self.source.names.function_name(copy.function))];
        let timeless = [number(copy.time), number(1), number(0), Null, Null, number(0), number(0)];
        let file = [text(self.source.text(copy.file)), number(copy.bytes), Null, number(copy.caller)];
        table.add(&[&self.who(copy.thread), &name, &timeless, &file])
    }

    pub fn add_sample(&self, sample: &Sample, table: &mut Table<'run>) -> anyhow::Result<()> {
        let call = text((sample.function != 0).then(|| self.source.names.function_name(sample.function)));
        let times = self.source.times(sample);
        let times = [times.cpu, times.wait(), times.idle()].map(number);
        table.add(&[&self.who(sample.thread), &[number(sample.time), number(sample.stack), call], &times])
    }

    pub fn add_lock_wait(&self, wait: &LockWait, table: &mut Table<'run>) -> anyhow::Result<()> {
        let lock = [number(wait.time), Text(self.source.names.text(wait.lock))];
        let amounts = [wait.waits, wait.total_ns, wait.max_ns].map(number);
        let parties = [number(wait.waiter), self.tid(wait.holder_thread), number(wait.holder)];
        table.add(&[&self.who(wait.thread), &lock, &amounts, &parties])
    }

    pub fn add_range(&self, range: &Range, table: &mut Table<'run>) -> anyhow::Result<()> {
        let style = nvtx::style_name(range.style());
        let times = [number(range.start), number_if(!range.unfinished, range.duration)];
        let name = [Text(style), text(self.source.text(range.domain)), text(self.source.text(range.name))];
        table.add(&[&self.who(range.thread), &times, &name])
    }

    pub fn add_gpu_work(&self, work: &GpuWork, table: &mut Table<'run>) -> anyhow::Result<()> {
        table.add(&[
            &[self.run, number(self.source.pid(work.process)), self.tid(work.thread)],
            &[number(work.start), number(work.duration), Text(gpu_kind(work))],
            &[work.fullest_name(), work.name].map(|id| Text(self.source.names.text(id))),
            &[work.device, work.stream, work.correlation].map(number),
            &[number(work.bytes), number(work.caller)],
        ])
    }

    pub fn add_resident(&self, reading: &Resident, table: &mut Table<'run>) -> anyhow::Result<()> {
        table.add(&[
            &[self.run, number(self.source.pid(reading.process))],
            &[reading.time, reading.bytes, reading.anonymous_bytes].map(number),
        ])
    }

    pub fn add_allocation(&self, event: &Allocation, table: &mut Table<'run>) -> anyhow::Result<()> {
        let bytes = [number(event.added_bytes()), number(event.block_bytes), number(event.stack)];
        table.add(&[&self.who(event.thread), &[number(event.time), Text(event.kind().name())], &bytes])
    }

    pub fn add_frames(&self, stack: u32, table: &mut Table<'run>) -> anyhow::Result<()> {
        let path = self.source.names.path(stack, 0, self.source.view);
        for (depth, place) in path.places.iter().rev().enumerate() {
            let texts = [place.name.function, place.name.module, place.file].map(Text);
            table.add(&[&[self.run, number(stack), number(depth)], &texts, &[number(place.line)]])?;
        }
        Ok(())
    }

    pub fn add_thread(&self, row: &threads::ThreadRow<'run>, table: &mut Table<'run>) -> anyhow::Result<()> {
        let life = &row.life;
        let tid = row.thread.tid.unwrap_or(0);
        let who =
            [self.run, number(row.thread.pid.unwrap_or(0)), number_if(tid != 0, tid), Text(row.thread.name)];
        let account = life.account_or_zero();
        let parts = [
            account.queued_ns,
            account.faults,
            account.stopped_ns,
            account.tracing_wait_ns,
            account.unrecorded_ns,
        ];
        table.add(&[
            &who,
            &[row.start_ns, life.total_ns, life.cpu_ns].map(number),
            &[text(row.start_function)],
            &parts.map(|part| number_if(life.account.is_some(), part)),
            &[life.unexplained_wait_ns(), life.sampled.cpu].map(number),
        ])
    }
}
