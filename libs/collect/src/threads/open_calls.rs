//! The calls that a thread has entered and that have not returned.
//!
//! Calls nest only through callbacks and signal handlers. One may also be left by `longjmp` or an exception. That
//! cannot be told for certain, so a call that seems to have been left is set aside, and may still return.

use super::lock_calls::LockCall;
use super::meetings::Detail;
use super::python::PythonCall;
use crate::processes::file_names::FileUse;
use crate::tables::catalog::{CATALOG, Info};
use jtrace_protocol::record::CallSite;
use jtrace_trace::{FunctionId, StackId};
use std::collections::VecDeque;

/// Past this many, the oldest is given up.
const MOST_OPEN: usize = 256;

#[derive(Clone, Default)]
pub struct OpenCall {
    pub token: u64,
    pub site: CallSite,
    pub function: FunctionId,
    pub start: u64,
    /// Since then it has been the innermost call, and its time is yet to be accounted for.
    pub running_since: u64,
    pub subject: u64,
    pub stack: StackId,
    /// The stack was taken for this very call.
    pub has_own_stack: bool,
    /// It has been open for so long that its stack has been read from outside, or that has been tried.
    pub is_inspected: bool,
    pub file: FileUse,
    pub copied_file: Option<FileUse>,
    pub lock: Option<LockCall>,
    pub detail: Detail,
    /// Whatever it wakes has been passed on as a step.
    pub has_woken: bool,
}

impl OpenCall {
    pub fn info(&self) -> &'static Info {
        CATALOG.info(self.site.function())
    }

    /// Such calls mean nothing one by one. `python::gil` makes one lock of them.
    pub fn is_part_of_gil(&self) -> bool {
        self.detail.python.is_some_and(PythonCall::is_part_of_gil)
    }
}

#[derive(Default)]
pub struct OpenCalls {
    /// Outermost first.
    active: Vec<OpenCall>,
    /// Oldest first. Each was left at its `running_since`.
    left: VecDeque<OpenCall>,
}

impl OpenCalls {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    pub fn innermost(&mut self) -> Option<&mut OpenCall> {
        self.active.last_mut()
    }

    /// The call inside the innermost has ended, so the time from here on is the innermost's again.
    pub fn resume_innermost(&mut self, time: u64) {
        if let Some(call) = self.innermost() {
            call.running_since = time;
        }
    }

    /// Whether a call is open that accounts for all time inside it, that of other calls too.
    pub fn is_in_opaque_call(&self) -> bool {
        self.active.iter().any(|call| call.info().is_cuda || call.info().is_allocator)
    }

    pub fn enter(&mut self, call: OpenCall) {
        if self.active.len() == MOST_OPEN {
            self.left.push_back(self.active.remove(0));
        }
        self.active.push(call);
    }

    /// Calls inside this one must have been left.
    pub fn exit(&mut self, token: u64) -> Option<OpenCall> {
        if let Some(index) = self.active.iter().rposition(|call| call.token == token) {
            self.left.extend(self.active.drain(index + 1..));
            return self.active.pop();
        }
        self.left.remove(self.left.iter().rposition(|call| call.token == token)?)
    }

    pub fn take_innermost(&mut self) -> Option<OpenCall> {
        self.active.pop()
    }

    pub fn set_aside(&mut self, call: OpenCall) {
        self.left.push_back(call);
    }

    /// A call that was left so long ago that it will not return, or with `all`, any that was left.
    pub fn give_up(&mut self, all: bool) -> Option<OpenCall> {
        if all || self.left.len() > MOST_OPEN { self.left.pop_front() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_was_set_aside_can_still_return() {
        let mut calls = OpenCalls::default();
        (1..=3).for_each(|token| calls.enter(OpenCall { token, ..OpenCall::default() }));
        assert_eq!(calls.exit(1).map(|call| call.token), Some(1));
        assert!(calls.is_empty() && calls.give_up(false).is_none());
        assert_eq!(calls.exit(3).map(|call| call.token), Some(3));
        assert_eq!(calls.give_up(true).map(|call| call.token), Some(2));
        assert!(calls.exit(2).is_none());
    }
}
