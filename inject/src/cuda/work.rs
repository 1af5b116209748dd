//! Describes the work that a driver call is about to start, from its arguments, as CUPTI's record of it would.

use super::driver::{call, get};
use super::request::{Arguments, Movement, Request};
use super::{KERNELS, mixed, send};
use jtrace_protocol::cuda::activity::{self, BYTES_READ, copy, kernel};
use jtrace_protocol::cuda::{DriverCall, Operation};
use jtrace_protocol::message::KernelNamed;
use jtrace_shim::text::bytes_at;
use jtrace_shim::thread;

/// The handles of the two default streams.
const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;

pub struct Work {
    pub context: usize,
    pub stream: usize,
    pub kernel: u64,
    /// A hash that is equal for work of the same kind and size, which is likely to take as long.
    pub shape: u64,
    pub record: [u8; BYTES_READ],
}

/// The number by which the work on a stream is reported.
pub fn stream_id(stream: usize, is_per_thread: bool) -> u32 {
    match with_default(stream, is_per_thread) {
        LEGACY_STREAM => LEGACY_STREAM as u32,
        PER_THREAD_STREAM => (core::ptr::from_ref(thread::current()) as usize >> 4) as u32,
        stream => (stream >> 4) as u32,
    }
}

fn with_default(stream: usize, is_per_thread: bool) -> usize {
    match stream {
        0 if is_per_thread => PER_THREAD_STREAM,
        0 => LEGACY_STREAM,
        _ => stream,
    }
}

/// Work that is being captured runs later, as part of a graph.
fn runs_now(stream: usize) -> bool {
    let mut capture_status = 0_u32;
    // SAFETY: it only stores a number, and refuses a bad stream.
    let is_known = unsafe { call!(cuStreamIsCapturing, stream, &raw mut capture_status) }.is_ok();
    is_known && capture_status == 0
}

impl Work {
    /// `None` unless the call starts work now.
    ///
    /// # Safety
    /// The arguments must be those of this call.
    pub unsafe fn of(call: DriverCall, arguments: &Arguments, correlation: u32) -> Option<Self> {
        let operation = call.operation();
        // SAFETY: the caller's promise.
        let request = unsafe { Request::new(operation, arguments) };
        let stream = with_default(request.stream()?, call.is_per_thread);
        if !runs_now(stream) {
            return None;
        }
        // SAFETY: it only stores a number.
        let context = unsafe { get!(cuCtxGetCurrent -> usize) }.ok().filter(|context| *context != 0)?;
        // SAFETY: likewise.
        let device = unsafe { get!(cuCtxGetDevice -> u32) }.unwrap_or(0);
        let mut work = Self { context, stream, kernel: 0, shape: 0, record: [0; _] };
        let (device_at, correlation_at) = match request.kernel() {
            Some((kernel, sizes)) => {
                // SAFETY: the caller's promise, so the driver is about to launch it.
                unsafe { work.describe_kernel(kernel, sizes) };
                (kernel::DEVICE, kernel::CORRELATION)
            }
            None => {
                work.describe_movement(request.kind(), &request.movement().filter(|moved| moved.bytes != 0)?);
                (copy::DEVICE, copy::CORRELATION)
            }
        };
        work.put_all(device_at, [device, (context >> 4) as u32, stream_id(stream, false)]);
        work.put_all(correlation_at, [correlation]);
        if operation == Operation::LaunchGraph {
            work.shape = mixed(request.argument(0) as u64);
        }
        Some(work)
    }

    /// # Safety
    /// As for [`introduce`].
    unsafe fn describe_kernel(&mut self, handle: usize, sizes: [u32; 7]) {
        let [x, y, z, block_x, block_y, block_z, shared_bytes] = sizes;
        self.kernel = handle as u64;
        self.shape = sizes.into_iter().fold(self.kernel, |hash, size| mixed(hash ^ u64::from(size)));
        // SAFETY: the caller's promise.
        KERNELS.once(self.kernel ^ (self.context as u64) << 16, || unsafe { introduce(handle) });
        self.put_all(0, [activity::KERNEL]);
        self.put_all(kernel::GRID, [x, y, z, block_x, block_y, block_z, 0, shared_bytes]);
    }

    fn describe_movement(&mut self, kind: u32, moved: &Movement) {
        let copy_kind = moved.copy_kind();
        let parts = [kind.into(), moved.from.into(), moved.to.into(), moved.bytes as u64];
        self.shape = parts.into_iter().fold(0, |hash, part| mixed(hash ^ part));
        self.put_all(0, [kind]);
        self.put(copy::COPY_KIND, &[copy_kind, moved.from, moved.to]);
        self.put(copy::BYTES, &moved.bytes.to_ne_bytes());
    }

    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.record.iter_mut().skip(offset).zip(bytes).for_each(|(place, byte)| *place = *byte);
    }

    fn put_all<const N: usize>(&mut self, offset: usize, values: [u32; N]) {
        self.put(offset, values.map(u32::to_ne_bytes).as_flattened());
    }
}

/// Names a kernel, and has it loaded now: between the two events, that would count as its running time.
///
/// # Safety
/// `kernel` must be what the driver is about to launch: a function, or a library's kernel.
unsafe fn introduce(kernel: usize) {
    const REGISTERS: usize = 4;
    // SAFETY: the caller's promise. Each call refuses the other kind of handle.
    unsafe {
        let name = get!(cuFuncGetName -> usize, kernel).or_else(|_| get!(cuKernelGetName -> usize, kernel));
        let is_function = get!(cuFuncGetAttribute -> i32, REGISTERS, kernel).is_ok();
        let function = if is_function { Ok(kernel) } else { get!(cuKernelGetFunction -> usize, kernel) };
        if let Ok(function) = function {
            _ = call!(cuFuncLoad, function);
        }
        // Before CUDA 12.3 the name is known only from the call that found the kernel.
        if let Ok(name) = name {
            send(KernelNamed { kernel: kernel as u64 }, bytes_at(name as _));
        }
    }
}
