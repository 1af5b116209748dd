//! What the calls of a thread in a Python process mean, beyond what they would in another.
//!
//! The interpreter builds locks, conditions, queues and joins on semaphores, which it makes and frees all the time. So
//! their posts cannot be counted. A wait on one is for whoever posts next, and only its stack tells if it is for a lock.

use super::code::PythonWait;
use super::gil::Gil;
use crate::facts::{Access, HeldBy, Lock, LockFact, What};
use crate::processes::python::Python;
use crate::threads::account::Account;
use crate::threads::context::Context;
use crate::threads::lock_calls::{LockCall, LockCalls};
use crate::threads::meetings::LEAST_SYSTEM_CALL_NS;
use crate::threads::open_calls::OpenCall;
use crate::threads::steps::StepTracker;
use jtrace_protocol::record::CallSite;
use jtrace_table::{Class, Effect, Meeting};
use jtrace_trace::{Call, FunctionId, StackId, TextId};
use rustc_hash::FxHashMap;

const MOST_CALLERS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PythonCall {
    /// With the function that its samples get.
    AwaitsGil(FunctionId),
    /// On a mutex that guards the GIL's own state.
    GuardsGil(FunctionId),
    TakesGil,
    ReleasesGil,
    /// This and the next two are calls on one of the interpreter's semaphores.
    Tries,
    Takes {
        is_announced: bool,
    },
    Posts,
}

impl PythonCall {
    pub fn is_part_of_gil(self) -> bool {
        !matches!(self, Self::Tries | Self::Takes { .. } | Self::Posts)
    }

    pub fn gil_wait(self) -> Option<FunctionId> {
        match self {
            Self::AwaitsGil(function) | Self::GuardsGil(function) => Some(function),
            _ => None,
        }
    }

    fn of(call: &OpenCall, python: &Python, context: &Context) -> Option<Self> {
        let info = call.info();
        let is_on_gil = python.gil.contains(&call.subject);
        let gil_wait = || context.tables().functions.gil_wait();
        let is_interpreters = || {
            let caller = context.layout.find(call.site.return_address());
            caller.is_some_and(|mapped| mapped.module.has_interpreter())
        };
        Some(match info.meeting {
            Meeting::AwaitsCondition if is_on_gil => Self::AwaitsGil(gil_wait()),
            Meeting::Signals if python.gil_release.get() == Some(&call.subject) => Self::ReleasesGil,
            Meeting::Signals if is_on_gil => Self::TakesGil,
            _ if is_on_gil && matches!(info.effect, Effect::Acquires | Effect::ReleasesMutex) => {
                Self::GuardsGil(gil_wait())
            }
            Meeting::TakesPost if is_interpreters() && info.class == Class::Idle => {
                Self::Takes { is_announced: false }
            }
            Meeting::TakesPost if is_interpreters() => Self::Tries,
            Meeting::Posts if is_interpreters() => Self::Posts,
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct PythonCalls {
    pub gil: Gil,
    /// All Python code makes a call from the same site. So one without a stack borrows that of a call on its own file.
    callers: FxHashMap<(CallSite, TextId), StackId>,
}

fn lock_of(call: &OpenCall, context: &Context) -> Lock {
    Lock::InMemory(context.process.id, call.subject)
}

impl PythonCalls {
    /// A call that is not outermost is a signal handler's.
    pub fn enter(
        &mut self,
        call: &mut OpenCall,
        is_outermost: bool,
        steps: &mut StepTracker,
        account: &Account,
        context: &mut Context,
    ) {
        call.detail.python = context.python.as_ref().and_then(|python| PythonCall::of(call, python, context));
        if call.file.text != TextId::NONE && !call.has_own_stack {
            call.stack = self.callers.get(&(call.site, call.file.text)).copied().unwrap_or(call.stack);
        }
        match call.detail.python {
            Some(PythonCall::AwaitsGil(_)) => self.gil.begin_waiting(call, context),
            Some(PythonCall::GuardsGil(_)) => {}
            _ if is_outermost => self.gil.end_wait(steps, account, context),
            _ => {}
        }
    }

    /// For a call that is still open, and that may prove to wait for a lock.
    pub fn announce(call: &mut OpenCall, context: &mut Context) {
        if call.detail.python == Some(PythonCall::Takes { is_announced: false }) {
            call.detail.python = Some(PythonCall::Takes { is_announced: true });
            let began = LockFact::WaitBegan { lock: lock_of(call, context), access: Access::EXCLUSIVE };
            context.tell(call.start, What::Lock(began));
        }
    }

    pub fn exit(
        &mut self,
        open: &mut OpenCall,
        call: &Call,
        locks: &mut LockCalls,
        steps: &mut StepTracker,
        account: &Account,
        context: &mut Context,
    ) {
        let lock = lock_of(open, context);
        match open.detail.python {
            Some(PythonCall::AwaitsGil(_)) => self.gil.have_waited(open, call),
            Some(PythonCall::TakesGil) => self.gil.take(call.start),
            Some(PythonCall::ReleasesGil) => self.gil.let_go(call, locks, steps, account, context),
            Some(PythonCall::Takes { .. }) if open.detail.python_wait == PythonWait::Lock => {
                Self::announce(open, context);
                open.lock = Some(LockCall::announced(lock));
            }
            Some(PythonCall::Takes { is_announced: true }) => {
                context.tell(call.end(), What::Lock(LockFact::WaitWithdrawn { lock }))
            }
            Some(PythonCall::Posts) if call.duration >= LEAST_SYSTEM_CALL_NS => locks.release(
                lock,
                Access::EXCLUSIVE.bytes,
                HeldBy::Thread(context.thread),
                open.stack,
                call.start,
                context,
            ),
            Some(_) => {}
            None => {
                self.gil.add_other_call(call);
                self.remember_caller(open);
            }
        }
    }

    fn remember_caller(&mut self, call: &OpenCall) {
        if call.has_own_stack && call.file.text != TextId::NONE {
            if self.callers.len() >= MOST_CALLERS {
                self.callers.clear();
            }
            self.callers.insert((call.site, call.file.text), call.stack);
        }
    }
}
