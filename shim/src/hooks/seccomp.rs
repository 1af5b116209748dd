//! A program's seccomp filter may kill it for a system call of ours. So each filter is tried on every call
//! before it is installed, and `sys` makes none that it would punish.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::probed::Probed;
use crate::{sys, thread};
use core::sync::atomic::Ordering::Relaxed;
use libc::{sock_filter, sock_fprog};

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const AND: u16 = (libc::BPF_ALU | libc::BPF_AND) as u16;
const RETURN: u16 = libc::BPF_RET as u16;
const JUMP: u16 = libc::BPF_JMP as u16;
const IF_EQUAL: u16 = JUMP | libc::BPF_JEQ as u16;
const IF_ABOVE: u16 = JUMP | libc::BPF_JGT as u16;
const IF_NOT_BELOW: u16 = JUMP | libc::BPF_JGE as u16;
const IF_ANY_BIT: u16 = JUMP | libc::BPF_JSET as u16;

/// What the library calls as it starts in a new program, where it cannot know of the filter.
const NEEDED: [libc::c_long; 15] = {
    use libc::*;
    [
        SYS_shmat,
        SYS_shmctl,
        SYS_futex,
        SYS_getrusage,
        SYS_clock_gettime,
        SYS_timer_create,
        SYS_timer_settime,
        SYS_sigaltstack,
        SYS_munlock,
        SYS_prctl,
        SYS_readlinkat,
        SYS_getcwd,
        SYS_getpid,
        SYS_gettid,
        SYS_getppid,
    ]
};

pub fn bars_tracing() -> bool {
    NEEDED.into_iter().any(sys::is_barred)
}

/// `None` if the verdict depends on more than the call's number.
fn verdict(filter: &[sock_filter], number: u32) -> Option<u32> {
    let architecture = 0xc000_0000 | u32::from(jtrace_protocol::arch::ELF_MACHINE);
    let mut at = 0;
    let mut value = 0;
    loop {
        let sock_filter { code, jt, jf, k } = *filter.get(at)?;
        let branch = |holds| usize::from(if holds { jt } else { jf });
        at += 1;
        match code {
            LOAD => value = *[number, architecture].get(k as usize / 4)?,
            AND => value &= k,
            RETURN => return Some(k & libc::SECCOMP_RET_ACTION_FULL),
            JUMP => at += k as usize,
            IF_EQUAL => at += branch(value == k),
            IF_ABOVE => at += branch(value > k),
            IF_NOT_BELOW => at += branch(value >= k),
            IF_ANY_BIT => at += branch(value & k != 0),
            _ => return None,
        }
    }
}

/// On AArch64, a program may keep a tag in a pointer's top byte, which the kernel then ignores.
fn untagged(address: usize) -> usize {
    address & (usize::MAX >> 8)
}

/// `None` for one that the kernel will refuse, because it cannot be read or has an impossible length.
///
/// # Safety
/// Whatever is mapped at `program` must stay so until the kernel has read it.
unsafe fn filter_at<'call>(program: usize) -> Option<&'call [sock_filter]> {
    let program = untagged(program);
    // SAFETY: no stack is taken on trust.
    let mut memory = unsafe { Probed::new(None) };
    let can_probe = Probed::works();
    let mut is_readable =
        |start: usize, bytes: usize| start != 0 && (!can_probe || memory.has_all(start as u64, bytes as u64));
    if !is_readable(program, size_of::<sock_fprog>()) {
        return None;
    }
    // SAFETY: it has just been probed.
    let sock_fprog { len, filter } = unsafe { (program as *const sock_fprog).read_unaligned() };
    let filter = filter.map_addr(untagged);
    let length = usize::from(len);
    let is_possible = (1..=libc::BPF_MAXINSNS as usize).contains(&length);
    if !is_possible || !is_readable(filter as usize, length * size_of::<sock_filter>()) {
        return None;
    }
    // SAFETY: likewise.
    Some(unsafe { core::slice::from_raw_parts(filter, length) })
}

/// # Safety
/// Unless the mode is strict, `program` must be what the kernel is about to be given.
pub unsafe fn before_install(is_strict: bool, program: usize) {
    // An empty filter gives no verdict, so every call is barred.
    let mut filter: &[sock_filter] = &[];
    if !is_strict {
        // SAFETY: the caller's promise.
        let Some(given) = (unsafe { filter_at(program) }) else { return };
        filter = given;
    }
    let is_harmless = |number: libc::c_long| {
        matches!(
            verdict(filter, number as u32),
            Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG | libc::SECCOMP_RET_ERRNO)
        )
    };
    let thread = thread::current();
    let Some(session) = thread.session() else { return };
    if !is_harmless(libc::SYS_rt_sigreturn) {
        thread.timer.stop();
    }
    (0..sys::CALLS).filter(|number| !is_harmless(*number)).for_each(sys::bar);
    session.control.sandboxed.fetch_or(bars_tracing().into(), Relaxed);
    // Strict mode takes even the processor's counter away.
    if is_strict {
        thread.switches.set(Some(&thread::ALL_OFF));
    }
}

pub extern "C" fn pre_prctl(frame: &mut Frame, entry: &Entry) -> usize {
    if frame.args[0] as i32 == libc::PR_SET_SECCOMP {
        // SAFETY: the program's own arguments.
        unsafe { before_install(frame.args[1] as u32 == libc::SECCOMP_MODE_STRICT, frame.args[2]) };
    }
    timed::pre_argument(frame, entry)
}
