//! How NVTX and the CUDA driver come to load us, and how a program gets CUPTI back.

use crate::entry::Entry;
use crate::frame::Frame;
use crate::text::bytes_at;
use crate::{HOST, loader, thread};
use core::sync::atomic::Ordering::Relaxed;
use jtrace_protocol::{cuda, nvtx};

pub extern "C" fn pre_getenv(_: &mut Frame, entry: &Entry) -> usize {
    entry.real()
}

/// NVTX and the driver look for a tool in a variable. Answering here keeps it out of the program's environment.
pub extern "C" fn post_getenv(result: usize, frame: &mut Frame) -> usize {
    if result != 0 {
        return result;
    }
    // SAFETY: the real function has just read the name.
    let name = unsafe { bytes_at(frame.args[0] as _) };
    if name != nvtx::VARIABLE && name != cuda::VARIABLE {
        return 0;
    }
    let Some(session) = thread::current().session() else { return 0 };
    let control = session.control;
    let is_traced = if name == nvtx::VARIABLE { &control.traces_nvtx } else { &control.traces_cuda };
    if is_traced.load(Relaxed) != 0 { session.library.as_ptr() as usize } else { 0 }
}

/// Only one client of CUPTI fits in a process. If the program has brought another release, the call is meant for that.
pub extern "C" fn pre_cupti(_: &mut Frame, entry: &Entry) -> usize {
    let own_copy = (HOST.yield_cupti)();
    let mut others =
        loader::later_objects().filter(|object| core::ptr::from_ref(*object) as usize != own_copy);
    others
        .find_map(|object| object.definition(entry.symbol_and_version().0, b""))
        .unwrap_or_else(|| entry.real())
}

/// # Safety
/// `name` must be the C string that `dlsym` is about to look up.
pub unsafe fn notice_lookup(name: usize) {
    // SAFETY: the caller's promise.
    let name = unsafe { bytes_at(name as _) };
    if name.starts_with(b"cuptiSubscribe") || name.starts_with(b"cuptiActivityRegisterCallbacks") {
        (HOST.yield_cupti)();
    }
}
