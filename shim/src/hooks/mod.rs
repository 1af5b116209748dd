//! The typed halves of each call: a pre hook before the real function, and a post hook after it.

pub(crate) mod allocator;
mod alternate_stack;
pub(crate) mod buffered;
mod descriptors;
mod file_lock;
pub(crate) mod fork;
mod holder;
mod launch;
pub(crate) mod lifecycle;
mod lock_memory;
mod mapping;
mod mmap;
pub(crate) mod mutex;
mod nvidia;
pub(crate) mod rwlock;
pub(crate) mod seccomp;
mod shell;
pub mod signals;
pub(crate) mod spawn;
mod stream;
mod syscall;
mod timed;
mod timeout;
pub(crate) mod wakes;

use crate::entry::{Post, Pre};
use jtrace_protocol::layout::COUNTED_FUNCTIONS;
use jtrace_table::{Allocation, Effect, FUNCTIONS, Hook, Meeting, Returns, Subject, Timeout};

pub(crate) const fn choose(function: usize) -> (Pre, Post) {
    let row = &FUNCTIONS[function];
    let counted =
        matches!(row.hook, Hook::MutexLock | Hook::MutexUnlock | Hook::Dlopen | Hook::Dlsym | Hook::Dlclose);
    assert!(!counted || function < COUNTED_FUNCTIONS, "counted functions come first in the table");
    let pre: Pre = match row.subject {
        _ if matches!(row.meeting, Meeting::AwaitsCondition) => wakes::pre_condition_wait,
        _ if matches!(row.meeting, Meeting::Signals | Meeting::Broadcasts | Meeting::Posts) => {
            wakes::pre_wake
        }
        _ if matches!(row.effect, Effect::ReleasesMutex) => holder::pre_mutex,
        _ if matches!(row.effect, Effect::ReleasesRwlock) => rwlock::pre_unlock,
        _ if matches!(row.effect, Effect::LocksFile) => file_lock::pre_flock,
        _ if matches!(row.effect, Effect::LocksSection) => file_lock::pre_lockf,
        _ if matches!(row.effect, Effect::Controls) => file_lock::pre_fcntl,
        _ if matches!(row.effect, Effect::Closes | Effect::ClosesRange(_)) => descriptors::pre_close,
        _ if matches!(row.effect, Effect::CopiesFrom(_)) => descriptors::pre_copy,
        _ if matches!(row.timeout, Timeout::Overwritten) => timeout::pre_select,
        Subject::Stream(_) => timed::pre_stream,
        Subject::FdCommand(_) | Subject::Standard(_) | Subject::Dir(_) | Subject::Product(_) => {
            timed::pre_any
        }
        _ => timed::pre_argument,
    };
    let post: Post = match (row.subject, row.returns) {
        (Subject::Path(_) | Subject::PathAt(_) | Subject::Socket(_), _) => descriptors::post,
        _ if row.effect.names_descriptor(libc::F_DUPFD) => descriptors::post,
        (_, Returns::Items(_) | Returns::Char | Returns::Line | Returns::Bytes) => stream::post_transfer,
        (_, Returns::Text(_) | Returns::Unsized) => stream::post_transfer,
        _ if matches!(row.effect, Effect::AcquiresForReading | Effect::AcquiresForWriting) => {
            rwlock::post_lock
        }
        _ if !matches!(row.timeout, Timeout::Nothing) => timeout::post,
        _ => timed::post_result,
    };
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
        Hook::MutexLock => (mutex::pre_lock, post),
        Hook::SevenArguments => (timed::pre_seven_arguments, post),
        Hook::Variadic(..) => (timed::pre_variadic, post),
        Hook::Prctl => (seccomp::pre_prctl, post),
        Hook::Mlockall => (pre, lock_memory::post),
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
        Hook::Thread(_) => (spawn::pre, spawn::post),
        Hook::Dlopen => (lifecycle::pre_dlopen, post),
        Hook::Dlsym => (lifecycle::pre_dlsym, post),
        Hook::Dlclose => (lifecycle::pre_dlclose, post),
        Hook::LongJump => (lifecycle::pre_long_jump, post),
        Hook::Getenv => (nvidia::pre_getenv, nvidia::post_getenv),
        Hook::Cupti => (nvidia::pre_cupti, post),
        Hook::Exit => (lifecycle::pre_exit, post),
        Hook::QuickExit => (lifecycle::pre_quick_exit, post),
    }
}
