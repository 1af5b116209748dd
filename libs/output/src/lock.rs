//! Keeps a second jtrace from writing a file. A lock lasts until its file is closed.

use crate::identity::is_named;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

/// A file system that has no locks is written to without one.
pub fn lock(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(ErrorKind::ResourceBusy.into()),
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

/// Changes nothing in the file. Returns `None` if there is none.
pub fn lock_existing(path: &Path) -> io::Result<Option<File>> {
    let file = match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    lock(&file)?;
    // The lock's last holder may have given the name to another file.
    if !is_named(&file, path) {
        return Err(ErrorKind::ResourceBusy.into());
    }
    Ok(Some(file))
}
