//! Follows descriptors through open, dup, close, fork and chdir, to know which file each call was about.

use super::Model;
use super::calls::Open;
use super::thread::{Process, Thread};
use crate::catalog::Info;
use crate::procfs;
use jtrace_table::{Effect, Returns, Subject};
use jtrace_trace::{Call, readable};
use rustc_hash::FxHashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Later pipes share one name.
const NUMBERED_PIPES: u32 = 100;

#[derive(Clone, Copy)]
pub struct FileUse {
    /// A `Text`, or 0.
    pub text: u32,
    /// Waiting to read it is waiting for work: a pipe, a terminal, or a socket that we did not connect.
    pub brings_work: bool,
}

impl FileUse {
    pub const NONE: Self = Self { text: 0, brings_work: false };
}

#[derive(Clone)]
struct File {
    name: Rc<str>,
    usage: FileUse,
}

#[derive(Clone, Default)]
pub struct Descriptors {
    open: FxHashMap<i32, File>,
    pub directory: Rc<str>,
}

impl Descriptors {
    pub fn text_of(&self, fd: i32) -> Option<u32> {
        if fd < 0 { Some(0) } else { self.open.get(&fd).map(|file| file.usage.text) }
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

impl Model<'_> {
    fn file(&mut self, name: &str) -> File {
        let brings_work = match name.strip_prefix('/') {
            Some(path) => ["dev/pts/", "dev/tty", "dev/console", "dev/input/"]
                .iter()
                .any(|device| path.starts_with(device)),
            None => !name.starts_with("socket to "),
        };
        File { name: name.into(), usage: FileUse { text: self.text_id(name.bytes()), brings_work } }
    }

    pub(super) fn inherit_descriptor(&mut self, process: &mut Process, fd: i32, name: String) {
        if fd == libc::AT_FDCWD {
            process.descriptors.directory = name.into();
        } else if name.starts_with('/') || !process.descriptors.open.contains_key(&fd) {
            let standard = ["stdin", "stdout", "stderr"].get(fd as usize).filter(|_| !name.starts_with('/'));
            let kind = name.split(':').next().unwrap_or_default();
            let file = self.file(&standard.map_or(name.clone(), |standard| format!("{standard} ({kind})")));
            process.descriptors.open.insert(fd, file);
        }
    }

    /// One that was inherited, or opened by a way that we do not see, is looked up while it is still open.
    fn descriptor<'process>(&mut self, process: &'process mut Process, fd: i32) -> &'process File {
        let pid = process.is_visible.then_some(process.task.1);
        process.descriptors.open.entry(fd).or_insert_with(|| {
            self.file(
                &pid.and_then(|pid| procfs::descriptor_name(pid, fd))
                    .unwrap_or_else(|| "(unknown descriptor)".into()),
            )
        })
    }

    pub(super) fn file_of(&mut self, process: &mut Process, fd: i32) -> u32 {
        self.descriptor(process, fd).usage.text
    }

    pub(super) fn before_file_call(&mut self, thread: &Thread, info: &Info, open: &mut Open) {
        let fd = open.subject as i32;
        match info.subject {
            Subject::Nothing | Subject::Path(_) | Subject::Address(_) | Subject::Number(_) => return,
            Subject::FdCommand(_) => {}
            _ => open.subject = fd as u64,
        }
        let process = &mut *thread.process.borrow_mut();
        // Another thread may be given the number again before `close` has returned.
        if info.effect == Effect::Closes {
            open.file = process.descriptors.open.remove(&fd).map_or(FileUse::NONE, |file| file.usage);
        } else if fd >= 0 && !matches!(info.subject, Subject::PathAt(_)) {
            open.file = self.descriptor(process, fd).usage;
        }
    }

    pub(super) fn after_file_call(&mut self, thread: &mut Thread, info: &Info, open: &Open, call: &mut Call) {
        let is_copy = info.effect == Effect::Duplicates
            || (info.effect == Effect::Controls
                && matches!((open.subject >> 32) as i32, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC));
        if thread.path.is_empty()
            && !is_copy
            && !matches!(info.effect, Effect::Opens | Effect::ChangesDirectory)
        {
            return;
        }
        let (process, fd) = (&mut *thread.process.borrow_mut(), open.subject as i32);
        let file = self.file_named_by(process, info, open, &thread.path, call.failed);
        thread.path.clear();
        let Some(file) = file else { return };
        call.file = file.usage.text;
        let descriptors = &mut process.descriptors;
        match (info.effect, info.returns) {
            (Effect::Binds | Effect::Connects, _) => _ = descriptors.open.insert(fd, file),
            _ if call.failed => {}
            (Effect::ChangesDirectory, _) => descriptors.directory = file.name,
            (_, Returns::FdPair(_)) => {
                descriptors.open.extend([0, 32].map(|shift| ((call.result >> shift) as i32, file.clone())))
            }
            (effect, _) if is_copy || effect == Effect::Opens => {
                _ = descriptors.open.insert(call.result as i32, file)
            }
            _ => {}
        }
    }

    fn file_named_by(
        &mut self,
        process: &mut Process,
        info: &Info,
        open: &Open,
        path: &[u8],
        failed: bool,
    ) -> Option<File> {
        let (fd, family) = (open.subject as i32, info.family);
        let name = match info.subject {
            Subject::Socket(_) => format!(
                "socket {} {}",
                if info.effect == Effect::Binds { "on" } else { "to" },
                socket_address(path)?
            ),
            Subject::Path(_) | Subject::PathAt(_) if path.is_empty() => return None,
            Subject::Path(_) if matches!(family, "shm" | "mq" | "sem" | "memfd") => {
                format!("{family}:{}", readable(path))
            }
            Subject::Path(_) | Subject::PathAt(_) => {
                let base = match info.subject {
                    Subject::PathAt(_) if fd >= 0 && !path.starts_with(b"/") => {
                        self.descriptor(process, fd).name.clone()
                    }
                    _ => process.descriptors.directory.clone(),
                };
                Path::new(&*base)
                    .join(readable(path))
                    .components()
                    .collect::<PathBuf>()
                    .to_string_lossy()
                    .into()
            }
            _ if failed => return None,
            // A copy, an accepted connection, or the directory of `fchdir`.
            Subject::Fd(_) | Subject::FdCommand(_) => return Some(self.descriptor(process, fd).clone()),
            _ => match family {
                "pipe" | "pipe2" | "popen" => {
                    self.pipes = self.pipes.saturating_add(1);
                    if self.pipes > NUMBERED_PIPES {
                        "later pipes".into()
                    } else {
                        format!("pipe {}", self.pipes)
                    }
                }
                "tmpfile" => "/tmp/(tmpfile)".into(),
                other => other.into(),
            },
        };
        Some(self.file(&name))
    }
}
