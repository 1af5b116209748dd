//! `unfinished` and `thread_stacks`: where each thread stood in a call that never returned.

use super::threads::Identity;
use crate::caps::OTHER_LOCKS;
use crate::report::Report;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::table::{Cell, Columns, Table};
use crate::view::View;
use jtrace_trace::Wait;
use std::cmp::Reverse;

pub const UNFINISHED: Report = Report::new("unfinished", "Calls That Never Returned", |runs, view| {
    let columns = Columns::<UnfinishedRow>::new()
        .with("pid", "PID", |row| row.thread.pid.map(Cell::id))
        .with("tid", "TID", |row| row.thread.tid.map(Cell::id))
        .with("thread", "Thread", |row| row.thread.name)
        .with("name", "Call", |row| row.name)
        .with("open_ns", "Open (ns)", |row| row.open_ns)
        .with("stack", "Stack", |row| Vec::from_iter(row.stack.iter().map(Place::describe)))
        .with("lock", "", |row| row.lock)
        .with("holder_tid", "", |row| row.holder.and_then(|holder| holder.tid).map(Cell::id))
        .with("stack_is", "", |row| if row.is_uncertain { "cut or guessed" } else { "whole" });
    Table::new(columns, rows(runs, view))
});

pub const THREAD_STACKS: Report = Report {
    name: "thread_stacks",
    title: "Where Each Thread Stood",
    text: Some(crate::screen::thread_stacks),
    usual: false,
    ..UNFINISHED
};

pub struct UnfinishedRow<'run> {
    pub thread: Identity<'run>,
    pub name: &'run str,
    pub open_ns: u64,
    /// It waited for work.
    pub is_idle: bool,
    /// Innermost first.
    pub stack: Vec<Place<'run>>,
    /// Its outer frames are missing or guessed.
    pub is_uncertain: bool,
    pub lock: Option<&'run str>,
    pub holder: Option<Identity<'run>>,
}

/// The longest first, and idle ones last.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<UnfinishedRow<'run>> {
    let mut rows = Vec::new();
    for Summary { definitions: run, samples, locks, .. } in runs {
        rows.extend(samples.unfinished.iter().map(|call| {
            let path = run.path(call.stack, 0, view);
            let lock_wait = locks.unfinished.get(&call.thread).filter(|_| call.wait() == Wait::Lock);
            let holder = lock_wait.map(|wait| wait.holder_thread).filter(|holder| *holder != 0);
            UnfinishedRow {
                thread: Identity::of(call.thread, run),
                name: if call.function == 0 { "no known call" } else { run.function_name(call.function) },
                open_ns: call.wait_ns,
                is_idle: call.wait() == Wait::Idle,
                is_uncertain: path.is_cut && !path.leaf().is_stand_in(),
                stack: path.places.into_iter().rev().collect(),
                lock: lock_wait.map(|wait| run.text_or(wait.lock, OTHER_LOCKS)),
                holder: holder.map(|holder| Identity::of(holder, run)),
            }
        }));
    }
    rows.sort_by_key(|row| (row.is_idle, Reverse(row.open_ns)));
    rows
}

impl UnfinishedRow<'_> {
    /// `pthread_mutex_lock for g_map, held by worker (1234)`.
    pub fn describe_call(&self) -> String {
        let lock = self.lock.map_or(String::new(), |lock| format!(" for {lock}"));
        let holder = self.holder.map_or(String::new(), |holder| format!(", held by {}", holder.describe()));
        format!("{}{lock}{holder}", self.name)
    }
}
