//! Waits for locks, added up by lock, waiting thread, and the stacks of the waiter and the holder.

use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_OTHER_SUMS, kept_stack, kept_text};
use crate::tally::grow;
use jtrace_trace::{LockWait, Share, Totals};
use rustc_hash::FxHashMap;

const MAX_HOLDER_CALLS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LockKey {
    pub lock: u32,
    pub thread: u32,
    pub waiter: u32,
    pub holder: u32,
}

impl Foldable for LockKey {
    const CAP: usize = MAX_OTHER_SUMS;

    fn folded(self) -> Self {
        Self { waiter: FOLDED, holder: FOLDED, ..self }
    }

    fn folded_further(self) -> Self {
        Self { lock: FOLDED, ..self.folded() }
    }
}

#[derive(Clone, Default)]
pub struct LockSum {
    pub waits: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    pub holder_calls: Vec<Share>,
    pub is_unfinished: bool,
}

impl LockSum {
    fn add_holder_call(&mut self, added: &Share) {
        if let Some(share) = self.holder_calls.iter_mut().find(|share| share.function == added.function) {
            grow(&mut share.ns, added.ns);
        } else if self.holder_calls.len() < MAX_HOLDER_CALLS {
            self.holder_calls.reserve_exact(1);
            self.holder_calls.push(*added);
        }
    }
}

#[derive(Clone, Default)]
pub struct Locks {
    pub sums: CappedMap<LockKey, LockSum>,
    /// By thread: the last piece of a wait that never ended.
    pub unfinished: FxHashMap<u32, LockWait>,
}

impl Locks {
    pub fn add(&mut self, wait: &LockWait) {
        if wait.unfinished && self.unfinished.get(&wait.thread).is_none_or(|known| known.time < wait.time) {
            self.unfinished.insert(wait.thread, wait.clone());
        }
        let sum = self.sums.sum_for(LockKey {
            lock: kept_text(wait.lock),
            thread: wait.thread,
            waiter: kept_stack(wait.waiter),
            holder: kept_stack(wait.holder),
        });
        grow(&mut sum.waits, wait.waits);
        grow(&mut sum.total_ns, wait.total_ns);
        sum.max_ns = sum.max_ns.max(wait.max_ns);
        sum.is_unfinished |= wait.unfinished;
        wait.holder_calls.iter().take(MAX_HOLDER_CALLS).for_each(|share| sum.add_holder_call(share));
    }

    pub fn emit_totals(&self, emit: &mut dyn FnMut(Totals)) {
        for (key, sum) in self.sums.iter() {
            let wait = LockWait {
                lock: key.lock,
                thread: key.thread,
                waiter: key.waiter,
                holder: key.holder,
                waits: sum.waits,
                total_ns: sum.total_ns,
                max_ns: sum.max_ns,
                holder_calls: sum.holder_calls.clone(),
                unfinished: sum.is_unfinished,
                ..LockWait::default()
            };
            emit(Totals { lock: Some(wait), ..Totals::default() });
        }
    }
}
