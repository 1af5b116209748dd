//! What the function numbers in the rings mean. Nothing here changes during a run.

use jtrace_protocol::cuda;
use jtrace_table::{Class, Effect, FUNCTIONS, Hook, Meeting, Returns, SYSCALL_BASE, Subject};
use std::sync::LazyLock;

pub const NUMBERS: usize = cuda::FUNCTIONS_END as usize;

#[derive(Clone, Copy)]
pub struct Info {
    /// Its name up to the first underscore.
    pub family: &'static str,
    pub class: Class,
    pub subject: Subject,
    pub returns: Returns,
    pub effect: Effect,
    pub meeting: Meeting,
    /// It may wake a thread or wait for one, whatever file it is on.
    pub is_step: bool,
    /// It starts a process or a program.
    pub launches: bool,
    /// 0 where the record's subject means nothing.
    pub subject_mask: u64,
    /// Its subject is a descriptor, whose file the call is about.
    pub uses_descriptor: bool,
    /// No tracker but that of calls needs to hear of it.
    pub is_plain: bool,
    pub is_allocator: bool,
    pub is_cuda: bool,
    /// It returns in two processes, and gives no stack as it does.
    pub is_fork: bool,
    /// On success it never returns.
    pub is_exec: bool,
}

pub struct Catalog(Box<[Info; NUMBERS]>);

pub static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::new);

/// `None` for a number that is not in use.
pub fn name(number: usize) -> Option<String> {
    match number.checked_sub(SYSCALL_BASE) {
        None => FUNCTIONS.get(number).map(|row| row.name().into()),
        Some(call) => {
            Some(syscalls::Sysno::new(call).map_or(format!("syscall_{call}"), |call| call.name().into()))
        }
    }
}

pub fn number(name: &str) -> Option<u16> {
    FUNCTIONS.iter().position(|row| row.name() == name).map(|number| number as u16)
}

/// Whether a system call with this name reads from the descriptor that is its first argument.
pub fn is_read(system_call: &str) -> bool {
    system_call.starts_with("read") || system_call.starts_with("recv")
}

/// Looked up only when a call is sampled, which spares every run from looking up all of them.
pub fn class_of(number: u16) -> Class {
    let info = CATALOG.info(number);
    let system_call = usize::from(number).checked_sub(SYSCALL_BASE).and_then(syscalls::Sysno::new);
    match system_call.filter(|_| !info.is_cuda).map(|call| call.name()) {
        None => info.class,
        Some("futex" | "futex_waitv" | "rt_sigtimedwait" | "rt_sigsuspend" | "pselect6") => Class::Idle,
        Some("io_uring_enter" | "io_getevents" | "io_submit" | "pread64" | "pwrite64") => Class::Io,
        Some(name) => FUNCTIONS.iter().find(|row| row.name() == name).map_or(Class::Other, |row| row.class),
    }
}

impl Catalog {
    fn new() -> Self {
        let system_call =
            FUNCTIONS.iter().find(|row| row.hook == Hook::Syscall).expect("the table has `syscall`");
        let system_call = Info::of(system_call);
        let mut all = Vec::from_iter(FUNCTIONS.iter().map(Info::of));
        all.resize(cuda::RUNTIME_BASE.into(), system_call);
        all.resize(NUMBERS, Info { is_cuda: true, is_plain: false, returns: Returns::Code, ..system_call });
        let execve = &mut all[SYSCALL_BASE + libc::SYS_execve as usize];
        execve.is_exec = true;
        execve.launches = true;
        Self(all.try_into().ok().expect("it was given that length"))
    }

    #[inline(always)]
    pub fn info(&self, number: u16) -> &Info {
        &self.0[usize::from(number) % NUMBERS]
    }
}

impl Info {
    fn of(row: &jtrace_table::Function) -> Self {
        use Subject::*;
        let has_no_subject = matches!(row.subject, Nothing | Path(_));
        let takes_name = matches!(row.subject, Path(_) | PathAt(_) | Socket(_));
        let is_about_descriptor =
            matches!(row.subject, Fd(_) | FdCommand(_) | Stream(_) | Standard(_) | Dir(_) | Socket(_));
        let launches = matches!(row.hook, Hook::Fork | Hook::Vfork | Hook::Launch(..) | Hook::Shell);
        Self {
            family: row.name().split('_').next().unwrap_or_default(),
            class: row.class,
            subject: row.subject,
            returns: row.returns,
            effect: row.effect,
            meeting: row.meeting,
            is_step: !matches!(row.meeting, Meeting::Nothing | Meeting::Sends | Meeting::Receives),
            launches,
            subject_mask: if has_no_subject { 0 } else { u64::MAX },
            uses_descriptor: is_about_descriptor && !matches!(row.effect, Effect::ClosesRange(_)),
            is_plain: !takes_name
                && !launches
                && matches!(row.effect, Effect::Nothing | Effect::Reads | Effect::Writes),
            is_allocator: row.hook.is_allocator(),
            is_cuda: false,
            is_fork: matches!(row.hook, Hook::Fork | Hook::Vfork | Hook::Clone),
            is_exec: matches!(row.hook, Hook::Launch(launch, _) if launch.is_exec()),
        }
    }

    /// A record's subject, as events have it.
    #[inline(always)]
    pub fn subject_of(&self, recorded: u64) -> u64 {
        match self.subject {
            Subject::FdCommand(_) => recorded,
            // The upper half of a register that holds an `int` is anything.
            Subject::PathAt(_) => recorded as i32 as u64,
            _ if self.uses_descriptor => recorded as i32 as u64,
            _ => recorded & self.subject_mask,
        }
    }

    /// The result as its C type has it, and the error number if the call failed.
    #[inline(always)]
    pub fn outcome(&self, result: u64, errno: u16) -> (i64, Option<u16>) {
        let int = i64::from(result as i32);
        let long = result as i64;
        match self.returns {
            Returns::Void => (0, None),
            Returns::Value => (int, None),
            Returns::Code => (int, (int > 0).then_some(int as u16)),
            Returns::Pointer => (long, (long == 0).then_some(errno)),
            Returns::Int | Returns::NewStream | Returns::NewDir => (int, (int < 0).then_some(errno)),
            Returns::FdPair(_) if int < 0 => (int, Some(errno)),
            _ => (long, (long == -1).then_some(errno)),
        }
    }
}

#[cfg(test)]
pub fn number_of(name: &str) -> u16 {
    number(name).expect("a function of the table")
}
