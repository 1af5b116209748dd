//! Describes the work that a driver call is about to start, from its arguments, as CUPTI's record of it would.

use super::driver::{call, get};
use super::{KERNELS, mixed, send};
use jtrace_protocol::cuda::activity::{self, BYTES_READ, copy, kernel, memory_kind};
use jtrace_protocol::cuda::{DriverCall, Operation, Side, Stream};
use jtrace_protocol::message::KernelNamed;
use jtrace_shim::text::bytes_at;
use jtrace_shim::thread;

/// As many as `cuLaunchKernel` has. For other functions the surplus is harmless words of the caller's stack.
pub type Arguments = [usize; 11];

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

/// The bytes that a call moves, and the kinds of memory that it moves them between.
#[derive(Default)]
struct Movement {
    bytes: usize,
    from: u8,
    to: u8,
    is_between_devices: bool,
}

/// The arguments of a call that does `operation`.
struct Request<'call> {
    operation: Operation,
    arguments: &'call Arguments,
}

impl Work {
    /// `None` unless the call starts work now.
    ///
    /// # Safety
    /// The arguments must be those of this call.
    pub unsafe fn of(call: DriverCall, arguments: &Arguments, correlation: u32) -> Option<Self> {
        let request = Request { operation: call.operation(), arguments };
        let stream = with_default(request.stream()?, call.is_per_thread);
        // SAFETY: each only stores a number, and refuses a bad stream.
        let (context, device) = unsafe {
            // Work that is being captured runs later, as part of a graph.
            let mut capture_status = 0_u32;
            call!(cuStreamIsCapturing, stream, &raw mut capture_status)
                .ok()
                .filter(|()| capture_status == 0)?;
            let context = get!(cuCtxGetCurrent -> usize).ok().filter(|context| *context != 0)?;
            (context, get!(cuCtxGetDevice -> u32).unwrap_or(0))
        };
        let mut work = Self { context, stream, kernel: 0, shape: 0, record: [0; _] };
        let (device_at, correlation_at) = match request.kernel() {
            Some((kernel, sizes)) => {
                work.describe_kernel(kernel, sizes);
                (kernel::DEVICE, kernel::CORRELATION)
            }
            None => {
                work.describe_movement(request.kind(), &request.movement().filter(|moved| moved.bytes != 0)?);
                (copy::DEVICE, copy::CORRELATION)
            }
        };
        work.put_all(device_at, [device, (context >> 4) as u32, stream_id(stream, false)]);
        work.put_all(correlation_at, [correlation]);
        if request.operation == Operation::LaunchGraph {
            work.shape = mixed(request.argument(0) as u64);
        }
        Some(work)
    }

    fn describe_kernel(&mut self, handle: usize, sizes: [u32; 7]) {
        let [x, y, z, block_x, block_y, block_z, shared_bytes] = sizes;
        self.kernel = handle as u64;
        self.shape = sizes.into_iter().fold(self.kernel, |hash, size| mixed(hash ^ u64::from(size)));
        // SAFETY: the driver is about to launch it.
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

impl Movement {
    fn of(bytes: usize, from: u8, to: u8) -> Self {
        Self { bytes, from, to, is_between_devices: false }
    }

    /// In CUPTI's numbers.
    fn copy_kind(&self) -> u8 {
        use memory_kind::{ARRAY, DEVICE};
        match (self.from, self.to) {
            _ if self.is_between_devices => 10,
            (ARRAY, ARRAY) => 5,
            (ARRAY, DEVICE) => 6,
            (ARRAY, _) => 4,
            (DEVICE, ARRAY) => 7,
            (DEVICE, DEVICE) => 8,
            (DEVICE, _) => 2,
            (_, ARRAY) => 3,
            (_, DEVICE) => 1,
            _ => 9,
        }
    }
}

impl Request<'_> {
    fn argument(&self, position: usize) -> usize {
        self.arguments.get(position).copied().unwrap_or(0)
    }

    /// # Safety
    /// The argument must be null, or point to a list or a struct that has this element.
    unsafe fn element<T: Copy>(&self, position: usize, index: usize) -> Option<T> {
        let start = self.argument(position) as *const T;
        // SAFETY: the caller's promise.
        (!start.is_null()).then(|| unsafe { start.add(index).read() })
    }

    fn stream(&self) -> Option<usize> {
        use Operation::*;
        let stream = match self.operation {
            Launch => Stream::At(8),
            // SAFETY: a field of the configuration.
            LaunchByConfig => return unsafe { self.element(0, 4) },
            LaunchGraph => Stream::At(1),
            Copy { stream, .. }
            | CopyBlock { stream, .. }
            | CopyPeer { stream }
            | CopyPeerBlock { stream }
            | CopyBatch { stream }
            | CopyBlockBatch { stream, .. }
            | Memset { stream, .. }
            | Memset2d { stream, .. } => stream,
            _ => return None,
        };
        Some(if let Stream::At(position) = stream { self.argument(position) } else { 0 })
    }

    /// With the sizes of its grid, its block and its shared memory.
    fn kernel(&self) -> Option<(usize, [u32; 7])> {
        match self.operation {
            Operation::Launch => {
                Some((self.argument(0), core::array::from_fn(|at| self.argument(at + 1) as u32)))
            }
            Operation::LaunchByConfig => {
                // SAFETY: the configuration begins with these.
                Some((
                    self.argument(1),
                    core::array::from_fn(|at| unsafe { self.element(0, at) }.unwrap_or(0)),
                ))
            }
            _ => None,
        }
    }

    fn kind(&self) -> u32 {
        match self.operation {
            Operation::LaunchGraph => activity::GRAPH,
            Operation::Memset { .. } | Operation::Memset2d { .. } => activity::MEMSET,
            _ => activity::COPY,
        }
    }

    fn movement(&self) -> Option<Movement> {
        let filled = |bytes| Movement { bytes, ..Movement::default() };
        let kind_of = |side| match side {
            Side::At(position) => kind_at(self.argument(position)),
            Side::Array => memory_kind::ARRAY,
        };
        Some(match self.operation {
            Operation::Copy { to, from, bytes, .. } => {
                Movement::of(self.argument(bytes), kind_of(from), kind_of(to))
            }
            // SAFETY: here and below, the operation says what the arguments are.
            Operation::CopyBlock { dimensions, .. } => unsafe { self.block(dimensions) }?,
            Operation::CopyPeerBlock { .. } => {
                // SAFETY: see above.
                let block = unsafe { self.block(3) }?;
                Movement { is_between_devices: true, ..block }
            }
            Operation::CopyPeer { .. } => Movement {
                is_between_devices: true,
                ..Movement::of(self.argument(4), memory_kind::DEVICE, memory_kind::DEVICE)
            },
            // SAFETY: see above.
            Operation::CopyBatch { .. } => unsafe { self.batch() }?,
            Operation::CopyBlockBatch { count, list, .. } => {
                let count = count.map_or(1, |position| self.argument(position));
                // SAFETY: see above.
                unsafe { self.batch_of_blocks(count, list) }?
            }
            Operation::Memset { width, .. } => filled(self.argument(2).wrapping_mul(width)),
            Operation::Memset2d { width, .. } => {
                filled(self.argument(3).wrapping_mul(self.argument(4)).wrapping_mul(width))
            }
            _ => filled(1),
        })
    }

    /// Each side is its offsets, a type, then a host and a device address. The sizes follow both sides.
    ///
    /// # Safety
    /// The call must be of this kind.
    unsafe fn block(&self, dimensions: usize) -> Option<Movement> {
        const HOST: u32 = 1;
        const ARRAY: u32 = 3;
        const UNIFIED: u32 = 4;
        // SAFETY: the caller's promise.
        let word = |index| unsafe { self.element::<usize>(0, index) };
        let (type_at, side_words) = if dimensions == 2 { (2, 7) } else { (4, 11) };
        let kind_of = |at: usize| match word(at)? as u32 {
            HOST => word(at + 1).map(kind_at),
            UNIFIED => word(at + 2).map(kind_at),
            ARRAY => Some(memory_kind::ARRAY),
            _ => Some(memory_kind::DEVICE),
        };
        let bytes = product((0..dimensions).map(|at| word(2 * side_words + at)))?;
        Some(Movement::of(bytes, kind_of(type_at)?, kind_of(side_words + type_at)?))
    }

    /// A batch is one piece of work, whose direction is that of its first copy.
    ///
    /// # Safety
    /// The call must be of this kind.
    unsafe fn batch(&self) -> Option<Movement> {
        let count = Some(self.argument(3)).filter(|count| *count != 0)?;
        // SAFETY: the caller's promise.
        let entry = |list, index| unsafe { self.element::<usize>(list, index) };
        let bytes = sum((0..count).map(|index| entry(2, index)))?;
        Some(Movement::of(bytes, kind_at(entry(1, 0)?), kind_at(entry(0, 0)?)))
    }

    /// A description is two sides, each a type and an address among others, and then three sizes. Those count
    /// elements, which are bytes unless a side is an array.
    ///
    /// # Safety
    /// The call must be of this kind.
    unsafe fn batch_of_blocks(&self, count: usize, list: usize) -> Option<Movement> {
        const POINTER: u32 = 1;
        const SIDE_WORDS: usize = 5;
        const WORDS: usize = 14;
        if count == 0 {
            return None;
        }
        // SAFETY: the caller's promise.
        let word = |index| unsafe { self.element::<usize>(list, index) };
        let kind_of = |at: usize| match word(at)? as u32 {
            POINTER => word(at + 1).map(kind_at),
            _ => Some(memory_kind::ARRAY),
        };
        let size_of = |index: usize| product((0..3).map(|at| word(index * WORDS + 2 * SIDE_WORDS + at)));
        Some(Movement::of(sum((0..count).map(size_of))?, kind_of(0)?, kind_of(SIDE_WORDS)?))
    }
}

fn sum(mut sizes: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    sizes.try_fold(0_usize, |all, size| Some(all.wrapping_add(size?)))
}

fn product(mut sizes: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    sizes.try_fold(1_usize, |all, size| Some(all.wrapping_mul(size?)))
}

fn kind_at(address: usize) -> u8 {
    const MEMORY_TYPE: usize = 2;
    const HOST: u32 = 1;
    // SAFETY: it takes any address, and fails for one that CUDA does not know.
    match unsafe { get!(cuPointerGetAttribute -> u32, MEMORY_TYPE, address) } {
        Ok(HOST) => memory_kind::PINNED,
        Ok(_) => memory_kind::DEVICE,
        Err(_) => memory_kind::PAGEABLE,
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
        let (function, name) =
            match get!(cuFuncGetName -> usize, kernel).or_else(|_| get!(cuKernelGetName -> usize, kernel)) {
                name if get!(cuFuncGetAttribute -> i32, REGISTERS, kernel).is_ok() => (Ok(kernel), name),
                name => (get!(cuKernelGetFunction -> usize, kernel), name),
            };
        _ = function.and_then(|function| call!(cuFuncLoad, function));
        // Before CUDA 12.3 the name is known only from the call that found the kernel.
        _ = name.map(|name| send(KernelNamed { kernel: kernel as u64 }, bytes_at(name as _)));
    }
}
