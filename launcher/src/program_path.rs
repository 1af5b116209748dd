//! Finds the program that a user named, and says why one cannot be run.

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct CannotRun {
    pub program: PathBuf,
    pub cause: Errno,
}

impl CannotRun {
    /// The status that a shell would exit with.
    pub fn status(&self) -> i32 {
        if self.cause == Errno::ENOENT { 127 } else { 126 }
    }
}

impl std::error::Error for CannotRun {}

impl std::fmt::Display for CannotRun {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let name = self.program.display();
        let is_bare = !self.program.as_os_str().as_bytes().contains(&b'/');
        write!(out, "cannot run {name}: ")?;
        if crate::run_files::is_saved_run(&self.program) {
            return write!(out, "it is a saved run; read it with `jtrace stats {name}`");
        }
        match self.cause {
            Errno::ENOENT if is_bare && self.program.is_file() => {
                write!(out, "it is not on PATH; write ./{name}")
            }
            Errno::ENOENT if self.program.is_file() => {
                write!(
                    out,
                    "its interpreter is missing; check its #! line and line endings, or what it was built for"
                )
            }
            Errno::ENOENT if name.to_string().contains(' ') => {
                write!(out, "not found; give the arguments as separate words")
            }
            Errno::ENOENT if is_bare => {
                write!(
                    out,
                    "not found; check the name and PATH, or see `jtrace help` for jtrace's own commands"
                )
            }
            Errno::ENOENT => write!(out, "not found; check the name"),
            Errno::EISDIR => write!(out, "it is a folder; name the program in it"),
            Errno::EACCES => {
                write!(out, "permission denied; try chmod +x, or a file system that is not noexec")
            }
            cause => out.write_str(cause.desc()),
        }
    }
}

/// Searches as `execvp` would.
pub fn find(name: &OsStr) -> Result<PathBuf, CannotRun> {
    let directories = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    let candidates = if name.is_empty() {
        Vec::new()
    } else if name.as_bytes().contains(&b'/') {
        vec![name.into()]
    } else {
        std::env::split_paths(&directories)
            .map(|directory| Path::new(".").join(directory).join(name))
            .collect()
    };
    let mut failure = CannotRun { program: name.into(), cause: Errno::ENOENT };
    for path in candidates {
        match access(&path, AccessFlags::X_OK) {
            Ok(()) if path.is_dir() => failure = CannotRun { program: path, cause: Errno::EISDIR },
            Ok(()) => return Ok(path),
            Err(cause) if path.exists() || path == name => failure = CannotRun { program: path, cause },
            Err(_) => {}
        }
    }
    Err(failure)
}
