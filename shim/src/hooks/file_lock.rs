//! Locks on files. Only the kernel knows who waits for one, so its holder gives a stack when it takes the lock.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::thread;
use jtrace_protocol::message::{FileLockMode, LocksFile};

fn whole_file(mode: FileLockMode, belongs_to_process: bool) -> LocksFile {
    LocksFile { mode, start: 0, end: u64::MAX, belongs_to_process }
}

fn enter(frame: &mut Frame, entry: &Entry, request: Option<LocksFile>) -> usize {
    let thread = thread::current();
    if let Some(request) = request.filter(|_| thread.will_record(entry.function)) {
        if request.mode != FileLockMode::Unlock {
            thread.take_holder_stack(frame);
        }
        thread.send(request);
    }
    timed::pre_any(frame, entry)
}

pub extern "C" fn pre_flock(frame: &mut Frame, entry: &Entry) -> usize {
    let mode = match frame.args[1] as i32 & !libc::LOCK_NB {
        libc::LOCK_SH => Some(FileLockMode::Shared),
        libc::LOCK_EX => Some(FileLockMode::Exclusive),
        libc::LOCK_UN => Some(FileLockMode::Unlock),
        _ => None,
    };
    enter(frame, entry, mode.map(|mode| whole_file(mode, false)))
}

/// The section starts at the file's position, which is not known here.
pub extern "C" fn pre_lockf(frame: &mut Frame, entry: &Entry) -> usize {
    let mode = match frame.args[1] as i32 {
        libc::F_LOCK | libc::F_TLOCK => Some(FileLockMode::Exclusive),
        libc::F_ULOCK => Some(FileLockMode::Unlock),
        _ => None,
    };
    enter(frame, entry, mode.map(|mode| whole_file(mode, true)))
}

pub extern "C" fn pre_fcntl(frame: &mut Frame, entry: &Entry) -> usize {
    let request = match frame.args[1] as i32 {
        libc::F_SETLK | libc::F_SETLKW => Some(described_lock(frame, true)),
        libc::F_OFD_SETLK | libc::F_OFD_SETLKW => Some(described_lock(frame, false)),
        _ => None,
    };
    enter(frame, entry, request)
}

/// A wild pointer must come back as an error, so only a description on the caller's stack is read.
fn described_lock(frame: &Frame, belongs_to_process: bool) -> LocksFile {
    let address = frame.args[2];
    if !thread::current().stacks.holds(frame, address, size_of::<libc::flock>()) {
        return whole_file(FileLockMode::Unknown, belongs_to_process);
    }
    // SAFETY: on the stack, and any bytes are a valid description.
    let lock = unsafe { (address as *const libc::flock).read_unaligned() };
    let mode = match i32::from(lock.l_type) {
        libc::F_RDLCK => FileLockMode::Shared,
        libc::F_WRLCK => FileLockMode::Exclusive,
        _ => FileLockMode::Unlock,
    };
    if i32::from(lock.l_whence) != libc::SEEK_SET || lock.l_len < 0 {
        return whole_file(mode, belongs_to_process);
    }
    let start = lock.l_start as u64;
    let end = if lock.l_len == 0 { u64::MAX } else { start.saturating_add(lock.l_len as u64) };
    LocksFile { mode, start, end, belongs_to_process }
}
