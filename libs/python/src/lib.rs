//! Reads CPython's frames from memory, without the GIL and without calling Python.
//!
//! The library uses it on a thread's own frames, at any instruction, and the collector on those of a thread that hangs.
//! So nothing here allocates or panics, and no pointer is trusted.
#![no_std]

mod exports;
mod layout;
mod lines;
mod memory;
mod text;
mod thread_name;
mod threads;
mod walk;

pub use exports::{Exports, describe};
pub use layout::{Layout, NEWEST_MINOR, OLDEST_MINOR};
pub use lines::LineFormat;
pub use memory::Memory;
pub use text::Text;
pub use threads::WayToThreads;
pub use walk::{Code, End, Frame, MAX_FRAMES};

/// What must be known of an interpreter to read its frames.
#[derive(Clone, Copy)]
pub struct Interpreter {
    pub layout: &'static Layout,
    /// The addresses of three type objects, by which a stale pointer is told from a good one.
    pub code_type: u64,
    pub str_type: u64,
    pub bytes_type: u64,
}

impl Interpreter {
    /// Whether this is the `PyThreadState` of the thread with that `pthread_t`.
    pub fn is_state_of(&self, state: u64, thread: u64, memory: &mut impl Memory) -> bool {
        memory.field(state, self.layout.state.thread) == Some(thread)
    }

    fn type_of(&self, object: u64, memory: &mut impl Memory) -> Option<u64> {
        memory.field(object, self.layout.object_head.wrapping_sub(8))
    }
}
