//! What a stub knows about its symbol: the hooks to run, and the real function.

use crate::frame::Frame;
use crate::text::bytes_at;
use crate::{hooks, loader, thread};
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use jtrace_table::{Allocation, Effect, FUNCTIONS, Hook, Launch, Returns, Subject, Timeout};

/// Returns the function to call.
pub type Pre = extern "C" fn(&mut Frame, &Entry) -> usize;
/// Takes the real function's result and returns it.
pub type Post = extern "C" fn(usize, &mut Frame) -> usize;

#[repr(C)]
pub struct Entry {
    pub pre: Pre,
    pub post: Post,
    pub real: AtomicUsize,
    /// `symbol@version` of the real function; the version may be empty.
    target: *const c_char,
    pub function: u16,
    /// The position in `subject`, kept apart so that the usual hook need not look at its kind.
    pub position: u8,
    pub subject: Subject,
    pub returns: Returns,
    pub effect: Effect,
    /// For a variadic function, the number of named arguments; for one that starts a thread, the position of
    /// the start function.
    pub named: u8,
    pub launch: Launch,
    pub timeout: Timeout,
    pub allocation: Option<Allocation>,
}

// SAFETY: the pointer is to a string constant.
unsafe impl Sync for Entry {}

include!(concat!(env!("OUT_DIR"), "/entries.rs"));

impl Entry {
    const fn new(function: usize, target: &'static CStr) -> Self {
        let row = &FUNCTIONS[function];
        let (pre, post) = hooks::choose(function);
        let position = match row.subject {
            Subject::Nothing | Subject::Standard(_) => 0,
            Subject::Fd(at) | Subject::FdCommand(at) | Subject::Stream(at) | Subject::Dir(at) => at,
            Subject::Path(at) | Subject::PathAt(at) | Subject::Socket(at) => at,
            Subject::Address(at) | Subject::Number(at) | Subject::Product(at) => at,
        };
        Self {
            pre,
            post,
            real: AtomicUsize::new(0),
            target: target.as_ptr(),
            function: function as u16,
            position,
            subject: row.subject,
            returns: row.returns,
            effect: row.effect,
            named: if let Hook::Variadic(named, _) | Hook::Thread(named) = row.hook { named } else { 0 },
            launch: if let Hook::Launch(launch, _) = row.hook { launch } else { Launch::Execve },
            timeout: row.timeout,
            allocation: if let Hook::Allocator(allocation) = row.hook { Some(allocation) } else { None },
        }
    }

    /// The real function, if it has been looked up before.
    #[inline(always)]
    pub fn known_real(&self) -> Option<usize> {
        Some(self.real.load(Relaxed)).filter(|real| *real != 0)
    }

    #[inline(always)]
    pub fn real(&self) -> usize {
        self.known_real().unwrap_or_else(|| self.find_real())
    }

    /// The symbol and the version of the real function.
    pub fn symbol_and_version(&self) -> (&'static [u8], &'static [u8]) {
        // SAFETY: a string constant.
        let mut parts = unsafe { bytes_at(self.target) }.split(|byte| *byte == b'@');
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    }

    #[cold]
    #[inline(never)]
    fn find_real(&self) -> usize {
        let (symbol, version) = self.symbol_and_version();
        // A miss is not kept: on an old glibc, librt may be opened later.
        let Some((real, _)) = loader::next_definition(symbol, version) else {
            return missing as *const () as usize;
        };
        self.real.store(real, Relaxed);
        real
    }
}

/// Stands in for a real function that this glibc lacks.
extern "C" fn missing() -> isize {
    // SAFETY: the address of this thread's `errno`.
    unsafe { thread::errno_location().write(libc::ENOSYS) };
    -1
}
