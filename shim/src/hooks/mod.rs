//! The Rust that a stub calls: a pre hook before the real function, and a post hook after it.
//!
//! Only a stub makes a `Frame`, and [`choose`] gives each function hooks that fit its signature. So a hook may trust
//! the frame's arguments as far as the real function does.

pub(crate) mod allocator;
mod alternate_stack;
pub(crate) mod buffered;
mod call_memory;
mod descriptors;
mod dynamic_linker;
pub(crate) mod exit;
mod file_lock;
pub(crate) mod fork;
mod holder;
mod launch;
mod mlockall;
mod mmap;
pub(crate) mod mutex;
pub(crate) mod new_thread;
mod nvidia;
pub(crate) mod rwlock;
pub(crate) mod seccomp;
mod shell;
pub mod signals;
pub(crate) mod stream;
mod syscall;
mod timed;
mod timeout;
pub(crate) mod wakes;

use crate::entry::{Post, Pre};
use jtrace_protocol::layout::COUNTED_FUNCTIONS;
use jtrace_table::{Allocation, Effect, FUNCTIONS, Function, Hook, Meeting, Returns, Subject, Timeout};

/// The pre hook that follows from what a function does. The first rule that applies decides.
const fn usual_pre_hook(row: &Function) -> Pre {
    match row.meeting {
        Meeting::AwaitsCondition => return wakes::pre_condition_wait,
        Meeting::Signals | Meeting::Broadcasts | Meeting::Posts => return wakes::pre_wake,
        _ => {}
    }
    match row.effect {
        Effect::ReleasesMutex => return holder::pre_mutex,
        Effect::ReleasesRwlock => return rwlock::pre_unlock,
        Effect::LocksFile => return file_lock::pre_flock,
        Effect::LocksSection => return file_lock::pre_lockf,
        Effect::Controls => return file_lock::pre_fcntl,
        Effect::Closes | Effect::ClosesRange(_) => return descriptors::pre_close,
        Effect::CopiesFrom(_) => return descriptors::pre_copy,
        _ => {}
    }
    if matches!(row.timeout, Timeout::Overwritten) {
        return timeout::pre_select;
    }
    match row.subject {
        Subject::Stream(_) => timed::pre_stream,
        Subject::FdCommand(_) | Subject::Standard(_) | Subject::Dir(_) | Subject::Product(_) => {
            timed::pre_any
        }
        _ => timed::pre_argument,
    }
}

/// The post hook that follows from what a function does.
const fn usual_post_hook(row: &Function) -> Post {
    use Returns::{Bytes, Char, Items, Line, Text, Unsized};
    let is_given_name = matches!(row.subject, Subject::Path(_) | Subject::PathAt(_) | Subject::Socket(_));
    if is_given_name || row.effect.names_descriptor(libc::F_DUPFD) {
        descriptors::post
    } else if matches!(row.returns, Items(_) | Char | Line | Bytes | Text(_) | Unsized) {
        stream::post_transfer
    } else if matches!(row.effect, Effect::AcquiresForReading | Effect::AcquiresForWriting) {
        rwlock::post_lock
    } else if !matches!(row.timeout, Timeout::Nothing) {
        timeout::post
    } else {
        timed::post_result
    }
}

pub(crate) const fn choose(function: usize) -> (Pre, Post) {
    let row = &FUNCTIONS[function];
    let counted = matches!(
        row.hook,
        Hook::MutexLock
            | Hook::MutexUnlock
            | Hook::ConditionSignal
            | Hook::Dlopen
            | Hook::Dlsym
            | Hook::Dlclose
    );
    assert!(!counted || function < COUNTED_FUNCTIONS, "counted functions come first in the table");
    let pre = usual_pre_hook(row);
    let post = usual_post_hook(row);
    match row.hook {
        Hook::Timed | Hook::MutexUnlock | Hook::ReadLock | Hook::WriteLock | Hook::RwlockUnlock => {
            (pre, post)
        }
        Hook::Allocator(Allocation::Gives) => (allocator::pre_allocate, allocator::post_returned),
        Hook::Allocator(Allocation::Stores) => (allocator::pre_allocate, allocator::post_stored),
        Hook::Allocator(Allocation::Resizes) => (allocator::pre_resize, allocator::post_returned),
        Hook::Allocator(Allocation::Frees) => (allocator::pre_free, post),
        Hook::BeginsExit => (allocator::pre_exit, post),
        Hook::Mmap => (mmap::pre, mmap::post_mmap),
        Hook::Mremap => (mmap::pre, mmap::post_mremap),
        Hook::Munmap => (mmap::pre, mmap::post_munmap),
        Hook::ConditionSignal => (wakes::pre_signal, post),
        Hook::MutexLock => (mutex::pre_lock, post),
        Hook::SevenArguments => (timed::pre_seven_arguments, post),
        Hook::Variadic(..) => (timed::pre_variadic, post),
        Hook::Prctl => (seccomp::pre_prctl, post),
        Hook::Mlockall => (pre, mlockall::post),
        Hook::Buffered { locks: true } => (buffered::pre::<true>, post),
        Hook::Buffered { locks: false } => (buffered::pre::<false>, post),
        Hook::Redirects => (buffered::pre_redirect, post),
        Hook::Syscall => (syscall::pre, syscall::post),
        Hook::Fork | Hook::Vfork => (fork::pre_fork, fork::post),
        Hook::Clone => (fork::pre_clone, fork::post),
        Hook::Launch(..) => (launch::pre, launch::post),
        Hook::Shell => (shell::pre, shell::post),
        Hook::Sigaction => (signals::pre_sigaction, signals::post_sigaction),
        Hook::Signal => (signals::pre_signal, signals::post_signal),
        Hook::Sigaltstack => (alternate_stack::pre, alternate_stack::post),
        Hook::Thread(_) => (new_thread::pre, new_thread::post),
        Hook::Dlopen => (dynamic_linker::pre_dlopen, post),
        Hook::Dlsym => (dynamic_linker::pre_dlsym, post),
        Hook::Dlclose => (dynamic_linker::pre_dlclose, post),
        Hook::LongJump => (exit::pre_long_jump, post),
        Hook::Getenv => (nvidia::pre_getenv, nvidia::post_getenv),
        Hook::Cupti => (nvidia::pre_cupti, post),
        Hook::Exit => (exit::pre_exit, post),
        Hook::QuickExit => (exit::pre_quick_exit, post),
    }
}
