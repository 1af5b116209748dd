//! Blames each wait for a lock on whoever held the lock meanwhile.
//!
//! A wait is cut at each release by another thread, and each piece goes to the releaser's stack. The last
//! piece, the time that it takes to wake up, goes with the one before it. A file lock's release cannot be
//! told from its other operations, so there the holder is whoever locked the file last.

use super::Model;
use super::calls::Open;
use super::thread::Thread;
use crate::catalog::Info;
use crate::procfs;
use jtrace_table::Effect;
use jtrace_trace::{Call, LockWait, Share};
use rustc_hash::FxHashMap;

/// Shorter waits are added up, and passed on this often. With no holder seen, they are taken for no wait.
const LONG_WAIT_NS: u64 = 1_000_000;
const FLUSH_NS: u64 = 100_000_000;
/// In a longer queue, later waiters get fewer and larger pieces.
const MAX_WAITERS_CUT: usize = 64;
const MAX_REMEMBERED: usize = 1 << 16;
/// Where glibc's mutex keeps its owner's tid.
const OWNER_OFFSET: u64 = 8;

/// A process and an address, or 0 and a file's text.
type Lock = (u32, u64);
/// A thread and its stack.
type Party = (u32, u32);

struct Piece {
    holder: Party,
    ns: u64,
    calls: Vec<Share>,
}

struct Waiter {
    thread: u32,
    token: u64,
    /// The start of the piece that has no holder yet.
    since: u64,
    pieces: Vec<Piece>,
    /// The mutex's owner, and where that stood, while the wait hung.
    owner: Option<Party>,
}

#[derive(Default)]
pub struct Locks {
    waiting: FxHashMap<Lock, Vec<Waiter>>,
    file_holders: FxHashMap<u32, Party>,
    names: FxHashMap<Lock, u32>,
    short_waits: FxHashMap<(u32, Party, Party), LockWait>,
    flushed_at: u64,
}

pub fn is_file_lock(info: &Info, open: &Open) -> bool {
    let command = (open.subject >> 32) as i32;
    info.effect == Effect::LocksFile
        || (info.effect == Effect::Controls
            && matches!(command, libc::F_SETLK | libc::F_SETLKW | libc::F_OFD_SETLK | libc::F_OFD_SETLKW))
}

fn add_share(shares: &mut Vec<Share>, added: Share) {
    match shares.iter_mut().find(|share| share.function == added.function) {
        Some(share) => share.ns += added.ns,
        None => shares.push(added),
    }
}

impl Waiter {
    fn blame(&mut self, holder: &Thread, stack: u32, until: u64) {
        let (party, since) = ((holder.id, stack), std::mem::replace(&mut self.since, until));
        let index = self.pieces.iter().position(|piece| piece.holder == party).unwrap_or(self.pieces.len());
        let mut piece = if index < self.pieces.len() {
            self.pieces.remove(index)
        } else {
            Piece { holder: party, ns: 0, calls: Vec::new() }
        };
        piece.ns += until.saturating_sub(since);
        for call in holder.long_calls.iter().take_while(|call| call.end > since) {
            add_share(
                &mut piece.calls,
                Share {
                    function: call.function,
                    ns: call.end.min(until).saturating_sub(call.start.max(since)),
                },
            );
        }
        self.pieces.push(piece);
    }
}

impl Model<'_> {
    pub(super) fn before_lock_call(&mut self, thread: &Thread, info: &Info, open: &Open) {
        let lock = || (thread.process.borrow().id, open.subject);
        let waiter =
            |pieces| Waiter { thread: thread.id, token: open.token, since: open.start, pieces, owner: None };
        match info.effect {
            Effect::Acquires => self.locks.waiting.entry(lock()).or_default().push(waiter(Vec::new())),
            Effect::ReleasesMutex | Effect::ReleasesRwlock => {
                let waiters = self.locks.waiting.get_mut(&lock()).into_iter().flatten().take(MAX_WAITERS_CUT);
                waiters.for_each(|waiter| waiter.blame(thread, open.stack, open.start));
            }
            _ if is_file_lock(info, open) => {
                let holder =
                    self.locks.file_holders.get(&open.file.text).filter(|(holder, _)| *holder != thread.id);
                let pieces = holder.map(|holder| Piece { holder: *holder, ns: 0, calls: Vec::new() });
                self.locks
                    .waiting
                    .entry((0, open.file.text.into()))
                    .or_default()
                    .push(waiter(Vec::from_iter(pieces)));
            }
            _ => {}
        }
    }

    pub(super) fn after_lock_call(&mut self, thread: &Thread, info: &Info, open: &Open, call: &Call) {
        let lock = match info.effect {
            Effect::Acquires => (thread.process.borrow().id, open.subject),
            _ if is_file_lock(info, open) => (0, open.file.text.into()),
            _ => return,
        };
        let Some(waiters) = self.locks.waiting.get_mut(&lock) else { return };
        let index =
            waiters.iter().position(|waiter| (waiter.thread, waiter.token) == (thread.id, open.token));
        let Some(Waiter { mut pieces, since, owner, .. }) = index.map(|index| waiters.remove(index)) else {
            return;
        };
        if waiters.is_empty() {
            self.locks.waiting.remove(&lock);
        }
        if lock.0 == 0 && !call.failed && !call.unfinished {
            self.locks.file_holders.insert(open.file.text, (thread.id, open.stack));
        }
        if call.duration < LONG_WAIT_NS && (pieces.is_empty() || lock.0 == 0) {
            return;
        }
        let mut last =
            pieces.pop().unwrap_or(Piece { holder: owner.unwrap_or_default(), ns: 0, calls: Vec::new() });
        last.ns += call.end().saturating_sub(since);
        pieces.push(last);
        let (name, largest) = (self.lock_name(thread, lock), pieces.iter().map(|piece| piece.ns).max());
        let counted = pieces.iter().position(|piece| Some(piece.ns) == largest);
        for (index, Piece { holder: (holder_thread, holder), ns, calls }) in pieces.into_iter().enumerate() {
            self.add_wait(LockWait {
                lock: name,
                thread: thread.id,
                waiter: call.caller,
                holder_thread,
                holder,
                time: call.end(),
                waits: (Some(index) == counted).into(),
                total_ns: ns,
                max_ns: ns,
                holder_calls: calls,
                unfinished: call.unfinished,
            });
        }
    }

    fn add_wait(&mut self, wait: LockWait) {
        if wait.total_ns >= LONG_WAIT_NS {
            return self.output.emit(wait);
        }
        let key = (wait.lock, (wait.thread, wait.waiter), (wait.holder_thread, wait.holder));
        let Some(sum) = self.locks.short_waits.get_mut(&key) else {
            self.locks.short_waits.insert(key, wait);
            return;
        };
        (sum.time, sum.max_ns) = (wait.time, sum.max_ns.max(wait.max_ns));
        (sum.waits, sum.total_ns) = (sum.waits + wait.waits, sum.total_ns + wait.total_ns);
        wait.holder_calls.into_iter().for_each(|share| add_share(&mut sum.holder_calls, share));
    }

    fn lock_name(&mut self, thread: &Thread, lock @ (process, address): Lock) -> u32 {
        if process == 0 {
            return address as u32;
        }
        if self.locks.names.len() >= MAX_REMEMBERED {
            self.locks.names.clear();
        }
        *self.locks.names.entry(lock).or_insert_with(|| {
            let (plain, process) = (format!("lock at {address:#x}"), thread.process.borrow());
            let Some(mapped) = process.space.find(address) else { return self.output.text(plain) };
            let id = self.output.reserve_text();
            self.namer.name_variable(id, &mapped.module.binary, address.wrapping_sub(mapped.bias), plain);
            id
        })
    }

    /// In a deadlock nobody lets go. But a mutex knows its owner, and the owner hangs somewhere too.
    pub(super) fn find_owner(&mut self, thread: &Thread, open: &Open) {
        let process = thread.process.borrow().id;
        let waiters = self.locks.waiting.get_mut(&(process, open.subject)).into_iter().flatten();
        for waiter in waiters.filter(|waiter| waiter.thread == thread.id) {
            let tid = procfs::memory(thread.tid, open.subject.wrapping_add(OWNER_OFFSET), 4).try_into();
            let owner = self.tasks.threads.get(&(process, tid.map_or(0, u32::from_ne_bytes))).map(|owner| {
                let stand = |owner: &Thread| (owner.id, owner.open.last().map_or(0, |open| open.stack));
                owner.try_borrow().map_or_else(|_| stand(thread), |owner| stand(&owner))
            });
            // A dying process loses its memory before its threads are gone.
            waiter.owner = owner.or(waiter.owner);
        }
    }

    pub(super) fn flush_locks(&mut self, now: u64, is_last: bool) {
        if is_last || now >= self.locks.flushed_at + FLUSH_NS {
            self.locks.flushed_at = now;
            self.locks.short_waits.drain().for_each(|(_, wait)| self.output.emit(wait));
        }
    }
}
