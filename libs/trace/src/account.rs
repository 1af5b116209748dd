//! The parts of a thread's life that its samples do not hold.
//!
//! The rules at the top of `event.rs` hold here too.
//!
//! Two rules hold for every thread that has an [`Account`]:
//!
//! - Its samples' CPU time and `tracing_cpu_ns` add up to no more than `ThreadEnd::cpu_ns`.
//! - That, its samples' waits and the times below that are off the processor add up to no more than its life.

use prost::Message;

/// The name of a made-up function that samples of page faults are in. It is also a made-up frame, for faults whose
/// stack is not known.
pub const PAGE_FAULTS: &str = "(page faults)";
/// A made-up frame under a thread's start function, for CPU time that no sample covers. It is not explained time.
pub const NOT_SAMPLED: &str = "(not sampled)";
/// A made-up frame, for the waits of a process whose stacks may not be read.
pub const NOT_READABLE: &str = "(stack not readable)";

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Account {
    /// Off the processor, though ready to run.
    #[prost(uint64, tag = "1")]
    pub queued_ns: u64,
    /// Off the processor, stopped by Ctrl-Z or a signal.
    #[prost(uint64, tag = "2")]
    pub stopped_ns: u64,
    /// Off the processor, waiting for jtrace.
    #[prost(uint64, tag = "3")]
    pub tracing_wait_ns: u64,
    /// Between two capture ranges. None of it is in any other figure.
    #[prost(uint64, tag = "4")]
    pub unrecorded_ns: u64,
    /// The part of the CPU time that went to jtrace's hooks and is in no sample.
    #[prost(uint64, tag = "5")]
    pub tracing_cpu_ns: u64,
    /// Unexplained CPU time in the kernel, outside traced calls. It is in no sample.
    #[prost(uint64, tag = "6")]
    pub untraced_kernel_ns: u64,
    /// Unexplained CPU time that the sampler missed. It is in samples that end in [`NOT_SAMPLED`].
    #[prost(uint64, tag = "7")]
    pub not_sampled_ns: u64,
    /// Unexplained time off the processor, blocked outside traced calls at a place that is not known.
    #[prost(uint64, tag = "8")]
    pub untraced_wait_ns: u64,
    #[prost(uint64, tag = "9")]
    pub faults: u64,
}
