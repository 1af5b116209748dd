//! What to call a file, pipe or socket.

use crate::tables::catalog::Info;
use crate::tables::channels::Ends;
use crate::tables::{Tables, TextKind};
use jtrace_table::{Effect, Subject};
use jtrace_trace::{TextId, readable};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What a call needs to know of its file.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct FileUse {
    pub text: TextId,
    /// Waiting to read it is waiting for work: a pipe, a terminal, or a socket that we did not connect.
    pub brings_work: bool,
    /// It is no plain file, so reading it may wait for something other than a disk.
    pub is_stream: bool,
    /// A socket that we connected.
    pub is_client: bool,
    pub ends: Ends,
}

#[derive(Clone)]
pub struct File {
    pub name: Arc<str>,
    pub usage: FileUse,
}

fn is_client(name: &str) -> bool {
    name.starts_with("socket to ")
}

/// As in [`FileUse`].
pub fn brings_work(name: &str) -> bool {
    match name.strip_prefix('/') {
        Some(path) => ["dev/pts/", "dev/tty", "dev/console", "dev/input/", "dev/video"]
            .iter()
            .any(|device| path.starts_with(device)),
        None => !is_client(name),
    }
}

/// Programs open many files of the system, and asking the kernel about each would cost time.
fn may_be_named_pipe(name: &str) -> bool {
    const SYSTEM_FOLDERS: [&str; 7] = ["/usr/", "/lib/", "/lib64/", "/proc/", "/sys/", "/etc/", "/dev/"];
    let is_of_system = SYSTEM_FOLDERS.iter().any(|folder| name.starts_with(folder));
    name.starts_with("/dev/shm/") || (name.starts_with('/') && !is_of_system)
}

impl File {
    pub fn named(name: &str, tables: &Tables) -> Self {
        let is_client = is_client(name);
        let brings_work = brings_work(name);
        let text = tables.texts.id(TextKind::File, name.as_bytes());
        let is_stream = !name.starts_with('/') || name.starts_with("/dev/");
        Self {
            name: name.into(),
            usage: FileUse { text, brings_work, is_stream, is_client, ends: Ends::default() },
        }
    }

    pub fn with_ends(mut self, ends: Ends) -> Self {
        self.usage.ends = ends;
        self
    }

    /// For a file that has been opened by its name, which may be that of a named pipe or a message queue.
    pub fn opened(mut self, tables: &Tables) -> Self {
        let is_pipe = may_be_named_pipe(&self.name)
            && std::fs::metadata(&*self.name).is_ok_and(|status| status.file_type().is_fifo());
        if is_pipe || self.name.starts_with("mq:") {
            let ends = tables.channels.of_name(self.usage.text);
            self.usage = FileUse { brings_work: true, is_stream: true, ends, ..self.usage };
        }
        self
    }
}

/// For a call that was given a path or a socket address. `base` is the folder that a relative path starts from.
pub fn given_name(info: &Info, given: &[u8], base: impl FnOnce() -> Arc<str>) -> Option<String> {
    if matches!(info.subject, Subject::Socket(_)) {
        let side = if info.effect == Effect::Binds { "on" } else { "to" };
        return Some(format!("socket {side} {}", socket_address(given)?));
    }
    if given.is_empty() {
        return None;
    }
    if matches!(info.family, "shm" | "mq" | "sem" | "memfd") {
        return Some(format!("{}:{}", info.family, readable(given)));
    }
    let base = if given.starts_with(b"/") { Arc::default() } else { base() };
    let given = readable(given);
    let mut path = PathBuf::with_capacity(base.len() + 1 + given.len());
    path.extend(Path::new(&*base).join(given).components());
    path.into_os_string().into_string().ok()
}

/// From the kernel's name for it.
pub fn inherited_name(descriptor: i32, name: &str) -> String {
    match ["stdin", "stdout", "stderr"].get(descriptor as usize) {
        Some(standard) if !name.starts_with('/') => {
            format!("{standard} ({})", name.split(':').next().unwrap_or_default())
        }
        _ => name.into(),
    }
}

/// Names the descriptors that are made from nothing, such as pipes.
#[derive(Default)]
pub struct AnonymousNames {
    pipes: u32,
}

impl AnonymousNames {
    /// Later pipes share one name.
    const NUMBERED_PIPES: u32 = 100;

    pub fn next_name(&mut self, info: &Info) -> String {
        match info.family {
            "pipe" | "pipe2" | "popen" if self.pipes < Self::NUMBERED_PIPES => {
                self.pipes += 1;
                format!("pipe {}", self.pipes)
            }
            "pipe" | "pipe2" | "popen" => "later pipes".into(),
            "tmpfile" => "/tmp/(tmpfile)".into(),
            other => other.into(),
        }
    }
}

fn socket_address(bytes: &[u8]) -> Option<String> {
    let (family, rest) = bytes.split_first_chunk()?;
    let port = rest.first_chunk().map_or(0, |port| u16::from_be_bytes(*port));
    Some(match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => {
            SocketAddr::from((Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?), port)).to_string()
        }
        libc::AF_INET6 => {
            SocketAddr::from((Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?), port)).to_string()
        }
        libc::AF_UNIX => match rest.split_first()? {
            (0, name) => format!("@{}", readable(name).trim_end_matches('\0')),
            _ => readable(rest.split(|byte| *byte == 0).next()?),
        },
        _ => return None,
    })
}
