//! `wake_sum`: who waited, and who ended the wait.

use super::cuda;
use crate::definitions::Definitions;
use crate::flow::Reason;
use crate::flow::gpu::GPU;
use crate::flow::wakes::{WakeKey, WakeSum};
use crate::report::Report;
use crate::roles::Roles;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::table::{Cell, Columns, Table};
use crate::tally::Tally;
use crate::view::View;
use jtrace_trace::Medium;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const WAKE_SUM: Report = Report::new("wake_sum", "Who Woke Whom", |runs, view| {
    let columns = Columns::<WakeRow>::new()
        .with("waiter", "Waiter", |row| row.waiter.name.function)
        .with("waiter_thread", "Its Thread", |row| row.waiter_thread.clone())
        .with("waker", "Waker", |row| row.waker.name.function)
        .with("waker_thread", "Its Thread", |row| row.waker_thread.clone())
        .with("object", "Object", |row| row.object.clone())
        .with("waits", "Waits", |row| row.sum.waits)
        .with("total_ns", "Total (ns)", |row| row.sum.total_ns)
        .with("max_ns", "Max (ns)", |row| row.sum.max_ns)
        .with("reason", "For", |row| reason_in_a_word(row.reason))
        .with("waiter_source", "", |row| row.waiter.source())
        .with("waker_source", "", |row| row.waker.source())
        .with("waiter_tid", "", |row| row.waiter_tid.map(Cell::id))
        .with("waker_tid", "", |row| row.waker_tid.map(Cell::id));
    let table = Table::new(columns, rows(runs, view)).with_text_last();
    if runs.iter().all(|run| run.definitions.run.has_steps) {
        return table;
    }
    table.with_footnote(0, "The run did not record who woke whom. lock_sum has the waits for locks.")
});

pub fn reason_in_a_word(reason: Reason) -> &'static str {
    match reason {
        Reason::Work => "work",
        Reason::Room => "room",
        Reason::Result => "result",
        Reason::Lock => "lock",
        Reason::Barrier => "barrier",
        Reason::End => "end",
        Reason::Signal => "signal",
    }
}

pub struct WakeRow<'run> {
    pub waiter: Place<'run>,
    pub waiter_thread: String,
    pub waker: Place<'run>,
    pub waker_thread: String,
    /// `None` if the row is of several threads.
    pub waiter_tid: Option<u32>,
    pub waker_tid: Option<u32>,
    pub object: String,
    pub reason: Reason,
    pub sum: WakeSum,
}

/// `address` is `None` for several objects, or if it is not worth telling.
pub fn object_name(medium: Medium, name: u32, address: Option<u64>, run: &Definitions) -> String {
    if name != 0 {
        return run.text(name).into();
    }
    let noun = match medium {
        Medium::Lock | Medium::FileLock => "lock",
        Medium::Condition => "condition",
        Medium::Semaphore => "semaphore",
        Medium::Futex => "futex",
        Medium::Barrier => "barrier",
        Medium::Thread => return "thread".into(),
        Medium::Process => return "child".into(),
        Medium::Signal => return "signal".into(),
        Medium::Nothing => return "naps".into(),
        _ => return "descriptors".into(),
    };
    address.map_or_else(|| format!("a {noun}"), |address| format!("{noun} at {address:#x}"))
}

/// The longest total first.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<WakeRow<'run>> {
    let mut rows = Vec::from_iter(runs.iter().flat_map(|run| rows_of_run(run, view)));
    rows.extend(runs.iter().flat_map(|run| waits_for_gpu(run, view)));
    rows.sort_by_key(|row| Reverse(row.sum.total_ns));
    rows
}

/// A kernel or a kind of copy is the waker, and the CUDA call the object.
fn waits_for_gpu<'run>(summary: &'run Summary, view: &View) -> Vec<WakeRow<'run>> {
    let run = &summary.definitions;
    let waits =
        Vec::from_iter(summary.flow().gpu_waits().filter(|wait| run.threads.contains_key(&wait.thread)));
    if waits.is_empty() {
        return Vec::new();
    }
    let roles = Roles::of(summary.unfiltered());
    let names = summary.gpu.work.iter().map(|(key, sum)| (key.full_name, sum.short_name));
    let labels =
        BTreeMap::from_iter(names.map(|(full, short)| (run.text(full), summary.gpu.label(full, short, run))));
    let mut rows = BTreeMap::new();
    for wait in waits.iter().filter(|wait| view.keeps(&run.path(wait.stack, 0, view))) {
        let waiter = cuda::users_place(summary, wait.stack, view);
        let kernel = labels.get(wait.work.function).unwrap_or(&wait.work.function);
        let row =
            rows.entry((waiter.name, wait.thread, wait.function, wait.work)).or_insert_with(|| WakeRow {
                waiter,
                waiter_thread: roles.name_of(wait.thread).into(),
                waker: Place::named(kernel),
                waker_thread: GPU.into(),
                waiter_tid: run.threads.get(&wait.thread).map(|thread| thread.tid),
                waker_tid: None,
                object: run.function_name(wait.function).into(),
                reason: Reason::Result,
                sum: WakeSum::default(),
            });
        row.sum.merge(&wait.sum);
    }
    rows.into_values().collect()
}

struct RowBuilder<'run> {
    row: WakeRow<'run>,
    key: WakeKey,
    waiters: Tally<Place<'run>>,
    wakers: Tally<Place<'run>>,
}

fn rows_of_run<'run>(summary: &'run Summary, view: &View) -> Vec<WakeRow<'run>> {
    let sums = &summary.flow().wakes.0;
    if sums.is_empty() {
        return Vec::new();
    }
    let whole = summary.unfiltered();
    let run = &whole.definitions;
    let roles = Roles::of(whole);
    let tid = |thread| run.threads.get(&thread).map(|thread| thread.tid);
    let mut builders = BTreeMap::new();
    // The sums that were folded past the cap have the thread 0.
    let is_chosen = |thread| thread == 0 || summary.definitions.threads.contains_key(&thread);
    for (key, sum) in sums.iter().filter(|(key, _)| is_chosen(key.waiter_thread)) {
        let [waiter, waker] = [key.waiter, key.waker].map(|stack| run.path_to_meeting(stack, view));
        if !view.keeps(&waiter) && !view.keeps(&waker) {
            continue;
        }
        let waiter = waiter.leaf();
        let waker = if key.waker == 0 && key.reason != Reason::Lock {
            Place::named("(its end)")
        } else {
            waker.leaf()
        };
        let threads = [key.waiter_thread, key.waker_thread].map(|thread| roles.index_of(thread));
        let builder = builders
            .entry((waiter.name, waker.name, threads, key.medium, key.name, key.reason))
            .or_insert_with(|| {
                let row = WakeRow {
                    waiter,
                    waker,
                    waiter_thread: roles.name_of(key.waiter_thread).into(),
                    waker_thread: roles.name_of(key.waker_thread).into(),
                    waiter_tid: tid(key.waiter_thread),
                    waker_tid: tid(key.waker_thread),
                    object: String::new(),
                    reason: key.reason,
                    sum: WakeSum { object: sum.object, ..WakeSum::default() },
                };
                RowBuilder { row, key: *key, waiters: Tally::default(), wakers: Tally::default() }
            });
        builder.waiters.add(waiter, sum.total_ns);
        builder.wakers.add(waker, sum.total_ns);
        let row = &mut builder.row;
        if key.waiter_thread != builder.key.waiter_thread {
            row.waiter_tid = None;
        }
        if key.waker_thread != builder.key.waker_thread {
            row.waker_tid = None;
        }
        if sum.object != row.sum.object {
            row.sum.object = None;
        }
        row.sum.merge(sum);
    }
    let finish = |RowBuilder { row, key, waiters, wakers }| WakeRow {
        waiter: waiters.top().unwrap_or_default(),
        waker: wakers.top().unwrap_or_default(),
        object: object_name(key.medium, key.name, row.sum.object, run),
        ..row
    };
    builders.into_values().map(finish).collect()
}
