//! Starts the program with exactly the environment, descriptors and signal state that we were given.

use anyhow::Context;
use jtrace_protocol::{EXIT_FAILURE, SESSION_VARIABLE};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, ForkResult, Pid, access, fork};
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const CANNOT_FORK: &str = "cannot start a process; see `ulimit -u`";

#[derive(Debug)]
pub struct CannotRun {
    program: PathBuf,
    cause: Errno,
}

impl CannotRun {
    pub fn status(&self) -> i32 {
        if self.cause == Errno::ENOENT { 127 } else { 126 }
    }
}

impl std::error::Error for CannotRun {}

impl std::fmt::Display for CannotRun {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (name, is_bare) = (self.program.display(), !self.program.as_os_str().as_bytes().contains(&b'/'));
        write!(out, "cannot run {name}: ")?;
        match self.cause {
            _ if crate::run_files::is_saved_run(&self.program) => {
                write!(out, "it is a saved run; read it with `jtrace stats {name}`")
            }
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

/// As `execvp` would.
pub fn find(name: &OsStr) -> Result<PathBuf, CannotRun> {
    let directories = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    let candidates = match name.as_bytes().contains(&b'/') {
        true => vec![name.into()],
        false => std::env::split_paths(&directories)
            .map(|directory| Path::new(".").join(directory).join(name))
            .collect(),
    };
    let mut failure = CannotRun { program: name.into(), cause: Errno::ENOENT };
    for path in candidates.into_iter().filter(|_| !name.is_empty()) {
        match access(&path, AccessFlags::X_OK) {
            Ok(()) if path.is_dir() => failure = CannotRun { program: path, cause: Errno::EISDIR },
            Ok(()) => return Ok(path),
            Err(cause) if path.exists() || path == name => failure = CannotRun { program: path, cause },
            Err(_) => {}
        }
    }
    Err(failure)
}

/// Every entry, in order, even those that are no `NAME=value`.
pub fn environment() -> Vec<CString> {
    unsafe extern "C" {
        static environ: *const *const libc::c_char;
    }
    // SAFETY: a list of C strings up to a null pointer, which nothing in this process changes.
    unsafe {
        (0..)
            .map(|at| *environ.add(at))
            .take_while(|entry| !entry.is_null())
            .map(|entry| CStr::from_ptr(entry).into())
            .collect()
    }
}

/// In the form that the library takes out again.
pub fn add_session(environment: &mut Vec<CString>, library: &Path, session: &str) -> anyhow::Result<()> {
    let (preload, ours) = (b"LD_PRELOAD=", library.as_os_str().as_bytes());
    environment.retain(|entry| !entry.to_bytes().starts_with(format!("{SESSION_VARIABLE}=").as_bytes()));
    match environment.iter_mut().rfind(|entry| entry.to_bytes().starts_with(preload)) {
        Some(theirs) => {
            *theirs = CString::new([preload, ours, b":", &theirs.to_bytes()[preload.len()..]].concat())?
        }
        None => environment.push(CString::new([preload, ours].concat())?),
    }
    environment.push(CString::new(format!("{SESSION_VARIABLE}={session}"))?);
    Ok(())
}

/// A child that has been forked and waits for [`Self::start`]. If this is dropped instead, it exits.
pub struct Waiting {
    pub pid: Pid,
    program: PathBuf,
    go: PipeWriter,
    failure: PipeReader,
}

impl Waiting {
    /// Call it while this is the only thread. `restore` runs in the child, right before the program.
    pub fn fork(
        program: &Path,
        arguments: &[OsString],
        environment: &[CString],
        restore: impl Fn(),
    ) -> anyhow::Result<Self> {
        let arguments: Vec<_> =
            arguments.iter().map(|argument| CString::new(argument.as_bytes())).collect::<Result<_, _>>()?;
        let path = CString::new(program.as_os_str().as_bytes())?;
        let ((mut wait, go), (failure, mut tell)) = (std::io::pipe()?, std::io::pipe()?);
        // SAFETY: there is no other thread.
        if let ForkResult::Parent { child } = unsafe { fork() }.context(CANNOT_FORK)? {
            return Ok(Self { pid: child, program: program.into(), go, failure });
        }
        drop(go);
        if wait.read_exact(&mut [0]).is_ok() {
            restore();
            let Err(cause) = nix::unistd::execvpe(&path, &arguments, environment);
            _ = tell.write_all(&[cause as u8]);
        }
        // SAFETY: ends the child without flushing the parent's buffers.
        unsafe { libc::_exit(EXIT_FAILURE) }
    }

    pub fn start(mut self) -> Result<(), CannotRun> {
        let mut cause = [0];
        match self.go.write_all(&[1]).and_then(|()| self.failure.read_exact(&mut cause)) {
            Ok(()) => Err(CannotRun { program: self.program, cause: Errno::from_raw(cause[0].into()) }),
            Err(_) => Ok(()),
        }
    }
}
