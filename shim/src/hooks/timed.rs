//! The hooks of an ordinary function: note the subject and the time, then the time and the result.

use super::stream;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::text::bytes_at;
use crate::thread::{self, Thread};
use jtrace_protocol::record::Message;
use jtrace_table::{Returns, Subject};

/// The hot path. Everything unusual goes to [`pre_any`] by a jump, so this needs almost no frame.
#[inline(always)]
fn pre_quickly(frame: &mut Frame, entry: &Entry, subject: impl Fn(usize) -> u64) -> usize {
    if let Some(real) = entry.known_real()
        && thread::current()
            .try_enter(frame, entry.function, |frame| subject(frame.arg(entry.position)))
            .is_some()
    {
        return real;
    }
    pre_any(frame, entry)
}

pub extern "C" fn pre_argument(frame: &mut Frame, entry: &Entry) -> usize {
    pre_quickly(frame, entry, |argument| argument as u64)
}

pub extern "C" fn pre_stream(frame: &mut Frame, entry: &Entry) -> usize {
    // SAFETY: the program passed it as a `FILE *`.
    pre_quickly(frame, entry, |file| unsafe { stream::descriptor(file) } as u64)
}

#[inline(never)]
pub extern "C" fn pre_any(frame: &mut Frame, entry: &Entry) -> usize {
    let real = entry.real();
    thread::current().enter(frame, entry.function, |frame| subject(frame, entry));
    real
}

fn subject(frame: &Frame, entry: &Entry) -> u64 {
    let argument = frame.arg(entry.position);
    match entry.subject {
        Subject::FdCommand(at) => (frame.arg(at + 1) as u64) << 32 | argument as u32 as u64,
        // SAFETY: the program passed it as a `FILE *`.
        Subject::Stream(_) => unsafe { stream::descriptor(argument) as u64 },
        Subject::Product(at) => argument.wrapping_mul(frame.arg(at + 1)) as u64,
        Subject::Standard(fd) => fd.into(),
        // SAFETY: the program passed it as a `DIR *`.
        Subject::Dir(_) => unsafe { directory_descriptor(argument) as u64 },
        _ => argument as u64,
    }
}

/// # Safety
/// `directory` must be null or glibc's `DIR`, which starts with its descriptor.
unsafe fn directory_descriptor(directory: usize) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { (directory as *const i32).as_ref() }.map_or(-1, |fd| *fd)
}

pub extern "C" fn pre_seven_arguments(frame: &mut Frame, entry: &Entry) -> usize {
    frame.forward_seventh();
    pre_any(frame, entry)
}

/// Turns `printf(format, ...)` into `vprintf(format, list)`.
pub extern "C" fn pre_variadic(frame: &mut Frame, entry: &Entry) -> usize {
    let list = crate::arch::start_va_list(frame, entry.named.into());
    frame.set_arg(entry.named, list);
    pre_any(frame, entry)
}

pub extern "C" fn post_result(result: usize, frame: &mut Frame) -> usize {
    if frame.token == 0 { result } else { thread::current().exit_quickly(result, frame, || result) }
}

pub extern "C" fn post_any(result: usize, frame: &mut Frame) -> usize {
    if frame.token == 0 {
        return result;
    }
    let (time, thread, entry) = (Thread::exit_time(frame.token), thread::current(), frame.entry);
    let failed = match entry.returns {
        Returns::Pointer | Returns::NewStream | Returns::NewDir => result == 0,
        _ => (result as i32) < 0,
    };
    let path = match entry.subject {
        Subject::Path(at) => frame.arg(at),
        Subject::PathAt(at) => frame.arg(at + 1),
        _ => 0,
    };
    if path != 0 && (!failed || is_about_a_readable_path(thread.errno())) {
        // SAFETY: the real function has just read the string.
        thread.annotate(Message::Path, frame.token, unsafe { bytes_at(path as *const _) });
    }
    if let Subject::Socket(at) = entry.subject
        && (!failed || matches!(thread.errno(), libc::EINPROGRESS | libc::ECONNREFUSED | libc::ETIMEDOUT))
        && frame.arg(at + 1) != 0
    {
        // SAFETY: the outcome shows that the kernel has read the address.
        let address =
            unsafe { core::slice::from_raw_parts(frame.arg(at + 1) as _, frame.arg(at + 2) as u32 as usize) };
        thread.annotate(Message::Path, frame.token, address);
    }
    // SAFETY: what the real function returned, or filled in and called a success.
    let recorded = unsafe {
        match entry.returns {
            Returns::NewStream => stream::descriptor(result) as usize,
            Returns::NewDir => directory_descriptor(result) as usize,
            Returns::FdPair(at) if !failed => (frame.arg(at) as *const usize).read_unaligned(),
            _ => result,
        }
    };
    thread.exit(frame, time, recorded);
    result
}

/// A program may pass a wild pointer and expect an error, so a path is read only after the call, and
/// only if the outcome shows that the kernel could read it.
fn is_about_a_readable_path(errno: i32) -> bool {
    use libc::{EACCES, EBUSY, EEXIST, EINTR, EISDIR, ELOOP, ENODATA, ENOENT, ENOSPC, ENOTDIR, ENOTEMPTY};
    use libc::{ENXIO, EROFS, ETXTBSY, EXDEV};
    matches!(errno, ENOENT | EACCES | EEXIST | ENOTDIR | EISDIR | ELOOP | ENOTEMPTY | EROFS)
        || matches!(errno, ENXIO | ENODATA | ENOSPC | EBUSY | ETXTBSY | EXDEV | EINTR)
}
