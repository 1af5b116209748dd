//! Lists the files that are not worth keeping yet, for a process that must end without dropping anything.

use nix::sys::signal::{SigSet, SigmaskHow};
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The list's holder may be the very thread that has run out of memory, so the wait for it has an end.
const MOST_WAITS: u32 = 2000;
const WAIT: Duration = Duration::from_millis(1);

static PATHS: Mutex<Vec<CString>> = Mutex::new(Vec::new());
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// The file is on the list until this is dropped.
pub struct Listed(CString);

/// Blocks signals meanwhile, so that no signal handler of this thread can find the list locked.
fn change_list<Outcome>(change: impl FnOnce(&mut Vec<CString>) -> Outcome) -> Outcome {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let outcome = change(&mut PATHS.lock().unwrap_or_else(PoisonError::into_inner));
    if let Ok(mask) = mask {
        _ = mask.thread_set_mask();
    }
    outcome
}

impl Listed {
    /// `create` makes the file and gives its path. The process cannot end between that and the listing.
    pub fn create<File>(create: impl FnOnce() -> io::Result<(File, PathBuf)>) -> io::Result<(File, Self)> {
        let create_and_list = |paths: &mut Vec<CString>| {
            let (file, path) = create()?;
            let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
            paths.push(path.clone());
            Ok((file, Self(path)))
        };
        match change_list(|paths| (!IS_ENDING.load(SeqCst)).then(|| create_and_list(paths))) {
            Some(outcome) => outcome,
            // Another thread is ending the process, and would not remove a file that is made now.
            None => loop {
                std::thread::park();
            },
        }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        change_list(|paths| paths.retain(|path| *path != self.0));
    }
}

/// No file is made afterwards. It does not allocate, so a signal handler may call it.
pub fn remove_unfinished() {
    IS_ENDING.store(true, SeqCst);
    for _ in 0..MOST_WAITS {
        if let Ok(paths) = PATHS.try_lock() {
            for path in paths.iter() {
                _ = nix::unistd::unlink(path.as_c_str());
            }
            return;
        }
        std::thread::sleep(WAIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_that_comes_as_a_file_is_made_still_removes_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.jtrace");
        let (ending, _listed) = Listed::create(|| {
            std::fs::File::create_new(&path)?;
            let ending = std::thread::spawn(remove_unfinished);
            while !IS_ENDING.load(SeqCst) {
                std::thread::yield_now();
            }
            Ok((ending, path.clone()))
        })
        .unwrap();
        ending.join().unwrap();
        assert!(!path.exists());
    }
}
