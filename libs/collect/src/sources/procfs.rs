//! What the kernel tells an outsider about a process. Any of it may be refused, or come too late.

use jtrace_trace::readable;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MemoryMap, MemoryMaps, Schedstat, Stat, StatFlags, Status};
use std::fs::File;
use std::io::{IoSliceMut, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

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

/// One of a thread's short files. The kernel gives it whole at the first read.
fn thread_file(pid: u32, tid: u32, name: &str) -> Option<Vec<u8>> {
    let mut buffer = [0; 1024];
    let length = File::open(format!("/proc/{pid}/task/{tid}/{name}")).ok()?.read(&mut buffer).ok()?;
    Some(buffer[..length].into())
}

pub fn thread_status(pid: u32, tid: u32) -> Option<Stat> {
    Stat::from_read(&thread_file(pid, tid, "stat")?[..]).ok()
}

/// That of the first thread, which spares the kernel from adding up all threads.
pub fn status(pid: u32) -> Option<Stat> {
    thread_status(pid, pid)
}

/// What `/proc/TID/status` tells beyond that.
pub fn details(tid: u32) -> Option<Status> {
    // The parser takes only UTF-8, which a thread's name need not be.
    Status::from_read(readable(&std::fs::read(format!("/proc/{tid}/status")).ok()?).as_bytes()).ok()
}

/// A pid or a tid, as the process itself sees it in a container.
pub fn inner_id(tid: u32) -> u32 {
    details(tid).and_then(|details| details.nspid?.last().copied()).map_or(tid, |inner| inner as u32)
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn all_pids() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn tids_of(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// For the times in a [`Stat`].
pub fn ns_of_ticks(ticks: u64) -> u64 {
    const TICK_NS: u64 = 10_000_000;
    ticks * TICK_NS
}

/// How long ago the process began.
pub fn age(pid: u32) -> Option<Duration> {
    let since_boot = Duration::from(nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?);
    since_boot.checked_sub(Duration::from_nanos(ns_of_ticks(status(pid)?.starttime)))
}

/// False for a zombie, which an orphan in a container may stay for ever.
pub fn is_running(pid: u32) -> bool {
    match status(pid) {
        Some(status) => !matches!(status.state, 'Z' | 'X') || status.num_threads > 1,
        None => thread_exists(pid, pid),
    }
}

/// False for a thread that is ending or gone.
pub fn is_alive(tid: u32) -> bool {
    status(tid).is_some_and(|status| status.flags & StatFlags::PF_EXITING.bits() == 0)
}

/// By a signal or by a debugger.
pub fn is_stopped(pid: u32) -> bool {
    status(pid).is_some_and(|status| matches!(status.state, 'T' | 't'))
}

pub fn heap_start(pid: u32) -> Option<u64> {
    status(pid)?.start_brk
}

pub fn thread_name(pid: u32, tid: u32) -> Option<String> {
    Some(readable(thread_file(pid, tid, "comm")?.strip_suffix(b"\n")?))
}

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Scheduling {
    /// For a thread that is running, it may be up to a tick old.
    pub cpu_ns: u64,
    pub queued_ns: u64,
    pub times_run: u64,
}

/// `None` also on a kernel that keeps no such figures.
pub fn scheduling(pid: u32, tid: u32) -> Option<Scheduling> {
    let figures = Schedstat::from_read(&thread_file(pid, tid, "schedstat")?[..]).ok()?;
    let scheduling = Scheduling {
        cpu_ns: figures.sum_exec_runtime,
        queued_ns: figures.run_delay,
        times_run: figures.pcount,
    };
    (scheduling.times_run != 0).then_some(scheduling)
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Blocked {
    /// `None` in a page fault.
    pub system_call: Option<u16>,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

impl Blocked {
    /// For a call that takes one.
    pub fn descriptor(&self) -> i32 {
        self.arguments[0] as i32
    }
}

/// Whether [`blocked`] is allowed.
pub fn can_see_calls(pid: u32, tid: u32) -> bool {
    thread_file(pid, tid, "syscall").is_some()
}

/// The kernel's function in which a thread is blocked. Yama does not bar this.
pub fn waiting_channel(pid: u32, tid: u32) -> Option<String> {
    Some(readable(&thread_file(pid, tid, "wchan")?))
}

/// `None` for a thread that is running, or ready to.
pub fn blocked(pid: u32, tid: u32) -> Option<Blocked> {
    let line = String::from_utf8(thread_file(pid, tid, "syscall")?).ok()?;
    let words: Vec<&str> = line.split_whitespace().collect();
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let [number, arguments @ .., sp, pc] = &words[..] else { return None };
    let arguments = std::array::from_fn(|index| arguments.get(index).and_then(|word| hex(word)).unwrap_or(0));
    Some(Blocked { system_call: number.parse().ok(), arguments, sp: hex(sp)?, pc: hex(pc)? })
}

pub fn descriptor_name(pid: u32, fd: i32) -> Option<String> {
    Some(readable(std::fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?.as_os_str().as_bytes()))
}

/// The process that a descriptor from `pidfd_spawn` stands for.
pub fn pid_behind(pid: u32, fd: u32) -> Option<u32> {
    let details = std::fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?;
    details.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
}

/// As much as is there, up to `bytes`.
pub fn memory(tid: u32, address: u64, bytes: usize) -> Vec<u8> {
    let mut buffer = vec![0; bytes];
    let remote = RemoteIoVec { base: address as usize, len: bytes };
    let length = process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(&mut buffer)], &[remote]);
    buffer.truncate(length.unwrap_or(0));
    buffer
}

pub fn u32_at(tid: u32, address: u64) -> Option<u32> {
    memory(tid, address, 4).try_into().ok().map(u32::from_ne_bytes)
}

pub fn can_read_memory() -> bool {
    static OWN: u8 = 1;
    memory(std::process::id(), &raw const OWN as u64, 1) == [OWN]
}

pub fn mappings(pid: u32) -> Vec<MemoryMap> {
    // The parser takes only UTF-8, and one odd path must not cost all the others.
    let maps = readable(&std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default());
    MemoryMaps::from_read(maps.replace(" (deleted)\n", "\n").as_bytes())
        .map(|maps| maps.0)
        .unwrap_or_default()
}

pub fn executable_mappings(pid: u32) -> Vec<MemoryMap> {
    let mut all = mappings(pid);
    all.retain(|mapping| mapping.perms.contains(MMPermissions::EXECUTE));
    all
}

/// How many we may use, which the program may too.
pub fn usable_processors() -> usize {
    static PROCESSORS: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *PROCESSORS
}

/// A bit for each of the first 64 processors that the thread may use, or 0 if it may use later ones too.
pub fn affinity(tid: u32) -> u64 {
    let Ok(set) = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(tid as i32)) else { return 0 };
    let allowed = (0..nix::sched::CpuSet::count()).filter(|processor| set.is_set(*processor) == Ok(true));
    allowed.map(|processor| 1_u64.checked_shl(processor as u32)).sum::<Option<u64>>().unwrap_or(0)
}
