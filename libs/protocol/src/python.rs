//! How Python frames travel.
//!
//! A `PythonStack` comes before the message with the native stack of the same instant. Its frames refer to code objects
//! by keys. Before a thread first uses a key, it sends the code's name, its file and then a `PythonCode`.

/// A thread remembers one key that it has sent for each slot.
pub const KEY_SLOTS: usize = 1024;
/// A longer name keeps its start, and a longer path its end.
pub const MAX_NAME_BYTES: u64 = 4096;

pub fn slot_of(key: u64) -> usize {
    (key >> 32) as usize % KEY_SLOTS
}

/// The text of a `PythonStack` is these, innermost first.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SentFrame {
    pub key: u64,
    /// Of the instruction, or [`NO_OFFSET`].
    pub offset: u64,
    pub anchor: u64,
}

pub const NO_OFFSET: u64 = u64::MAX;

numbered! {
    /// What a `PythonText` is.
    pub enum Part {
        Name,
        File,
        ThreadName,
    }
}

numbered! {
    /// Why an interpreter's frames are not read.
    pub enum Obstacle {
        TooOld,
        TooNew,
        FreeThreaded,
        DebugBuild,
        PyPy,
        /// There is no way to tell here whether a page can be read.
        NoSafeReads,
    }
}
