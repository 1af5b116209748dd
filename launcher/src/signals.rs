//! Makes the launcher and its child act as one process towards signals and job control.
//!
//! Both stay in the job's process group, so the terminal reaches the program directly. A signal that reached
//! only us is passed on. To tell the two apart, a witness process sits in the group with all signals blocked.

use jtrace_collect::Doorbell;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp, getppid};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// A signal to the whole group may reach the witness a moment after us.
const WITNESS_WAIT_NS: i64 = 5_000_000;

pub struct Signals {
    original_mask: SigSet,
    original_child_handler: SigHandler,
    witness: (Pid, UnixStream),
}

#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub ended: Option<(ExitStatus, Instant)>,
    /// The latest Ctrl-C, or other request to end.
    pub interrupted: Option<Instant>,
}

fn send(pid: Pid, number: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid.as_raw(), number) };
}

fn only(number: i32) -> libc::sigset_t {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: a whole set.
    unsafe { libc::sigaddset(&mut set, number) };
    set
}

impl Signals {
    /// Call it while this is the only thread, and before there is shared memory for the witness to inherit.
    pub fn take_over() -> anyhow::Result<Self> {
        let original_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: installs no handler. If the signal were ignored, the child's status would be thrown away.
        let original_child_handler = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: there is no other thread.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                Ok(Self { original_mask, original_child_handler, witness: (child, ours) })
            }
            ForkResult::Child => {
                drop(ours);
                be_witness(theirs)
            }
        }
    }

    pub fn restore(&self) {
        // SAFETY: the default action or none, as we inherited it.
        _ = unsafe { signal(Signal::SIGCHLD, self.original_child_handler) };
        _ = self.original_mask.thread_set_mask();
    }

    pub fn witness(&self) -> Pid {
        self.witness.0
    }

    /// Watches over the child from a new thread, which rings whenever the result changes.
    pub fn watch(mut self, child: Pid, doorbell: Doorbell) -> std::io::Result<Arc<Mutex<Seen>>> {
        let shared = Arc::new(Mutex::new(Seen::default()));
        let result = shared.clone();
        let mut seen = Seen::default();
        let watch = move || loop {
            self.handle_next(child, &mut seen);
            *shared.lock().expect("nothing panics while it holds the lock") = seen;
            doorbell.ring();
        };
        std::thread::Builder::new().name("signals".into()).spawn(watch).map(|_| result)
    }

    fn handle_next(&mut self, child: Pid, seen: &mut Seen) {
        // SAFETY: zeros are a valid `siginfo_t`, which the kernel fills; a user's signal has a sender.
        let (number, sender) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (
                libc::sigwaitinfo(SigSet::all().as_ref(), &mut info),
                (info.si_code <= 0).then(|| Pid::from_raw(info.si_pid())),
            )
        };
        if matches!(number, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT) {
            seen.interrupted = Some(Instant::now());
        }
        match number {
            ..0 => {}
            libc::SIGCHLD => reap(child, seen),
            _ if sender != Some(child) && crate::requests::notice(number) => {}
            libc::SIGTSTP if seen.ended.is_some() => take_default_action(number),
            _ if seen.ended.is_some() => {}
            _ if self.was_witnessed(number)
                && (getpgid(Some(child)) == Ok(getpgrp()) || sender == Some(child)) => {}
            _ if sender == Some(child) => send(getppid(), number),
            _ => send(child, number),
        }
    }

    fn was_witnessed(&mut self, number: i32) -> bool {
        let (socket, mut answer) = (&mut self.witness.1, [0]);
        socket.write_all(&[number as u8]).and_then(|()| socket.read_exact(&mut answer)).is_ok()
            && answer == [1]
    }
}

fn be_witness(mut socket: UnixStream) -> ! {
    // `killall jtrace` must not look like a signal to the group.
    _ = nix::sys::prctl::set_name(c"signal-witness");
    crate::descriptors::release_inherited();
    let (mut question, wait) = ([0], libc::timespec { tv_sec: 0, tv_nsec: WITNESS_WAIT_NS });
    // SAFETY: live arguments; and the end of a child that must not flush its parent's buffers.
    unsafe {
        libc::close(2);
        while socket.read_exact(&mut question).is_ok() {
            let saw = libc::sigtimedwait(&only(question[0].into()), std::ptr::null_mut(), &wait) > 0;
            _ = socket.write_all(&[saw.into()]);
        }
        libc::_exit(0)
    }
}

/// As process 1 of a container we have orphans to reap too.
fn reap(child: Pid, seen: &mut Seen) {
    let mut raw = 0;
    // SAFETY: the kernel fills `raw`.
    while let pid @ 1.. = unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG | libc::WUNTRACED) } {
        match ExitStatus::from_raw(raw).stopped_signal() {
            _ if pid != child.as_raw() => {}
            None => seen.ended = Some((ExitStatus::from_raw(raw), Instant::now())),
            // Whoever stopped the child alone will continue it alone, and would leave us stopped.
            Some(libc::SIGSTOP) => {}
            Some(stop) => take_default_action(stop),
        }
    }
}

fn take_default_action(number: i32) {
    // SAFETY: installs no handler, and the sets are whole.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only(number), std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &only(number), std::ptr::null_mut());
    }
}

/// Dies of the program's signal, or returns its exit code.
pub fn pass_on(status: ExitStatus, witness: Pid) -> i32 {
    // The witness is reaped here because a container's process 1 often never would.
    if nix::sys::wait::waitpid(witness, Some(nix::sys::wait::WaitPidFlag::WNOHANG))
        == Ok(nix::sys::wait::WaitStatus::StillAlive)
    {
        send(witness, libc::SIGKILL);
        _ = nix::sys::wait::waitpid(witness, None);
    }
    let Some(number) = status.signal() else { return status.code().unwrap_or(0) };
    // Our core file would replace the program's.
    _ = nix::sys::prctl::set_dumpable(false);
    take_default_action(number);
    128 + number
}
