//! For `--trace memory`, reports the device, pinned and managed memory that the driver gives and takes back.

use jtrace_protocol::cuda::Operation;
use jtrace_protocol::memory::Kind;
use jtrace_protocol::message::Freed;
use jtrace_shim::{memory, thread};

pub fn before_call(operation: Operation, argument: impl Fn(usize) -> usize) {
    let Some(session) = memory::session() else { return };
    let bytes = match operation {
        Operation::Frees => 0,
        Operation::Unmaps => argument(1) as u64,
        _ => return,
    };
    let freed = Freed { kind: Kind::Device, address: argument(0) as u64, bytes, since_ticks: session.now() };
    thread::current().report_free(freed);
}

/// # Safety
/// The arguments must be those of a call that does this, and that has succeeded.
pub unsafe fn after_call(operation: Operation, argument: impl Fn(usize) -> usize) {
    // SAFETY: the caller's promise, so the driver has just stored it.
    let stored = |position| unsafe { (argument(position) as *const usize).as_ref() }.map_or(0, |word| *word);
    let (kind, address, bytes) = match operation {
        Operation::Allocates(kind) => (kind, stored(0), argument(1)),
        Operation::AllocatesRows => (Kind::Device, stored(0), stored(1).wrapping_mul(argument(3))),
        Operation::Maps => (Kind::Device, argument(0), argument(1)),
        _ => return,
    };
    thread::current().report_allocation(kind, address as u64, bytes as u64);
}
