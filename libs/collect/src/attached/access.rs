//! What the kernel lets this user see of a process, and what would let them see more. Each thing is tried.

use super::target::is_open_to_us;
use crate::sources::perf::Perf;
use crate::sources::procfs;
use crate::untraceable::{Obstacle, obstacle};
use std::io;

const CLOSED: &str = "the process is setuid or has made itself unreadable. Running jtrace as root would help";
const OTHER_PROCESSOR: &str = "it is a 32-bit program, whose stacks jtrace cannot read";

fn setting(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// Picks one that is alive, since the first thread may have ended before the others.
pub(super) fn any_thread_of(pid: u32) -> u32 {
    procfs::tids_of(pid).into_iter().find(|tid| procfs::is_alive(*tid)).unwrap_or(pid)
}

pub(super) fn is_for_other_processor(tid: u32) -> bool {
    obstacle(format!("/proc/{tid}/exe").as_ref()) == Some(Obstacle::OtherProcessor)
}

/// Opens events on one of the process's threads, and returns that thread's id too. They sample the kernel as well, where
/// that is allowed. The error is a clause that gives the cause and the remedy.
pub(super) fn open_perf(pid: u32, period_ns: u64) -> Result<(Perf, u32), String> {
    let mut failure = io::Error::from_raw_os_error(libc::ESRCH);
    for tid in procfs::tids_of(pid) {
        match Perf::attach(tid, period_ns, true).or_else(|_| Perf::attach(tid, period_ns, false)) {
            Ok(perf) => return Ok((perf, tid)),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(error) => {
                failure = error;
                break;
            }
        }
    }
    if failure.raw_os_error() == Some(libc::ESRCH) {
        return Err("the process ended at once".into());
    }
    let cause = if is_open_to_us(pid) { why_no_perf_events(&failure) } else { CLOSED };
    Err(cause.into())
}

/// A clause that gives the cause and the remedy.
pub fn why_no_perf_events(error: &io::Error) -> &'static str {
    match (error.raw_os_error(), setting("perf_event_paranoid")) {
        (Some(libc::EMFILE), _) => "jtrace may not open enough files. A higher `ulimit -n` would help",
        (Some(libc::ENOMEM), _) => "perf events find no memory to lock. A higher `ulimit -l` would help",
        (_, Some(3..)) => "perf events are barred. `sudo sysctl kernel.perf_event_paranoid=2` allows them",
        (_, None) => "this kernel has no perf events",
        _ => {
            "a sandbox bars perf events, though kernel.perf_event_paranoid allows them. A container needs `--cap-add PERFMON`"
        }
    }
}

/// A clause that gives the cause and the remedy, unless blocked threads can be read.
pub(super) fn why_unreadable(pid: u32) -> Option<String> {
    let tid = any_thread_of(pid);
    if is_for_other_processor(tid) {
        return Some(OTHER_PROCESSOR.into());
    }
    if procfs::can_see_calls(pid, tid) && procfs::can_read_memory() {
        return None;
    }
    if !is_open_to_us(pid) {
        return Some(CLOSED.into());
    }
    let cause = match setting("yama/ptrace_scope") {
        Some(3) => {
            "Yama bars reading any process until the next boot. Set kernel.yama.ptrace_scope=0 for that"
        }
        Some(1 | 2) => {
            "Yama bars reading another process. `sudo sysctl kernel.yama.ptrace_scope=0` allows it"
        }
        _ => "a sandbox bars reading another process. A container needs `--cap-add SYS_PTRACE`",
    };
    Some(cause.into())
}

pub(super) fn note_on_no_samples(cause: &str) -> String {
    format!("CPU time is known for each thread but not for each native function, because {cause}.")
}

pub(super) fn note_on_no_stacks(cause: &str) -> String {
    format!("waits have no stacks and locks no holders, because {cause}.")
}

/// What watching a process would give. Each error is the note that the run would have.
pub struct Outlook {
    /// With whether time in the kernel is sampled too.
    pub samples: Result<bool, String>,
    pub stacks: Result<(), String>,
}

impl Outlook {
    pub fn of(pid: u32) -> Self {
        const SELDOM_NS: u64 = 1_000_000_000;
        let perf = if is_for_other_processor(any_thread_of(pid)) {
            Err(OTHER_PROCESSOR.into())
        } else {
            open_perf(pid, SELDOM_NS)
        };
        Self {
            samples: perf.map(|(perf, _)| perf.samples_kernel()).map_err(|cause| note_on_no_samples(&cause)),
            stacks: why_unreadable(pid).map_or(Ok(()), |cause| Err(note_on_no_stacks(&cause))),
        }
    }
}
