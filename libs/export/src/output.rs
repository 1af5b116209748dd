//! Files that get their name only once they are whole.

use anyhow::{Context, anyhow, ensure};
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use tempfile::NamedTempFile;

static STAGED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Destination {
    /// `-` is standard output.
    pub path: PathBuf,
    pub may_replace: bool,
}

/// Dropping it removes the file.
pub(crate) struct Staged {
    pub file: NamedTempFile,
    destination: Destination,
}

pub fn mend_for_writing(failure: ErrorKind) -> &'static str {
    match failure {
        ErrorKind::AlreadyExists => "choose another name, or add --force to replace it",
        ErrorKind::NotFound => "make its folder first",
        ErrorKind::IsADirectory => "name a file in it",
        _ => "choose a place that you can write to",
    }
}

/// For a process that is about to end without dropping anything.
pub fn remove_unfinished() {
    STAGED.lock().iter().flat_map(|paths| paths.iter()).for_each(|path| _ = std::fs::remove_file(path));
}

impl Destination {
    pub fn is_stdout(&self) -> bool {
        ["-", "/dev/stdout"].map(Path::new).contains(&self.path.as_path())
    }

    /// A device or a pipe is written to as it is: a rename would replace it.
    pub fn is_special(&self) -> bool {
        self.is_stdout() || self.path.metadata().is_ok_and(|status| !status.is_file() && !status.is_dir())
    }

    pub(crate) fn failure(&self, error: io::Error) -> anyhow::Error {
        anyhow!("cannot write {}: {}; {}", self.path.display(), error.kind(), mend_for_writing(error.kind()))
    }

    pub(crate) fn check_stream(&self) -> anyhow::Result<()> {
        if self.is_special() { Ok(()) } else { self.stage().map(drop) }
    }

    pub(crate) fn check_folder(&self) -> anyhow::Result<()> {
        ensure!(
            !self.is_stdout() && (self.path.is_dir() || !self.path.exists()),
            "a Parquet export is a folder, and {} is not; choose another name",
            self.path.display()
        );
        Ok(())
    }

    pub(crate) fn stage(&self) -> anyhow::Result<Staged> {
        ensure!(!self.is_special(), "this format cannot go to a pipe or a device; name a file");
        if self.path.is_dir() {
            return Err(self.failure(ErrorKind::IsADirectory.into()));
        }
        if !self.may_replace && self.path.symlink_metadata().is_ok() {
            return Err(self.failure(ErrorKind::AlreadyExists.into()));
        }
        // A link is followed, as a shell would.
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        // Spark and shell patterns pass over a name with a dot in front.
        let file = tempfile::Builder::new()
            .prefix(".jtrace-")
            .suffix(".part")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.parent().unwrap_or(Path::new(".")))
            .map_err(|error| self.failure(error))?;
        _ = STAGED.lock().map(|mut paths| paths.push(file.path().into()));
        Ok(Staged { file, destination: Self { path, may_replace: self.may_replace } })
    }

    pub(crate) fn stream<Outcome>(
        &self,
        write: impl FnOnce(&mut dyn Write) -> anyhow::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 18, out);
            write(&mut out)
                .and_then(|outcome| Ok(out.flush().map(|()| outcome)?))
                .with_context(|| format!("cannot export to {}", self.path.display()))
        };
        if self.is_stdout() {
            return buffered(&mut io::stdout().lock());
        }
        if self.is_special() {
            return buffered(&mut File::create(&self.path).map_err(|error| self.failure(error))?);
        }
        let mut staged = self.stage()?;
        let outcome = buffered(staged.file.as_file_mut())?;
        staged.publish().map(|()| outcome)
    }
}

impl Staged {
    pub fn publish(self) -> anyhow::Result<()> {
        let Self { file, destination } = self;
        // A network file system may report a full disk only here.
        file.as_file().sync_all().map_err(|error| destination.failure(error))?;
        let path = &destination.path;
        let named = if destination.may_replace { file.persist(path) } else { file.persist_noclobber(path) };
        named.map(drop).map_err(|refusal| destination.failure(refusal.error))
    }
}
