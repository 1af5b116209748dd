//! `syscall`, recorded under its number. Some numbers need what their named functions get.

use super::{descriptors, fork, launch, seccomp, timed, timeout, wakes};
use crate::entry::Entry;
use crate::frame::Frame;
use crate::{HOST, arch, thread};
use jtrace_protocol::layout::MAX_FUNCTIONS;
use jtrace_table::SYSCALL_BASE;

fn forks(number: libc::c_long) -> bool {
    number == libc::SYS_clone || number == libc::SYS_clone3 || Some(number) == arch::SYS_FORK
}

pub extern "C" fn pre(frame: &mut Frame, entry: &Entry) -> usize {
    frame.forward_seventh();
    let real = entry.real();
    let number = frame.args[0];
    let function = match SYSCALL_BASE.saturating_add(number) {
        function @ ..MAX_FUNCTIONS => function as u16,
        _ => entry.function,
    };
    // SAFETY: the program's own arguments. libseccomp probes for strict mode with a flag that it refuses.
    unsafe {
        match (number as libc::c_long, frame.args[1] as u32, frame.args[2] as u32) {
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT, 0) => seccomp::before_install(true, 0),
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, _) => {
                seccomp::before_install(false, frame.args[3])
            }
            _ => {}
        }
    }
    match number as libc::c_long {
        libc::SYS_exit_group => (HOST.ending)((frame.args[1] as i32 & 0xff) << 8),
        libc::SYS_execve => launch::enter(frame, function, launch::SYSCALL_EXECVE),
        number => {
            let [_, first, last, flags, ..] = frame.args.map(|argument| argument as u32);
            match number {
                libc::SYS_futex => wakes::before_futex(frame, function),
                libc::SYS_close => descriptors::report_closing(first, first),
                libc::SYS_close_range => descriptors::report_close_range(first, last, flags),
                _ => {}
            }
            thread::current().enter(frame, function, |frame| frame.args[1] as u64);
            if forks(number) {
                fork::expect_child(frame, false);
            }
        }
    }
    real
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    match frame.args[0] as libc::c_long {
        libc::SYS_execve => launch::post(result, frame),
        libc::SYS_futex => timeout::post_futex(result, frame),
        number if forks(number) => fork::post(result, frame),
        _ => timed::post_result(result, frame),
    }
}
