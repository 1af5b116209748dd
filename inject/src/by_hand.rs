//! A run "by hand" is one with no launcher: `LD_PRELOAD=libjtrace.so ./app`.
//!
//! The first process, called the root, starts a detached collector, and holds its own exit until that has printed.

use core::ffi::CStr;
use core::sync::atomic::Ordering::*;
use jtrace_protocol::layout::{Control, build_id};
use jtrace_protocol::{ANSWER_FD, ANSWER_REFUSED, COLLECT_COMMAND, EXIT_FAILURE};
use jtrace_shim::session::{self, Session};
use jtrace_shim::text::{Builder, List, join, search_path, value_of};
use jtrace_shim::{loader, signals, sys};

fn is_root(control: &Control) -> bool {
    control.root_pid.load(Relaxed) == sys::getpid()
}

/// Puts the session's value into `answer` and returns its length.
pub fn start_collector(
    library: &CStr,
    environment: List,
    answer: &mut [u8],
    spare: &mut [u8],
) -> Option<usize> {
    if !loader::is_glibc() {
        sys::write(2, NOT_GLIBC);
        return None;
    }
    let length = find_collector(library, environment, spare).and_then(|path| run(path, environment, answer));
    match length.and_then(|length| answer.get(..length)) {
        None => sys::write(2, NOT_FOUND),
        Some(ANSWER_REFUSED) => sys::exit(EXIT_FAILURE),
        Some(_) => {}
    }
    length
}

const NOT_GLIBC: &[u8] =
    b"jtrace: not tracing: this program does not use glibc. Build it with glibc to trace it.\n";
const NOT_FOUND: &[u8] = b"jtrace: not tracing: cannot start the jtrace program of this libjtrace.so. \
    Put it beside the library or on PATH, or name it in JTRACE_BIN.\n";

fn find_collector<'buffer>(
    library: &CStr,
    environment: List,
    buffer: &'buffer mut [u8],
) -> Option<&'buffer CStr> {
    if let Some(named) = environment.variable("JTRACE_BIN").filter(|named| !named.is_empty()) {
        return join(buffer, &[named]);
    }
    let library = library.to_bytes();
    let directory = library.get(..library.iter().rposition(|byte| *byte == b'/').unwrap_or(0))?;
    let directories = match search_path(directory, b"jtrace", buffer) {
        Some(_) => directory,
        None => environment.variable("PATH")?,
    };
    search_path(directories, b"jtrace", buffer)
}

/// Forks twice, so that the collector is no child of the program, and reads its answer from a pipe.
fn run(collector: &CStr, environment: List, answer: &mut [u8]) -> Option<usize> {
    let root = sys::getpid();
    let mut pipe = [0_i32; 2];
    // SAFETY: the kernel fills the pair.
    if unsafe { sys::raw(libc::SYS_pipe2, [pipe.as_mut_ptr() as usize, libc::O_CLOEXEC as usize]) } != 0 {
        return None;
    }
    let [read_end, write_end] = pipe;
    // SAFETY: the first child sends no signal when it ends and the second is orphaned at once. Both make only raw
    // system calls, and the second has its own copy of the environment.
    unsafe {
        let child = sys::raw(libc::SYS_clone, [0]);
        if child == 0 {
            if sys::raw(libc::SYS_clone, [libc::SIGCHLD as usize]) == 0 {
                become_collector(collector, environment, root, write_end);
            }
            sys::exit(0);
        }
        if child > 0 {
            sys::raw(libc::SYS_wait4, [child as usize, 0, libc::__WALL as usize]);
        }
    }
    sys::close(write_end);
    let length = sys::read(read_end, answer);
    sys::close(read_end);
    length.filter(|length| *length != 0)
}

/// It returns only if the collector cannot be started.
///
/// # Safety
/// It overwrites the environment's strings, so this must be a forked child that has no other use for them.
unsafe fn become_collector(collector: &CStr, environment: List, root: u32, answer_fd: i32) -> Option<()> {
    let mut buffer = [0; 96];
    let mut command = Builder::new(&mut buffer);
    command.push(COLLECT_COMMAND.as_bytes());
    let (command, rest) = command.split()?;
    let (build, rest) = number_argument(build_id(jtrace_table::FINGERPRINT), rest)?;
    let (root, _) = number_argument(root.into(), rest)?;
    let arguments = [collector.as_ptr(), command.as_ptr(), build.as_ptr(), root.as_ptr(), core::ptr::null()];
    // SAFETY: the caller's promise.
    unsafe {
        for (entry, pointer) in environment.strings().zip(environment.pointers()) {
            if value_of(entry, "LD_PRELOAD").is_some() {
                pointer.cast_mut().add("LD_PRELOAD=".len()).write(0);
            }
        }
        sys::raw(libc::SYS_setsid, []);
        sys::raw(libc::SYS_dup3, [answer_fd as usize, ANSWER_FD as usize]);
        sys::raw(libc::SYS_fcntl, [ANSWER_FD as usize, libc::F_SETFD as usize, 0]);
        let environment = environment.pointers();
        let environment = if environment.is_empty() { 0 } else { environment.as_ptr() as usize };
        sys::raw(libc::SYS_execve, [collector.as_ptr() as usize, arguments.as_ptr() as usize, environment]);
    }
    None
}

/// Returns the number as a C string, and the unused rest of the buffer.
fn number_argument(number: u64, buffer: &mut [u8]) -> Option<(&CStr, &mut [u8])> {
    let mut argument = Builder::new(buffer);
    argument.push_number(number);
    argument.split()
}

/// In the root, makes a death by Ctrl-C or a crash wait for the summaries too.
pub fn catch_deaths_of_root(control: &Control) {
    // The kernel spares process 1 the default actions, so standing in for them would change its life.
    if is_root(control) && sys::getpid() != 1 {
        signals::catch_deaths();
    }
}

/// Does now what `exit` would do next, so that the program's last output comes before the summaries.
/// Unlike `fflush`, it does not wait for a stream that another thread is blocked on.
pub fn flush_streams() {
    if session::current().is_some_and(|session| is_root(session.control)) {
        // SAFETY: the type is the function's own.
        unsafe { loader::glibc::<unsafe extern "C" fn() -> i32>("fcloseall").map(|flush| flush()) };
    }
}

pub fn wait_for_summaries(session: &Session, status: i32) {
    if !is_root(session.control) {
        return;
    }
    if !session::begin_ending() {
        session::stop_if_ending_elsewhere();
        return;
    }
    let control = session.control;
    control.root_status.store(status, Relaxed);
    control.root_ending.store(1, Release);
    session.wait_for(&control.reported, || (control.reported.load(Acquire) != 0).then_some(()));
}
