//! Tells whether a wait on a futex is one for a lock, and reads who owns that.

use super::place::{LockOwner, WantedLock};
use super::system_call::FutexWait;
use crate::sources::procfs;
use crate::tables::catalog::CATALOG;
use crate::threads::{Context, LOCKED_WITH_WAITERS, MUTEX_OWNER_OFFSET, name_at};
use jtrace_table::{Class, Effect};
use jtrace_trace::StackId;
use rustc_hash::{FxHashMap, FxHashSet};

/// A robust mutex has its owner's tid in its word, with this bit.
const HAS_WAITERS: u32 = 1 << 31;
const TID_BITS: u32 = (1 << 30) - 1;
/// A read-write lock has its two futexes in its second word, and its writer's tid in its fourth.
const RWLOCK_FUTEXES_OFFSET: u64 = 8;
const RWLOCK_WRITER_OFFSET: u64 = 24;

/// The code that made a system call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// With the number of the function in the table.
    Listed(u16),
    OtherGlibc,
    /// The program itself, maybe through `syscall`.
    Program,
}

impl LockOwner {
    pub fn read(address: u64, context: &Context) -> Self {
        let word = procfs::u32_at(context.tid, address).unwrap_or(0);
        Self { address, tid: word & TID_BITS, read_at: context.clock.now() }
    }
}

/// Recognises the locks that a program builds on futexes itself. The usual such lock waits only while its word is 2.
/// A condition's counter passes that value too, but only once.
#[derive(Default)]
pub struct CustomLocks {
    /// How many waits each stack has had on that value, or `None` once it has had another.
    waits: FxHashMap<StackId, Option<u32>>,
}

impl CustomLocks {
    fn is_lock(&mut self, stack: StackId, futex: FutexWait) -> bool {
        let fits = futex.value == LOCKED_WITH_WAITERS && !futex.has_deadline;
        let waits = self.waits.entry(stack).or_insert(Some(0));
        *waits = waits.filter(|_| fits).map(|waits| waits.saturating_add(1));
        waits.is_some_and(|waits| waits > 2)
    }
}

pub struct LockFinder<'process> {
    /// As the process sees them.
    pub tids: &'process FxHashSet<u32>,
    pub custom_locks: &'process mut CustomLocks,
}

impl LockFinder<'_> {
    pub fn find(
        &mut self,
        futex: FutexWait,
        caller: Caller,
        stack: StackId,
        context: &Context,
    ) -> Option<WantedLock> {
        let lock_at = |address, owner| Some(WantedLock::new(name_at(address, "lock", context), owner));
        let info = if let Caller::Listed(number) = caller { Some(CATALOG.info(number)) } else { None };
        let effect = info.map(|info| info.effect);
        if matches!(effect, Some(Effect::AcquiresForReading | Effect::AcquiresForWriting)) {
            let start = (futex.address & !7).wrapping_sub(RWLOCK_FUTEXES_OFFSET);
            return lock_at(start, Some(LockOwner::read(start.wrapping_add(RWLOCK_WRITER_OFFSET), context)));
        }
        if futex.inherits_priority {
            return lock_at(futex.address, Some(LockOwner::read(futex.address, context)));
        }
        // A condition takes its mutex again inside its wait, and a static program has no glibc to go by.
        let is_robust = futex.value & HAS_WAITERS != 0 && self.tids.contains(&(futex.value & TID_BITS));
        let is_locked = futex.value == LOCKED_WITH_WAITERS;
        let takes_mutex = effect == Some(Effect::Acquires);
        if takes_mutex || is_locked || is_robust {
            let owner = LockOwner::read(futex.address.wrapping_add(MUTEX_OWNER_OFFSET), context);
            if takes_mutex || self.tids.contains(&owner.tid) {
                return lock_at(futex.address, Some(owner));
            }
        }
        let is_lock = match (caller, info.map(|info| info.class)) {
            (Caller::Program, _) => self.custom_locks.is_lock(stack, futex),
            (_, Some(Class::Idle)) => false,
            _ => is_locked && futex.is_plain,
        };
        if is_lock { lock_at(futex.address, None) } else { None }
    }
}
