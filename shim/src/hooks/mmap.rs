//! For `--trace memory`, reports the program's writable anonymous mappings.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::stacks::caller_registers;
use crate::{memory, thread};
use jtrace_protocol::memory::Kind;
use jtrace_protocol::message::{Freed, Remapped};
use jtrace_protocol::record::Encoded;

const FAILED: usize = usize::MAX;

/// Keeps the time from which the addresses that the call gives up may be another thread's.
pub extern "C" fn pre(frame: &mut Frame, entry: &Entry) -> usize {
    frame.kept[0] = memory::session().map_or(0, |session| session.now() as usize);
    timed::pre_argument(frame, entry)
}

/// `None` if memory is not traced.
fn since_ticks(frame: &Frame) -> Option<u64> {
    Some(frame.kept[0] as u64).filter(|ticks| *ticks != 0)
}

fn report_unmapping(address: usize, bytes: usize, since_ticks: u64) {
    let freed = Freed { kind: Kind::Mapped, address: address as u64, bytes: bytes as u64, since_ticks };
    thread::current().report_free(freed);
}

pub extern "C" fn post_mmap(address: usize, frame: &mut Frame) -> usize {
    timed::post_result(address, frame);
    let Some(since_ticks) = since_ticks(frame).filter(|_| address != FAILED) else { return address };
    let [_, bytes, protection, flags, ..] = frame.args;
    if flags as i32 & libc::MAP_FIXED != 0 {
        report_unmapping(address, bytes, since_ticks);
    }
    let thread = thread::current();
    let is_memory = flags as i32 & libc::MAP_ANONYMOUS != 0 && protection as i32 & libc::PROT_WRITE != 0;
    // What CUDA maps for pinned memory is counted as that.
    if is_memory && !thread.is_in_cuda_call_or_own_work() {
        thread.report_allocation(Kind::Mapped, address as u64, bytes as u64);
    }
    address
}

pub extern "C" fn post_munmap(result: usize, frame: &mut Frame) -> usize {
    timed::post_result(result, frame);
    if let Some(since_ticks) = since_ticks(frame).filter(|_| result as i32 == 0) {
        report_unmapping(frame.args[0], frame.args[1], since_ticks);
    }
    result
}

pub extern "C" fn post_mremap(address: usize, frame: &mut Frame) -> usize {
    timed::post_result(address, frame);
    let Some(since_ticks) = since_ticks(frame).filter(|_| address != FAILED) else { return address };
    let [old_address, old_bytes, bytes, ..] = frame.args;
    let thread = thread::current();
    let Some(session) = thread.session_for_new_blocks() else {
        report_unmapping(old_address, old_bytes, since_ticks);
        return address;
    };
    let moved = Remapped {
        registers: caller_registers(frame),
        old_address: old_address as u64,
        old_bytes: old_bytes as u64,
        since_ticks,
        address: address as u64,
        bytes: bytes as u64,
    };
    // SAFETY: the registers are those of the stub's caller.
    unsafe { thread.send_with_stack(session, &mut Encoded::new(&moved), moved.registers) };
    address
}
