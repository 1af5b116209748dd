//! Calls that name a file, or change what a descriptor stands for.
//!
//! Changes are reported even while such calls are not recorded, as before `--delay` has passed. Otherwise later
//! calls would be put down to the wrong file.

use super::{stream, timed};
use crate::entry::Entry;
use crate::frame::Frame;
use crate::sys;
use crate::text::bytes_at;
use crate::thread::{self, Thread};
use core::sync::atomic::Ordering::Relaxed;
use jtrace_protocol::message::{CopiesFrom, DescriptorChanged, DescriptorsClosing, PathGiven};
use jtrace_table::{Effect, Returns, Subject};

fn follows_descriptors(thread: &Thread) -> bool {
    let session = thread.unmuted_session().filter(|_| thread.slot.get().is_some());
    session.is_some_and(|session| session.control.follows_descriptors.load(Relaxed) != 0)
}

/// Call it before the real function, since another thread may be given the number again before that has returned.
pub fn report_closing(first: u32, last: u32) {
    let thread = thread::current();
    if follows_descriptors(thread) {
        thread.send(DescriptorsClosing { first, last });
    }
}

pub fn report_close_range(first: u32, last: u32, flags: u32) {
    // With another flag, it leaves them open.
    if flags & !libc::CLOSE_RANGE_UNSHARE == 0 {
        report_closing(first, last);
    }
}

pub extern "C" fn pre_close(frame: &mut Frame, entry: &Entry) -> usize {
    let first = timed::subject(frame, entry) as u32;
    match entry.effect {
        Effect::ClosesRange(None) => report_closing(first, u32::MAX),
        Effect::ClosesRange(Some(at)) => {
            report_close_range(first, frame.arg(at) as u32, frame.arg(at + 1) as u32)
        }
        _ => report_closing(first, first),
    }
    timed::pre_any(frame, entry)
}

pub extern "C" fn pre_copy(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    if let Effect::CopiesFrom(at) = entry.effect
        && thread.will_record(entry.function)
    {
        thread.send(CopiesFrom { descriptor: frame.arg(at) as i32 });
    }
    timed::pre_argument(frame, entry)
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    let thread = thread::current();
    let entry = frame.entry;
    let is_recorded = frame.token != 0;
    let time = if is_recorded { Thread::exit_time(frame.token) } else { 0 };
    let may_change = entry.effect.names_descriptor(frame.args[1] as i32) && follows_descriptors(thread);
    if !is_recorded && !may_change {
        return result;
    }
    let failed = match entry.returns {
        Returns::Pointer | Returns::NewStream | Returns::NewDir => result == 0,
        _ => (result as i32) < 0,
    };
    let name = given_name(frame, failed.then(|| thread.errno()));
    // SAFETY: what the real function returned, or filled in and called a success.
    let recorded = unsafe {
        match entry.returns {
            Returns::NewStream => stream::descriptor(result) as usize,
            Returns::NewDir => timed::directory_descriptor(result) as usize,
            Returns::FdPair(at) if !failed => (frame.arg(at) as *const usize).read_unaligned(),
            _ => result,
        }
    };
    // A connection that is still in progress has named its socket too.
    let names_socket = matches!(entry.subject, Subject::Socket(_)) && name.is_some();
    if may_change && (!failed || names_socket) {
        let subject = timed::subject(frame, entry);
        let result = recorded as u64;
        let [first_inode, second_inode] = match (entry.subject, entry.returns) {
            (_, Returns::FdPair(_)) => [result as i32, (result >> 32) as i32].map(sys::descriptor_inode),
            (Subject::Nothing, Returns::NewStream) => [sys::descriptor_inode(result as i32); 2],
            _ => [0; 2],
        };
        let change =
            DescriptorChanged { function: entry.function, subject, result, first_inode, second_inode };
        thread.send_with_text(change, name.unwrap_or_default());
    } else if let Some(name) = name.filter(|_| is_recorded) {
        thread.send_with_text(PathGiven {}, name);
    }
    if is_recorded {
        thread.exit(frame, time, recorded);
    }
    result
}

/// The path or socket address. A program may pass a wild pointer and expect an error, so it is read only after the
/// call, and only if the outcome shows that the kernel could read it.
fn given_name(frame: &Frame, error: Option<i32>) -> Option<&[u8]> {
    let path_at = |at| {
        let is_readable = frame.arg(at) != 0 && error.is_none_or(is_about_a_readable_path);
        // SAFETY: the real function has just read the string.
        is_readable.then(|| unsafe { bytes_at(frame.arg(at) as *const _) })
    };
    match frame.entry.subject {
        Subject::Path(at) => path_at(at),
        Subject::PathAt(at) => path_at(at + 1),
        Subject::Socket(at) => {
            let address = frame.arg(at + 1);
            let length = frame.arg(at + 2) as u32 as usize;
            let was_read =
                matches!(error, None | Some(libc::EINPROGRESS | libc::ECONNREFUSED | libc::ETIMEDOUT));
            // SAFETY: the outcome shows that the kernel has read the address.
            (was_read && address != 0).then(|| unsafe { core::slice::from_raw_parts(address as _, length) })
        }
        _ => None,
    }
}

fn is_about_a_readable_path(errno: i32) -> bool {
    use libc::{EACCES, EBUSY, EEXIST, EINTR, EISDIR, ELOOP, ENODATA, ENOENT, ENOSPC, ENOTDIR, ENOTEMPTY};
    use libc::{ENXIO, EROFS, ETXTBSY, EXDEV};
    matches!(errno, ENOENT | EACCES | EEXIST | ENOTDIR | EISDIR | ELOOP | ENOTEMPTY | EROFS)
        || matches!(errno, ENXIO | ENODATA | ENOSPC | EBUSY | ETXTBSY | EXDEV | EINTR)
}
