//! The collector's side of shared memory. Segments stay attached until this process ends.

use anyhow::Context;
use jtrace_protocol::layout::{Arena, Control, HEARTBEAT_MS, MAX_ARENAS, sealed_cookie};
use jtrace_protocol::plan::{FIRST_SEGMENT, NO_PLAN};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

pub(crate) static PAGE: LazyLock<u64> = LazyLock::new(|| {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64
});

pub struct Shared {
    pub(crate) control: &'static Control,
    segment: i32,
    cookie: u64,
    arenas: usize,
}

/// Returns the segment's id and its address. It is marked as removed, so that it vanishes with its last user.
fn attach_new(bytes: usize) -> io::Result<(i32, *mut libc::c_void)> {
    // SAFETY: the kernel picks an unused address.
    unsafe {
        let segment = nix::errno::Errno::result(libc::shmget(libc::IPC_PRIVATE, bytes, 0o600))?;
        let address = nix::errno::Errno::result(libc::shmat(segment, std::ptr::null(), 0));
        libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut());
        Ok((segment, address?))
    }
}

/// # Safety
/// Any bytes must be a valid `T`, even while another process writes them.
unsafe fn create<T>() -> io::Result<(i32, &'static T)> {
    // SAFETY: a fresh segment of the type's size, never detached; and the caller's promise.
    attach_new(size_of::<T>()).map(|(segment, address)| (segment, unsafe { &*address.cast() }))
}

/// The bytes of a reply, which stay readable until this is dropped.
struct ReplySegment {
    id: i32,
    address: usize,
}

impl ReplySegment {
    fn new(bytes: &[u8]) -> io::Result<Self> {
        let (id, address) = attach_new(bytes.len())?;
        // SAFETY: a fresh segment of that size.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(address.cast(), bytes.len()) };
        Ok(Self { id, address: address as usize })
    }
}

impl Drop for ReplySegment {
    fn drop(&mut self) {
        // SAFETY: our own attachment, to which nothing refers.
        unsafe { libc::shmdt(self.address as *const _) };
    }
}

/// Where one thread waits for the answers to its questions.
pub(crate) struct Replies {
    futex: &'static AtomicU32,
    latest: Mutex<Option<ReplySegment>>,
}

impl Replies {
    pub fn new(futex: &'static AtomicU32) -> Self {
        Self { futex, latest: Mutex::default() }
    }

    /// Lets the thread go on, with these bytes if any.
    pub fn answer(&self, bytes: Option<&[u8]>) {
        let segment = bytes.and_then(|bytes| ReplySegment::new(bytes).ok());
        let answer = segment.as_ref().map_or(NO_PLAN, |segment| segment.id as u32 + FIRST_SEGMENT);
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = segment;
        self.futex.store(answer, Release);
        wake_all(self.futex);
    }
}

impl Shared {
    pub fn new() -> anyhow::Result<Self> {
        // SAFETY: the control block is all atomics.
        let (segment, control) = unsafe { create::<Control>() }.context(
            "cannot make System V shared memory; `ipcs -l` shows its limits and `ipcs -m` what uses it",
        )?;
        let cookie = RandomState::new().hash_one(segment);
        control.cookie.store(sealed_cookie(cookie, jtrace_table::FINGERPRINT), Relaxed);
        Ok(Self { control, segment, cookie, arenas: 0 })
    }

    /// The value of the session variable.
    pub fn session(&self) -> String {
        format!("{}:{}", self.segment, self.cookie)
    }

    pub fn doorbell(&self) -> Doorbell {
        Doorbell(self.control)
    }

    /// From a thread of its own, so that a busy collector is not taken for a dead one.
    pub(crate) fn start_heartbeat(&self) -> io::Result<()> {
        let control = self.control;
        let beat = move || loop {
            control.heartbeat.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(HEARTBEAT_MS));
        };
        std::thread::Builder::new().name("heartbeat".into()).spawn(beat).map(drop)
    }

    pub(crate) fn add_arena(&mut self) -> Option<&'static Arena> {
        if self.arenas >= MAX_ARENAS {
            return None;
        }
        // SAFETY: an arena is all atomics.
        let (segment, arena) = unsafe { create::<Arena>() }.ok()?;
        self.control.arenas[self.arenas].store(segment, Relaxed);
        self.arenas += 1;
        self.control.arena_count.store(self.arenas as u32, Release);
        Some(arena)
    }

    pub(crate) fn is_attached_elsewhere(&self) -> bool {
        // SAFETY: zeros are a valid `shmid_ds`, which the kernel fills.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            libc::shmctl(self.segment, libc::IPC_STAT, &mut status) == 0 && status.shm_nattch > 1
        }
    }

    /// Lets the first process end. With no launcher, it waits at its exit until the summaries are out.
    pub fn release_root(&self) {
        self.control.reported.store(1, Release);
        wake_all(&self.control.reported);
    }
}

/// Ends the collector's sleep.
#[derive(Clone, Copy)]
pub struct Doorbell(&'static Control);

impl Doorbell {
    pub fn ring(self) {
        self.0.doorbell.fetch_add(1, Release);
        wake_all(&self.0.doorbell);
    }
}

pub(crate) fn wake_all(futex: &AtomicU32) {
    // SAFETY: the futex is live.
    unsafe { libc::syscall(libc::SYS_futex, futex.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

/// Returns early if the futex no longer holds `expected`.
pub(crate) fn wait(futex: &AtomicU32, expected: u32, timeout: Duration) {
    let timeout = nix::sys::time::TimeSpec::from(timeout);
    // SAFETY: both pointers are live.
    unsafe { libc::syscall(libc::SYS_futex, futex.as_ptr(), libc::FUTEX_WAIT, expected, timeout.as_ref()) };
}
