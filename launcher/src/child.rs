//! Starts the program with exactly the environment, descriptors and signal state that we were given.

use crate::program_path::CannotRun;
use anyhow::Context;
use jtrace_protocol::{EXIT_FAILURE, SESSION_VARIABLE};
use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid, fork};
use std::ffi::{CStr, CString, OsString};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const CANNOT_FORK: &str = "cannot start a process; see `ulimit -u`";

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

/// Adds the library and the session's name, in the form that the library takes out again.
pub fn add_session(environment: &mut Vec<CString>, library: &Path, session: &str) -> anyhow::Result<()> {
    let preload = b"LD_PRELOAD=";
    let ours = library.as_os_str().as_bytes();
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
pub struct PausedChild {
    pub pid: Pid,
    program: PathBuf,
    /// A byte here lets the child call `exec`.
    start_writer: PipeWriter,
    /// Gives the `errno` of a failed `exec`. One that succeeds closes the pipe.
    errno_reader: PipeReader,
}

impl PausedChild {
    /// `restore` runs in the child, right before the program.
    ///
    /// # Safety
    ///
    /// This must be the only thread, because the child of the `fork` allocates.
    pub unsafe fn fork(
        program: &Path,
        arguments: &[OsString],
        environment: &[CString],
        restore: impl Fn(),
    ) -> anyhow::Result<Self> {
        let arguments: Vec<_> =
            arguments.iter().map(|argument| CString::new(argument.as_bytes())).collect::<Result<_, _>>()?;
        let path = CString::new(program.as_os_str().as_bytes())?;
        let (mut start_reader, start_writer) = std::io::pipe()?;
        let (errno_reader, mut errno_writer) = std::io::pipe()?;
        // SAFETY: the caller promises that there is no other thread.
        if let ForkResult::Parent { child } = unsafe { fork() }.context(CANNOT_FORK)? {
            return Ok(Self { pid: child, program: program.into(), start_writer, errno_reader });
        }
        drop(start_writer);
        if start_reader.read_exact(&mut [0]).is_ok() {
            restore();
            let Err(cause) = nix::unistd::execvpe(&path, &arguments, environment);
            _ = errno_writer.write_all(&[cause as u8]);
        }
        // SAFETY: ends the child without flushing the parent's buffers.
        unsafe { libc::_exit(EXIT_FAILURE) }
    }

    pub fn start(mut self) -> Result<(), CannotRun> {
        let mut cause = [0];
        match self.start_writer.write_all(&[1]).and_then(|()| self.errno_reader.read_exact(&mut cause)) {
            Ok(()) => Err(CannotRun { program: self.program, cause: Errno::from_raw(cause[0].into()) }),
            Err(_) => Ok(()),
        }
    }
}
