//! The files of a container, kept within reach after its last process has ended.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The inodes of a process's root folder and of its mount namespace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RootId([u64; 2]);

impl RootId {
    /// `process` is a name in `/proc`.
    pub fn of(process: &str) -> Option<Self> {
        let inode = |name| Some(std::fs::metadata(format!("/proc/{process}/{name}")).ok()?.ino());
        Some(Self([inode("root")?, inode("ns/mnt")?]))
    }
}

pub struct Root {
    folder: File,
    /// The mounts under the folder last only as long as their namespace.
    _namespace: File,
}

impl Root {
    pub fn of(pid: u32) -> Option<Self> {
        let open = |name| File::open(format!("/proc/{pid}/{name}")).ok();
        Some(Self { folder: open("root")?, _namespace: open("ns/mnt")? })
    }

    /// Our way to a path of the container's.
    pub fn path_to(&self, path: &Path) -> PathBuf {
        Path::new("/proc/self/fd")
            .join(self.folder.as_raw_fd().to_string())
            .join(path.strip_prefix("/").unwrap_or(path))
    }
}
