//! A file that gets its name only once it is whole.

use crate::Destination;
use crate::unfinished::Listed;
use anyhow::ensure;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Dropping it removes the file.
pub struct Staged {
    pub file: NamedTempFile,
    destination: Destination,
    target: PathBuf,
    /// Held for its lock.
    old_file: Option<File>,
    _listed: Listed,
}

/// Spark and shell patterns pass over a name with a dot in front.
pub(crate) fn temporary_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".jtrace-").suffix(".part");
    builder
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

/// Gives `new` the mode of `old`, and its group and owner as far as this user may.
pub(crate) fn inherit_access(new: &File, old: &File) -> io::Result<()> {
    let status = old.metadata()?;
    _ = fchown(new, None, Some(status.gid()));
    _ = fchown(new, Some(status.uid()), None);
    // A file system without modes, such as FAT, refuses even the mode that the file has.
    if new.metadata()?.permissions() == status.permissions() {
        return Ok(());
    }
    new.set_permissions(status.permissions())
}

impl Destination {
    pub fn stage(&self) -> anyhow::Result<Staged> {
        ensure!(!self.is_stream(), "this format cannot go to a pipe or a device; name a file");
        Staged::new(self).map_err(|error| self.failure(error))
    }
}

impl Staged {
    fn new(destination: &Destination) -> io::Result<Self> {
        let old_file = destination.lock_old_file()?;
        let target = destination.target();
        // What replaces a private file must not be open to others meanwhile.
        let mode = if old_file.is_some() { 0o600 } else { 0o666 };
        let (file, listed) = Listed::create(|| {
            let file =
                temporary_name().permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(&target))?;
            let path = file.path().into();
            Ok((file, path))
        })?;
        Ok(Self { file, destination: destination.clone(), target, old_file, _listed: listed })
    }

    pub fn publish(self) -> anyhow::Result<()> {
        let destination = self.destination.clone();
        self.take_name().map_err(|error| destination.failure(error))
    }

    fn take_name(self) -> io::Result<()> {
        // A network file system may report a full disk only here.
        self.file.as_file().sync_all()?;
        if let Some(old_file) = &self.old_file {
            inherit_access(self.file.as_file(), old_file)?;
            self.file.persist(&self.target)?;
            return Ok(());
        }
        match self.file.persist_noclobber(&self.target) {
            Ok(_) => Ok(()),
            // The name was free when we began, so there is a second writer.
            Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => {
                Err(ErrorKind::ResourceBusy.into())
            }
            Err(refusal) => Err(refusal.error),
        }
    }
}
