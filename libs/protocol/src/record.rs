//! The records in a ring, as 64-bit words. The first word is `value << 16 | code << 4 | tag`.
//!
//! | tag | code | value | then |
//! | --- | --- | --- | --- |
//! | enter | function | caller | time, subject |
//! | exit | errno | the enter's token | time, result |
//! | message | [`Message`] | bytes of text | time, four words, the text padded to a word |
//!
//! A call is two records, so one that hangs, is cancelled or is killed has already been counted. A
//! token is the ring position after a record; it pairs the two through signal handlers and `longjmp`.

pub const TAG_ENTER: u64 = 1;
pub const TAG_EXIT: u64 = 2;
pub const TAG_MESSAGE: u64 = 3;

pub const CALL_WORDS: usize = 3;
pub const MESSAGE_WORDS: usize = 6;
/// Longer paths and command lines are cut.
pub const MAX_TEXT: usize = 4096;
/// The bits of a token that an exit record keeps.
pub const TOKEN_MASK: u64 = (1 << 48) - 1;

#[inline(always)]
pub const fn header(tag: u64, code: u16, value: u64) -> u64 {
    value << 16 | (code as u64 & 0xfff) << 4 | tag
}

#[inline(always)]
pub const fn split_header(word: u64) -> (u64, u16, u64) {
    (word & 0xf, (word >> 4) as u16 & 0xfff, word >> 16)
}

/// Each variant lists its words and its text.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(u16)]
pub enum Message {
    /// First in a ring, and again whenever a `vfork` child borrows or returns it.
    /// `[process, Owner, pid namespace]`.
    Thread,
    /// A program was loaded. `[process, pid of the parent]`, its arguments with a NUL after each.
    Exec,
    /// A process was forked. `[process, the process it copies]`.
    Fork,
    /// `[CPU nanoseconds]`, the thread's name. Exit handlers may still make calls.
    ThreadEnding,
    /// The path argument of an open call. `[token]`, the path.
    Path,
    /// The open call starts a program. `[token]`, its path.
    Launching,
    /// The open call made a child, or with 0, failed to start its program. `[pid]`.
    Spawned,
    /// The thread waited for room in the ring. `[time at which the wait began]`.
    Stalled,
    /// The C library is not glibc, so calls are passed on unseen.
    ForeignLibc,
}

impl Message {
    pub fn from_code(code: u16) -> Option<Self> {
        use Message::*;
        [Thread, Exec, Fork, ThreadEnding, Path, Launching, Spawned, Stalled, ForeignLibc]
            .into_iter()
            .find(|message| *message as u16 == code)
    }
}
