//! Lists the files that are not worth keeping yet, for a process that must end without dropping anything.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

static PATHS: Mutex<Vec<CString>> = Mutex::new(Vec::new());

/// The file is on the list until this is dropped.
pub struct Listed(CString);

impl Listed {
    pub fn new(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        if let Ok(mut paths) = PATHS.lock() {
            paths.push(path.clone());
        }
        Self(path)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        if let Ok(mut paths) = PATHS.lock() {
            paths.retain(|path| *path != self.0);
        }
    }
}

/// It neither waits nor allocates, so a signal handler may call it.
pub fn remove_unfinished() {
    let Ok(paths) = PATHS.try_lock() else { return };
    for path in paths.iter() {
        _ = nix::unistd::unlink(path.as_c_str());
    }
}
