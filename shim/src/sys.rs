//! Raw system calls. They leave `errno` alone, are no cancellation points, and return `-errno`.

use crate::arch::syscall;
use core::ffi::{CStr, c_long};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use jtrace_protocol::message::Usage;

/// More than any number that we call.
pub const CALLS: c_long = 512;
/// Calls that the program's seccomp filter would punish. They fail without being made.
static BARRED: [AtomicU64; CALLS as usize / 64] = [const { AtomicU64::new(0) }; _];

pub fn bar(number: c_long) {
    BARRED[number as usize / 64 % BARRED.len()].fetch_or(1 << (number % 64), Relaxed);
}

pub fn is_barred(number: c_long) -> bool {
    BARRED[number as usize / 64 % BARRED.len()].load(Relaxed) & 1 << (number % 64) != 0
}

/// # Safety
/// The arguments must be what the kernel expects for `number`, and the call must not break any Rust
/// invariant.
#[inline]
pub unsafe fn raw<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    let all = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    if is_barred(number) { -libc::EPERM as isize } else { unsafe { syscall(number, all) } }
}

fn succeeded(result: isize) -> Option<usize> {
    (!(-4095..0).contains(&result)).then_some(result as usize)
}

const AT_FDCWD: usize = libc::AT_FDCWD as usize;

pub fn getpid() -> u32 {
    // SAFETY: takes nothing and changes nothing.
    unsafe { raw(libc::SYS_getpid, []) as u32 }
}

pub fn getppid() -> u32 {
    // SAFETY: takes nothing and changes nothing.
    unsafe { raw(libc::SYS_getppid, []) as u32 }
}

pub fn gettid() -> u32 {
    // SAFETY: takes nothing and changes nothing.
    unsafe { raw(libc::SYS_gettid, []) as u32 }
}

pub fn exit(status: i32) -> ! {
    loop {
        // SAFETY: ends the process.
        unsafe { syscall(libc::SYS_exit_group, [status as usize; 6]) };
    }
}

pub fn raise(signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { raw(libc::SYS_tgkill, [getpid() as usize, gettid() as usize, signal as usize]) };
}

fn timespec(micros: u64) -> libc::timespec {
    libc::timespec { tv_sec: (micros / 1_000_000) as _, tv_nsec: (micros % 1_000_000 * 1000) as _ }
}

pub fn thread_usage() -> Usage {
    let usage = resource_usage();
    let mut cpu = timespec(0);
    // SAFETY: the kernel fills it.
    unsafe { raw(libc::SYS_clock_gettime, [libc::CLOCK_THREAD_CPUTIME_ID as usize, &raw mut cpu as usize]) };
    let system =
        libc::timespec { tv_sec: usage.ru_stime.tv_sec, tv_nsec: usage.ru_stime.tv_usec.wrapping_mul(1000) };
    Usage {
        cpu_ns: nanoseconds(cpu),
        system_ns: nanoseconds(system),
        blocks: usage.ru_nvcsw as u64,
        preemptions: usage.ru_nivcsw as u64,
        faults: usage.ru_minflt.wrapping_add(usage.ru_majflt) as u64,
    }
}

/// The whole process's, across `exec` too.
pub fn peak_resident_bytes() -> u64 {
    (resource_usage().ru_maxrss as u64).wrapping_mul(1024)
}

#[inline(always)]
fn resource_usage() -> libc::rusage {
    // SAFETY: zeros are a valid `rusage`, and the kernel fills it.
    unsafe {
        let mut usage: libc::rusage = core::mem::zeroed();
        raw(libc::SYS_getrusage, [libc::RUSAGE_THREAD as usize, &raw mut usage as usize]);
        usage
    }
}

pub fn nanoseconds(time: libc::timespec) -> u64 {
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// Returns true if it ended early: the futex no longer holds `expected`, or a signal came.
pub fn futex_wait(futex: &AtomicU32, expected: u32, micros: u64) -> bool {
    let timeout = timespec(micros);
    let arguments =
        [futex.as_ptr() as usize, libc::FUTEX_WAIT as usize, expected as usize, &raw const timeout as usize];
    // SAFETY: both pointers are live.
    let result = unsafe { raw(libc::SYS_futex, arguments) };
    matches!(-result as i32, 0 | libc::EAGAIN | libc::EINTR)
}

pub fn futex_wake(futex: &AtomicU32) {
    // SAFETY: the futex is live.
    unsafe { raw(libc::SYS_futex, [futex.as_ptr() as usize, libc::FUTEX_WAKE as usize, 1]) };
}

/// The calling thread's name, padded with NULs.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { raw(libc::SYS_prctl, [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize]) };
    name
}

/// Returns the length.
pub fn read_link(path: &CStr, buffer: &mut [u8]) -> Option<usize> {
    let arguments = [AT_FDCWD, path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()];
    // SAFETY: the kernel stays within the buffer.
    succeeded(unsafe { raw(libc::SYS_readlinkat, arguments) })
}

/// 0 if the file is out of reach.
pub fn inode(path: &CStr) -> u64 {
    let mut status = [0_u64; size_of::<libc::stat>() / 8];
    let path = path.as_ptr() as usize;
    // SAFETY: the buffer is a whole `struct stat`.
    unsafe { raw(libc::SYS_newfstatat, [AT_FDCWD, path, status.as_mut_ptr() as usize]) };
    status[core::mem::offset_of!(libc::stat, st_ino) / 8]
}

/// 0 if the kernel does not tell.
pub fn descriptor_inode(fd: i32) -> u64 {
    let mut status = [0_u64; size_of::<libc::stat>() / 8];
    // SAFETY: the buffer is a whole `struct stat`.
    unsafe { raw(libc::SYS_fstat, [fd as usize, status.as_mut_ptr() as usize]) };
    status[core::mem::offset_of!(libc::stat, st_ino) / 8]
}

/// The kernel checks the pointer, so `path` may be anything that a program passed.
pub fn access(path: *const libc::c_char, mode: i32) -> bool {
    // SAFETY: only the kernel reads through the pointer.
    unsafe { raw(libc::SYS_faccessat, [AT_FDCWD, path as usize, mode as usize]) == 0 }
}

/// Returns the length, without the NUL.
pub fn getcwd(buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the kernel stays within the buffer.
    succeeded(unsafe { raw(libc::SYS_getcwd, [buffer.as_mut_ptr() as usize, buffer.len()]) })?.checked_sub(1)
}

pub fn read(fd: i32, buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the kernel stays within the buffer.
    succeeded(unsafe { raw(libc::SYS_read, [fd as usize, buffer.as_mut_ptr() as usize, buffer.len()]) })
}

pub fn write(fd: i32, bytes: &[u8]) {
    // SAFETY: the kernel only reads the slice.
    unsafe { raw(libc::SYS_write, [fd as usize, bytes.as_ptr() as usize, bytes.len()]) };
}

pub fn close(fd: i32) {
    // SAFETY: takes no pointer.
    unsafe { raw(libc::SYS_close, [fd as usize]) };
}

pub fn open(path: &CStr) -> Option<i32> {
    let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
    // SAFETY: the path is a C string.
    succeeded(unsafe { raw(libc::SYS_openat, [AT_FDCWD, path.as_ptr() as usize, flags as usize]) })
        .map(|fd| fd as i32)
}

/// Reads the first bytes of a file and returns their number.
pub fn read_start(path: &CStr, buffer: &mut [u8]) -> Option<usize> {
    let fd = open(path)?;
    let length = read(fd, buffer);
    close(fd);
    length
}

/// Fresh private memory, as an address.
pub fn map(bytes: usize) -> Option<usize> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel picks an unused address.
    succeeded(unsafe { raw(libc::SYS_mmap, [0, bytes, protection as usize, flags as usize, usize::MAX]) })
}

/// # Safety
/// The range must come from [`map`] and be out of use.
pub unsafe fn unmap(address: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { raw(libc::SYS_munmap, [address, bytes]) };
}

/// Attaches a System V segment that holds a whole `T`, for the life of the process image.
///
/// # Safety
/// Any bytes must be a valid `T`, even while another process writes them.
pub unsafe fn attach<T>(segment: i32) -> Option<&'static T> {
    // SAFETY: zeros are a valid `shmid_ds`, which the kernel fills; it picks an unused address for the
    // segment, whose size is checked first.
    unsafe {
        let mut status: libc::shmid_ds = core::mem::zeroed();
        raw(libc::SYS_shmctl, [segment as usize, libc::IPC_STAT as usize, &raw mut status as usize]);
        if status.shm_segsz != size_of::<T>() {
            return None;
        }
        let address = succeeded(raw(libc::SYS_shmat, [segment as usize]))?;
        // After `mlockall` it would use up the program's allowance.
        raw(libc::SYS_munlock, [address, size_of::<T>()]);
        (address as *const T).as_ref()
    }
}

/// Sets the thread's signal mask and returns the old one.
pub fn swap_signal_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    let new = &raw const mask as usize;
    // SAFETY: both masks are live and of the kernel's size.
    unsafe { raw(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, new, &raw mut old as usize, 8]) };
    old
}

pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mask = swap_signal_mask(u64::MAX);
    let result = work();
    swap_signal_mask(mask);
    result
}

/// The kernel's `struct sigaction`, which differs from glibc's.
#[repr(C)]
#[derive(Default)]
pub struct KernelSigaction {
    pub handler: usize,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

/// Returns the old action.
///
/// # Safety
/// A new handler and its restorer must be fit to run at any instruction of any thread.
pub unsafe fn sigaction(signal: i32, new: Option<&KernelSigaction>) -> KernelSigaction {
    let mut old = KernelSigaction::default();
    let new = new.map_or(0, |action| &raw const *action as usize);
    // SAFETY: both structures are live; the rest is the caller's promise.
    unsafe { raw(libc::SYS_rt_sigaction, [signal as usize, new, &raw mut old as usize, 8]) };
    old
}
