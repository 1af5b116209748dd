//! Ends jtrace at once, from any thread or a signal handler, and leaves no unfinished file and a usable terminal.
//!
//! Nothing here allocates or takes a lock. Handlers are reset by `exec`, so the program inherits none of them.

use crate::terminal;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use std::io::Write;
use std::os::fd::AsFd;

pub const REQUESTS_TO_END: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

pub fn install_handlers() {
    extern "C" fn end(number: i32) {
        die_of(number)
    }
    // The write that went past `ulimit -f` then fails, as on a full disk.
    extern "C" fn carry_on(_: i32) {}
    for request in REQUESTS_TO_END {
        // SAFETY: nothing in this module allocates or takes a lock.
        unsafe { handle_unless_ignored(request, end) };
    }
    // SAFETY: the handler does nothing.
    unsafe { handle_unless_ignored(Signal::SIGXFSZ, carry_on) };
}

/// What `nohup` or a shell ignores stays ignored, for jtrace and for the program.
pub fn is_ignored(which: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, which the kernel fills. No new action is given.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(which as i32, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// # Safety
///
/// `handler` may interrupt any code, so it must neither allocate nor wait for a lock.
pub unsafe fn handle_unless_ignored(which: Signal, handler: extern "C" fn(i32)) {
    if !is_ignored(which) {
        // SAFETY: the caller vouches for the handler.
        _ = unsafe { signal(which, SigHandler::Handler(handler)) };
    }
}

/// Prints a line on stderr, unless its reader has stopped reading.
pub fn last_words(message: std::fmt::Arguments) {
    terminal::give_back();
    let mut line = std::io::Cursor::new([0; 512]);
    _ = writeln!(line, "jtrace: {message}");
    let stderr = std::io::stderr();
    if poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1) {
        _ = nix::unistd::write(&stderr, &line.get_ref()[..line.position() as usize]);
    }
}

pub fn exit(status: i32) -> ! {
    terminal::give_back();
    jtrace_output::remove_unfinished();
    // SAFETY: ends the process without waiting for the threads that are at work.
    unsafe { libc::_exit(status) }
}

pub fn die_of(number: i32) -> ! {
    terminal::give_back();
    jtrace_output::remove_unfinished();
    // Our core file would replace the program's.
    _ = nix::sys::prctl::set_dumpable(false);
    take_default_action(number);
    // The kernel spares process 1 of a container.
    exit(128 + number)
}

/// A set of one signal, which may be a real-time one.
pub fn signal_set_of(number: i32) -> libc::sigset_t {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: a whole set.
    unsafe { libc::sigaddset(&mut set, number) };
    set
}

/// For a signal that stops the process, it returns once the process is continued, with the signal blocked.
pub fn take_default_action(number: i32) {
    // SAFETY: installs no handler, and the sets are whole.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set_of(number), std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &signal_set_of(number), std::ptr::null_mut());
    }
}
