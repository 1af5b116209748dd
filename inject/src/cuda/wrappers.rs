//! Without CUPTI, the driver's own functions are patched to come here. That catches every caller, however it
//! found them: a static or a shared runtime, `dlsym`, or `cuGetProcAddress`.

use super::request::Arguments;
use super::work::{self, Work};
use super::{KERNELS, begin_call, events, memory, on_profiler_call, order, send};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use jtrace_protocol::cuda::{DriverCall, LINK_BASE, Operation, WRAPPED_BASE};
use jtrace_protocol::message::{KernelAliased, KernelNamed};
use jtrace_shim::cuda_calls::Site;
use jtrace_shim::text::bytes_at;
use jtrace_shim::thread;

type Real = extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> i32;

static REALS: [AtomicUsize; DriverCall::COUNT] = [const { AtomicUsize::new(0) }; _];
static ARE_LINKED: AtomicBool = AtomicBool::new(false);

/// Each function needs a wrapper of its own, which knows its number as two hexadecimal digits.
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

static WRAPPERS: [[Real; 16]; DriverCall::COUNT.div_ceil(16)] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11);

/// Returns the wrapper that is to stand in for the function that has been moved to `real`.
///
/// # Safety
/// `real` must be the driver's function that `code` names.
pub unsafe fn link(code: u64, real: usize) -> Option<usize> {
    let index = code.checked_sub(LINK_BASE).filter(|_| events::prepare())? as usize;
    REALS.get(index)?.store(real, Relaxed);
    ARE_LINKED.store(true, Relaxed);
    Some(*WRAPPERS.as_flattened().get(index)? as usize)
}

pub fn are_linked() -> bool {
    ARE_LINKED.load(Relaxed)
}

#[inline(never)]
fn wrap(number: usize, arguments: &Arguments) -> i32 {
    static LAST_CORRELATION: AtomicU32 = AtomicU32::new(0);
    const UNKNOWN_ERROR: i32 = 999;
    // Only the wrappers that have one are ever linked.
    let Some(moved) = REALS.get(number) else { return UNKNOWN_ERROR };
    let [a, b, c, d, e, f, g, h, i, j, k] = *arguments;
    let real = || {
        // SAFETY: `link` stored the moved function, which gets the arguments that its caller gave.
        let function = unsafe { core::mem::transmute::<usize, Real>(moved.load(Relaxed)) };
        function(a, b, c, d, e, f, g, h, i, j, k)
    };
    let thread = thread::current();
    // Our own events come through here too.
    if thread.is_in_cuda_call_or_own_work() {
        return real();
    }

    let call = DriverCall::from_number(number);
    let operation = call.operation();
    let function = WRAPPED_BASE + call.row as u16;
    let correlation = LAST_CORRELATION.fetch_add(1, Relaxed).wrapping_add(1);
    let site = match operation {
        Operation::Launch => Site::ToldApartBy(a),
        Operation::LaunchByConfig => Site::ToldApartBy(b),
        Operation::AliasesKernel => Site::NotNeeded,
        _ => Site::ToldApartBy(0),
    };
    begin_call(thread, function, || call.name().as_bytes(), site, correlation);
    match operation {
        Operation::EndsContext { waits } => events::release_all(waits),
        Operation::Profiler { starts } => on_profiler_call(thread, starts),
        Operation::UnloadsKernels => KERNELS.forget(),
        _ => {}
    }
    let argument = |position: usize| arguments.get(position).copied().unwrap_or(0);
    memory::before_call(operation, argument);
    order::before_call(operation, argument, |stream| work::stream_id(stream, call.is_per_thread));
    // SAFETY: the arguments are this call's.
    let work = thread.is_recording_cuda_call().then(|| unsafe { Work::of(call, arguments, correlation) });
    let result = match work.flatten() {
        Some(work) => events::time(work, real),
        None => real(),
    };
    thread.end_cuda_call(function, result);
    if result == 0 {
        // SAFETY: the arguments are this call's, and it has succeeded.
        unsafe {
            name_kernel(operation, arguments);
            memory::after_call(operation, argument);
        }
    }
    result
}

/// # Safety
/// The arguments must be those of a call that does this, and that has succeeded.
unsafe fn name_kernel(operation: Operation, [stored, given, name, ..]: &Arguments) {
    // SAFETY: the caller's promise, so the driver has just stored the kernel and read the name.
    unsafe {
        let kernel = || (*stored as *const u64).read();
        match operation {
            Operation::NamesKernel => send(KernelNamed { kernel: kernel() }, bytes_at(*name as _)),
            Operation::AliasesKernel => send(KernelAliased { kernel: kernel(), same_as: *given as u64 }, b""),
            _ => {}
        }
    }
}
