//! Parquet, as `OUT/TABLE/host=HOST/rank=RANK/RUN.parquet`, so that many nodes can export into one folder.

mod table;

use crate::runs::{Source, gpu_kind};
use crate::{Destination, Runs};
use anyhow::Context;
use jtrace_report::reports::{nvtx, run_info, threads};
use jtrace_report::text::command_line;
use jtrace_trace::{Calls, Event, Transfer};
use std::collections::BTreeSet;
use table::Value::{Null, Text};
use table::{Table, Value, number, number_if, text};

/// Each table's columns, with a `$` on those of text. Every table is written, so that no query lacks one.
const TABLES: [(&str, &str); 10] = [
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

pub fn write(runs: &Runs, destination: &Destination) -> anyhow::Result<()> {
    let mut seen = BTreeSet::new();
    for source in runs.sources() {
        anyhow::ensure!(seen.insert(run_id(&source)), "a run is named twice; name each once");
        for (table, _) in TABLES {
            let file = file_of(&source, table, destination);
            if !file.may_replace && file.path.exists() {
                return Err(file.failure(std::io::ErrorKind::AlreadyExists.into()));
            }
        }
    }
    runs.sources()
        .try_for_each(|source| write_run(&source, destination))
        .with_context(|| format!("cannot export to {}", destination.path.display()))
}

/// The same on every machine and in every release, so that a run exported again finds its own files.
fn run_id(source: &Source) -> u64 {
    let run = &source.names.run;
    let mut place = flate2::Crc::new();
    place.update(format!("{} {}", run.host, run.rank.unwrap_or(0)).as_bytes());
    (run.started_unix_ns ^ u64::from(place.sum()) << 31) & i64::MAX as u64
}

fn file_of(source: &Source, table: &str, destination: &Destination) -> Destination {
    let run = &source.names.run;
    let escaped = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    // The engines disagree on what an escaped byte beyond ASCII means.
    let ascii = |c: char| if c.is_ascii() { c.to_string() } else { c.escape_unicode().to_string() };
    let host: String =
        if run.host.is_empty() { "unknown".into() } else { run.host.chars().map(ascii).collect() };
    let host: String = host.bytes().map(escaped).collect();
    let below = format!("{table}/host={host}/rank={}/{}.parquet", run.rank.unwrap_or(0), run_id(source));
    Destination { path: destination.path.join(below), ..*destination }
}

fn write_run(source: &Source, destination: &Destination) -> anyhow::Result<()> {
    let names = source.names;
    let run = number(run_id(source));
    let info = run_info::row(source.summary);
    let command = command_line(&names.run.command);
    let mut tables = Vec::new();
    for (table, columns) in TABLES {
        let file = file_of(source, table, destination);
        file.path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|error| file.failure(error))?;
        tables.push(Table::create(&file, columns)?);
    }
    let [calls, samples, frames, locks, ranges, gpu, threads, runs, resident, allocations] = &mut tables[..]
    else {
        unreachable!("one was made for each of TABLES")
    };
    let who = |thread| {
        let (pid, tid) = source.pid_and_tid(thread);
        [run, number(pid), number_if(tid != 0, tid)]
    };
    // Stack 0 stands for an unknown one, and has a frame that says so.
    let mut stacks = BTreeSet::from([0]);
    source.replay(|event| match event {
        Event::Calls(batch) => {
            stacks.extend(batch.calls.chunk_by(|a, b| a.caller == b.caller).map(|calls| calls[0].caller));
            add_calls(source, batch, &who(batch.thread), calls)
        }
        Event::Counted(counted) => {
            let name = [Text(source.domain(counted.function)), Text(names.function_name(counted.function))];
            let transfer = names.functions.get(&counted.function).map(|function| function.transfer());
            let [read, written] = [Transfer::Reads, Transfer::Writes]
                .map(|direction| number_if(transfer == Some(direction), counted.bytes));
            let untimed =
                [number(counted.time), number(counted.calls), Null, Null, Null, number(0), number(0)];
            stacks.insert(counted.caller);
            calls.add(&[
                &who(counted.thread),
                &name,
                &untimed,
                &[text(source.text(counted.file)), read, written, number(counted.caller)],
            ])
        }
        // The call itself has its own row, with the time and the file that was written.
        Event::CopySource(copy) => {
            stacks.insert(copy.caller);
            let name = [Text("copy_source"), Text(names.function_name(copy.function))];
            let timeless = [number(copy.time), number(1), number(0), Null, Null, number(0), number(0)];
            let file = [text(source.text(copy.file)), number(copy.bytes), Null, number(copy.caller)];
            calls.add(&[&who(copy.thread), &name, &timeless, &file])
        }
        Event::Sample(sample) => {
            stacks.insert(sample.stack);
            let call = text((sample.function != 0).then(|| names.function_name(sample.function)));
            let times = source.times(sample);
            let times = [times.cpu, times.wait(), times.idle()].map(number);
            samples.add(&[&who(sample.thread), &[number(sample.time), number(sample.stack), call], &times])
        }
        Event::LockWait(wait) => {
            stacks.extend([wait.waiter, wait.holder]);
            let lock = [number(wait.time), Text(names.text(wait.lock))];
            let parties = [number(wait.waiter), who(wait.holder_thread)[2], number(wait.holder)];
            locks.add(&[
                &who(wait.thread),
                &lock,
                &[wait.waits, wait.total_ns, wait.max_ns].map(number),
                &parties,
            ])
        }
        Event::Range(range) => {
            let style = nvtx::style_name(range.style());
            let times = [number(range.start), number_if(!range.unfinished, range.duration)];
            let name = [Text(style), text(source.text(range.domain)), text(source.text(range.name))];
            ranges.add(&[&who(range.thread), &times, &name])
        }
        Event::GpuWork(work) => {
            stacks.insert(work.caller);
            gpu.add(&[
                &[run, number(source.pid(work.process)), who(work.thread)[2]],
                &[number(work.start), number(work.duration), Text(gpu_kind(work))],
                &[work.fullest_name(), work.name].map(|id| Text(names.text(id))),
                &[work.device, work.stream, work.correlation].map(number),
                &[number(work.bytes), number(work.caller)],
            ])
        }
        Event::Resident(reading) if reading.bytes != 0 => resident.add(&[
            &[run, number(source.pid(reading.process))],
            &[reading.time, reading.bytes, reading.anonymous_bytes].map(number),
        ]),
        Event::Allocation(event) => {
            stacks.insert(event.stack);
            let bytes = [number(event.added_bytes()), number(event.block_bytes), number(event.stack)];
            allocations.add(&[&who(event.thread), &[number(event.time), Text(event.kind().name())], &bytes])
        }
        _ => Ok(()),
    })?;
    for stack in stacks {
        for (depth, place) in names.path(stack, 0, source.view).places.iter().rev().enumerate() {
            let texts = [place.name.function, place.name.module, place.file].map(Text);
            frames.add(&[&[run, number(stack), number(depth)], &texts, &[number(place.line)]])?;
        }
    }
    for row in threads::rows(std::slice::from_ref(source.summary)) {
        add_thread(run, &row, threads)?;
    }
    let times = [names.run.started_unix_ns, info.duration_ns, info.recorded_ns].map(number);
    let added = info.end.and_then(|end| end.added_ns).map_or(Null, number);
    runs.add(&[
        &[run, Text(&command), Text(&info.status)],
        &times,
        &[added, info.peak_resident_bytes.map_or(Null, number)],
    ])?;
    // No table of a run appears until all are whole.
    let closed = tables.into_iter().map(Table::close).collect::<anyhow::Result<Vec<_>>>()?;
    closed.into_iter().try_for_each(|file| file.publish())
}

fn add_thread<'run>(
    run: Value<'run>,
    row: &threads::ThreadRow<'run>,
    table: &mut Table<'run>,
) -> anyhow::Result<()> {
    let life = &row.life;
    let tid = row.thread.tid.unwrap_or(0);
    let who = [run, number(row.thread.pid.unwrap_or(0)), number_if(tid != 0, tid), Text(row.thread.name)];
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

fn add_calls<'run>(
    source: &Source<'run>,
    batch: &Calls,
    who: &[Value<'run>],
    table: &mut Table<'run>,
) -> anyhow::Result<()> {
    for calls in batch.calls.chunk_by(|a, b| a.function == b.function) {
        let function = calls[0].function;
        let name = [Text(source.domain(function)), Text(source.names.function_name(function))];
        let transfer = source.names.functions.get(&function).map(|function| function.transfer());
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
                text(source.text(call.file)),
                moved(Transfer::Reads),
                moved(Transfer::Writes),
                number(call.caller),
            ];
            table.add(&[who, &name, &rest])?;
        }
    }
    Ok(())
}
