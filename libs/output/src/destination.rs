//! A name that a user gave for an output, and what stands at it.

use crate::{lock, stream};
use anyhow::{Context, anyhow, ensure};
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

/// The kernel follows no more links than this.
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct Destination {
    pub path: PathBuf,
    pub may_replace: bool,
}

impl Destination {
    fn is_device_or_pipe(&self) -> bool {
        self.path.metadata().is_ok_and(|status| !status.is_file() && !status.is_dir())
    }

    /// Whether it is a device, a pipe, or a file that jtrace inherited a descriptor of.
    pub fn is_stream(&self) -> bool {
        stream::descriptor_at(&self.path).is_some() || self.is_device_or_pipe()
    }

    /// A named pipe makes this wait for its reader.
    pub(crate) fn open_stream(&self) -> io::Result<File> {
        match stream::descriptor_at(&self.path) {
            Some(number) => stream::duplicate_inherited(number),
            None => File::options().append(true).open(&self.path),
        }
    }

    /// Locks the file that is to be replaced, if there is one.
    pub(crate) fn lock_old_file(&self) -> io::Result<Option<File>> {
        if self.path.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        if !self.may_replace && self.path.symlink_metadata().is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        lock::lock_existing(&self.path)
    }

    /// Where its links lead, even if no file is there yet.
    pub(crate) fn target(&self) -> PathBuf {
        let mut target = self.path.clone();
        for _ in 0..MAX_LINKS {
            let Ok(next) = target.read_link() else { break };
            target.pop();
            target.push(next);
        }
        target
    }

    /// Says what failed, and how to fix it.
    pub fn failure(&self, error: io::Error) -> anyhow::Error {
        let cause = match error.kind() {
            ErrorKind::ResourceBusy => "another process is writing it".into(),
            ErrorKind::AlreadyExists => "it exists already".into(),
            ErrorKind::InvalidInput | ErrorKind::Other => error.to_string(),
            kind => error.raw_os_error().map_or(kind.to_string(), describe_errno),
        };
        anyhow!("cannot write {}: {cause}; {}", self.path.display(), advice(error.kind()))
    }

    /// Fails at once where [`Self::stream`] would fail later.
    pub fn check_stream(&self) -> anyhow::Result<()> {
        if self.is_stream() { Ok(()) } else { self.stage().map(drop) }
    }

    pub fn check_folder(&self) -> anyhow::Result<()> {
        ensure!(
            !self.is_stream() && (self.path.is_dir() || !self.path.exists()),
            "this format is a folder, and {} is not; choose another name",
            self.path.display()
        );
        Ok(())
    }

    /// A plain file gets its name only if `write` succeeds.
    pub fn stream<Outcome>(
        &self,
        write: impl FnOnce(&mut dyn Write) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        let write_to = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 18, file);
            let outcome = write(&mut out)?;
            out.flush()?;
            anyhow::Ok(outcome)
        };
        let context = || format!("cannot export to {}", self.path.display());
        if self.is_stream() {
            let stream = self.open_stream().map_err(|error| self.failure(error))?;
            return write_to(&stream).with_context(context);
        }
        let staged = self.stage()?;
        let outcome = write_to(staged.file.as_file()).with_context(context)?;
        staged.publish()?;
        Ok(outcome)
    }
}

fn describe_errno(number: i32) -> String {
    nix::errno::Errno::from_raw(number).desc().to_lowercase()
}

fn advice(failure: ErrorKind) -> &'static str {
    match failure {
        ErrorKind::AlreadyExists => "choose another name, or add --force to replace it",
        ErrorKind::NotFound => "make its folder first",
        ErrorKind::IsADirectory => "name a file in it",
        ErrorKind::ResourceBusy => "give each its own name, as %p or %r does for a run",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, or choose another disk",
        ErrorKind::FileTooLarge => "raise `ulimit -f`",
        ErrorKind::ExecutableFileBusy | ErrorKind::Other => "choose another name",
        _ => "choose a place that you can write to",
    }
}
