//! The stubs and hooks that stand between a traced program and glibc.
//!
//! This code, and `inject` above it, lives in somebody else's process. The rules:
//!
//! - No allocation and no panic, and no lock on the way to recording a call. A hook may run inside the program's
//!   allocator, in a signal handler, on a 2 KB stack, after `fork`, before our constructor or after our destructor.
//! - No call through the dynamic linker, which could reach the program or a sanitizer: system calls are
//!   raw (`sys`), and glibc's functions are found by `loader`. A test lists the library's imports.
//! - `errno`, `dlerror`, descriptors, threads, children and signal state stay as the program left them.
//! - No Rust frame is live while the real function runs, so cancellation and exceptions pass through.
//! - When something of ours fails, the call goes through unrecorded.
#![no_std]

pub mod arch;
pub mod cuda_calls;
mod deep_stacks;
mod entry;
mod frame;
mod functions;
mod hooks;
pub mod loader;
pub mod memory;
pub mod modules;
mod patcher;
mod probed;
mod python;
mod recorder;
mod requests;
pub mod session;
mod slots;
mod stacks;
pub mod sys;
pub mod text;
pub mod thread;
mod timer;
mod unshared;

pub use hooks::exit::watch_quick_exit;
pub use hooks::signals;
pub use patcher::patch_new_modules;
pub use unshared::Unshared;

/// What the shim needs from the library that it is linked into.
pub struct Host {
    /// Joins or starts a session. Called once, with signals blocked, before the first call is recorded.
    pub start: fn() -> Option<session::Session>,
    /// The process is about to end with this `waitpid`-style status.
    pub ending: fn(status: i32),
    /// The program is about to become a client of CUPTI. Returns the handle of a copy that only we asked for, or 0.
    pub yield_cupti: fn() -> usize,
    /// For a `Step::Link` that names no row: returns what is to stand in for the function moved to `real`.
    /// The caller promises that `real` is the function which `code` names.
    pub link: unsafe fn(code: u64, real: usize) -> Option<usize>,
}

unsafe extern "Rust" {
    #[link_name = "jtrace_host"]
    safe static HOST: Host;
}
