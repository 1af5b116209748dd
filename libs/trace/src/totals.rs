//! What stands in for the events that a file of limited size no longer holds.
//!
//! The rules at the top of `event.rs` hold here too.

use crate::{GpuKind, HolderTotal, LockWait, Medium, RangeName, Sample, Share};
use prost::{Enumeration, Message};

/// Sums over the part of the run before the file's other events. Those of several such events add up.
#[derive(Clone, PartialEq, Message)]
pub struct Totals {
    #[prost(message, optional, tag = "1")]
    pub function: Option<FunctionTotal>,
    /// With the times of `samples` samples.
    #[prost(message, optional, tag = "2")]
    pub sample: Option<Sample>,
    #[prost(uint64, tag = "3")]
    pub samples: u64,
    #[prost(message, optional, tag = "4")]
    pub file: Option<CallsTotal>,
    #[prost(message, optional, tag = "5")]
    pub edge: Option<CallsTotal>,
    #[prost(message, optional, tag = "6")]
    pub lock: Option<LockWait>,
    #[prost(message, optional, tag = "7")]
    pub range: Option<RangeTotal>,
    #[prost(message, optional, tag = "8")]
    pub work: Option<WorkTotal>,
    /// Copies of pageable memory, with their bytes as `amount`.
    #[prost(message, optional, tag = "9")]
    pub pageable: Option<CallsTotal>,
    #[prost(message, optional, tag = "10")]
    pub device: Option<DeviceTotal>,
    #[prost(uint64, tag = "11")]
    pub stalled_ns: u64,
    /// Already part of a `sample`.
    #[prost(message, optional, tag = "12")]
    pub unfinished: Option<Sample>,
    #[prost(message, optional, tag = "13")]
    pub wake: Option<WakeTotal>,
    /// With only a thread and a stack, and the kind that steps showed their waits to be.
    #[prost(message, optional, tag = "14")]
    pub wait_kind: Option<Sample>,
    #[prost(message, optional, tag = "15")]
    pub holder: Option<HolderTotal>,
    #[prost(message, optional, tag = "16")]
    pub gpu_wait: Option<GpuWaitTotal>,
}

/// Waits of one thread, from one stack and in one CUDA function, for a kernel or a kind of copy.
#[derive(Clone, PartialEq, Message)]
pub struct GpuWaitTotal {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint32, tag = "3")]
    pub function: u32,
    /// The work's full name.
    #[prost(string, tag = "4")]
    pub work: String,
    #[prost(uint64, tag = "5")]
    pub waits: u64,
    #[prost(uint64, tag = "6")]
    pub total_ns: u64,
    #[prost(uint64, tag = "7")]
    pub max_ns: u64,
}

/// Waits of one thread, from one stack, that another thread ended from another.
#[derive(Clone, PartialEq, Message)]
pub struct WakeTotal {
    #[prost(uint32, tag = "1")]
    pub waiter_thread: u32,
    #[prost(uint32, tag = "2")]
    pub waiter: u32,
    #[prost(uint32, tag = "3")]
    pub waker_thread: u32,
    #[prost(uint32, tag = "4")]
    pub waker: u32,
    #[prost(enumeration = "Medium", tag = "5")]
    pub medium: i32,
    #[prost(uint32, tag = "6")]
    pub name: u32,
    #[prost(enumeration = "Reason", tag = "7")]
    pub reason: i32,
    #[prost(uint64, tag = "8")]
    pub waits: u64,
    #[prost(uint64, tag = "9")]
    pub total_ns: u64,
    #[prost(uint64, tag = "10")]
    pub max_ns: u64,
    /// Missing if there were several.
    #[prost(uint64, optional, tag = "11")]
    pub object: Option<u64>,
}

/// What a thread waited for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Enumeration)]
#[repr(i32)]
pub enum Reason {
    Work = 0,
    /// In a full queue or pipe.
    Room = 1,
    /// Of work that it handed out.
    Result = 2,
    Lock = 3,
    Barrier = 4,
    /// Of a thread or a child.
    End = 5,
    Signal = 6,
}

#[derive(Clone, PartialEq, Message)]
pub struct Statistics {
    #[prost(uint64, tag = "1")]
    pub timed: u64,
    #[prost(uint64, tag = "2")]
    pub counted: u64,
    #[prost(uint64, tag = "3")]
    pub unfinished: u64,
    #[prost(uint64, tag = "4")]
    pub unfinished_ns: u64,
    #[prost(uint64, tag = "5")]
    pub errors: u64,
    #[prost(uint64, tag = "6")]
    pub sum: u64,
    /// The two halves of the sum of squares.
    #[prost(uint64, tag = "7")]
    pub squares_low: u64,
    #[prost(uint64, tag = "8")]
    pub squares_high: u64,
    #[prost(uint64, tag = "9")]
    pub recursive_ns: u64,
    #[prost(uint64, tag = "10")]
    pub nested_ns: u64,
    #[prost(uint64, tag = "11")]
    pub min: u64,
    #[prost(uint64, tag = "12")]
    pub max: u64,
    /// Each value, or if there are `counts`, a value of each bucket of a histogram.
    #[prost(uint64, repeated, tag = "13")]
    pub values: Vec<u64>,
    #[prost(uint64, repeated, tag = "14")]
    pub counts: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FunctionTotal {
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(message, required, tag = "2")]
    pub times: Statistics,
}

/// Calls that agree in the first four fields, which are those of a `Call`.
#[derive(Clone, PartialEq, Message)]
pub struct CallsTotal {
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(uint32, tag = "2")]
    pub caller: u32,
    #[prost(uint32, tag = "3")]
    pub file: u32,
    #[prost(uint32, tag = "4")]
    pub parent: u32,
    #[prost(uint64, tag = "5")]
    pub calls: u64,
    #[prost(uint64, tag = "6")]
    pub ns: u64,
    /// The results for a file, and the subjects for an edge.
    #[prost(uint64, tag = "7")]
    pub amount: u64,
    #[prost(uint64, tag = "8")]
    pub errors: u64,
    #[prost(uint32, tag = "9")]
    pub errno: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct RangeTotal {
    #[prost(message, required, tag = "1")]
    pub name: RangeName,
    #[prost(message, required, tag = "2")]
    pub times: Statistics,
    #[prost(uint64, tag = "3")]
    pub cpu_ns: u64,
    #[prost(uint64, tag = "4")]
    pub wait_ns: u64,
    #[prost(uint64, tag = "5")]
    pub gpu_ns: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct WorkTotal {
    #[prost(enumeration = "GpuKind", tag = "1")]
    pub kind: i32,
    #[prost(uint32, tag = "2")]
    pub name: u32,
    #[prost(uint32, tag = "3")]
    pub full_name: u32,
    #[prost(message, required, tag = "4")]
    pub times: Statistics,
    #[prost(message, required, tag = "5")]
    pub sizes: Statistics,
    /// In place of a function, these have a `Stack`, and the `Text` of the innermost range.
    #[prost(message, repeated, tag = "6")]
    pub callers: Vec<Share>,
    #[prost(message, repeated, tag = "7")]
    pub ranges: Vec<Share>,
    /// How many pieces were estimated, and the sum of every piece's `error_ns`.
    #[prost(uint32, tag = "8")]
    pub estimated: u32,
    #[prost(uint64, tag = "9")]
    pub all_errors_ns: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeviceTotal {
    #[prost(uint32, tag = "1")]
    pub device: u32,
    /// Of its first work, and the end of its last.
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub end: u64,
    #[prost(uint64, tag = "4")]
    pub busy_ns: u64,
}
