//! The counter, the registers and the restartable commits, once for each processor.
//!
//! A commit keeps its inputs in registers that it never changes, so it can start over from its first
//! instruction at any point before the store of the head has run.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

use crate::ring::Producer;
pub use processor::{
    CONTEXT_REGISTERS, COUNTER_CLOCKSOURCE, ELF_MACHINE, PERF_REGISTERS, counter, counter_hz,
};
pub(crate) use processor::{commit_call, prefetch};

/// Each line of a ring was last in the other side's cache. Asking for it this early hides the transfer.
pub(crate) const PREFETCH_BYTES: usize = 1024;

unsafe extern "C" {
    fn jtrace_commit_call();
    fn jtrace_commit_parts(
        producer: &Producer,
        words: *const u64,
        word_bytes: usize,
        text: *const u8,
        text_bytes: usize,
    ) -> u64;
    safe static jtrace_commit_call_done: u8;
    safe static jtrace_commit_parts_done: u8;
}

/// # Safety
/// `words` must not be empty, and `bytes` must be readable at `text`. Together they must fit in the ring's spare words.
pub(crate) unsafe fn commit_parts(producer: &Producer, words: &[u64], text: *const u8, bytes: usize) -> u64 {
    // SAFETY: it writes at a masked offset of the producer's ring, if there is one; and the caller's promise.
    unsafe { jtrace_commit_parts(producer, words.as_ptr(), size_of_val(words), text, bytes) }
}

/// Whether a file that starts so is an ELF file that could not load our library.
pub fn is_for_another_processor(start: &[u8; 20]) -> bool {
    const CLASS_64: u8 = 2;
    start.starts_with(b"\x7fELF") && (start[4] != CLASS_64 || start[18..] != ELF_MACHINE.to_le_bytes())
}

/// The place of the program counter in the `ucontext_t` at `context`.
pub fn interrupted_pc(context: *mut usize) -> *mut usize {
    context.wrapping_add(CONTEXT_REGISTERS[0])
}

/// Where a thread that a signal interrupted at `pc` must resume, if that is inside a commit.
pub fn restart_point(pc: usize) -> Option<usize> {
    [
        jtrace_commit_call as *const () as usize..&raw const jtrace_commit_call_done as usize,
        jtrace_commit_parts as *const () as usize..&raw const jtrace_commit_parts_done as usize,
    ]
    .into_iter()
    .find(|sequence| sequence.contains(&pc))
    .map(|sequence| sequence.start)
}
