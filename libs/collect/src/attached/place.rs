//! Where a thread was seen to be blocked, and for what.

use jtrace_trace::{FunctionId, Medium, StackId, TextId, ThreadId, Wait};
use std::cell::Cell;

#[derive(Clone, Debug)]
pub struct Place {
    pub stack: StackId,
    pub function: FunctionId,
    pub wait: Wait,
    pub medium: Medium,
    pub timeout: Option<Timeout>,
    pub lock: Option<WantedLock>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Timeout {
    After(u64),
    At(u64),
}

#[derive(Clone, Debug)]
pub struct WantedLock {
    pub name: TextId,
    pub owner: Option<LockOwner>,
    /// It is found later, once the owner's samples have come.
    pub holder: Cell<Holder>,
}

/// What a lock says of its owner.
#[derive(Clone, Copy, Debug)]
pub struct LockOwner {
    /// Of the word that holds the tid.
    pub address: u64,
    /// As the process sees it, or 0.
    pub tid: u32,
    pub read_at: u64,
}

/// The default stands for one that is not known.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Holder {
    pub thread: ThreadId,
    pub stack: StackId,
    /// The call in which it was blocked itself.
    pub function: FunctionId,
}

impl Place {
    pub fn plain(stack: StackId, function: FunctionId, wait: Wait) -> Self {
        let medium = match wait {
            Wait::Sleep => Medium::Nothing,
            Wait::Lock => Medium::Lock,
            Wait::Idle => Medium::Input,
            Wait::Io | Wait::Other => Medium::Reply,
        };
        Self { stack, function, wait, medium, timeout: None, lock: None }
    }

    pub fn holder(&self) -> Holder {
        self.lock.as_ref().map(|lock| lock.holder.get()).unwrap_or_default()
    }
}

impl WantedLock {
    pub fn new(name: TextId, owner: Option<LockOwner>) -> Self {
        Self { name, owner, holder: Cell::default() }
    }
}
