//! How the living threads stand, for those who read a run before its end.
//!
//! The rules at the top of `event.rs` hold here too.

use crate::Wait;
use prost::Message;

/// How often a run gives a [`Snapshot`].
pub const SNAPSHOT_NS: u64 = 500_000_000;

#[derive(Clone, PartialEq, Message)]
pub struct Snapshot {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// A thread that is not among these stands as it did before.
    #[prost(message, repeated, tag = "2")]
    pub changed: Vec<Standing>,
}

/// What a `ThreadEnd` would say if the thread ended now.
#[derive(Clone, PartialEq, Message)]
pub struct Standing {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, tag = "3")]
    pub cpu_ns: u64,
    #[prost(uint64, tag = "4")]
    pub queued_ns: u64,
    #[prost(uint64, tag = "5")]
    pub faults: u64,
    #[prost(message, optional, tag = "6")]
    pub open_wait: Option<OpenWait>,
}

/// A wait that is in no `Sample` yet. Once it is over, one has all of it.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct OpenWait {
    #[prost(uint64, tag = "1")]
    pub since: u64,
    /// These three are as in a `Sample`.
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint32, tag = "3")]
    pub function: u32,
    #[prost(enumeration = "Wait", tag = "4")]
    pub wait: i32,
    /// These three are as in a `LockWait`, or 0.
    #[prost(uint32, tag = "5")]
    pub lock: u32,
    #[prost(uint32, tag = "6")]
    pub holder_thread: u32,
    #[prost(uint32, tag = "7")]
    pub holder: u32,
}

impl OpenWait {
    pub fn unfinished_sample(&self, thread: u32, until: u64) -> crate::Sample {
        crate::Sample {
            thread,
            time: until,
            stack: self.stack,
            function: self.function,
            wait_ns: until.saturating_sub(self.since),
            wait: self.wait,
            unfinished: true,
            ..Default::default()
        }
    }

    /// `None` unless it is for a lock.
    pub fn unfinished_lock_wait(&self, thread: u32, until: u64) -> Option<crate::LockWait> {
        let ns = until.saturating_sub(self.since);
        (self.lock != 0).then(|| crate::LockWait {
            lock: self.lock,
            thread,
            waiter: self.stack,
            holder_thread: self.holder_thread,
            holder: self.holder,
            time: until,
            waits: 1,
            total_ns: ns,
            max_ns: ns,
            holder_calls: Vec::new(),
            unfinished: true,
        })
    }
}
