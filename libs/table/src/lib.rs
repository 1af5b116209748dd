//! The glibc functions that jtrace interposes, as plain data.
//!
//! The stubs, the version script, the choice of hooks and the collector's names all derive from
//! [`FUNCTIONS`], so adding a function is one line in `functions.rs`.
#![no_std]

mod exports;
mod functions;
mod row;

pub use exports::{Export, exports, symbols};
pub use functions::FUNCTIONS;
pub use row::{Allocation, Class, Effect, Function, Hook, Launch, Meeting, Returns, Subject, Timeout};

/// A call through `syscall` is recorded as function `SYSCALL_BASE + number`.
pub const SYSCALL_BASE: usize = 1024;

// The two numbers before it are the switches of CUDA calls and of chosen functions.
const _: () = assert!(FUNCTIONS.len() < SYSCALL_BASE - 2);

/// Changes whenever a function's index does, so that a library and a collector of different builds
/// refuse each other.
pub const FINGERPRINT: u64 = {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    let mut row = 0;
    while row < FUNCTIONS.len() {
        let symbols = FUNCTIONS[row].symbols.as_bytes();
        let mut at = 0;
        while at < symbols.len() {
            hash = (hash ^ symbols[at] as u64).wrapping_mul(0x100_0000_01b3);
            at += 1;
        }
        row += 1;
    }
    hash
};
