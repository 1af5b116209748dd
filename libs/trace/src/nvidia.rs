//! The events of NVTX and CUDA.
//!
//! The rules at the top of `event.rs` hold here too.

use prost::{Enumeration, Message};

/// An NVTX range or mark. It comes when it ends, after the samples inside it.
#[derive(Clone, PartialEq, Message)]
pub struct Range {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    /// The thread that ended it, which only a start/end range may change.
    #[prost(uint32, tag = "2")]
    pub end_thread: u32,
    #[prost(uint64, tag = "3")]
    pub start: u64,
    #[prost(uint64, tag = "4")]
    pub duration: u64,
    #[prost(enumeration = "Style", tag = "5")]
    pub style: i32,
    /// A `Text`, as are the next two.
    #[prost(uint32, tag = "6")]
    pub name: u32,
    /// 0 for the default domain.
    #[prost(uint32, tag = "7")]
    pub domain: u32,
    #[prost(uint32, tag = "8")]
    pub category_name: u32,
    #[prost(uint32, tag = "9")]
    pub category: u32,
    /// ARGB.
    #[prost(uint32, optional, tag = "10")]
    pub color: Option<u32>,
    #[prost(sint64, optional, tag = "11")]
    pub integer_payload: Option<i64>,
    #[prost(double, optional, tag = "12")]
    pub real_payload: Option<f64>,
    /// Of the starting thread's samples meanwhile.
    #[prost(uint64, tag = "13")]
    pub cpu_ns: u64,
    #[prost(uint64, tag = "14")]
    pub wait_ns: u64,
    /// It was still open when its thread or process ended.
    #[prost(bool, tag = "15")]
    pub unfinished: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Enumeration)]
#[repr(i32)]
pub enum Style {
    PushPop = 0,
    StartEnd = 1,
    Mark = 2,
}

/// A kernel, a copy or a memset, as it ran on the GPU. It may come long after it ended.
#[derive(Clone, PartialEq, Message)]
pub struct GpuWork {
    #[prost(enumeration = "GpuKind", tag = "1")]
    pub kind: i32,
    /// A `Text`: the kernel's short name, or the like of `[CUDA memcpy Host-to-Device]`.
    #[prost(uint32, tag = "2")]
    pub name: u32,
    /// `Text`s: a kernel's name with parameters, and its symbol.
    #[prost(uint32, tag = "3")]
    pub full_name: u32,
    #[prost(uint32, tag = "4")]
    pub symbol: u32,
    #[prost(uint64, tag = "5")]
    pub start: u64,
    #[prost(uint64, tag = "6")]
    pub duration: u64,
    #[prost(uint32, tag = "7")]
    pub process: u32,
    #[prost(uint32, tag = "8")]
    pub device: u32,
    #[prost(uint32, tag = "9")]
    pub context: u32,
    #[prost(uint32, tag = "10")]
    pub stream: u32,
    /// Unique in its process. All work of one graph launch shares it.
    #[prost(uint32, tag = "11")]
    pub correlation: u32,
    /// The thread that launched it, or 0 if that is not known; then when, and from which `Stack`.
    #[prost(uint32, tag = "12")]
    pub thread: u32,
    #[prost(uint64, tag = "13")]
    pub launched_at: u64,
    #[prost(uint32, tag = "14")]
    pub caller: u32,
    /// The NVTX ranges that were open on that thread, outermost first.
    #[prost(message, repeated, tag = "15")]
    pub ranges: Vec<RangeName>,
    #[prost(uint64, tag = "16")]
    pub bytes: u64,
    /// In CUPTI's numbers: 1 host to device, 2 device to host, 8 device to device, 9 host to host, 10 peer
    /// to peer.
    #[prost(uint32, tag = "17")]
    pub copy_kind: u32,
    /// In CUPTI's numbers: 0 unknown, 1 pageable, 2 pinned, 3 device, 4 array, 5 managed.
    #[prost(uint32, tag = "18")]
    pub source_kind: u32,
    #[prost(uint32, tag = "19")]
    pub destination_kind: u32,
    /// x, y and z, for a kernel.
    #[prost(uint32, repeated, tag = "20")]
    pub grid: Vec<u32>,
    #[prost(uint32, repeated, tag = "21")]
    pub block: Vec<u32>,
    #[prost(uint32, tag = "22")]
    pub registers: u32,
    #[prost(uint32, tag = "23")]
    pub static_shared_bytes: u32,
    #[prost(uint32, tag = "24")]
    pub dynamic_shared_bytes: u32,
    /// What steps know its stream by. Unlike `stream`, it is not meant for people.
    #[prost(uint32, tag = "25")]
    pub stream_key: u32,
    /// It was not timed. Its duration is that of like work, and its start follows from its launch.
    #[prost(bool, tag = "26")]
    pub is_estimated: bool,
    /// How far off its duration may be, if it is from CUDA events.
    #[prost(uint64, tag = "27")]
    pub error_ns: u64,
}

impl GpuWork {
    pub fn is_copy_of_pageable_memory(&self) -> bool {
        const PAGEABLE: u32 = 1;
        self.kind() == GpuKind::Copy && [self.source_kind, self.destination_kind].contains(&PAGEABLE)
    }

    /// The `Text` by which reports tell overloads apart.
    pub fn fullest_name(&self) -> u32 {
        if self.full_name == 0 { self.name } else { self.full_name }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct RangeName {
    #[prost(uint32, tag = "1")]
    pub domain: u32,
    #[prost(uint32, tag = "2")]
    pub name: u32,
    #[prost(enumeration = "Style", tag = "3")]
    pub style: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Enumeration)]
#[repr(i32)]
pub enum GpuKind {
    Kernel = 0,
    Copy = 1,
    Memset = 2,
    /// A whole graph, where its parts could not be timed apart.
    Graph = 3,
}
