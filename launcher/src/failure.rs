//! What happens when jtrace runs out of memory or panics: a message and a status, in place of an abort that
//! would look like the program's.
//!
//! If the program is running, jtrace starts itself again as `jtrace __stand_by PID`. That frees all memory and
//! ends the collector, while the program keeps its parent, which still passes on signals and waits for it.

use crate::signals::{Reaper, Signals};
use crate::sudden_end::{self, last_words};
use anyhow::Context;
use jtrace_protocol::EXIT_FAILURE;
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use std::ffi::{CStr, OsString};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub const STAND_BY_COMMAND: &CStr = c"__stand_by";

static PROGRAM: OnceLock<Pid> = OnceLock::new();
static PROGRAM_STATUS: OnceLock<ExitStatus> = OnceLock::new();

pub fn note_program_started(pid: Pid) {
    _ = PROGRAM.set(pid);
}

pub fn note_program_ended(status: ExitStatus) {
    _ = PROGRAM_STATUS.set(status);
}

pub fn install_handlers() {
    // glibc's own calls of `abort` do not reach ours.
    extern "C" fn aborted(_: i32) {
        give_up()
    }
    // SAFETY: `give_up` formats on the stack, and waits for no lock for ever.
    unsafe { sudden_end::handle_unless_ignored(Signal::SIGABRT, aborted) };
    std::panic::set_hook(Box::new(|panic| {
        // `give_up` reads `errno`, which printing may change.
        let cause = Errno::last();
        last_words(format_args!("{panic}"));
        cause.set();
        give_up()
    }));
}

/// Takes the place of glibc's, which Rust calls when an allocation fails. Since 2.41, that runs no handler while
/// `SIGABRT` is blocked, as it is during a run.
#[unsafe(no_mangle)]
extern "C" fn abort() -> ! {
    give_up()
}

fn give_up() -> ! {
    static IS_GIVING_UP: AtomicBool = AtomicBool::new(false);
    let cause = match Errno::last() {
        Errno::ENOMEM => "ran out of memory; raise `ulimit -v`, or record or read a smaller part of the run",
        _ => "failed; if `ulimit -a` shows no tight limit on memory or processes, please report this",
    };
    // Threads often run out together, and the first speaks for all.
    while IS_GIVING_UP.swap(true, Relaxed) {
        nix::unistd::pause();
    }
    last_words(format_args!("{cause}"));
    if let Some(status) = PROGRAM_STATUS.get() {
        end_after_failure(*status);
    }
    if let Some(program) = PROGRAM.get() {
        last_words(format_args!("the recording ends here, and the program runs on"));
        jtrace_output::remove_unfinished();
        restart_to_stand_by(*program);
    }
    sudden_end::exit(EXIT_FAILURE)
}

/// The program's own failure is passed on. Its success is not, since jtrace did not do its job.
fn end_after_failure(status: ExitStatus) -> ! {
    match (status.signal(), status.code()) {
        (Some(number), _) => sudden_end::die_of(number),
        (None, Some(code @ 1..)) => sudden_end::exit(code),
        (None, _) => sudden_end::exit(EXIT_FAILURE),
    }
}

/// Returns only if it fails.
fn restart_to_stand_by(program: Pid) {
    let mut pid = [0_u8; 16];
    _ = write!(&mut pid[..], "{program}");
    let arguments = [c"jtrace".as_ptr(), STAND_BY_COMMAND.as_ptr(), pid.as_ptr().cast(), std::ptr::null()];
    let environment = [std::ptr::null()];
    // SAFETY: both lists hold C strings up to a null pointer. A pid is too short to fill its buffer.
    unsafe { libc::execve(c"/proc/self/exe".as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
}

pub fn stand_by(arguments: &[OsString]) -> anyhow::Result<i32> {
    let pid = arguments.first().and_then(|pid| pid.to_str()?.parse().ok());
    // Signals are passed on to it, and any other number would stand for many processes.
    let pid = pid.filter(|pid| *pid > 0);
    let program = Pid::from_raw(pid.context("this command is for jtrace alone")?);
    _ = nix::sys::prctl::set_name(c"jtrace");
    // SAFETY: this command starts no thread.
    let signals = unsafe { Signals::take_over() }?;
    let witness = Reaper(signals.witness());
    let status = signals.wait_for(program)?;
    drop(witness);
    end_after_failure(status)
}
