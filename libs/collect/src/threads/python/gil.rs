//! Makes one lock of the calls by which a thread takes and gives up the GIL.
//!
//! A thread waits in a series of timed waits, which together are one wait. It signals one condition as it takes the GIL,
//! and another as it lets go. By then it has left the code that kept the others waiting, so a holder is named by what it
//! was seen to do while it held the GIL.

use crate::facts::{Access, HeldBy, Lock, LockFact, What};
use crate::tables::TextKind;
use crate::threads::account::Account;
use crate::threads::context::Context;
use crate::threads::lock_calls::{LONG_CALL_NS, LockCalls};
use crate::threads::meetings::LEAST_SYSTEM_CALL_NS;
use crate::threads::open_calls::OpenCall;
use crate::threads::steps::StepTracker;
use jtrace_trace::{Action, Call, GIL, Medium, StackId, Step};
use std::ops::Range;

struct Wait {
    times: Range<u64>,
    stack: StackId,
    is_unfinished: bool,
}

#[derive(Default)]
pub struct Gil {
    wait: Option<Wait>,
    has_let_go: bool,
    taken_at: u64,
    /// The latest CPU sample in any hold. A hold that is too short to have one is most likely like that one.
    sampled: StackId,
    /// A long call in this hold, if no sample has come since.
    called: Option<StackId>,
}

fn address(context: &Context) -> u64 {
    context.python.as_ref().map_or(0, |python| python.gil.start)
}

fn lock(context: &Context) -> Lock {
    Lock::InMemory(context.process.id, address(context))
}

fn step(action: Action, time: u64, stack: StackId, context: &Context) -> Step {
    let function = context.tables().functions.gil_wait().0;
    Step {
        time,
        action,
        medium: Medium::Lock,
        object: address(context),
        stack: stack.0,
        function,
        site: function,
        ..Step::default()
    }
}

impl Gil {
    pub fn is_awaited(&self) -> bool {
        self.wait.is_some()
    }

    pub fn add_sample(&mut self, stack: StackId) {
        if !self.has_let_go {
            self.sampled = stack;
            self.called = None;
        }
    }

    pub fn add_other_call(&mut self, call: &Call) {
        if !self.has_let_go && call.duration >= LONG_CALL_NS {
            self.called = Some(StackId(call.caller));
        }
    }

    pub fn begin_waiting(&mut self, call: &OpenCall, context: &mut Context) {
        self.has_let_go = true;
        if self.wait.is_none() {
            self.wait = Some(Wait { times: call.start..call.start, stack: call.stack, is_unfinished: false });
            let began = LockFact::WaitBegan { lock: lock(context), access: Access::EXCLUSIVE };
            context.tell(call.start, What::Lock(began));
        }
    }

    /// The thread may find the GIL taken, and wait again.
    pub fn have_waited(&mut self, open: &OpenCall, call: &Call) {
        if let Some(wait) = &mut self.wait {
            wait.times.end = call.end();
            wait.is_unfinished = call.unfinished;
            if open.has_own_stack {
                wait.stack = open.stack;
            }
        }
    }

    pub fn end_wait(&mut self, steps: &mut StepTracker, account: &Account, context: &mut Context) {
        let Some(Wait { times, stack, is_unfinished }) = self.wait.take() else { return };
        let name = context.tables().texts.id(TextKind::Lock, GIL.as_bytes());
        let stopped_ns = context.process.stops.ns_within(&times);
        let ended = LockFact::WaitEnded { lock: lock(context), name, stack, stopped_ns, is_unfinished };
        context.tell(times.end, What::Lock(ended));
        let action = if is_unfinished { Action::StillWaits } else { Action::Waits };
        let duration = times.end.saturating_sub(times.start);
        let wait = Step { duration, name: name.0, ..step(action, times.end, stack, context) };
        steps.push(wait, account, context);
    }

    pub fn take(&mut self, time: u64) {
        self.has_let_go = false;
        self.taken_at = time;
        self.called = None;
    }

    /// A release matters only if it has woken a thread.
    pub fn let_go(
        &mut self,
        call: &Call,
        locks: &LockCalls,
        steps: &mut StepTracker,
        account: &Account,
        context: &mut Context,
    ) {
        self.has_let_go = true;
        if call.duration < LEAST_SYSTEM_CALL_NS {
            return;
        }
        let stack = self.called.unwrap_or(self.sampled);
        let released = LockFact::Released {
            lock: lock(context),
            bytes: Access::EXCLUSIVE.bytes,
            held_by: HeldBy::Thread(context.thread),
            stack,
            long_calls: locks.long_calls_since(self.taken_at),
        };
        context.tell(call.start, What::Lock(released));
        steps.push(step(Action::WakesAll, call.start, stack, context), account, context);
    }
}
