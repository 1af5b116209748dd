//! Parquet, as `OUT/TABLE/host=HOST/rank=RANK/RUN.parquet`, so that many nodes can export into one folder.

mod rows;
mod table;

use crate::runs::Source;
use crate::{Destination, Runs};
use anyhow::Context;
use jtrace_report::reports::{run_info, threads};
use jtrace_report::text::command_line;
use jtrace_trace::Event;
use rows::{Rows, TABLES};
use std::collections::BTreeSet;
use table::Value::{Null, Text};
use table::{Table, number};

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
    (run.started_unix_ns ^ (u64::from(place.sum()) << 31)) & i64::MAX as u64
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
        if let Some(folder) = file.path.parent() {
            std::fs::create_dir_all(folder).map_err(|error| file.failure(error))?;
        }
        tables.push(Table::create(&file, columns)?);
    }
    let [calls, samples, frames, locks, ranges, gpu, threads, runs, resident, allocations] = &mut tables[..]
    else {
        unreachable!("one was made for each of TABLES")
    };
    let rows = Rows { source, run };
    // Stack 0 stands for an unknown one, and has a frame that says so.
    let mut stacks = BTreeSet::from([0]);
    source.replay(|event| match event {
        Event::Calls(batch) => {
            stacks.extend(batch.calls.chunk_by(|a, b| a.caller == b.caller).map(|calls| calls[0].caller));
            rows.add_calls(batch, calls)
        }
        Event::Counted(counted) => {
            stacks.insert(counted.caller);
            rows.add_counted(counted, calls)
        }
        Event::CopySource(copy) => {
            stacks.insert(copy.caller);
            rows.add_copy_source(copy, calls)
        }
        Event::Sample(sample) => {
            stacks.insert(sample.stack);
            rows.add_sample(sample, samples)
        }
        Event::LockWait(wait) => {
            stacks.extend([wait.waiter, wait.holder]);
            rows.add_lock_wait(wait, locks)
        }
        Event::Range(range) => rows.add_range(range, ranges),
        Event::GpuWork(work) => {
            stacks.insert(work.caller);
            rows.add_gpu_work(work, gpu)
        }
        Event::Resident(reading) if reading.bytes != 0 => rows.add_resident(reading, resident),
        Event::Allocation(allocation) => {
            stacks.insert(allocation.stack);
            rows.add_allocation(allocation, allocations)
        }
        _ => Ok(()),
    })?;
    for stack in stacks {
        rows.add_frames(stack, frames)?;
    }
    for row in threads::rows(std::slice::from_ref(source.summary)) {
        rows.add_thread(&row, threads)?;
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
