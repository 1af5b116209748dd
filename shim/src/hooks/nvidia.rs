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

/// Both look for a tool in a variable. Answering here keeps it out of the program's environment.
pub extern "C" fn post_getenv(result: usize, frame: &mut Frame) -> usize {
    // SAFETY: the real function has just read the name.
    let name = if result == 0 { unsafe { bytes_at(frame.args[0] as _) } } else { b"" };
    if name != nvtx::VARIABLE && name != cuda::VARIABLE {
        return result;
    }
    let session = thread::current().session().filter(|session| {
        if name == nvtx::VARIABLE { &session.control.traces_nvtx } else { &session.control.traces_cuda }
            .load(Relaxed)
            != 0
    });
    session.map_or(0, |session| session.library.as_ptr() as usize)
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
