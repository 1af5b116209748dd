//! A file that is written under its own name while a run goes on.
//!
//! It is claimed before the program starts, so that a refusal costs nothing. An old file keeps its contents until
//! [`LiveFile::begin`], and is then written in place, which keeps its mode, its owner and its links.

use crate::Destination;
use crate::identity::is_named;
use crate::lock::lock;
use crate::staged::{folder_of, inherit_access, temporary_name};
use crate::unfinished::Listed;
use nix::fcntl::{AT_FDCWD, AtFlags};
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

enum State {
    /// It is only ever added to.
    Stream,
    /// Made by us, and removed again unless it begins.
    New {
        _listed: Listed,
    },
    /// It has its old contents, and what was written waits here.
    Old {
        waiting: Vec<u8>,
    },
    Begun,
}

pub struct LiveFile {
    file: File,
    state: State,
    /// Its path, with links resolved. A stream has none, and neither has a deleted file that was named by its descriptor.
    path: Option<PathBuf>,
    /// How long the file is, unless somebody else writes to it.
    length: u64,
}

impl Destination {
    /// For text, which may follow whatever a stream holds already.
    pub fn claim(&self) -> anyhow::Result<LiveFile> {
        let claimed =
            if self.is_stream() { self.open_stream().map(LiveFile::stream) } else { LiveFile::plain(self) };
        claimed.map_err(|error| self.failure(error))
    }

    /// For a format that must start at a file's first byte.
    pub fn claim_from_start(&self) -> anyhow::Result<LiveFile> {
        if !self.path.is_file() {
            return self.claim();
        }
        LiveFile::plain(self).map_err(|error| self.failure(error))
    }
}

impl LiveFile {
    fn stream(file: File) -> Self {
        Self { file, state: State::Stream, path: None, length: 0 }
    }

    fn plain(destination: &Destination) -> io::Result<Self> {
        if let Some(file) = destination.lock_old_file()? {
            let length = file.metadata()?.len();
            let path = destination.path.canonicalize().ok();
            return Ok(Self { file, state: State::Old { waiting: Vec::new() }, path, length });
        }
        let path = std::path::absolute(destination.target())?;
        let create = || Ok((File::create_new(&path)?, path.clone()));
        let (file, _listed) = Listed::create(create).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => ErrorKind::ResourceBusy.into(),
            _ => error,
        })?;
        lock(&file)?;
        Ok(Self { file, state: State::New { _listed }, path: Some(path), length: 0 })
    }

    pub fn has_old_contents(&self) -> bool {
        matches!(self.state, State::Old { .. })
    }

    /// Gives up the old contents, now that there will be new ones.
    pub fn begin(&mut self) -> io::Result<()> {
        if let State::Old { waiting } = &self.state {
            self.check_length()?;
            // Writing comes first, so that a file which takes no byte is not emptied.
            self.file.write_all(waiting)?;
            self.length = waiting.len() as u64;
            self.file.set_len(self.length)?;
        }
        if !matches!(self.state, State::Stream) {
            self.state = State::Begun;
        }
        Ok(())
    }

    fn check_length(&self) -> io::Result<()> {
        if self.file.metadata()?.len() != self.length {
            return Err(io::Error::other("something else wrote to it"));
        }
        Ok(())
    }

    /// Puts `text` in the place of what jtrace wrote before. If others wrote there too, it goes at the end.
    pub fn replace_text(&mut self, text: &[u8]) -> io::Result<()> {
        if matches!(self.state, State::Stream) {
            return self.file.write_all(text);
        }
        if self.check_length().is_err() {
            self.state = State::Stream;
            self.file.seek(SeekFrom::End(0))?;
            return self.file.write_all(text);
        }
        self.file.rewind()?;
        self.state = State::Old { waiting: text.into() };
        self.begin()
    }

    /// Fails unless all that was written is in the file, and the file still has its name.
    pub fn verify(&self) -> io::Result<()> {
        // A network file system may report a full disk only when a descriptor is closed.
        nix::unistd::close(self.file.try_clone()?)?;
        if self.path.as_ref().is_some_and(|path| !is_named(&self.file, path)) {
            return Err(io::Error::new(ErrorKind::NotFound, "it was moved or deleted during the run"));
        }
        if matches!(self.state, State::Stream) { Ok(()) } else { self.check_length() }
    }

    fn plain_path(&self) -> io::Result<&Path> {
        self.path.as_deref().ok_or_else(|| io::Error::other("it has no folder"))
    }

    /// A file without a name, for [`Self::switch_to`].
    pub fn make_successor(&self) -> io::Result<File> {
        let folder = folder_of(self.plain_path()?);
        File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder)
    }

    /// Gives the name to `successor` in one step, and goes on writing at its end.
    pub fn switch_to(&mut self, successor: File) -> io::Result<()> {
        let path = self.plain_path()?;
        if path.exists() && !is_named(&self.file, path) {
            return Err(io::Error::other("another file took its name"));
        }
        lock(&successor)?;
        inherit_access(&successor, &self.file)?;
        let source = format!("/proc/self/fd/{}", successor.as_raw_fd());
        let link = |name: &Path| {
            Ok(nix::unistd::linkat(AT_FDCWD, &*source, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
        };
        temporary_name().make_in(folder_of(path), link)?.persist(path)?;
        self.length = successor.metadata()?.len();
        self.file = successor;
        Ok(())
    }
}

impl Write for LiveFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.state {
            State::Stream => self.file.write(bytes),
            State::Old { waiting } => waiting.write(bytes),
            State::New { .. } | State::Begun => {
                // If the program writes this file too, its data matters more than ours.
                self.check_length()?;
                let written = self.file.write(bytes)?;
                self.length += written as u64;
                Ok(written)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for LiveFile {
    fn drop(&mut self) {
        if let (State::New { .. }, Some(path)) = (&self.state, &self.path)
            && is_named(&self.file, path)
        {
            _ = std::fs::remove_file(path);
        }
    }
}
