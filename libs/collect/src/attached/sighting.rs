//! One look at a blocked thread. It counts only if the thread has not run meanwhile.

use super::locks::{Caller, LockFinder};
use super::member::Member;
use super::place::{Place, WantedLock};
use super::system_call::{SystemCall, call_by_waiting_channel};
use super::usage::scheduling;
use crate::sources::procfs::{self, Blocked, Scheduling};
use crate::tables::TextKind;
use crate::tables::catalog::{self, class_of};
use crate::threads::python::PythonWait;
use crate::threads::{Context, PYTHON_LOCK, Unwound, kind_of_wait, number_of_system_call, unwind_blocked};
use jtrace_table::{Class, FUNCTIONS, Hook};
use jtrace_trace::{FunctionId, GIL, Medium, NOT_READABLE, Wait};

pub struct Sighting {
    pub time: u64,
    pub place: Place,
    pub scheduling: Scheduling,
}

/// `None` if the thread is running, ready to, or gone. `inner_tid` is its id as its process sees it.
pub fn look(inner_tid: u32, member: &mut Member, context: &mut Context) -> Option<Sighting> {
    let pid = context.process.pid;
    let tid = context.tid;
    if !member.is_readable {
        return look_without_reading(context);
    }
    let before = scheduling(pid, tid)?;
    let blocked = procfs::blocked(pid, tid).filter(|blocked| blocked.pc != 0)?;
    let time = context.clock.now();
    let python = member.python.as_mut().and_then(|python| python.stack_of(inner_tid, &member.tids, context));
    let unwound = unwind_blocked(&blocked, python, context);
    let timeout = SystemCall::of(&blocked).timeout(context);
    let after = scheduling(pid, tid).filter(|after| after.times_run == before.times_run)?;
    // Without `schedstat`, only the times that it has stopped running are counted.
    if after.queued_ns == 0 && procfs::blocked(pid, tid) != Some(blocked) {
        return None;
    }
    let place = Place { timeout, ..place_of(&blocked, &unwound, member, context) };
    Some(Sighting { time, place, scheduling: after })
}

fn caller_of(unwound: &Unwound, context: &Context) -> Caller {
    let mut numbers = unwound.glibc_frames.iter().rev().filter_map(|address| {
        let mapped = context.layout.find(*address)?;
        mapped.module.table_number(mapped.in_file(*address))
    });
    match numbers.next() {
        Some(number) if FUNCTIONS[usize::from(number)].hook != Hook::Syscall => Caller::Listed(number),
        None if !unwound.glibc_frames.is_empty() => Caller::OtherGlibc,
        _ => Caller::Program,
    }
}

fn place_of(blocked: &Blocked, unwound: &Unwound, member: &mut Member, context: &Context) -> Place {
    let tables = context.tables();
    let stack = unwound.id(context);
    let Some(system_call) = blocked.system_call else {
        if member.look_for_stop(context.clock.now()) {
            return Place::plain(stack, FunctionId::NONE, Wait::Other);
        }
        return Place::plain(stack, tables.functions.page_faults(), Wait::Io);
    };
    let call = SystemCall::of(blocked);
    let caller = caller_of(unwound, context);
    let number =
        if let Caller::Listed(number) = caller { number } else { number_of_system_call(system_call) };
    let for_lock = |function, lock| Place { lock: Some(lock), ..Place::plain(stack, function, Wait::Lock) };
    let named = |kind, name: &str| WantedLock::new(tables.texts.id(kind, name.as_bytes()), None);
    let function = tables.functions.id(number);
    if let Some(futex) = call.futex_wait() {
        if context.python.as_ref().is_some_and(|python| python.gil.contains(&futex.address)) {
            return for_lock(tables.functions.gil_wait(), named(TextKind::Lock, GIL));
        }
        let mut finder = LockFinder { tids: &member.tids, custom_locks: &mut member.custom_locks };
        if let Some(lock) = finder.find(futex, caller, stack, context) {
            return for_lock(function, lock);
        }
        if unwound.python_wait == PythonWait::Lock {
            return for_lock(function, named(TextKind::Lock, PYTHON_LOCK));
        }
    }
    if let Some(file) = call.locked_file(context) {
        return for_lock(function, named(TextKind::File, &file));
    }
    match call.descriptors_polled() {
        None if call.awaits_child() => Place::plain(stack, function, Wait::Idle),
        Some(0) => Place::plain(stack, function, Wait::Sleep),
        Some(_) => Place {
            medium: Medium::Descriptors,
            ..Place::plain(stack, function, kind_of_wait(class_of(number), false))
        },
        None => Place::plain(stack, function, kind_of_wait(class_of(number), call.reads_work(context))),
    }
}

/// The kernel tells anybody a thread's state, and mostly where in the kernel it waits.
fn look_without_reading(context: &Context) -> Option<Sighting> {
    let pid = context.process.pid;
    let tid = context.tid;
    let tables = context.tables();
    let channel = procfs::waiting_channel(pid, tid).unwrap_or_default();
    let state = procfs::thread_status(pid, tid)?.state;
    let is_running_or_dead = matches!(state, 'R' | 'Z' | 'X');
    if is_running_or_dead {
        return None;
    }
    let number = call_by_waiting_channel(&channel).and_then(|name| match name {
        "futex" => Some(number_of_system_call(libc::SYS_futex as u16)),
        name => catalog::number(name),
    });
    let class = number.map_or(Class::Other, class_of);
    let wait = if state == 'D' {
        Wait::Io
    } else if channel.contains("futex") {
        // It may as well be for a lock as for work.
        Wait::Other
    } else {
        // The file is not known. But a wait for a disk has the state `D`, so this one is for work.
        kind_of_wait(class, true)
    };
    let stack = tables.stacks.id(&[tables.stacks.made_up_location(NOT_READABLE)], true);
    let function = number.map_or(FunctionId::NONE, |number| tables.functions.id(number));
    Some(Sighting {
        time: context.clock.now(),
        place: Place::plain(stack, function, wait),
        scheduling: scheduling(pid, tid)?,
    })
}
