//! Looks at a thread from outside, to learn what it cannot say itself: where it is blocked, how long it has been
//! queued, and what would be lost if it were killed.

use super::account::{Account, Owner};
use super::calls::kind_of_wait;
use super::context::Context;
use super::open_calls::OpenCall;
use super::python::PythonFrames;
use super::stack_memory::{StackCopy, StackMemory};
use super::unwind::{Start, Unwound, unwind, unwind_blocked};
use crate::facts::{Lock, LockFact, What};
use crate::sources::procfs::{self, Blocked};
use crate::tables::catalog::{self, class_of};
use jtrace_protocol::layout::MAX_FUNCTIONS;
use jtrace_protocol::message::Registers;
use jtrace_table::{Class, Effect, SYSCALL_BASE};

/// A call that has been open this long has its stack read, in case it never returns. A younger thread is left alone.
pub const HANGING_NS: u64 = 20_000_000;
const USUAL_LOOK_NS: u64 = 100_000_000;
/// Where glibc's mutex keeps its owner's tid.
pub const MUTEX_OWNER_OFFSET: u64 = 8;

pub struct Inspector {
    born: u64,
    next_name: u64,
    next_scheduling: u64,
    last_search: u64,
    sighting: Option<Sighting>,
}

/// Where the thread has been blocked outside traced calls.
#[derive(Clone, Copy)]
struct Sighting {
    place: Blocked,
    since: u64,
    /// How often the thread had run by then.
    times_run: u64,
}

/// Says whether the thread has written nothing since the records that have been read.
pub type IsUnchanged<'job> = &'job dyn Fn() -> bool;

impl Inspector {
    pub fn new(born: u64) -> Self {
        Self {
            born,
            next_name: born + HANGING_NS,
            next_scheduling: born + HANGING_NS,
            last_search: born,
            sighting: None,
        }
    }

    /// A thread is named early or not at all, so the older it is, the less often it is asked.
    pub fn read_name(&mut self, now: u64, context: &Context) -> Option<String> {
        if now < self.next_name {
            return None;
        }
        self.next_name = now + (now - self.born) / 4;
        procfs::thread_name(context.process.pid, context.tid)
    }

    /// For a thread that has been active. Call it before reading its new records, whose waits it may correct.
    pub fn read_scheduling(&mut self, now: u64, account: &mut Account, context: &Context) {
        if now >= self.next_scheduling
            && let Some(scheduling) = procfs::scheduling(context.process.pid, context.tid)
        {
            account.add_look(now, scheduling);
            let is_new = now < self.born + USUAL_LOOK_NS;
            self.next_scheduling =
                if is_new || account.has_had_to_queue() { now } else { now + USUAL_LOOK_NS };
        }
    }

    /// Tells the inspector that the thread is in a traced call, or running.
    pub fn skip_search(&mut self, now: u64) {
        self.last_search = now;
        self.sighting = None;
    }

    /// For a thread that is in no traced call.
    pub fn search_for_blocking(
        &mut self,
        now: u64,
        is_unchanged: IsUnchanged,
        python: &PythonFrames,
        account: &mut Account,
        context: &mut Context,
    ) {
        // The longer a wait has lasted, the less often it is looked at.
        if let Some(sighting) = &self.sighting
            && now < self.last_search + (self.last_search - sighting.since) / 4
        {
            return;
        }
        let previous_search = std::mem::replace(&mut self.last_search, now);
        let stands_for_ns = now.saturating_sub(previous_search).max(HANGING_NS / 2);
        let earlier = self.sighting.take();
        let pid = context.process.pid;
        let tid = context.tid;
        let Some(blocked) = procfs::blocked(pid, tid) else { return };
        let Some(scheduling) = procfs::scheduling(pid, tid) else { return };
        let time = context.clock.now();
        let unwound = unwind_blocked(&blocked, python.read_from_outside(context), context);
        let has_run =
            procfs::scheduling(pid, tid) != Some(scheduling) || procfs::blocked(pid, tid) != Some(blocked);
        if unwound.is_in_jtrace || has_run || !is_unchanged() {
            return;
        }
        let times_run = scheduling.times_run;
        let same_wait = earlier.filter(|earlier| earlier.place == blocked && earlier.times_run == times_run);
        self.sighting = same_wait.or(Some(Sighting { place: blocked, since: now, times_run }));
        account.add_sighting(owner_of(&blocked, &unwound, context), stands_for_ns, time, scheduling, context);
    }
}

/// Its number as a function.
pub fn number_of_system_call(call: u16) -> u16 {
    (SYSCALL_BASE + usize::from(call)).min(MAX_FUNCTIONS - 1) as u16
}

fn owner_of(blocked: &Blocked, unwound: &Unwound, context: &Context) -> Owner {
    let functions = &context.tables().functions;
    let number = blocked.system_call.map(number_of_system_call);
    let class = number.map_or(Class::Io, class_of);
    let name = number.and_then(|number| catalog::name(number.into()));
    let is_read = name.is_some_and(|name| catalog::is_read(&name));
    let reads_work =
        is_read && context.descriptors(context.clock.ticks()).usage(blocked.descriptor()).0.brings_work;
    Owner {
        stack: unwound.id(context),
        function: number.map_or_else(|| functions.page_faults(), |number| functions.id(number)),
        class,
        wait: kind_of_wait(class, reads_work),
        is_borrowed: false,
        is_unfinished: false,
        asked_ns: None,
    }
}

/// `frame` is where the call keeps its caller's frame pointer, and after that its return address.
pub fn inspect_hanging_call(
    call: &mut OpenCall,
    frame: u64,
    time: u64,
    is_unchanged: IsUnchanged,
    python: &PythonFrames,
    context: &mut Context,
) {
    if !call.is_inspected {
        call.is_inspected = true;
        let words = procfs::memory(context.tid, frame, 16);
        if let ([fp, pc], []) = words.as_chunks()
            && u64::from_ne_bytes(*pc) == call.site.return_address()
        {
            let registers = Registers {
                pc: call.site.return_address(),
                sp: frame.wrapping_add(16),
                fp: u64::from_ne_bytes(*fp),
                lr: 0,
            };
            let memory = &mut StackMemory::new(registers.sp, StackCopy::None, Some(context.tid));
            let unwound =
                unwind(registers, Start::InCall, memory, python.read_from_outside(context), context);
            if is_unchanged() {
                call.stack = unwound.id(context);
                call.has_own_stack = true;
                call.detail.python_wait = unwound.python_wait;
            }
        }
        context.tell(time, What::Lock(LockFact::Hangs { tid: context.tid, stack: call.stack }));
    }
    // In a deadlock nobody lets go. But a mutex knows its owner, and the owner hangs somewhere too.
    if call.info().effect == Effect::Acquires
        && let Some(owner_tid) = procfs::u32_at(context.tid, call.subject.wrapping_add(MUTEX_OWNER_OFFSET))
    {
        let lock = Lock::InMemory(context.process.id, call.subject);
        context.tell(time, What::Lock(LockFact::OwnerSeen { lock, owner_tid }));
    }
}
