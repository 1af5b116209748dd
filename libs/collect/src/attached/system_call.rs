//! What the arguments of a blocked system call say.

use super::place::Timeout;
use crate::processes::file_names::brings_work;
use crate::sources::procfs::{self, Blocked};
use crate::tables::catalog::is_read;
use crate::threads::Context;
use syscalls::Sysno;

const FUTEX_LOCK_PI2: i32 = 13;

pub struct SystemCall {
    name: &'static str,
    arguments: [u64; 6],
}

#[derive(Clone, Copy)]
pub struct FutexWait {
    pub address: u64,
    pub value: u32,
    /// The kernel keeps the owner's tid in the word itself.
    pub inherits_priority: bool,
    pub has_deadline: bool,
    /// It is not of the kind that takes a set of bits.
    pub is_plain: bool,
}

impl SystemCall {
    pub fn of(blocked: &Blocked) -> Self {
        let name =
            blocked.system_call.and_then(|call| Sysno::new(call.into())).map_or("", |call| call.name());
        Self { name, arguments: blocked.arguments }
    }

    pub fn futex_wait(&self) -> Option<FutexWait> {
        let [address, operation, value, timeout, ..] = self.arguments;
        let operation = operation as i32 & libc::FUTEX_CMD_MASK;
        (self.name == "futex").then_some(FutexWait {
            address,
            value: value as u32,
            inherits_priority: matches!(operation, libc::FUTEX_LOCK_PI | FUTEX_LOCK_PI2),
            has_deadline: timeout != 0,
            is_plain: operation == libc::FUTEX_WAIT,
        })
    }

    /// How many descriptors it waits for, if it is `poll` or the like. An `epoll` counts as one.
    pub fn descriptors_polled(&self) -> Option<u32> {
        match self.name {
            "poll" | "ppoll" => Some(self.arguments[1] as u32),
            "select" | "pselect6" => Some(self.arguments[0] as u32),
            name => name.starts_with("epoll_").then_some(1),
        }
    }

    /// A `vfork` lasts until the child has started its program.
    pub fn awaits_child(&self) -> bool {
        matches!(self.name, "vfork" | "clone" | "clone3")
    }

    fn file(&self, context: &Context) -> Option<String> {
        procfs::descriptor_name(context.tid, self.arguments[0] as i32)
    }

    pub fn reads_work(&self, context: &Context) -> bool {
        is_read(self.name) && self.file(context).is_some_and(|file| brings_work(&file))
    }

    /// `fcntl` blocks for nothing else.
    pub fn locked_file(&self, context: &Context) -> Option<String> {
        if matches!(self.name, "flock" | "fcntl") { self.file(context) } else { None }
    }

    /// The numbers here are the places of the timeouts among the calls' arguments.
    pub fn timeout(&self, context: &Context) -> Option<Timeout> {
        let stored_ns = |index: usize, unit_ns: u64| {
            let address = self.arguments[index];
            if address == 0 {
                return None;
            }
            let bytes = procfs::memory(context.tid, address, 16);
            let ([seconds, fraction], []) = bytes.as_chunks() else { return None };
            let fraction_ns = u64::from_ne_bytes(*fraction).checked_mul(unit_ns)?;
            u64::from_ne_bytes(*seconds).checked_mul(1_000_000_000)?.checked_add(fraction_ns)
        };
        let after = |index| stored_ns(index, 1).map(Timeout::After);
        let at = |index| stored_ns(index, 1).map(|ns| Timeout::At(context.clock.time_of_deadline(ns)));
        let after_ms = |index: usize| {
            u64::try_from(self.arguments[index] as i32).ok().map(|ms| Timeout::After(ms * 1_000_000))
        };
        match self.name {
            "nanosleep" => after(0),
            "clock_nanosleep" if self.arguments[1] as i32 & libc::TIMER_ABSTIME != 0 => at(2),
            "clock_nanosleep" | "ppoll" => after(2),
            "poll" => after_ms(2),
            "epoll_wait" | "epoll_pwait" => after_ms(3),
            "epoll_pwait2" => after(3),
            "pselect6" => after(4),
            "select" => stored_ns(4, 1000).map(Timeout::After),
            "futex" if self.futex_wait()?.is_plain => after(3),
            "futex" => at(3),
            _ => None,
        }
    }
}

/// By a part of the name of the kernel's function in which a thread is blocked.
const WAITING_CHANNELS: [(&str, &str); 15] = [
    ("nanosleep", "nanosleep"),
    ("futex", "futex"),
    ("ep_poll", "epoll_wait"),
    ("epoll", "epoll_wait"),
    ("select", "select"),
    ("poll", "poll"),
    ("accept", "accept"),
    ("pipe_write", "write"),
    ("pipe_read", "read"),
    ("pipe_wait", "read"),
    ("wait_woken", "read"),
    ("_data_wait", "read"),
    ("unix_stream_read", "read"),
    ("do_wait", "waitpid"),
    ("pause", "pause"),
];

/// For a thread whose call may not be read. The name is that of a system call or of libc's function.
pub fn call_by_waiting_channel(channel: &str) -> Option<&'static str> {
    WAITING_CHANNELS.iter().find(|(part, _)| channel.contains(part)).map(|(_, call)| *call)
}
