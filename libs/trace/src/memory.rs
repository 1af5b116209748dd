//! Who holds memory, and how large each process is.
//!
//! The rules at the top of `event.rs` hold here too.

use prost::{Enumeration, Message};

/// A block that was sampled, as it is allocated and again as it is freed.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Allocation {
    /// These three are those of the allocation, whoever frees it.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    #[prost(uint32, tag = "3")]
    pub stack: u32,
    #[prost(uint64, tag = "4")]
    pub time: u64,
    #[prost(enumeration = "MemoryKind", tag = "5")]
    pub kind: i32,
    #[prost(enumeration = "Change", tag = "6")]
    pub change: i32,
    /// An estimate of the bytes that it stands for: its own, and those of like blocks that were not sampled.
    #[prost(uint64, tag = "7")]
    pub bytes: u64,
    /// The squares of these add up to the variance of a sum of `bytes`.
    #[prost(uint64, tag = "8")]
    pub deviation: u64,
    #[prost(uint64, tag = "9")]
    pub block_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Enumeration)]
#[repr(i32)]
pub enum MemoryKind {
    Heap = 0,
    /// Writable and anonymous, from `mmap` outside the allocator.
    Mapped = 1,
    /// These three are CUDA's.
    Device = 2,
    Pinned = 3,
    Managed = 4,
}

impl MemoryKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::Mapped => "mapped",
            Self::Device => "device",
            Self::Pinned => "pinned",
            Self::Managed => "managed",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, Enumeration)]
#[repr(i32)]
pub enum Change {
    Allocated = 0,
    Freed = 1,
    /// Allocated before the stretch of time that a filter has left.
    Carried = 2,
}

/// A reading of a process's size, without jtrace's own shared memory.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Resident {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// 0 if only the peak is known.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// What is backed by no file, in memory or swapped out.
    #[prost(uint64, tag = "4")]
    pub anonymous_bytes: u64,
    /// The most that `bytes` has ever been, by the kernel's account.
    #[prost(uint64, tag = "5")]
    pub peak_bytes: u64,
}

/// A process began to exit, so that what it frees later was held to its end; or it was killed for memory.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct MemoryEnd {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// It vanished without a word just as the kernel's count of such kills rose.
    #[prost(bool, tag = "3")]
    pub is_killed: bool,
}

/// What stands in for the [`Allocation`] events of one stack, in a file that has dropped them.
#[derive(Clone, PartialEq, Message)]
pub struct HolderTotal {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(enumeration = "MemoryKind", tag = "3")]
    pub kind: i32,
    #[prost(message, required, tag = "4")]
    pub live: Estimate,
    #[prost(message, required, tag = "5")]
    pub at_peak: Estimate,
    #[prost(uint64, tag = "6")]
    pub allocated_bytes: u64,
    #[prost(uint64, tag = "7")]
    pub freed_at_exit_bytes: u64,
    /// The live bytes from each of these times on.
    #[prost(uint64, repeated, tag = "8")]
    pub times: Vec<u64>,
    #[prost(uint64, repeated, tag = "9")]
    pub levels: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Estimate {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    pub variance: u64,
}

impl Estimate {
    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.variance = self.variance.saturating_add(other.variance);
    }

    pub fn subtract(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.variance = self.variance.saturating_sub(other.variance);
    }

    /// The longer side of a 95% interval. With few samples, the truth may be further above than below.
    pub fn error_bytes(&self) -> f64 {
        let variance = self.variance as f64;
        1.96 * variance.sqrt() + 2.0 * variance / self.bytes.max(1) as f64
    }
}

impl Allocation {
    /// Negative as it is freed.
    pub fn added_bytes(&self) -> i64 {
        let bytes = self.bytes.min(i64::MAX as u64) as i64;
        if self.change() == Change::Freed { -bytes } else { bytes }
    }

    pub fn estimate(&self) -> Estimate {
        Estimate { bytes: self.bytes, variance: self.deviation.saturating_mul(self.deviation) }
    }
}
