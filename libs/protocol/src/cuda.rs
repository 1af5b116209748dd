//! What both sides know of CUDA's driver and of CUPTI.

use crate::memory::Kind::{self, Device, Managed, Pinned};

pub const VARIABLE: &[u8] = b"CUDA_INJECTION64_PATH";

/// The entry of `Control::switches` for all CUDA calls.
pub const SWITCH: u16 = 1022;

/// Function numbers in enter records: CUPTI's callback ids after the first two, and [`DRIVER_CALLS`] after the
/// third. A call's subject is its correlation, and its caller only tells call sites apart.
pub const RUNTIME_BASE: u16 = 2048;
pub const DRIVER_BASE: u16 = 2816;
pub const WRAPPED_BASE: u16 = 3968;
pub const FUNCTIONS_END: u16 = 4096;

/// In a `Step::Link`: twice the index into [`DRIVER_CALLS`] after this, and one more for the per-thread form.
pub const LINK_BASE: u64 = 1 << 16;

/// Finished GPU work is passed on this often, which bounds what a crash loses.
pub const FLUSH_MS: u64 = 100;

/// The few fields that we read of CUPTI's records, as offsets. They have not moved from CUDA 10.2 to 13.
pub mod activity {
    pub const COPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const KERNEL: u32 = 10;
    pub const PEER_COPY: u32 = 22;
    /// Our own kind, laid out as a copy.
    pub const GRAPH: u32 = u32::MAX;

    pub const BYTES_READ: usize = 112;
    pub const START: usize = 16;
    pub const END: usize = 24;

    /// Memsets and peer copies have these too, but for the first three and the last.
    pub mod copy {
        pub const COPY_KIND: usize = 4;
        pub const SOURCE_KIND: usize = 5;
        pub const DESTINATION_KIND: usize = 6;
        pub const BYTES: usize = 8;
        /// Then the context and the stream.
        pub const DEVICE: usize = 32;
        pub const CORRELATION: usize = 44;
        pub const PEER_CORRELATION: usize = 60;
        pub const BYTES_READ: usize = 64;
    }

    pub mod kernel {
        pub const REGISTERS: usize = 6;
        /// Then the context and the stream.
        pub const DEVICE: usize = 40;
        /// Then the block's three sizes, and static and dynamic shared memory.
        pub const GRID: usize = 52;
        pub const CORRELATION: usize = 92;
        pub const NAME: usize = 104;
    }

    /// Of the data that a callback gets.
    pub mod callback {
        pub const FUNCTION_NAME: usize = 8;
        pub const ARGUMENTS: usize = 16;
        pub const RESULT: usize = 24;
        pub const SYMBOL_NAME: usize = 32;
        pub const CORRELATION: usize = 64;
    }
}

/// What a driver call does. Numbers are argument positions; a stream at 0 means the default stream.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Does {
    Nothing,
    Launch,
    LaunchByConfig,
    LaunchGraph,
    /// From argument 1 to argument 0.
    Copy {
        bytes: usize,
        stream: usize,
    },
    /// By a description with this many dimensions.
    CopyBlock {
        dimensions: usize,
        stream: usize,
    },
    CopyPeer {
        stream: usize,
    },
    Memset {
        width: usize,
        stream: usize,
    },
    Memset2d {
        width: usize,
        stream: usize,
    },
    /// Stores an address through argument 0, for the bytes in argument 1.
    Allocates(Kind),
    /// Stores an address and a pitch through the first two, for the rows in argument 3.
    AllocatesRows,
    /// Backs the range of addresses in the first two with the device's memory.
    Maps,
    Frees,
    Unmaps,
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

use Does::*;

/// Wrapped where CUPTI cannot be used, each with its `_ptsz` or `_ptds` form for per-thread default streams.
#[rustfmt::skip]
pub const DRIVER_CALLS: [(&str, Does); 61] = [
    ("cuLaunchKernel", Launch), ("cuLaunchCooperativeKernel", Launch), ("cuLaunchKernelEx", LaunchByConfig),
    ("cuGraphLaunch", LaunchGraph),
    ("cuMemcpy", Copy { bytes: 2, stream: 0 }), ("cuMemcpyAsync", Copy { bytes: 2, stream: 3 }),
    ("cuMemcpyHtoD_v2", Copy { bytes: 2, stream: 0 }), ("cuMemcpyHtoDAsync_v2", Copy { bytes: 2, stream: 3 }),
    ("cuMemcpyDtoH_v2", Copy { bytes: 2, stream: 0 }), ("cuMemcpyDtoHAsync_v2", Copy { bytes: 2, stream: 3 }),
    ("cuMemcpyDtoD_v2", Copy { bytes: 2, stream: 0 }), ("cuMemcpyDtoDAsync_v2", Copy { bytes: 2, stream: 3 }),
    ("cuMemcpy2D_v2", CopyBlock { dimensions: 2, stream: 0 }),
    ("cuMemcpy2DUnaligned_v2", CopyBlock { dimensions: 2, stream: 0 }),
    ("cuMemcpy2DAsync_v2", CopyBlock { dimensions: 2, stream: 1 }),
    ("cuMemcpy3D_v2", CopyBlock { dimensions: 3, stream: 0 }),
    ("cuMemcpy3DAsync_v2", CopyBlock { dimensions: 3, stream: 1 }),
    ("cuMemcpyPeer", CopyPeer { stream: 0 }), ("cuMemcpyPeerAsync", CopyPeer { stream: 5 }),
    ("cuMemsetD8_v2", Memset { width: 1, stream: 0 }), ("cuMemsetD8Async", Memset { width: 1, stream: 3 }),
    ("cuMemsetD16_v2", Memset { width: 2, stream: 0 }), ("cuMemsetD16Async", Memset { width: 2, stream: 3 }),
    ("cuMemsetD32_v2", Memset { width: 4, stream: 0 }), ("cuMemsetD32Async", Memset { width: 4, stream: 3 }),
    ("cuMemsetD2D8_v2", Memset2d { width: 1, stream: 0 }), ("cuMemsetD2D8Async", Memset2d { width: 1, stream: 5 }),
    ("cuMemsetD2D32_v2", Memset2d { width: 4, stream: 0 }), ("cuMemsetD2D32Async", Memset2d { width: 4, stream: 5 }),
    ("cuModuleGetFunction", NamesKernel), ("cuLibraryGetKernel", NamesKernel), ("cuKernelGetFunction", AliasesKernel),
    ("cuModuleUnload", UnloadsKernels), ("cuLibraryUnload", UnloadsKernels),
    ("cuCtxDestroy_v2", EndsContext { waits: true }),
    ("cuDevicePrimaryCtxReset", EndsContext { waits: true }), ("cuDevicePrimaryCtxReset_v2", EndsContext { waits: true }),
    ("cuDevicePrimaryCtxRelease", EndsContext { waits: false }),
    ("cuDevicePrimaryCtxRelease_v2", EndsContext { waits: false }),
    ("cuProfilerStart", Profiler { starts: true }), ("cuProfilerStop", Profiler { starts: false }),
    ("cuCtxSynchronize", Nothing), ("cuCtxSynchronize_v2", Nothing), ("cuStreamSynchronize", Nothing),
    ("cuEventSynchronize", Nothing), ("cuDevicePrimaryCtxRetain", Nothing), ("cuGraphInstantiateWithFlags", Nothing),
    ("cuMemAlloc_v2", Allocates(Device)), ("cuMemAllocPitch_v2", AllocatesRows), ("cuMemAllocManaged", Allocates(Managed)),
    ("cuMemAllocAsync", Allocates(Device)), ("cuMemAllocFromPoolAsync", Allocates(Device)),
    ("cuMemHostAlloc", Allocates(Pinned)), ("cuMemAllocHost_v2", Allocates(Pinned)),
    ("cuMemFree_v2", Frees), ("cuMemFreeAsync", Frees), ("cuMemFreeHost", Frees),
    ("cuMemMap", Maps), ("cuMemUnmap", Unmaps),
    ("cuMemHostRegister_v2", Nothing), ("cuModuleLoadData", Nothing),
];

const _: () = assert!(DRIVER_CALLS.len() <= (FUNCTIONS_END - WRAPPED_BASE) as usize);
