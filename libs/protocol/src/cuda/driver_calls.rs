//! The driver's calls that launch, copy, allocate or wait, and where each has its arguments.

use crate::memory::Kind::{self, Device, Managed, Pinned};

/// One side of a copy.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Side {
    /// The argument at this position is an address.
    At(usize),
    Array,
}

/// Which stream a call puts its work on.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Stream {
    Default,
    /// The argument at this position.
    At(usize),
}

/// What a driver call does. Numbers are argument positions.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Operation {
    /// Only the call itself is timed.
    Other,
    Launch,
    LaunchByConfig,
    LaunchGraph,
    Copy {
        to: Side,
        from: Side,
        bytes: usize,
        stream: Stream,
    },
    /// By a description with this many dimensions.
    CopyBlock {
        dimensions: usize,
        stream: Stream,
    },
    CopyPeer {
        stream: Stream,
    },
    CopyPeerBlock {
        stream: Stream,
    },
    /// By lists of destinations, sources and sizes, and then their length.
    CopyBatch {
        stream: Stream,
    },
    /// By a list of descriptions. Without a count, there is one.
    CopyBlockBatch {
        count: Option<usize>,
        list: usize,
        stream: Stream,
    },
    /// Each element has `width` bytes.
    Memset {
        width: usize,
        stream: Stream,
    },
    Memset2d {
        width: usize,
        stream: Stream,
    },
    /// Stores an address through argument 0, for the bytes in argument 1.
    Allocates(Kind),
    /// Stores an address and a pitch through the first two, for the rows in argument 3.
    AllocatesRows,
    /// Backs the range of addresses in the first two with the device's memory.
    Maps,
    Frees,
    Unmaps,
    /// The event in argument 0 marks the work so far on the stream in argument 1.
    RecordsEvent,
    /// Later work on the stream in argument 0 waits for the event in argument 1.
    OrdersStream,
    AwaitsStream,
    AwaitsEvent,
    AwaitsContext,
    /// Stores a kernel through argument 0, for the name in argument 2.
    NamesKernel,
    /// Stores through argument 0 another handle for the kernel in argument 1.
    AliasesKernel,
    UnloadsKernels,
    /// May destroy a context, and with it our events.
    EndsContext {
        waits: bool,
    },
    Profiler {
        starts: bool,
    },
}

use Operation::*;

const fn copy(stream: Stream) -> Operation {
    Copy { to: Side::At(0), from: Side::At(1), bytes: 2, stream }
}

const fn copy_to_array(stream: Stream) -> Operation {
    Copy { to: Side::Array, from: Side::At(2), bytes: 3, stream }
}

const fn copy_from_array(stream: Stream) -> Operation {
    Copy { to: Side::At(0), from: Side::Array, bytes: 3, stream }
}

/// Each also stands for its `_ptsz` or `_ptds` form, whose default stream is the thread's own.
#[rustfmt::skip]
pub const DRIVER_CALLS: &[(&str, Operation)] = &[
    ("cuLaunchKernel", Launch),
    ("cuLaunchCooperativeKernel", Launch),
    ("cuLaunchKernelEx", LaunchByConfig),
    ("cuGraphLaunch", LaunchGraph),

    ("cuMemcpy", copy(Stream::Default)),
    ("cuMemcpyAsync", copy(Stream::At(3))),
    ("cuMemcpyWithAttributesAsync", copy(Stream::At(4))),
    ("cuMemcpyHtoD_v2", copy(Stream::Default)),
    ("cuMemcpyHtoDAsync_v2", copy(Stream::At(3))),
    ("cuMemcpyDtoH_v2", copy(Stream::Default)),
    ("cuMemcpyDtoHAsync_v2", copy(Stream::At(3))),
    ("cuMemcpyDtoD_v2", copy(Stream::Default)),
    ("cuMemcpyDtoDAsync_v2", copy(Stream::At(3))),
    ("cuMemcpyHtoA_v2", copy_to_array(Stream::Default)),
    ("cuMemcpyHtoAAsync_v2", copy_to_array(Stream::At(4))),
    ("cuMemcpyDtoA_v2", copy_to_array(Stream::Default)),
    ("cuMemcpyAtoH_v2", copy_from_array(Stream::Default)),
    ("cuMemcpyAtoHAsync_v2", copy_from_array(Stream::At(4))),
    ("cuMemcpyAtoD_v2", copy_from_array(Stream::Default)),
    ("cuMemcpyAtoA_v2", Copy { to: Side::Array, from: Side::Array, bytes: 4, stream: Stream::Default }),
    ("cuMemcpy2D_v2", CopyBlock { dimensions: 2, stream: Stream::Default }),
    ("cuMemcpy2DUnaligned_v2", CopyBlock { dimensions: 2, stream: Stream::Default }),
    ("cuMemcpy2DAsync_v2", CopyBlock { dimensions: 2, stream: Stream::At(1) }),
    ("cuMemcpy3D_v2", CopyBlock { dimensions: 3, stream: Stream::Default }),
    ("cuMemcpy3DAsync_v2", CopyBlock { dimensions: 3, stream: Stream::At(1) }),
    ("cuMemcpyPeer", CopyPeer { stream: Stream::Default }),
    ("cuMemcpyPeerAsync", CopyPeer { stream: Stream::At(5) }),
    ("cuMemcpy3DPeer", CopyPeerBlock { stream: Stream::Default }),
    ("cuMemcpy3DPeerAsync", CopyPeerBlock { stream: Stream::At(1) }),
    ("cuMemcpyBatchAsync", CopyBatch { stream: Stream::At(8) }),
    ("cuMemcpyBatchAsync_v2", CopyBatch { stream: Stream::At(7) }),
    ("cuMemcpy3DBatchAsync", CopyBlockBatch { count: Some(0), list: 1, stream: Stream::At(4) }),
    ("cuMemcpy3DBatchAsync_v2", CopyBlockBatch { count: Some(0), list: 1, stream: Stream::At(3) }),
    ("cuMemcpy3DWithAttributesAsync", CopyBlockBatch { count: None, list: 0, stream: Stream::At(2) }),

    ("cuMemsetD8_v2", Memset { width: 1, stream: Stream::Default }),
    ("cuMemsetD8Async", Memset { width: 1, stream: Stream::At(3) }),
    ("cuMemsetD16_v2", Memset { width: 2, stream: Stream::Default }),
    ("cuMemsetD16Async", Memset { width: 2, stream: Stream::At(3) }),
    ("cuMemsetD32_v2", Memset { width: 4, stream: Stream::Default }),
    ("cuMemsetD32Async", Memset { width: 4, stream: Stream::At(3) }),
    ("cuMemsetD2D8_v2", Memset2d { width: 1, stream: Stream::Default }),
    ("cuMemsetD2D8Async", Memset2d { width: 1, stream: Stream::At(5) }),
    ("cuMemsetD2D16_v2", Memset2d { width: 2, stream: Stream::Default }),
    ("cuMemsetD2D16Async", Memset2d { width: 2, stream: Stream::At(5) }),
    ("cuMemsetD2D32_v2", Memset2d { width: 4, stream: Stream::Default }),
    ("cuMemsetD2D32Async", Memset2d { width: 4, stream: Stream::At(5) }),

    ("cuMemAlloc_v2", Allocates(Device)),
    ("cuMemAllocPitch_v2", AllocatesRows),
    ("cuMemAllocManaged", Allocates(Managed)),
    ("cuMemAllocAsync", Allocates(Device)),
    ("cuMemAllocFromPoolAsync", Allocates(Device)),
    ("cuMemHostAlloc", Allocates(Pinned)),
    ("cuMemAllocHost_v2", Allocates(Pinned)),
    ("cuMemFree_v2", Frees),
    ("cuMemFreeAsync", Frees),
    ("cuMemFreeHost", Frees),
    ("cuMemMap", Maps),
    ("cuMemUnmap", Unmaps),
    ("cuMemCreate", Other),
    ("cuMemRelease", Other),
    ("cuMemHostRegister_v2", Other),
    ("cuMemHostUnregister", Other),
    ("cuMemPrefetchAsync", Other),
    ("cuMemPrefetchAsync_v2", Other),
    ("cuMemPrefetchBatchAsync", Other),
    ("cuArrayCreate_v2", Other),
    ("cuArray3DCreate_v2", Other),
    ("cuArrayDestroy", Other),
    ("cuMipmappedArrayCreate", Other),
    ("cuMipmappedArrayDestroy", Other),

    ("cuEventRecord", RecordsEvent),
    ("cuEventRecordWithFlags", RecordsEvent),
    ("cuStreamWaitEvent", OrdersStream),
    ("cuStreamSynchronize", AwaitsStream),
    ("cuEventSynchronize", AwaitsEvent),
    ("cuCtxSynchronize", AwaitsContext),
    ("cuCtxSynchronize_v2", AwaitsContext),

    ("cuModuleGetFunction", NamesKernel),
    ("cuLibraryGetKernel", NamesKernel),
    ("cuKernelGetFunction", AliasesKernel),
    ("cuModuleLoadData", Other),
    ("cuModuleUnload", UnloadsKernels),
    ("cuLibraryUnload", UnloadsKernels),
    ("cuGraphInstantiateWithFlags", Other),
    ("cuDevicePrimaryCtxRetain", Other),
    ("cuDevicePrimaryCtxReset", EndsContext { waits: true }),
    ("cuDevicePrimaryCtxReset_v2", EndsContext { waits: true }),
    ("cuDevicePrimaryCtxRelease", EndsContext { waits: false }),
    ("cuDevicePrimaryCtxRelease_v2", EndsContext { waits: false }),
    ("cuCtxDestroy_v2", EndsContext { waits: true }),
    ("cuProfilerStart", Profiler { starts: true }),
    ("cuProfilerStop", Profiler { starts: false }),
];

const _: () = assert!(DRIVER_CALLS.len() <= (super::FUNCTIONS_END - super::WRAPPED_BASE) as usize);

/// A row of [`DRIVER_CALLS`], in one of its two forms.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct DriverCall {
    pub row: usize,
    pub is_per_thread: bool,
}

impl DriverCall {
    pub const COUNT: usize = 2 * DRIVER_CALLS.len();

    pub fn named(symbol: &[u8]) -> Option<Self> {
        let stem = symbol.strip_suffix(b"_ptsz").or(symbol.strip_suffix(b"_ptds"));
        let row = DRIVER_CALLS.iter().position(|(name, _)| name.as_bytes() == stem.unwrap_or(symbol))?;
        Some(Self { row, is_per_thread: stem.is_some() })
    }

    /// Below [`Self::COUNT`].
    pub fn number(self) -> usize {
        2 * self.row + usize::from(self.is_per_thread)
    }

    pub fn from_number(number: usize) -> Self {
        Self { row: number / 2, is_per_thread: number % 2 == 1 }
    }

    pub fn name(self) -> &'static str {
        DRIVER_CALLS.get(self.row).map_or("", |(name, _)| name)
    }

    pub fn operation(self) -> Operation {
        DRIVER_CALLS.get(self.row).map_or(Other, |(_, operation)| *operation)
    }
}
