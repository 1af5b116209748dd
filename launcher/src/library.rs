//! Unpacks the embedded libjtrace.so to a lasting file that no other user can replace.

use anyhow::{Context, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statvfs::{FsFlags, statvfs};
use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const LIBRARY: &[u8] = include_bytes!(env!("JTRACE_LIBRARY"));

/// Our folder in each place that might take it, best first.
fn places() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = [
        variable("XDG_CACHE_HOME"),
        variable("HOME").map(|home| home.join(".cache")),
        variable("XDG_RUNTIME_DIR"),
    ];
    let common = variable("TMPDIR").into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    let common = common.map(|place| place.join(format!("jtrace-{}", nix::unistd::geteuid())));
    own.into_iter().flatten().map(|place| place.join("jtrace")).chain(common).collect()
}

fn check_nobody_else_can_write(path: &Path) -> anyhow::Result<()> {
    for (part, height) in path.ancestors().zip(0..) {
        let status = part.symlink_metadata()?;
        let has_trusted_owner = [0, nix::unistd::geteuid().as_raw()].contains(&status.uid());
        let is_writable_by_others = status.mode() & 0o022 != 0;
        // In a folder with the sticky bit, such as /tmp, others cannot replace what is ours.
        let is_sticky_ancestor = height > 0 && status.mode() & libc::S_ISVTX != 0;
        let is_safe = has_trusted_owner && (!is_writable_by_others || is_sticky_ancestor);
        ensure!(is_safe, "other users can write to {}", part.display());
    }
    Ok(())
}

fn unpack_in(place: &Path) -> anyhow::Result<PathBuf> {
    // A missing home is not ours to make, and `.cache` is the user's alone.
    for (directory, mode) in [(place.parent().unwrap_or(place), 0o700), (place, 0o755)] {
        _ = DirBuilder::new().mode(mode).create(directory);
    }
    let place = place.canonicalize()?;
    ensure!(
        !place.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)),
        "LD_PRELOAD cannot hold a space, colon or $"
    );
    ensure!(!statvfs(&place)?.flags().contains(FsFlags::ST_NOEXEC), "it is mounted noexec");
    check_nobody_else_can_write(&place)?;
    let directory = place.join(env!("JTRACE_LIBRARY_HASH"));
    DirBuilder::new().mode(0o755).recursive(true).create(&directory)?;
    let library = directory.join("libjtrace.so");
    if check_nobody_else_can_write(&library).is_err() || !is_intact(&library).unwrap_or(false) {
        replace(&library, |new| {
            File::options().write(true).create_new(true).mode(0o755).open(new)?.write_all(LIBRARY)
        })?;
        check_nobody_else_can_write(&library)?;
    }
    Ok(library)
}

/// Compares in pieces, since fresh memory for all of it would cost every run a millisecond.
fn is_intact(library: &Path) -> std::io::Result<bool> {
    let mut file = File::open(library)?;
    let mut buffer = [0; 32 << 10];
    for expected in LIBRARY.chunks(buffer.len()) {
        file.read_exact(&mut buffer[..expected.len()])?;
        if !buffer.starts_with(expected) {
            return Ok(false);
        }
    }
    Ok(file.read(&mut buffer)? == 0)
}

/// Replaces it in one step, because other runs may be using the old file or making the same new one.
fn replace(path: &Path, create: impl FnOnce(&Path) -> std::io::Result<()>) -> std::io::Result<()> {
    let random = RandomState::new().hash_one(path);
    let new = path.with_extension(format!("{random:x}"));
    create(&new).and_then(|()| fs::rename(&new, path)).inspect_err(|_| _ = fs::remove_file(&new))
}

pub fn unpack() -> anyhow::Result<PathBuf> {
    let mut reasons = Vec::new();
    for place in places() {
        match unpack_in(&place) {
            Ok(library) => return Ok(library),
            Err(error) => reasons.push(format!("{}: {error}", place.display())),
        }
    }
    anyhow::bail!(
        "no place for libjtrace.so ({}). Set XDG_CACHE_HOME to a folder of your own",
        reasons.join("; ")
    )
}

/// With no place on disk, the library is served from our own memory for as long as we run.
pub fn for_launch() -> anyhow::Result<PathBuf> {
    unpack().or_else(|error| {
        let mut memory = File::from(memfd_create("libjtrace.so", MFdFlags::MFD_CLOEXEC)?);
        memory.write_all(LIBRARY).with_context(|| {
            let kilobytes = LIBRARY.len().div_ceil(1024);
            format!("cannot unpack the {kilobytes} KB of libjtrace.so; raise `ulimit -f`, or run `jtrace lib` once without it")
        })?;
        let path = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), memory.into_raw_fd()));
        if path.exists() { Ok(path) } else { Err(error) }
    })
}

/// For `LD_PRELOAD` with no launcher. Also links this program beside the library, which looks there for its collector.
pub fn for_use_by_hand() -> anyhow::Result<PathBuf> {
    let library = unpack()?;
    let own = std::env::current_exe().context("cannot tell where jtrace is")?;
    let link = library.with_file_name("jtrace");
    if !fs::read_link(&link).is_ok_and(|target| target == own) {
        replace(&link, |new| std::os::unix::fs::symlink(&own, new))?;
    }
    Ok(library)
}
