//! SQLite, in the tables that Nsight Systems documents, so that its users' queries keep working.

mod inserter;
mod reports;

use crate::runs::{Interval, Source};
use crate::{Destination, Runs};
use anyhow::Context;
use inserter::{Inserter, int, int_or_null};
use jtrace_report::interner::Interner;
use jtrace_report::text::{command_line, program_name};
use jtrace_trace::{Allocation, Calls, Event, GpuKind, GpuWork, Range, Resident, Sample, Style};
use rusqlite::types::Value::{self, Null};
use rusqlite::{Connection, Result};
use std::collections::BTreeMap;

const OS_RUNTIME_CLASS: u8 = 27;
const NVTX_MARK: u8 = 34;
const NVTX_PUSH_POP: u8 = 59;
const NVTX_START_END: u8 = 60;
const NVTX_DOMAIN: u8 = 75;

pub fn write(runs: &Runs, destination: &Destination) -> anyhow::Result<()> {
    let staged = destination.stage()?;
    let fill = || {
        let database = Connection::open(staged.file.path())?;
        // The file has no name yet, so a crash needs no journal.
        database.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
        database.execute_batch(include_str!("schema.sql"))?;
        let mut tables = Tables::new(&database);
        for source in runs.sources() {
            tables.add_run(&source)?;
        }
        tables.finish()?;
        reports::write(runs, &database)?;
        anyhow::Ok(database.execute_batch("COMMIT")?)
    };
    fill().with_context(|| format!("cannot export to {}", destination.path.display()))?;
    staged.publish()
}

#[derive(Clone, Copy)]
enum Table {
    Strings,
    Threads,
    Processes,
    OsCalls,
    Callchains,
    Ranges,
    CudaCalls,
    Kernels,
    Copies,
    Memsets,
    OtherCalls,
    Samples,
    Resident,
    Allocations,
}

/// In the order of [`Table`]. schema.sql has the columns, in the order in which each row here gives them.
const TABLE_NAMES: [&str; 14] = [
    "StringIds",
    "ThreadNames",
    "PROCESSES",
    "OSRT_API",
    "OSRT_CALLCHAINS",
    "NVTX_EVENTS",
    "CUPTI_ACTIVITY_KIND_RUNTIME",
    "CUPTI_ACTIVITY_KIND_KERNEL",
    "CUPTI_ACTIVITY_KIND_MEMCPY",
    "CUPTI_ACTIVITY_KIND_MEMSET",
    "JTRACE_CALLS",
    "JTRACE_SAMPLES",
    "JTRACE_RESIDENT",
    "JTRACE_ALLOCATIONS",
];

struct Tables<'db, 'run> {
    inserters: [Inserter<'db>; TABLE_NAMES.len()],
    strings: Interner<&'run str>,
    /// By run and stack.
    callchains: Interner<(usize, u32)>,
    /// By run and process.
    cuda_processes: Interner<(usize, u32)>,
    domains: Interner<&'run str>,
    ranges: u64,
}

/// The thread in bits 0 to 23, the process in bits 24 to 47, and the run above.
fn global_id(source: &Source, pid: u32, tid: u32) -> u64 {
    ((source.index as u64) << 48) | (u64::from(pid & 0xff_ffff) << 24) | u64::from(tid & 0xff_ffff)
}

fn global_tid(source: &Source, thread: u32) -> u64 {
    let (pid, tid) = source.pid_and_tid(thread);
    global_id(source, pid, tid)
}

fn global_pid(source: &Source, process: u32) -> u64 {
    global_id(source, source.pid(process), 0)
}

impl<'db, 'run> Tables<'db, 'run> {
    fn new(database: &'db Connection) -> Self {
        Self {
            inserters: TABLE_NAMES.map(|name| Inserter::new(database, name)),
            strings: Interner::default(),
            callchains: Interner::default(),
            cuda_processes: Interner::default(),
            domains: Interner::default(),
            ranges: 0,
        }
    }

    fn add(&mut self, table: Table, row: impl IntoIterator<Item = Value>) -> Result<()> {
        self.inserters[table as usize].add(row)
    }

    fn string(&mut self, text: &'run str) -> u64 {
        self.strings.id(text).0
    }

    fn finish(mut self) -> Result<()> {
        for (text, id) in std::mem::take(&mut self.strings).into_keys().into_iter().zip(1_u64..) {
            self.add(Table::Strings, [int(id), text.to_string().into()])?;
        }
        self.inserters.into_iter().try_for_each(Inserter::finish)
    }

    fn add_run(&mut self, source: &Source<'run>) -> anyhow::Result<()> {
        // `exec` keeps the ids, and two rows with one id would double every join. The last program wins.
        let threads: BTreeMap<_, _> =
            source.names.threads.keys().map(|id| (global_tid(source, *id), *id)).collect();
        for (global_tid, thread) in threads {
            let name = self.string(source.thread_name(thread));
            self.add(Table::Threads, [int(name), Null, int(global_tid)])?;
        }
        let in_order: BTreeMap<_, _> = source.names.processes.iter().collect();
        let processes: BTreeMap<_, _> =
            in_order.into_values().map(|process| (process.pid, process)).collect();
        for (pid, process) in processes {
            let program = program_name(&process.command).unwrap_or("");
            let row = [
                int(global_id(source, pid, 0)),
                int(pid),
                Value::Text(program.into()),
                Value::Text(command_line(&process.command)),
                Value::Text(source.names.run.host.clone()),
                int_or_null(source.names.run.rank),
            ];
            self.add(Table::Processes, row)?;
        }
        source.replay(|event| {
            match event {
                Event::Calls(batch) => self.add_calls(source, batch)?,
                Event::Sample(sample) => self.add_sample(source, sample)?,
                Event::Range(range) => self.add_range(source, range)?,
                Event::GpuWork(work) => self.add_gpu_work(source, work)?,
                Event::Resident(reading) if reading.bytes != 0 => self.add_resident(source, reading)?,
                Event::Allocation(allocation) => self.add_allocation(source, allocation)?,
                _ => {}
            }
            Ok(())
        })
    }

    fn callchain(&mut self, source: &Source<'run>, stack: u32) -> Result<Value> {
        if stack == 0 {
            return Ok(Null);
        }
        let (id, is_new) = self.callchains.id((source.index, stack));
        if is_new {
            for (depth, place) in source.names.path(stack, 0, source.view).places.iter().rev().enumerate() {
                let [symbol, module, file] =
                    [place.name.function, place.name.module, place.file].map(|text| int(self.string(text)));
                self.add(Table::Callchains, [int(id), symbol, module, int(depth), file, int(place.line)])?;
            }
        }
        Ok(int(id))
    }

    /// Queries join on this alone, so the numbers of each further process are moved apart.
    fn correlation(&mut self, source: &Source, process: u32, correlation: u32) -> Value {
        int((self.cuda_processes.index((source.index, process)) as u64) << 32 | u64::from(correlation))
    }

    fn add_calls(&mut self, source: &Source<'run>, batch: &Calls) -> Result<()> {
        let thread = global_tid(source, batch.thread);
        let process = source.names.threads.get(&batch.thread).map_or(0, |thread| thread.process);
        for calls in batch.calls.chunk_by(|a, b| a.function == b.function) {
            let domain = source.domain(calls[0].function);
            let name = self.string(source.names.function_name(calls[0].function));
            for call in calls {
                let Interval { start, end } = source.span(call.start, call.duration);
                let start = int(start);
                let end = int_or_null((!call.unfinished).then_some(end));
                let thread = int(thread);
                let name = int(name);
                let result = int(call.result);
                let callchain = self.callchain(source, call.caller)?;
                match domain {
                    "os" => {
                        let file = int_or_null(source.text(call.file).map(|file| self.string(file)));
                        let class = int(OS_RUNTIME_CLASS);
                        let level = int(call.parent.min(1));
                        let errno = int(call.errno);
                        let row = [start, end, class, thread, name, result, level, callchain, file, errno];
                        self.add(Table::OsCalls, row)?
                    }
                    "cuda_runtime" | "cuda_driver" => {
                        let class = int(domain == "cuda_driver");
                        let correlation = self.correlation(source, process, call.subject as u32);
                        let row = [start, end, class, thread, correlation, name, result, callchain];
                        self.add(Table::CudaCalls, row)?
                    }
                    _ => {
                        let domain = int(self.string(domain));
                        let recursive = int(call.recursive);
                        let nested = int(call.nested_ns);
                        let net = int_or_null((!call.unfinished).then(|| call.net_ns()));
                        let row =
                            [start, end, domain, thread, name, result, recursive, callchain, nested, net];
                        self.add(Table::OtherCalls, row)?
                    }
                }
            }
        }
        Ok(())
    }

    fn add_sample(&mut self, source: &Source<'run>, sample: &Sample) -> Result<()> {
        let times = source.times(sample);
        let callchain = self.callchain(source, sample.stack)?;
        let call = int_or_null(
            (sample.function != 0).then(|| self.string(source.names.function_name(sample.function))),
        );
        let place = [int(source.time(sample.time)), int(global_tid(source, sample.thread)), callchain, call];
        self.add(Table::Samples, place.into_iter().chain([times.cpu, times.wait(), times.idle()].map(int)))
    }

    fn add_resident(&mut self, source: &Source<'run>, reading: &Resident) -> Result<()> {
        let process = global_pid(source, reading.process);
        self.add(
            Table::Resident,
            [source.time(reading.time), process, reading.bytes, reading.anonymous_bytes].map(int),
        )
    }

    fn add_allocation(&mut self, source: &Source<'run>, event: &Allocation) -> Result<()> {
        let place = [int(source.time(event.time)), int(global_tid(source, event.thread))];
        let what = [self.callchain(source, event.stack)?, int(self.string(event.kind().name()))];
        let bytes = [event.added_bytes().into(), int(event.block_bytes)];
        self.add(Table::Allocations, place.into_iter().chain(what).chain(bytes))
    }

    /// A named domain is announced by a row of its own, which queries join on.
    fn domain(&mut self, source: &Source<'run>, range: &Range) -> Result<u64> {
        let Some(name) = source.text(range.domain) else { return Ok(0) };
        let (id, is_new) = self.domains.id(name);
        if is_new {
            let start = int(source.time(range.start));
            let thread = int(global_tid(source, range.thread));
            let kind = int(NVTX_DOMAIN);
            let text = name.to_string().into();
            let text_id = int(self.string(name));
            let row = [start, Null, kind, Null, Null, Null, text, text_id, thread, Null, int(id), Null, Null];
            self.add(Table::Ranges, row)?;
        }
        Ok(id)
    }

    fn add_range(&mut self, source: &Source<'run>, range: &Range) -> Result<()> {
        let Interval { start, end } = source.span(range.start, range.duration);
        let style = range.style();
        let name = source.text(range.name).unwrap_or_default();
        let is_start_end = style == Style::StartEnd;
        self.ranges += u64::from(is_start_end);
        let row = [
            int(start),
            int_or_null((style != Style::Mark && !range.unfinished).then_some(end)),
            int(match style {
                Style::Mark => NVTX_MARK,
                Style::PushPop => NVTX_PUSH_POP,
                Style::StartEnd => NVTX_START_END,
            }),
            int_or_null(is_start_end.then_some(self.ranges)),
            int_or_null((range.category != 0).then_some(range.category)),
            int_or_null(range.color),
            name.to_string().into(),
            int(self.string(name)),
            int(global_tid(source, range.thread)),
            int_or_null(
                (is_start_end && range.end_thread != 0).then(|| global_tid(source, range.end_thread)),
            ),
            int(self.domain(source, range)?),
            range.integer_payload.into(),
            range.real_payload.into(),
        ];
        self.add(Table::Ranges, row)
    }

    fn add_gpu_work(&mut self, source: &Source<'run>, work: &GpuWork) -> Result<()> {
        let Interval { start, end } = source.span(work.start, work.duration);
        let mut row = vec![int(start), int(end), int(work.device), int(work.context), int(work.stream)];
        row.push(self.correlation(source, work.process, work.correlation));
        row.push(int(global_pid(source, work.process)));
        match work.kind() {
            GpuKind::Kernel | GpuKind::Graph => {
                for id in [work.full_name, work.name, work.symbol] {
                    let name = source.text(id).unwrap_or(source.names.text(work.name));
                    row.push(int(self.string(name)));
                }
                row.push(int(work.registers));
                for sizes in [&work.grid, &work.block] {
                    row.extend((0..3).map(|axis| int_or_null(sizes.get(axis).copied())));
                }
                row.extend([work.static_shared_bytes, work.dynamic_shared_bytes].map(int));
                self.add(Table::Kernels, row)
            }
            GpuKind::Copy => {
                row.push(int(work.bytes));
                // These tables count kinds of memory from pageable as 0, and put CUPTI's unknown last.
                let memory = |kind: u32| kind.checked_sub(1).unwrap_or(7);
                row.extend(
                    [work.copy_kind, memory(work.source_kind), memory(work.destination_kind)].map(int),
                );
                self.add(Table::Copies, row)
            }
            GpuKind::Memset => self.add(Table::Memsets, row.into_iter().chain([int(work.bytes)])),
        }
    }
}
