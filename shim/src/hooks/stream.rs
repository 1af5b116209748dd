//! stdio. Its many kinds of result are recorded as one: the bytes moved, or -1 for an error.

use crate::frame::Frame;
use crate::text::bytes_at;
use crate::thread;
use core::sync::atomic::AtomicU32;
use jtrace_table::{Returns, Subject};

/// The parts of glibc's `FILE` that inline functions in its headers have frozen.
#[repr(C)]
pub struct File {
    flags: i32,
    /// The start and the end of the buffered input.
    pub unread: [usize; 2],
    bases: [usize; 2],
    /// The start and the end of the free room for output.
    pub room: [usize; 2],
    others: [usize; 7],
    descriptor: i32,
    positions: [u32; 5],
    /// Its word is 0 while the lock is free.
    pub lock: Option<&'static AtomicU32>,
}

const ERROR_SEEN: i32 = 0x20;
/// A stream in memory lacks it, and its descriptor means nothing.
const IS_ON_FILE: i32 = 0x2000;

/// # Safety
/// `file` must be null or a `FILE`.
#[inline(always)]
pub unsafe fn descriptor(file: usize) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { (file as *const File).as_ref() }
        .filter(|file| file.flags & IS_ON_FILE != 0)
        .map_or(-1, |file| file.descriptor)
}

pub extern "C" fn post_transfer(result: usize, frame: &mut Frame) -> usize {
    let recorded =
        || bytes_moved(result, frame).unwrap_or_else(|| if is_error(frame) { usize::MAX } else { 0 });
    if frame.token == 0 { result } else { thread::current().exit_quickly(result, frame, recorded) }
}

/// `None` for `EOF` and its like.
#[inline(always)]
fn bytes_moved(result: usize, frame: &Frame) -> Option<usize> {
    let not_eof = result as i32 >= 0;
    match frame.entry.returns {
        Returns::Char => not_eof.then_some(1),
        Returns::Items(size) => (result != 0).then(|| result.wrapping_mul(frame.arg(size))),
        Returns::Bytes => not_eof.then_some(result as u32 as usize),
        // SAFETY: the real function has just written this string.
        Returns::Line => (result != 0).then(|| unsafe { bytes_at(result as *const _) }.len()),
        Returns::Text(extra) => {
            // SAFETY: the real function has just read this string.
            not_eof.then(|| unsafe { bytes_at(frame.args[0] as _) }.len() + extra as usize)
        }
        _ => not_eof.then_some(0),
    }
}

/// Tells an error from the end of a file.
#[inline(always)]
fn is_error(frame: &Frame) -> bool {
    match frame.entry.subject {
        // SAFETY: the real function has just used the stream, and none of these closes it.
        Subject::Stream(at) => unsafe { (*(frame.arg(at) as *const File)).flags & ERROR_SEEN != 0 },
        subject => subject != Subject::Standard(0),
    }
}
