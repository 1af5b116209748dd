//! What both sides know of CUDA's driver and of CUPTI.

mod driver_calls;
mod purpose;

pub use driver_calls::{DRIVER_CALLS, DriverCall, Operation, Side, Stream};
pub use purpose::Purpose;

pub const VARIABLE: &[u8] = b"CUDA_INJECTION64_PATH";

/// The entry of `Control::switches` for all CUDA calls.
pub const SWITCH: u16 = 1022;

/// In an enter record, a CUDA function's number is a base plus CUPTI's callback id, or [`WRAPPED_BASE`] plus its row
/// of [`DRIVER_CALLS`]. A call's subject is its correlation, and its caller only tells call sites apart.
pub const RUNTIME_BASE: u16 = 2048;
pub const DRIVER_BASE: u16 = 2816;
pub const WRAPPED_BASE: u16 = 3968;
pub const FUNCTIONS_END: u16 = 4096;
/// No two functions' numbers leave the same remainder by this, so it sizes the arrays that go by function.
pub const FUNCTIONS: usize = (FUNCTIONS_END - RUNTIME_BASE) as usize;

/// With `--cuda-calls auto`, a query is traced this many times.
pub const MOST_QUERIES: u32 = 1_000;

/// In a `Step::Link`: a [`DriverCall::number`] is added to this.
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
        pub const CONTEXT: usize = 40;
        pub const CORRELATION: usize = 64;
    }

    pub mod copy_kind {
        pub const HOST_TO_DEVICE: u8 = 1;
        pub const DEVICE_TO_HOST: u8 = 2;
        pub const HOST_TO_ARRAY: u8 = 3;
        pub const ARRAY_TO_HOST: u8 = 4;
        pub const ARRAY_TO_ARRAY: u8 = 5;
        pub const ARRAY_TO_DEVICE: u8 = 6;
        pub const DEVICE_TO_ARRAY: u8 = 7;
        pub const DEVICE_TO_DEVICE: u8 = 8;
        pub const HOST_TO_HOST: u8 = 9;
        pub const PEER_TO_PEER: u8 = 10;
    }

    pub mod memory_kind {
        pub const PAGEABLE: u8 = 1;
        pub const PINNED: u8 = 2;
        pub const DEVICE: u8 = 3;
        pub const ARRAY: u8 = 4;
    }
}

numbered! {
    /// How a call orders work on the GPU, or waits for it.
    pub enum Order {
        RecordsEvent,
        /// Later work on the stream waits for the event.
        OrdersStream,
        AwaitsStream,
        AwaitsEvent,
        AwaitsContext,
    }
}
