//! The records in a ring, as 64-bit words. The first word is `value << 16 | code << 4 | tag`.
//!
//! | tag | code | value | then |
//! | --- | --- | --- | --- |
//! | enter | function | caller | time, subject |
//! | exit | errno | the enter's token | time, result |
//! | function | 1 if only counted | its site << 20, and its id | time, stack pointer |
//! | return | [`Leaving`] | | time, stack pointer |
//! | message | [`Message`] | bytes of text | time, eight words, the text padded to a word |
//!
//! A call is two records, so one that hangs, is cancelled or is killed has already been counted. A
//! token is the ring position after a record; it pairs the two through signal handlers and `longjmp`.

pub const TAG_ENTER: u64 = 1;
pub const TAG_EXIT: u64 = 2;
pub const TAG_MESSAGE: u64 = 3;

pub const TAG_FUNCTION: u64 = 4;
pub const TAG_RETURN: u64 = 5;

/// Parts of a function record's first word, and a flag in its stack pointer.
pub const COUNTED: u64 = 1 << 4;
pub const SITE_SHIFT: u32 = 36;
pub const TAIL_CALL: u64 = 1;

/// How chosen functions were left.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Leaving {
    /// Those with this stack pointer.
    Returned,
    /// The innermost, by an exception or a cancellation.
    Unwound,
    /// All up to this stack pointer, by `longjmp`.
    Jumped,
}

pub const CALL_WORDS: usize = 3;
pub const MESSAGE_WORDS: usize = 10;
/// Longer paths and command lines are cut.
pub const MAX_TEXT: usize = 4096;
/// The most text that any message carries. A deeper stack loses its outermost frames.
pub const MAX_STACK: usize = 128 << 10;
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

numbered! {
    /// Each variant lists its words and its text.
    pub enum Message {
        /// First in a ring, and again whenever a `vfork` child borrows or returns it.
        /// `[process, Owner, pid namespace, CPU nanoseconds so far]`.
        Thread,
        /// A program was loaded. `[process, pid of the parent, where real functions return to our stub, the
        /// first thunk]`, its arguments with a NUL after each.
        Exec,
        /// A process was forked. `[process, the process it copies]`.
        Fork,
        /// `[CPU nanoseconds, whether the whole process ends, sp]`, the thread's name. Exit handlers may still make
        /// calls.
        ThreadEnding,
        /// The path or socket address that the open call was given. `[token]`, its bytes.
        Path,
        /// The open call starts a program. `[token]`, its path.
        Launching,
        /// The open call made a child, or with 0, failed to start its program. `[pid]`.
        Spawned,
        /// The thread waited for room in the ring. `[time at which the wait began]`.
        Stalled,
        /// The C library is not glibc, so calls are passed on unseen.
        ForeignLibc,
        /// A program or library is mapped. `[bias, inode, whether it came after the start, whether it is the
        /// program]`, its path.
        Module,
        /// What a program inherited. `[descriptor, or AT_FDCWD]`, the kernel's name for it.
        Descriptor,
        /// The open call is about to return, and stands for some of the thread's time in calls.
        /// `[pc, sp, fp, lr, CPU nanoseconds, voluntary switches, ticks stood for or 0 for its own]`, the stack,
        /// or nothing if there was no room for it.
        CallStack,
        /// The next call takes or gives up a lock that others may wait for, or is to CUDA.
        /// `[pc, sp, fp, lr]`, the stack.
        HolderStack,
        /// `[pc, sp, fp, lr, CPU nanoseconds, timer periods passed]`, the stack.
        TimerSample,
        /// A thunk has been given a call site. `[its index, the return address]`.
        Site,
        /// See `plan`. `[the step at which the previous plan failed, its address]`.
        WantsPlan,
        /// `[whether a capture range starts or ends]`. The thread waits for the reply.
        Capture,
        /// What one of the slot's tallies counts from now on.
        /// `[its index, its calls and bytes so far, caller << 16 | function, descriptor]`.
        Tally,
        /// See `nvtx`.
        Nvtx,
        /// See `cuda`.
        Cuda,
    }
}
