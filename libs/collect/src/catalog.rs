//! What the function numbers in the rings mean.

use crate::Settings;
use crate::output::Output;
use jtrace_protocol::cuda;
use jtrace_protocol::plan::FUNCTION_SWITCH;
use jtrace_table::{Class, Effect, FUNCTIONS, Hook, Launch, Returns, SYSCALL_BASE, Subject};
use jtrace_trace::{Domain, Function, Transfer};

const NUMBERS: usize = cuda::FUNCTIONS_END as usize;

#[derive(Clone, Copy)]
pub struct Info {
    /// In events; 0 until the function is first called.
    pub id: u32,
    /// Its name up to the first underscore.
    pub family: &'static str,
    pub class: Class,
    pub subject: Subject,
    pub returns: Returns,
    pub effect: Effect,
    /// It touches descriptors or locks, so its records must be taken in order with other threads'.
    pub is_ordered: bool,
    /// It reads, writes or asks about its descriptor, and changes nothing that we follow.
    pub only_uses_descriptor: bool,
    /// 0 where the record's subject means nothing.
    pub subject_mask: u64,
    pub is_allocator: bool,
    pub is_cuda: bool,
    /// A CUDA call that may start work on the GPU.
    pub launches: bool,
    /// On success it never returns.
    pub is_exec: bool,
}

pub struct Catalog(Box<[Info; NUMBERS]>);

/// `None` for a number that is not in use.
pub fn name(number: usize) -> Option<String> {
    match number.checked_sub(SYSCALL_BASE) {
        None => FUNCTIONS.get(number).map(|row| row.name().into()),
        Some(call) => {
            Some(syscalls::Sysno::new(call).map_or(format!("syscall_{call}"), |call| call.name().into()))
        }
    }
}

pub fn is_recorded(number: usize, Settings { skip, trace, .. }: &Settings) -> bool {
    let is_skipped = || {
        name(number).is_some_and(|name| skip.is_match(name))
            || (number >= SYSCALL_BASE && skip.is_match("syscall"))
    };
    let is_traced = match FUNCTIONS.get(number) {
        _ if number == usize::from(FUNCTION_SWITCH) => true,
        _ if number == usize::from(cuda::SWITCH) => trace.cuda,
        Some(row) if row.hook == Hook::Allocator => trace.allocator,
        _ => trace.os,
    };
    is_traced && (skip.is_empty() || !is_skipped())
}

fn class_of_system_call(name: &str) -> Class {
    match name {
        "futex" | "futex_waitv" | "rt_sigtimedwait" | "pselect6" => Class::Idle,
        "io_uring_enter" | "io_getevents" | "io_submit" => Class::Io,
        _ => FUNCTIONS.iter().find(|row| row.name() == name).map_or(Class::Other, |row| row.class),
    }
}

impl Catalog {
    pub fn new() -> Self {
        let system_call =
            FUNCTIONS.iter().find(|row| row.hook == Hook::Syscall).expect("the table has `syscall`");
        let describe = |row: &jtrace_table::Function| {
            let is_plain = matches!(
                row.subject,
                Subject::Nothing | Subject::Address(_) | Subject::Number(_) | Subject::Product(_)
            );
            let is_exec = matches!(row.hook, Hook::Launch(launch, _) if !matches!(launch, Launch::Spawn | Launch::Spawnp));
            Info {
                id: 0,
                family: row.name().split('_').next().unwrap_or_default(),
                class: row.class,
                subject: row.subject,
                returns: row.returns,
                effect: row.effect,
                is_ordered: !is_plain || row.effect != Effect::Nothing,
                only_uses_descriptor: matches!(row.effect, Effect::Nothing | Effect::Reads | Effect::Writes)
                    && matches!(
                        row.subject,
                        Subject::Fd(_) | Subject::Stream(_) | Subject::Standard(_) | Subject::Dir(_)
                    ),
                subject_mask: if matches!(row.subject, Subject::Nothing | Subject::Path(_)) {
                    0
                } else {
                    u64::MAX
                },
                is_cuda: false,
                launches: false,
                is_allocator: row.hook == Hook::Allocator,
                is_exec,
            }
        };
        let mut all = Vec::from_iter(FUNCTIONS.iter().map(describe));
        all.resize(cuda::RUNTIME_BASE.into(), describe(system_call));
        all.resize(NUMBERS, Info { is_cuda: true, ..describe(system_call) });
        all[SYSCALL_BASE + libc::SYS_execve as usize].is_exec = true;
        Self(all.try_into().ok().expect("it was given that length"))
    }

    #[inline(always)]
    pub fn info(&self, number: u16) -> &Info {
        &self.0[number as usize % NUMBERS]
    }

    /// Defines the function in the events if this is its first use.
    #[inline(always)]
    pub fn id(&mut self, number: u16, output: &mut Output) -> u32 {
        match self.info(number).id {
            0 => self.define(number as usize % NUMBERS, output),
            id => id,
        }
    }

    pub fn define_cuda(&mut self, number: u16, symbol: &str, output: &mut Output) {
        let Some(info) = self.0.get_mut(usize::from(number)).filter(|info| info.is_cuda && info.id == 0)
        else {
            return;
        };
        // What follows an underscore is a version, or the kind of default stream.
        let name = symbol.trim_start_matches('_').split('_').next().unwrap_or(symbol).to_string();
        info.launches = ["Launch", "Memcpy", "Memset"].iter().any(|verb| name.contains(verb));
        (info.returns, info.is_ordered) = (Returns::Code, info.launches);
        let domain = if number < cuda::DRIVER_BASE { Domain::CudaRuntime } else { Domain::CudaDriver };
        info.id = output.function(Function { name, domain: domain.into(), ..Function::default() });
    }

    #[cold]
    fn define(&mut self, number: usize, output: &mut Output) -> u32 {
        let (info, name) = (&mut self.0[number], name(number).unwrap_or_else(|| "(damaged record)".into()));
        if number >= SYSCALL_BASE {
            info.class = class_of_system_call(&name);
        }
        let transfer = match info.effect {
            Effect::Reads => Transfer::Reads,
            Effect::Writes => Transfer::Writes,
            _ => Transfer::None,
        };
        info.id = output.function(Function {
            name,
            domain: if info.is_allocator { Domain::Allocator } else { Domain::Os }.into(),
            transfer: transfer.into(),
            ..Function::default()
        });
        info.id
    }
}

impl Info {
    /// The result as its C type has it, and the error number if the call failed.
    #[inline(always)]
    pub fn outcome(&self, result: u64, errno: u16) -> (i64, Option<u16>) {
        let (int, long) = (i64::from(result as i32), result as i64);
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
