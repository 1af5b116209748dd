//! Starts and stops CUPTI, and passes on its records of the GPU's work.

use super::callbacks::{DRIVER_DOMAIN, RUNTIME_DOMAIN, on_call};
use super::driver::{call, get};
use super::{KERNELS, flusher, send};
use core::ffi::c_char;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use jtrace_protocol::cuda::activity::{self, copy, kernel};
use jtrace_protocol::message::{CuptiClock, CuptiYielded, GpuActivity, KernelNamed};
use jtrace_protocol::nvtx::name_hash;
use jtrace_shim::text::bytes_at;
use jtrace_shim::{loader, sys, thread};

const KINDS: [u32; 4] = [activity::KERNEL, activity::COPY, activity::MEMSET, activity::PEER_COPY];
/// A buffer comes back only when all work in it has finished, so a small one holds less back.
const BUFFER_BYTES: usize = 256 << 10;
const CANNOT_LOAD: i32 = -1;

static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);
/// The handle of the CUPTI that we loaded, unless the program had loaded it already.
static OWN_COPY: AtomicUsize = AtomicUsize::new(0);
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// A buffer to use again, whose pages need not be faulted in.
static SPARE: AtomicUsize = AtomicUsize::new(0);

pub fn subscriber() -> usize {
    SUBSCRIBER.load(Relaxed)
}

pub fn is_taken() -> bool {
    IS_TAKEN.load(Relaxed)
}

/// # Safety
/// `path` must be a C string that names CUPTI.
pub unsafe fn start(path: *const c_char) -> Result<(), i32> {
    let (dlopen, _) = loader::next_definition(b"dlopen", b"").ok_or(CANNOT_LOAD)?;
    // SAFETY: each call as CUPTI's documentation has it.
    unsafe {
        let had_cupti = loader::objects().any(|object| object.file_name().starts_with(b"libcupti"));
        let dlopen = core::mem::transmute::<usize, extern "C" fn(*const c_char, i32) -> usize>(dlopen);
        let handle = dlopen(path, libc::RTLD_LAZY);
        OWN_COPY.store(if had_cupti { 0 } else { handle }, Relaxed);
        if handle == 0 {
            // The message is not the program's to find.
            if let Some((dlerror, _)) = loader::next_definition(b"dlerror", b"") {
                core::mem::transmute::<usize, extern "C" fn() -> usize>(dlerror)();
            }
            return Err(CANNOT_LOAD);
        }
        let subscriber = get!(cuptiSubscribe -> usize, on_call as *const ())?;
        SUBSCRIBER.store(subscriber, Relaxed);
        let enable = || {
            call!(cuptiActivityRegisterCallbacks, give_buffer as *const (), take_buffer as *const ())?;
            KINDS.into_iter().try_for_each(|kind| call!(cuptiActivityEnable, kind))?;
            [DRIVER_DOMAIN, RUNTIME_DOMAIN]
                .into_iter()
                .try_for_each(|domain| call!(cuptiEnableDomain, 1, subscriber, domain))
        };
        enable().inspect_err(|_| stop())
    }
}

fn stop() {
    // SAFETY: undoes `start`.
    unsafe {
        KINDS.into_iter().for_each(|kind| _ = call!(cuptiActivityDisable, kind));
        _ = call!(cuptiUnsubscribe, SUBSCRIBER.swap(0, Relaxed));
    }
}

pub fn yield_to_program() -> usize {
    if !IS_TAKEN.swap(true, Relaxed) && SUBSCRIBER.load(Relaxed) != 0 {
        flusher::exclusively(stop);
        flusher::finish();
        send(CuptiYielded {}, b"");
    }
    OWN_COPY.load(Relaxed)
}

/// Before CUDA 11.1 a flush waits for every stream, which would change how the program runs.
pub fn flush_synchronises() -> bool {
    const VERSION_OF_11_1: u32 = 14;
    // SAFETY: it only stores a number.
    unsafe { get!(cuptiGetVersion -> u32) }.is_ok_and(|version| version < VERSION_OF_11_1)
}

pub fn flush(is_last: bool) {
    // SAFETY: takes a flag, which forces out unfinished records too.
    _ = unsafe { call!(cuptiActivityFlushAll, is_last) };
}

extern "C" fn give_buffer(buffer: &mut usize, bytes: &mut usize, most_records: &mut usize) {
    *buffer = match SPARE.swap(0, Acquire) {
        0 => sys::map(BUFFER_BYTES).unwrap_or(0),
        spare => spare,
    };
    *bytes = if *buffer == 0 { 0 } else { BUFFER_BYTES };
    *most_records = 0;
}

unsafe extern "C" fn take_buffer(context: usize, stream: u32, buffer: usize, _: usize, used: usize) {
    let mut record = core::ptr::null::<u8>();
    let mut dropped = 0_usize;
    // SAFETY: each call as CUPTI's documentation has it, and fields of the records that it gives.
    thread::current().unrecorded(|| unsafe {
        _ = call!(cuptiActivityGetNumDroppedRecords, context, stream, &raw mut dropped);
        let now_ns = get!(cuptiGetTimestamp -> u64).unwrap_or(0);
        send(CuptiClock { now_ns, dropped_records: dropped as u64 }, b"");
        while used != 0 && call!(cuptiActivityGetNextRecord, buffer, used, &raw mut record).is_ok() {
            let (key, bytes) = match record.cast::<u32>().read() {
                activity::KERNEL => {
                    let name = bytes_at(record.add(kernel::NAME).cast::<*const c_char>().read());
                    let key = name_hash(name.iter().copied());
                    KERNELS.once(key, || send(KernelNamed { kernel: key }, name));
                    (key, activity::BYTES_READ)
                }
                kind if KINDS.contains(&kind) => (0, copy::BYTES_READ),
                _ => continue,
            };
            send(GpuActivity { kernel: key }, core::slice::from_raw_parts(record, bytes));
        }
        if let older @ 1.. = SPARE.swap(buffer, AcqRel) {
            sys::unmap(older, BUFFER_BYTES);
        }
    });
}
