//! Tells whether a signal went to the whole process group, or to the launcher alone.
//!
//! The kernel does not say. So a second process sits in the group with all signals blocked, and the launcher asks it
//! whether the same signal is pending there.

use crate::sudden_end::signal_set_of;
use anyhow::Context;
use nix::unistd::{ForkResult, Pid, fork};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

/// A signal to the whole group may reach the witness a moment after us.
const WAIT_NS: i64 = 5_000_000;

pub struct Witness {
    pub pid: Pid,
    socket: UnixStream,
}

impl Witness {
    /// The witness inherits this thread's signal mask, so block all signals first.
    ///
    /// # Safety
    ///
    /// This must be the only thread, because the child of the `fork` allocates.
    pub unsafe fn spawn() -> anyhow::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the caller promises that there is no other thread.
        match unsafe { fork() }.context(crate::child::CANNOT_FORK)? {
            ForkResult::Parent { child } => Ok(Self { pid: child, socket: ours }),
            ForkResult::Child => {
                drop(ours);
                answer_questions(theirs)
            }
        }
    }

    /// The witness takes the signal, so it confirms each one only once.
    pub fn has_received(&mut self, number: i32) -> bool {
        let mut answer = [0];
        let outcome =
            self.socket.write_all(&[number as u8]).and_then(|()| self.socket.read_exact(&mut answer));
        outcome.is_ok() && answer == [1]
    }
}

/// A question is one byte with a signal's number, and the answer is 1 or 0.
fn answer_questions(mut socket: UnixStream) -> ! {
    // `killall jtrace` must not look like a signal to the group.
    _ = nix::sys::prctl::set_name(c"signal-witness");
    crate::descriptors::release_inherited();
    // SAFETY: nothing in this process writes to stderr again.
    unsafe { libc::close(libc::STDERR_FILENO) };
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: WAIT_NS };
    let mut question = [0];
    while socket.read_exact(&mut question).is_ok() {
        let wanted = signal_set_of(question[0].into());
        // SAFETY: the set and the timeout are live, and no `siginfo_t` is asked for.
        let was_pending = unsafe { libc::sigtimedwait(&wanted, std::ptr::null_mut(), &timeout) } > 0;
        _ = socket.write_all(&[was_pending.into()]);
    }
    // SAFETY: ends the child without flushing the parent's buffers.
    unsafe { libc::_exit(0) }
}
