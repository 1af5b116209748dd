//! Finds the descriptor behind a name such as `/dev/stdout`.
//!
//! Opening such a name again would start at the file's first byte, over what others wrote through the descriptor.

use crate::identity::FileId;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;

/// Standard output or standard error, if `path` is a name of it.
pub fn standard_stream_at(path: &Path) -> Option<RawFd> {
    let is_behind = |stream: Option<FileId>| stream.is_some_and(|id| id.is_at(path));
    if path == "/dev/stdout" {
        Some(libc::STDOUT_FILENO)
    } else if path == "/dev/stderr" || is_behind(FileId::of(io::stderr())) {
        Some(libc::STDERR_FILENO)
    } else {
        is_behind(FileId::of(io::stdout())).then_some(libc::STDOUT_FILENO)
    }
}

pub(crate) fn descriptor_at(path: &Path) -> Option<RawFd> {
    let mut folders = ["/dev/fd", "/proc/self/fd"].into_iter();
    let number = folders.find_map(|folder| path.strip_prefix(folder).ok()?.to_str()?.parse().ok());
    number.or_else(|| standard_stream_at(path))
}

/// The copy shares its position with the original.
pub(crate) fn duplicate_inherited(number: RawFd) -> io::Result<File> {
    // SAFETY: the request takes no pointer, and fails for a number that is not open.
    let descriptor_flags = unsafe { libc::fcntl(number, libc::F_GETFD) };
    // SAFETY: the same holds for this one.
    let status_flags = unsafe { libc::fcntl(number, libc::F_GETFL) };
    // Those that jtrace opened for itself close on `exec`.
    let is_inherited = descriptor_flags == 0 || (descriptor_flags > 0 && number <= libc::STDERR_FILENO);
    if !is_inherited || status_flags & libc::O_ACCMODE == libc::O_RDONLY {
        return Err(io::Error::new(ErrorKind::InvalidInput, "that descriptor is not open for writing"));
    }
    // SAFETY: it is open, and nothing in this process owns an inherited descriptor.
    let inherited = unsafe { BorrowedFd::borrow_raw(number) };
    Ok(inherited.try_clone_to_owned()?.into())
}
