//! Tells when two names, or a name and a descriptor, are one file.

use std::fs::{File, Metadata};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

/// A terminal or `/dev/null` has none, since any number of writers may share it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn new(status: Metadata) -> Option<Self> {
        let is_shareable = status.file_type().is_char_device();
        (!is_shareable).then(|| Self { device: status.dev(), inode: status.ino() })
    }

    pub fn at(path: &Path) -> Option<Self> {
        // These two names work even in a root that has no links for them.
        match path.to_str() {
            Some("/dev/stdout") => Self::of(std::io::stdout()),
            Some("/dev/stderr") => Self::of(std::io::stderr()),
            _ => Self::new(path.metadata().ok()?),
        }
    }

    pub fn of(descriptor: impl AsFd) -> Option<Self> {
        let file = File::from(descriptor.as_fd().try_clone_to_owned().ok()?);
        Self::new(file.metadata().ok()?)
    }

    pub fn is_at(self, path: &Path) -> bool {
        Self::at(path) == Some(self)
    }
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    FileId::at(one).is_some_and(|id| id.is_at(other))
}

pub(crate) fn is_named(file: &File, path: &Path) -> bool {
    FileId::of(file).is_some_and(|id| id.is_at(path))
}
