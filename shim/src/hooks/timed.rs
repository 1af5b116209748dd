//! The hooks of an ordinary function: note the subject and the time, then the time and the result.

use super::stream;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::thread;
use jtrace_table::Subject;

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

pub fn subject(frame: &Frame, entry: &Entry) -> u64 {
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
pub unsafe fn directory_descriptor(directory: usize) -> i32 {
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
