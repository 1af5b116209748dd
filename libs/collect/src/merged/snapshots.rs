//! Gathers how the threads stand into one event, at regular times.

use crate::emitted::Emitted;
use jtrace_trace::{SNAPSHOT_NS, Snapshot, Standing, ThreadId};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Snapshots {
    /// The latest of each living thread.
    known: FxHashMap<ThreadId, Standing>,
    changed: Vec<ThreadId>,
    /// When a thread last said how it stands, if it did since the last snapshot.
    asked_at: Option<u64>,
    last_time: u64,
}

impl Snapshots {
    pub fn add(&mut self, thread: ThreadId, standing: Standing, time: u64) {
        self.asked_at = Some(time);
        if self.known.get(&thread) != Some(&standing) {
            self.known.insert(thread, standing);
            self.changed.push(thread);
        }
    }

    pub fn end_thread(&mut self, thread: ThreadId) {
        self.known.remove(&thread);
    }

    /// All facts from before `now` have been taken.
    pub fn flush(&mut self, now: u64, out: &mut Vec<Emitted>) {
        let is_overdue = now != u64::MAX && now >= self.last_time + 2 * SNAPSHOT_NS;
        let Some(time) = self.asked_at.take().or(is_overdue.then_some(now)) else { return };
        let changed =
            Vec::from_iter(self.changed.drain(..).filter_map(|thread| self.known.get(&thread).cloned()));
        self.last_time = time;
        out.push(Emitted::other(Snapshot { time, changed }));
    }
}
