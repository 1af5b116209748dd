//! What the kernel tells an outsider about a process. Any of it may be refused, or come too late.

use jtrace_trace::readable;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// From arguments with a NUL after each.
pub fn arguments(bytes: &[u8]) -> Vec<String> {
    bytes.strip_suffix(b"\0").unwrap_or(bytes).split(|byte| *byte == 0).map(readable).collect()
}

pub fn command_of(pid: u32) -> Vec<String> {
    arguments(&std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default())
}

pub fn own_pid_namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/pid").map_or(0, |status| status.ino())
}

/// True for a zombie too.
pub fn thread_exists(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is never delivered.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) };
    result == 0 || nix::errno::Errno::last() == nix::errno::Errno::EPERM
}

/// The fields of `stat` after the name, from the state on.
fn status_fields(pid: u32) -> Option<Vec<String>> {
    let status = readable(&std::fs::read(format!("/proc/{pid}/stat")).ok()?);
    Some(status.rsplit(')').next()?.split_whitespace().map(Into::into).collect())
}

/// False for a zombie, which an orphan in a container may stay for ever.
pub fn is_running(pid: u32) -> bool {
    let Some(fields) = status_fields(pid) else { return thread_exists(pid, pid) };
    let [state, threads] = [0, 17].map(|index| fields.get(index).map(String::as_str));
    !matches!(state, Some("Z" | "X")) || !matches!(threads, None | Some("0" | "1"))
}

pub fn heap_start(pid: u32) -> Option<u64> {
    status_fields(pid)?.get(44)?.parse().ok()
}

pub fn thread_name(pid: u32, tid: u32) -> Option<String> {
    Some(readable(std::fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?.strip_suffix(b"\n")?))
}

pub fn thread_cpu_ns(pid: u32, tid: u32) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?.split(' ').next()?.parse().ok()
}

pub fn descriptor_name(pid: u32, fd: i32) -> Option<String> {
    Some(readable(std::fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?.as_os_str().as_bytes()))
}

/// As much as is there, up to `bytes`.
pub fn memory(tid: u32, address: u64, bytes: usize) -> Vec<u8> {
    let mut buffer = vec![0; bytes];
    let remote = RemoteIoVec { base: address as usize, len: bytes };
    let length = process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(&mut buffer)], &[remote]);
    buffer.truncate(length.unwrap_or(0));
    buffer
}

pub fn can_read_memory() -> bool {
    static OWN: u8 = 1;
    memory(std::process::id(), &raw const OWN as u64, 1) == [OWN]
}

pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_code: bool,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
}

pub fn mappings(pid: u32) -> Vec<Mapping> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut next = || std::str::from_utf8(fields.next()?).ok();
        let (range, access, offset, _, inode) = (next()?, next()?, next()?, next()?, next()?);
        let (hex, (start, end)) = (|digits| u64::from_str_radix(digits, 16).ok(), range.split_once('-')?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let path = std::ffi::OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into();
        Some(Mapping {
            is_code: access.contains('x'),
            addresses: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path,
        })
    };
    maps.split(|byte| *byte == b'\n').filter_map(parse).collect()
}
