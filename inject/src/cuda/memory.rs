//! For `--trace memory`, reports the device, pinned and managed memory that the driver gives and takes back.

use jtrace_protocol::cuda::{DRIVER_CALLS, Does};
use jtrace_protocol::memory::Kind;
use jtrace_protocol::message::Freed;
use jtrace_shim::{memory, thread};

/// What the driver's function of this name does, if memory is traced.
pub fn what_call_does(name: impl Fn() -> &'static [u8]) -> Option<Does> {
    let name = memory::session().map(|_| name()).filter(|name| name.starts_with(b"cuMem"))?;
    let name = name.strip_suffix(b"_ptsz").unwrap_or(name);
    DRIVER_CALLS.iter().find(|(known, _)| known.as_bytes() == name).map(|(_, does)| *does)
}

pub fn before_call(does: Does, argument: impl Fn(usize) -> usize) {
    let Some(session) = memory::session() else { return };
    let bytes = match does {
        Does::Frees => 0,
        Does::Unmaps => argument(1) as u64,
        _ => return,
    };
    let freed = Freed { kind: Kind::Device, address: argument(0) as u64, bytes, since_ticks: session.now() };
    thread::current().report_free(freed);
}

/// # Safety
/// The arguments must be those of a call that does this, and that has succeeded.
pub unsafe fn after_call(does: Does, argument: impl Fn(usize) -> usize) {
    // SAFETY: the caller's promise, so the driver has just stored it.
    let stored = |position| unsafe { (argument(position) as *const usize).as_ref() }.map_or(0, |word| *word);
    let (kind, address, bytes) = match does {
        Does::Allocates(kind) => (kind, stored(0), argument(1)),
        Does::AllocatesRows => (Kind::Device, stored(0), stored(1).wrapping_mul(argument(3))),
        Does::Maps => (Kind::Device, argument(0), argument(1)),
        _ => return,
    };
    thread::current().report_allocation(kind, address as u64, bytes as u64);
}
