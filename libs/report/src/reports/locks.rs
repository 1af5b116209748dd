//! `lock_sum`: who waited for which lock, and who held it.

use crate::caps::OTHER_LOCKS;
use crate::definitions::Definitions;
use crate::report::Report;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::summary::locks::{LockKey, LockSum};
use crate::table::{Cell, Columns, Table};
use crate::tally::{Tally, grow};
use crate::view::View;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_HOLDER_CALLS: usize = 4;

pub const LOCK_SUM: Report = Report::new("lock_sum", "Lock Waits", |runs, view| {
    let columns = Columns::<LockRow>::new()
        .with("lock", "Lock", |row| row.lock)
        .with("pid", "PID", |row| Cell::id(row.pid))
        .with("waiter", "Waiter", |row| row.waiter.name.function)
        .with("holder", "Holder", |row| row.holder.name.function)
        .with("waits", "Waits", |row| row.are_waits_counted.then_some(row.waits))
        .with("total_ns", "Total (ns)", |row| row.total_ns)
        .with("max_ns", "Max (ns)", |row| row.max_ns)
        .with("holder_calls", "Holder Was In", |row| {
            Vec::from_iter(row.holder_calls.iter().map(ToString::to_string))
        })
        .with("waiter_source", "", |row| row.waiter.source())
        .with("holder_source", "", |row| row.holder.source());
    Table::new(columns, rows(runs, view)).with_text_last()
});

#[derive(Default)]
pub struct LockRow<'run> {
    pub lock: &'run str,
    pub pid: u32,
    /// The function's line with the most time, as is `holder`.
    pub waiter: Place<'run>,
    pub holder: Place<'run>,
    pub waits: u64,
    /// Waits are not counted in a run that was watched from outside.
    pub are_waits_counted: bool,
    pub total_ns: u64,
    /// The longest whole wait, of which other holders may have had a part.
    pub max_ns: u64,
    /// The calls in which the holder spent a fiftieth of the wait or more, longest first.
    pub holder_calls: Box<[&'run str]>,
    pub is_unfinished: bool,
    pub has_holder: bool,
}

/// One sum of a run, with what tells its lock from others.
struct Part<'run> {
    lock: &'run str,
    pid: u32,
    key: &'run LockKey,
    sum: &'run LockSum,
}

#[derive(Default)]
struct RowBuilder<'run> {
    row: LockRow<'run>,
    waiters: Tally<Place<'run>>,
    holders: Tally<Place<'run>>,
    holder_calls: Tally<&'run str>,
}

impl<'run> RowBuilder<'run> {
    fn add(&mut self, part: &Part<'run>, run: &'run Definitions) {
        let row = &mut self.row;
        row.lock = part.lock;
        row.pid = part.pid;
        row.are_waits_counted = !run.run.is_attached;
        grow(&mut row.waits, if row.are_waits_counted { part.sum.waits } else { 0 });
        grow(&mut row.total_ns, part.sum.total_ns);
        row.max_ns = row.max_ns.max(part.sum.max_ns);
        row.is_unfinished |= part.sum.is_unfinished;
        row.has_holder |= part.key.holder != 0;
        for share in &part.sum.holder_calls {
            self.holder_calls.add(run.function_name(share.function), share.ns);
        }
    }

    fn finish(self) -> LockRow<'run> {
        let long_calls =
            self.holder_calls.ranked().into_iter().filter(|(_, ns)| *ns >= self.row.total_ns / 50);
        LockRow {
            waiter: self.waiters.top().unwrap_or_default(),
            holder: self.holders.top().unwrap_or_default(),
            holder_calls: long_calls.map(|(name, _)| name).take(MOST_HOLDER_CALLS).collect(),
            ..self.row
        }
    }
}

/// The longest total first.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<LockRow<'run>> {
    let mut rows = Vec::new();
    for Summary { definitions: run, locks, .. } in runs {
        let mut parts = Vec::from_iter(locks.sums.iter().map(|(key, sum)| Part {
            lock: run.text_or(key.lock, OTHER_LOCKS),
            pid: run.process_of(key.thread).map_or(0, |process| process.pid),
            key,
            sum,
        }));
        parts.sort_unstable_by_key(|part| (part.lock, part.pid));
        for of_one_lock in parts.chunk_by(|a, b| a.lock == b.lock && a.pid == b.pid) {
            rows.extend(rows_of_lock(of_one_lock, run, view));
        }
    }
    rows.sort_unstable_by_key(|row| (Reverse(row.total_ns), row.lock, row.pid, row.waiter, row.holder));
    rows
}

fn rows_of_lock<'run>(parts: &[Part<'run>], run: &'run Definitions, view: &View) -> Vec<LockRow<'run>> {
    let mut builders = BTreeMap::<_, RowBuilder>::new();
    for part in parts {
        let waiter = run.path_to_meeting(part.key.waiter, view);
        let holder = run.path_to_meeting(part.key.holder, view);
        if view.keeps(&waiter) || view.keeps(&holder) {
            let builder = builders.entry((waiter.leaf().name, holder.leaf().name)).or_default();
            builder.add(part, run);
            builder.waiters.add(waiter.leaf(), part.sum.total_ns);
            builder.holders.add(holder.leaf(), part.sum.total_ns);
        }
    }
    builders.into_values().map(RowBuilder::finish).collect()
}
