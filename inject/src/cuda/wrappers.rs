//! Without CUPTI, the driver's own functions are patched to come here. That catches every caller, however it
//! found them: a static or a shared runtime, `dlsym`, or `cuGetProcAddress`.

use super::driver::{call, get};
use super::events::{self, Work};
use super::{KERNELS, begin_call, memory, on_profiler_call, send};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use jtrace_protocol::cuda::activity::{self, copy, kernel};
use jtrace_protocol::cuda::{DRIVER_CALLS, Does, LINK_BASE, WRAPPED_BASE};
use jtrace_protocol::message::{KernelAliased, KernelNamed};
use jtrace_shim::text::bytes_at;
use jtrace_shim::thread;

/// As many as `cuLaunchKernel` has. For other functions the surplus is harmless words of the caller's stack.
type Arguments = [usize; 11];
type Real = extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> i32;

const LINKS: usize = 2 * DRIVER_CALLS.len();
const PER_THREAD_STREAM: usize = 2;
/// In CUPTI's numbers.
const PAGEABLE: u8 = 1;
const PINNED: u8 = 2;
const DEVICE: u8 = 3;

static REALS: [AtomicUsize; LINKS] = [const { AtomicUsize::new(0) }; _];
static ARE_LINKED: AtomicBool = AtomicBool::new(false);

#[allow(clippy::too_many_arguments)]
extern "C" fn wrapper<const HIGH: usize, const LOW: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
    h: usize,
    i: usize,
    j: usize,
    k: usize,
) -> i32 {
    wrap(HIGH * 16 + LOW, &[a, b, c, d, e, f, g, h, i, j, k])
}

macro_rules! wrappers {
    ($($high:literal)*) => { [$(wrappers!($high; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($high:literal; $($low:literal)*) => { [$(wrapper::<$high, $low> as Real),*] };
}

static WRAPPERS: [[Real; 16]; LINKS.div_ceil(16)] = wrappers!(0 1 2 3 4 5 6 7);

/// Returns the wrapper that is to stand in for the function that has been moved to `real`.
pub fn link(code: u64, real: usize) -> Option<usize> {
    let index = code.checked_sub(LINK_BASE).filter(|_| events::prepare())? as usize;
    REALS.get(index)?.store(real, Relaxed);
    ARE_LINKED.store(true, Relaxed);
    Some(*WRAPPERS.as_flattened().get(index)? as usize)
}

pub fn are_linked() -> bool {
    ARE_LINKED.load(Relaxed)
}

#[inline(never)]
fn wrap(index: usize, arguments: &Arguments) -> i32 {
    static LAST_CORRELATION: AtomicU32 = AtomicU32::new(0);
    const UNKNOWN_ERROR: i32 = 999;
    let thread = thread::current();
    // Only the wrappers that have both are ever linked.
    let (Some(&(name, does)), Some(moved)) = (DRIVER_CALLS.get(index / 2), REALS.get(index)) else {
        return UNKNOWN_ERROR;
    };
    let [a, b, c, d, e, f, g, h, i, j, k] = *arguments;
    // SAFETY: `link` stored the moved function, which gets the arguments that its caller gave.
    let real = || unsafe { core::mem::transmute::<usize, Real>(moved.load(Relaxed)) }(a, b, c, d, e, f, g, h, i, j, k);
    let correlation = LAST_CORRELATION.fetch_add(1, Relaxed).wrapping_add(1);
    let site = if does == Does::Launch {
        a
    } else if does == Does::LaunchByConfig {
        b
    } else {
        0
    };
    let is_outermost =
        begin_call(thread, WRAPPED_BASE + (index / 2) as u16, || name.as_bytes(), site, correlation);
    match does {
        Does::EndsContext { waits } if is_outermost => events::release_all(waits),
        Does::Profiler { starts } => on_profiler_call(thread, starts),
        Does::UnloadsKernels => KERNELS.forget(),
        _ => {}
    }
    let argument = |position: usize| arguments.get(position).copied().unwrap_or(0);
    memory::before_call(does, argument);
    // SAFETY: the arguments are those of the function that `does` describes.
    let planned = (is_outermost && thread.is_recording_foreign())
        .then(|| unsafe { describe(does, arguments, index % 2 == 1, correlation) });
    let result = match planned.flatten() {
        Some((context, stream, work)) => events::time(context, stream, work, real),
        None => real(),
    };
    if does == Does::NamesKernel && result == 0 {
        // SAFETY: the driver has just stored the one and read the other.
        unsafe { send(KernelNamed { kernel: (a as *const u64).read() }, bytes_at(c as _)) };
    }
    if does == Does::AliasesKernel && result == 0 {
        // SAFETY: the driver has just stored it.
        send(KernelAliased { kernel: unsafe { (a as *const u64).read() }, same_as: b as u64 }, b"");
    }
    thread.end_foreign(result);
    if result == 0 {
        // SAFETY: as for `describe`.
        unsafe { memory::after_call(does, argument) };
    }
    result
}

impl Work {
    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.record.iter_mut().skip(offset).zip(bytes).for_each(|(place, byte)| *place = *byte);
    }

    fn put_all<const N: usize>(&mut self, offset: usize, values: [usize; N]) {
        self.put(offset, values.map(|value| (value as u32).to_ne_bytes()).as_flattened());
    }
}

/// The context, the stream and the work, unless the call starts none now.
///
/// # Safety
/// The arguments must be those of a function that does this.
unsafe fn describe(
    does: Does,
    arguments: &Arguments,
    is_per_thread: bool,
    correlation: u32,
) -> Option<(usize, usize, Work)> {
    let argument = |position: usize| arguments.get(position).copied().unwrap_or(0);
    // SAFETY: the caller's promise, and fields that the driver is about to read too.
    unsafe {
        let word = |at: usize| (argument(0) != 0).then(|| (argument(0) as *const usize).add(at).read());
        let stream = match does {
            Does::Launch => argument(8),
            Does::LaunchByConfig => word(4)?,
            Does::LaunchGraph => argument(1),
            Does::Copy { stream, .. }
            | Does::CopyBlock { stream, .. }
            | Does::CopyPeer { stream }
            | Does::Memset { stream, .. }
            | Does::Memset2d { stream, .. } => {
                if stream == 0 {
                    0
                } else {
                    argument(stream)
                }
            }
            _ => return None,
        };
        let stream = if stream == 0 && is_per_thread { PER_THREAD_STREAM } else { stream };
        // Work that is being captured runs later, as part of a graph.
        let mut capture_status = 0_u32;
        call!(cuStreamIsCapturing, stream, &raw mut capture_status).ok().filter(|()| capture_status == 0)?;
        let context = get!(cuCtxGetCurrent -> usize).ok().filter(|context| *context != 0)?;
        let place = [
            get!(cuCtxGetDevice -> u32).unwrap_or(0) as usize,
            context >> 4,
            if stream <= PER_THREAD_STREAM { stream } else { stream >> 4 },
        ];

        let mut work = Work { kernel: 0, record: [0; _] };
        let (kind, bytes, memories) = match does {
            Does::Launch | Does::LaunchByConfig => {
                let by_config = |at: usize| (argument(0) as *const u32).add(at).read() as usize;
                let [x, y, z, block_x, block_y, block_z, shared] =
                    core::array::from_fn(
                        |at| if does == Does::Launch { argument(at + 1) } else { by_config(at) },
                    );
                work.kernel = argument(usize::from(does == Does::LaunchByConfig)) as u64;
                KERNELS.once(work.kernel ^ (context as u64) << 16, || introduce(work.kernel as usize));
                work.put_all(0, [activity::KERNEL as usize]);
                work.put_all(kernel::DEVICE, place);
                work.put_all(kernel::GRID, [x, y, z, block_x, block_y, block_z, 0, shared]);
                work.put_all(kernel::CORRELATION, [correlation as usize]);
                return Some((context, stream, work));
            }
            Does::Copy { bytes, .. } => {
                (activity::COPY, argument(bytes), [memory_kind(argument(1)), memory_kind(argument(0))])
            }
            Does::CopyPeer { .. } => (activity::COPY, argument(4), [DEVICE; 2]),
            Does::CopyBlock { dimensions, .. } => {
                // Each side is its offsets, a type, then a host and a device address; the sizes follow both.
                let (type_at, side) = if dimensions == 2 { (2, 7) } else { (4, 11) };
                let kind_of = |at: usize| {
                    Some(match word(at)? as u32 {
                        1 => memory_kind(word(at + 1)?),
                        4 => memory_kind(word(at + 2)?),
                        _ => DEVICE,
                    })
                };
                let bytes = (0..dimensions)
                    .try_fold(1_usize, |bytes, at| Some(bytes.wrapping_mul(word(2 * side + at)?)))?;
                (activity::COPY, bytes, [kind_of(type_at)?, kind_of(side + type_at)?])
            }
            Does::Memset { width, .. } => (activity::MEMSET, argument(2).wrapping_mul(width), [0; 2]),
            Does::Memset2d { width, .. } => {
                (activity::MEMSET, argument(3).wrapping_mul(argument(4)).wrapping_mul(width), [0; 2])
            }
            _ => (activity::GRAPH, 1, [0; 2]),
        };
        let copy_kind = match memories.map(|memory| memory == DEVICE) {
            _ if matches!(does, Does::CopyPeer { .. }) => 10,
            [false, true] => 1,
            [true, false] => 2,
            [true, true] => 8,
            [false, false] => 9,
        };
        work.put_all(0, [kind as usize]);
        work.put(copy::COPY_KIND, &[copy_kind, memories[0], memories[1]]);
        work.put(copy::BYTES, &bytes.to_ne_bytes());
        work.put_all(copy::DEVICE, place);
        work.put_all(copy::CORRELATION, [correlation as usize]);
        (bytes != 0).then_some((context, stream, work))
    }
}

fn memory_kind(address: usize) -> u8 {
    const MEMORY_TYPE: usize = 2;
    // SAFETY: it takes any address, and fails for one that CUDA does not know.
    match unsafe { get!(cuPointerGetAttribute -> u32, MEMORY_TYPE, address) } {
        Ok(1) => PINNED,
        Ok(_) => DEVICE,
        Err(_) => PAGEABLE,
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
