//! `lock_sum`: who waited for which lock, and who held it.

use crate::profile::Tally;
use crate::stacks::Place;
use crate::table::{Cell, Table};
use crate::{Report, Summary, View};
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const LOCK_SUM: Report = Report::new("lock_sum", "Lock Waits", |runs, view| {
    let columns = [
        ("lock", "Lock"),
        ("pid", "PID"),
        ("waiter", "Waiter"),
        ("holder", "Holder"),
        ("waits", "Waits"),
        ("total_ns", "Total (ns)"),
        ("max_ns", "Max (ns)"),
        ("holder_calls", "Holder Was In"),
        ("waiter_source", ""),
        ("holder_source", ""),
    ];
    let cells = |row: &Row| {
        let (waiter, holder) = (row.waiter(), row.holder());
        vec![
            row.lock.into(),
            Cell::Id(row.pid.into()),
            waiter.name.function.into(),
            holder.name.function.into(),
            row.waits.into(),
            row.total_ns().into(),
            row.max_ns.into(),
            Cell::List(row.holder_calls().into_iter().map(Into::into).collect()),
            waiter.source().into(),
            holder.source().into(),
        ]
    };
    Table::new(&columns, rows(runs, view).iter().map(cells)).with_text_last()
});

#[derive(Default)]
pub struct Row<'run> {
    pub lock: &'run str,
    pid: u32,
    waiters: Tally<Place<'run>>,
    holders: Tally<Place<'run>>,
    calls: Tally<&'run str>,
    pub waits: u64,
    pub max_ns: u64,
    pub is_unfinished: bool,
    pub has_holder: bool,
}

impl<'run> Row<'run> {
    pub fn total_ns(&self) -> u64 {
        self.waiters.total()
    }

    pub fn waiter(&self) -> Place<'run> {
        self.waiters.top().unwrap_or_default()
    }

    pub fn holder(&self) -> Place<'run> {
        self.holders.top().unwrap_or_default()
    }

    /// The calls in which the holder spent a fiftieth of the wait or more, longest first.
    pub fn holder_calls(&self) -> Vec<&'run str> {
        self.calls
            .ranked()
            .into_iter()
            .filter(|(_, ns)| *ns >= self.total_ns() / 50)
            .map(|(name, _)| name)
            .take(4)
            .collect()
    }
}

/// The longest total first.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<Row<'run>> {
    let mut rows = BTreeMap::<_, Row>::new();
    for (index, Summary { definitions: run, locks, .. }) in runs.iter().enumerate() {
        for (&[lock, thread, waiter, holder], wait) in locks {
            let [waiter, holder] = [waiter, holder].map(|stack| run.path(stack, 0, view));
            if !view.keeps(&waiter) && !view.keeps(&holder) {
                continue;
            }
            let (lock, pid) = (run.text(lock), run.process_of(thread).map_or(0, |process| process.pid));
            let row = rows.entry((lock, index, pid, waiter.leaf().name, holder.leaf().name)).or_default();
            (row.lock, row.pid, row.waits, row.max_ns) =
                (lock, pid, row.waits.saturating_add(wait.waits), row.max_ns.max(wait.max_ns));
            row.is_unfinished |= wait.unfinished;
            row.has_holder |= wait.holder != 0;
            row.waiters.add(waiter.leaf(), wait.total_ns);
            row.holders.add(holder.leaf(), wait.total_ns);
            wait.holder_calls
                .iter()
                .for_each(|share| row.calls.add(run.function_name(share.function), share.ns));
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_cached_key(|row| Reverse(row.total_ns()));
    rows
}
