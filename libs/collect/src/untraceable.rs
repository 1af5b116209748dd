//! Why a program cannot load the library, going by its file.

use jtrace_symbols::Binary;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Obstacle {
    Static,
    Privileged,
    Musl,
    OtherProcessor,
}

impl Obstacle {
    /// Follows the program's name in a sentence.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Static => {
                "is statically linked, so its calls cannot be seen. Link it dynamically to see them."
            }
            Self::Privileged => {
                "is setuid or has capabilities, so the system keeps jtrace out of it. Trace a plain copy of it."
            }
            Self::Musl => "does not use glibc, so its calls cannot be seen. Build it with glibc to see them.",
            Self::OtherProcessor => {
                "is a 32-bit program or one for another processor. Build it for this one to trace it."
            }
        }
    }
}

/// A script is judged by its interpreter.
pub fn obstacle(program: &Path) -> Option<Obstacle> {
    let mut start = [0; 256];
    let file = Binary::open_file(program).and_then(|file| file.read_at(&mut start, 0).map(|_| file));
    if let Some(line) = start.strip_prefix(b"#!") {
        let interpreter =
            line.trim_ascii_start().split(|byte| byte.is_ascii_whitespace() || *byte == 0).next()?;
        let interpreter = Path::new(OsStr::from_bytes(interpreter));
        return of_executable(interpreter, Binary::open_file(interpreter).ok());
    }
    of_executable(program, file.ok())
}

fn of_executable(program: &Path, file: Option<std::fs::File>) -> Option<Obstacle> {
    if is_privileged(program) {
        return Some(Obstacle::Privileged);
    }
    let file = file?;
    let mut start = [0; 20];
    file.read_exact_at(&mut start, 0).ok()?;
    if jtrace_protocol::arch::is_for_another_processor(&start) {
        return Some(Obstacle::OtherProcessor);
    }
    let cache = ReadCache::new(file);
    let segments = FileHeader64::parse(&cache).ok()?.program_headers(LittleEndian, &cache).ok()?;
    if let Some(interpreter) =
        segments.iter().find_map(|segment| segment.interpreter(LittleEndian, &cache).ok()?)
    {
        return String::from_utf8_lossy(interpreter).contains("musl").then_some(Obstacle::Musl);
    }
    // The dynamic linker has no interpreter either, and can be run as a program.
    let is_dynamic_linker = program.canonicalize().ok()?.file_name()?.as_bytes().starts_with(b"ld-");
    if is_dynamic_linker { None } else { Some(Obstacle::Static) }
}

fn is_privileged(program: &Path) -> bool {
    let user = nix::unistd::getuid();
    let group = nix::unistd::getgid();
    let changes_id = program.metadata().is_ok_and(|status| {
        (status.mode() & libc::S_ISUID != 0 && status.uid() != user.as_raw())
            || (status.mode() & libc::S_ISGID != 0 && status.gid() != group.as_raw())
    });
    // SAFETY: two C strings and no buffer.
    let size = |path: &std::ffi::CStr| unsafe {
        libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), 0 as _, 0)
    };
    changes_id || (!user.is_root() && nix::NixPath::with_nix_path(program, size).is_ok_and(|size| size > 0))
}
