//! Turns one thread's calls on locks into facts for the last stage, which knows who waited for whom.
//!
//! Most locks are free and briefly held. Such calls are left out here, so that the last stage does not see them.

use super::context::Context;
use super::meetings::Futex;
use super::open_calls::OpenCall;
use crate::facts::{Access, Fact, HeldBy, Lock, LockFact, LongCall, What};
use crate::tables::{TextKind, read, write};
use jtrace_protocol::message::{FileLockMode, LocksFile};
use jtrace_protocol::record::CallSite;
use jtrace_table::{Class, Effect};
use jtrace_trace::{Call, FunctionId, StackId, Text, TextId};
use std::collections::VecDeque;
use std::sync::Arc;

/// The value of a lock's futex while threads wait for the lock.
pub const LOCKED_WITH_WAITERS: u32 = 2;
/// A call to take a lock that is quicker than this did not wait.
const LEAST_WAIT_NS: u64 = 500;
const LEAST_FILE_WAIT_NS: u64 = 50_000;
/// A shorter hold of a read-write lock matters only if somebody is known to wait.
const LEAST_HOLD_NS: u64 = 10_000;
pub const LONG_CALL_NS: u64 = 50_000;
/// Such a lock is known only by a semaphore, which from 3.13 is a new one for each wait.
pub const PYTHON_LOCK: &str = "a Python lock";
const LONG_CALLS_KEPT: usize = 32;

/// A call that asks for a lock.
#[derive(Clone)]
pub struct LockCall {
    pub lock: Lock,
    access: Access,
    /// `None` if it will not be seen to hold the lock.
    held_by: Option<HeldBy>,
    may_wait: bool,
    is_announced: bool,
}

impl LockCall {
    /// For a wait whose start has been told already, on a lock whose holder is whoever lets go next.
    pub fn announced(lock: Lock) -> Self {
        Self { lock, access: Access::EXCLUSIVE, held_by: None, may_wait: true, is_announced: true }
    }
}

#[derive(Default)]
pub struct LockCalls {
    /// The latest few, newest first, to tell what the thread did while it held a lock.
    long_calls: VecDeque<LongCall>,
    last_release: Option<(Lock, u64)>,
    last_name: Option<(Lock, TextId)>,
    site_of_no_lock: CallSite,
}

impl LockCalls {
    pub fn add_long_call(&mut self, call: &Call) {
        self.long_calls.truncate(LONG_CALLS_KEPT - 1);
        self.long_calls
            .push_front(LongCall { function: FunctionId(call.function), times: call.start..call.end() });
    }

    pub fn enter(
        &mut self,
        call: &OpenCall,
        file_lock: Option<LocksFile>,
        context: &mut Context,
    ) -> Option<LockCall> {
        if call.is_part_of_gil() {
            return None;
        }
        let info = call.info();
        let lock = Lock::InMemory(context.process.id, call.subject);
        let held_by = HeldBy::Thread(context.thread);
        let asks = |access, held_by| {
            Some(LockCall { lock, access, held_by, may_wait: info.class == Class::Lock, is_announced: false })
        };
        match info.effect {
            Effect::Acquires => asks(Access::EXCLUSIVE, None),
            Effect::AcquiresForReading => asks(Access::SHARED, Some(held_by)),
            Effect::AcquiresForWriting => asks(Access::EXCLUSIVE, Some(held_by)),
            Effect::ReleasesMutex | Effect::ReleasesRwlock => {
                if call.has_own_stack || !cancel_brief_hold(lock, call.start, &mut context.out.facts) {
                    self.release(lock, 0..u64::MAX, held_by, call.stack, call.start, context);
                }
                None
            }
            Effect::LocksFile | Effect::LocksSection | Effect::Controls => {
                self.enter_file_lock(call, file_lock?, context)
            }
            _ => match call.detail.futex {
                Some(Futex::Wait { value }) if self.is_futex_lock(call, value, context) => Some(LockCall {
                    lock,
                    access: Access::EXCLUSIVE,
                    held_by: None,
                    may_wait: true,
                    is_announced: false,
                }),
                Some(Futex::Wake { count: 1 }) => {
                    self.release(lock, 0..u64::MAX, held_by, call.stack, call.start, context);
                    None
                }
                _ => None,
            },
        }
    }

    /// The usual lock on a futex waits only while its word is 2. A condition's counter passes that value too, but
    /// its call site also waits on others.
    fn is_futex_lock(&mut self, call: &OpenCall, value: u32, context: &Context) -> bool {
        let sites = &context.process.sites_of_no_lock;
        if self.site_of_no_lock == call.site {
            return false;
        }
        if value != LOCKED_WITH_WAITERS {
            self.site_of_no_lock = call.site;
            write(sites).insert(call.site);
            return false;
        }
        !read(sites).contains(&call.site)
    }

    fn enter_file_lock(
        &mut self,
        call: &OpenCall,
        request: LocksFile,
        context: &mut Context,
    ) -> Option<LockCall> {
        let lock = Lock::OnFile { file: call.file.text, is_flock: call.info().effect == Effect::LocksFile };
        let pid = context.process.pid;
        let held_by = if request.belongs_to_process {
            HeldBy::Process { pid }
        } else {
            HeldBy::Descriptor { pid, descriptor: call.subject as i32 }
        };
        let bytes = request.start..request.end;
        if request.mode == FileLockMode::Unlock {
            // The holder is named by where it took the lock.
            self.release(lock, bytes, held_by, StackId::NONE, call.start, context);
            return None;
        }
        Some(LockCall {
            lock,
            access: Access { is_shared: request.mode == FileLockMode::Shared, bytes },
            held_by: (request.mode != FileLockMode::Unknown).then_some(held_by),
            may_wait: true,
            is_announced: false,
        })
    }

    pub fn release(
        &mut self,
        lock: Lock,
        bytes: std::ops::Range<u64>,
        held_by: HeldBy,
        stack: StackId,
        time: u64,
        context: &mut Context,
    ) {
        // A mutex is not seen to be taken. It has been held at most since this thread last let go of it.
        let held_since = match self.last_release.replace((lock, time)) {
            Some((last, released_at)) if last == lock => released_at,
            _ => 0,
        };
        let long_calls = self.long_calls_since(held_since);
        context.tell(time, What::Lock(LockFact::Released { lock, bytes, held_by, stack, long_calls }));
    }

    pub fn long_calls_since(&self, time: u64) -> Vec<LongCall> {
        self.long_calls.iter().take_while(|call| call.times.end > time).cloned().collect()
    }

    /// For a call that is still open, or that has proved to wait.
    pub fn announce(call: &mut OpenCall, context: &mut Context) {
        if let Some(asked) = call.lock.as_mut().filter(|asked| asked.may_wait && !asked.is_announced) {
            asked.is_announced = true;
            let began = LockFact::WaitBegan { lock: asked.lock, access: asked.access.clone() };
            context.tell(call.start, What::Lock(began));
        }
    }

    pub fn exit(&mut self, open: &mut OpenCall, call: &Call, context: &mut Context) {
        let Some(lock) = open.lock.as_ref().map(|asked| asked.lock) else { return };
        let least_ns = if lock.is_on_file() { LEAST_FILE_WAIT_NS } else { LEAST_WAIT_NS };
        let was_refused = matches!(i32::from(call.errno), libc::EAGAIN | libc::EACCES | libc::EBUSY);
        if call.duration >= least_ns && !was_refused {
            Self::announce(open, context);
        }
        let Some(LockCall { access, held_by, is_announced, .. }) = open.lock.take() else { return };
        let stack = StackId(call.caller);
        if is_announced {
            let name = self.name_of(lock, open, context);
            let stopped_ns = context.process.stops.ns_within(&(call.start..call.end()));
            let ended = LockFact::WaitEnded { lock, name, stack, stopped_ns, is_unfinished: call.unfinished };
            context.tell(call.end(), What::Lock(ended));
        }
        if !call.failed
            && !call.unfinished
            && let Some(held_by) = held_by
        {
            context.tell(call.end(), What::Lock(LockFact::Acquired { lock, access, held_by, stack }));
        }
    }

    pub fn name_of(&mut self, lock: Lock, call: &OpenCall, context: &Context) -> TextId {
        if call.detail.python.is_some() {
            return context.tables().texts.id(TextKind::Lock, PYTHON_LOCK.as_bytes());
        }
        let name = match (lock, self.last_name) {
            (_, Some((last, name))) if last == lock => name,
            (Lock::OnFile { file, .. }, _) => file,
            (Lock::InMemory(_, address), _) => name_at(address, "lock", context),
        };
        self.last_name = Some((lock, name));
        name
    }
}

/// Takes back the latest fact if it is of taking this lock a moment ago.
fn cancel_brief_hold(lock: Lock, time: u64, facts: &mut Vec<Fact>) -> bool {
    let is_brief = |fact: &mut Fact| {
        matches!(&fact.what, What::Lock(LockFact::Acquired { lock: taken, .. }) if *taken == lock)
            && time < fact.time + LEAST_HOLD_NS
    };
    facts.pop_if(is_brief).is_some()
}

/// The variable at this address, or else the likes of `lock at 0x1234`.
pub fn name_at(address: u64, noun: &str, context: &Context) -> TextId {
    let tables = context.tables();
    let mapped = context.layout.find(address);
    let file = mapped.map_or(0, |mapped| Arc::as_ptr(&mapped.module) as u64);
    let key = [file, address].map(u64::to_ne_bytes);
    tables.texts.id_of_key(TextKind::Lock, key.as_flattened(), |id| {
        let plain = format!("{noun} at {address:#x}");
        match mapped {
            Some(mapped) => {
                tables.namer.name_variable(id, &mapped.module.binary, mapped.in_file(address), plain)
            }
            None => tables.definitions.send(Text::new(id.0, plain)),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Sampling;
    use crate::tables::catalog::number_of;
    use crate::threads::context::testing::context;

    /// The facts from taking a read lock at once, and letting it go after this long.
    fn facts_of_hold(ns: u64) -> usize {
        let context = &mut context(Sampling::Off);
        let mut locks = LockCalls::default();
        for (name, start) in [("pthread_rwlock_rdlock", 0), ("pthread_rwlock_unlock", ns)] {
            let mut open = OpenCall { site: CallSite::new(number_of(name), 0), start, ..OpenCall::default() };
            open.lock = locks.enter(&open, None, context);
            locks.exit(&mut open, &Call { start, duration: 30, ..Call::default() }, context);
        }
        context.out.facts.len()
    }

    #[test]
    fn only_a_long_hold_of_a_free_lock_reaches_the_last_stage() {
        assert_eq!([facts_of_hold(100), facts_of_hold(LEAST_HOLD_NS + 100)], [0, 2]);
    }
}
