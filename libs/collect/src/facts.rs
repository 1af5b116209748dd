//! What the work on one thread passes on to the last stage, which sets it beside other threads' in time order.

use jtrace_protocol::memory::Kind;
use jtrace_protocol::message::{Freed, Message, Nvtx};
use jtrace_trace::{
    Call, FunctionId, LocationId, ProcessId, Share, StackId, Standing, TextId, ThreadEnd, ThreadId,
};
use std::ops::Range;

pub struct Fact {
    pub time: u64,
    pub thread: ThreadId,
    pub process: ProcessId,
    pub what: What,
}

/// When and where a fact arose.
#[derive(Clone, Copy)]
pub struct Source {
    pub time: u64,
    pub thread: ThreadId,
    pub process: ProcessId,
}

pub enum What {
    Lock(LockFact),
    Memory(MemoryFact),
    Nvtx(Box<NvtxFact>),
    /// A CUDA call that may start work on the GPU.
    GpuLaunch {
        correlation: u32,
        stack: StackId,
    },
    Gpu(Box<GpuFact>),
    /// With the reason why CUPTI is not used.
    TimesGpuWithEvents(String),
    /// A call of a chosen function that is on a coroutine which has been switched away from. It lasts until now.
    Parked {
        stack_pointer: u64,
        call: Box<Call>,
    },
    /// A chosen function returned that is not the thread's innermost.
    ReturnedOutOfOrder {
        stack_pointer: u64,
        was_own: bool,
    },
    Load(Load),
    /// The thread's state, for a snapshot.
    Stands {
        standing: Box<Standing>,
        /// The lock that it waits for, if the holder is yet to be found.
        awaited_lock: Option<Lock>,
    },
    ThreadBegan {
        tid: u32,
    },
    ThreadEnded(Box<EndedThread>),
    Forked {
        parent: ProcessId,
    },
    /// It comes after all of its threads' facts. An `exec` ends a process but not its pid.
    ProcessEnded {
        exited_pid: Option<u32>,
        ended_at: u64,
    },
    ProcessForgotten,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Lock {
    InMemory(ProcessId, u64),
    /// `flock`'s locks and `fcntl`'s do not see each other.
    OnFile {
        file: TextId,
        is_flock: bool,
    },
}

impl Lock {
    pub fn is_on_file(self) -> bool {
        matches!(self, Self::OnFile { .. })
    }
}

/// How a lock is wanted or held.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct Access {
    pub is_shared: bool,
    /// Only `fcntl` can lock less than all bytes.
    pub bytes: Range<u64>,
}

impl Access {
    pub const EXCLUSIVE: Self = Self { is_shared: false, bytes: 0..u64::MAX };
    pub const SHARED: Self = Self { is_shared: true, bytes: 0..u64::MAX };

    pub fn overlaps(&self, bytes: &Range<u64>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }

    pub fn excludes(&self, other: &Self) -> bool {
        !(self.is_shared && other.is_shared) && self.overlaps(&other.bytes)
    }
}

/// Whose a hold is, and so who can end it.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum HeldBy {
    Thread(ThreadId),
    /// It ends when the process closes any descriptor of the file.
    Process {
        pid: u32,
    },
    Descriptor {
        pid: u32,
        descriptor: i32,
    },
}

/// A call of a lock's holder, which says what it was doing.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct LongCall {
    pub function: FunctionId,
    pub times: Range<u64>,
}

impl LongCall {
    pub fn share_of(&self, times: &Range<u64>) -> Share {
        let ns = self.times.end.min(times.end).saturating_sub(self.times.start.max(times.start));
        Share { function: self.function.0, ns }
    }
}

#[derive(Clone, PartialEq, Debug)]
pub enum LockFact {
    WaitBegan {
        lock: Lock,
        access: Access,
    },
    WaitEnded {
        lock: Lock,
        name: TextId,
        stack: StackId,
        stopped_ns: u64,
        is_unfinished: bool,
    },
    /// What began as a wait has proved to be for something other than a lock.
    WaitWithdrawn {
        lock: Lock,
    },
    /// A mutex's owner, as the mutex itself says while a wait for it hangs.
    OwnerSeen {
        lock: Lock,
        owner_tid: u32,
    },
    /// The thread hangs in a call from this stack.
    Hangs {
        tid: u32,
        stack: StackId,
    },
    /// A mutex is not seen to be taken, so its holder is whoever lets go of it next.
    Acquired {
        lock: Lock,
        access: Access,
        held_by: HeldBy,
        stack: StackId,
    },
    Released {
        lock: Lock,
        bytes: Range<u64>,
        held_by: HeldBy,
        stack: StackId,
        long_calls: Vec<LongCall>,
    },
    FileClosed {
        file: TextId,
        pid: u32,
        descriptor: i32,
    },
}

pub enum MemoryFact {
    Allocated(NewBlock),
    Freed(Freed),
    /// The new mapping counts only if the old one did.
    Remapped(Freed, NewBlock),
    ExitBegan,
}

pub struct NewBlock {
    pub kind: Kind,
    pub address: u64,
    pub bytes: u64,
    /// See `jtrace_protocol::memory`.
    pub mean_gap: u64,
    pub stack: StackId,
    pub ticks: u64,
}

/// The CPU time and the wait of all of a thread's samples so far.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Sampled {
    pub cpu_ns: u64,
    pub wait_ns: u64,
}

pub struct NvtxFact {
    pub message: Nvtx,
    pub text: Vec<u8>,
    pub sampled: Sampled,
    pub is_recorded: bool,
}

pub struct GpuFact {
    pub message: Message,
    pub text: Vec<u8>,
    /// In nanoseconds, the instant that the message has in ticks: an anchor, or how far work has been collected.
    pub instant: u64,
    pub event_times: EventTimes,
}

/// A `LaunchTicks` in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct EventTimes {
    pub began: u64,
    pub launched: u64,
    pub ended: u64,
}

/// What a thread did since a time, for the estimate of what tracing cost.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Load {
    pub since: u64,
    pub cpu_ns: u64,
    /// The part of the CPU time that went to tracing.
    pub overhead_ns: u64,
    /// Waiting for a patch plan or another reply.
    pub reply_ns: u64,
    pub stall_ns: u64,
    /// The collector's own CPU time, in a fact of no thread.
    pub collector_ns: u64,
}

/// CPU time that a sample stands for.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Claim {
    pub stack: StackId,
    pub function: FunctionId,
    pub ns: u64,
}

/// Where a thread came from. Threads of one origin mostly do the same work.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default, Debug)]
pub enum Origin {
    #[default]
    Unknown,
    StartFunction(LocationId),
    Program {
        inode: u64,
    },
    Fork {
        parent_process: u32,
    },
}

pub struct EndedThread {
    pub end: ThreadEnd,
    pub tid: u32,
    pub origin: Origin,
    /// What its samples stood for beyond the CPU time that it had.
    pub unmet_claims: Vec<Claim>,
}
