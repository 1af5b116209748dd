//! Says what the owner of each lock was doing while another thread was seen to wait for it.

use super::place::Holder;
use super::thread::WatchedThread;
use jtrace_trace::{ProcessId, StackId, TextId};
use rustc_hash::FxHashMap;

/// In a longer wait the holder is seen, if it can be at all.
const SURELY_SEEN_NS: u64 = 50_000_000;

#[derive(Default)]
pub struct Holders {
    /// A short hold has no sample of its own, and is most likely like the last that had one.
    latest: FxHashMap<TextId, Holder>,
}

impl Holders {
    /// Call it before the threads are settled.
    pub fn find<'family>(&mut self, threads: impl Iterator<Item = &'family WatchedThread> + Clone) {
        let by_tid: FxHashMap<(ProcessId, u32), &WatchedThread> =
            threads.clone().map(|thread| ((thread.process.id, thread.inner_tid), thread)).collect();
        let mut unknown = Vec::new();
        for thread in threads {
            for wait in thread.timeline.ended.iter().chain(&thread.timeline.open) {
                let Some(lock) = wait.place.as_ref().and_then(|place| place.lock.as_ref()) else { continue };
                let Some(owner) = lock.owner else { continue };
                let holder = by_tid
                    .get(&(thread.process.id, owner.tid))
                    .map(|holder| holder.as_holder(owner.read_at, &wait.times));
                let holder = holder.unwrap_or_default();
                if holder.stack != StackId::NONE {
                    self.latest.insert(lock.name, holder);
                } else if wait.times.end - wait.times.start < SURELY_SEEN_NS {
                    unknown.push(lock);
                } else if lock.holder.get().thread == holder.thread {
                    continue;
                }
                lock.holder.set(holder);
            }
        }
        for lock in unknown {
            if let Some(latest) = self.latest.get(&lock.name) {
                lock.holder.set(Holder { thread: lock.holder.get().thread, ..*latest });
            }
        }
    }
}
