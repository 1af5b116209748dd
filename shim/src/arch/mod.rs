//! All that the shim needs to know about a processor. A port is one folder here.
//!
//! Each export loads the address of its `Entry` into a scratch register and jumps to one of these stubs:
//!
//! | stub | does |
//! | --- | --- |
//! | `call` | builds a `Frame`; calls the pre hook, the real function and the post hook |
//! | `variadic` | the same, after saving all argument registers for a `va_list` |
//! | `lock`, `unlock` | counts a call on a free mutex, and goes on to `call` for any other |
//! | `read_lock`, `write_lock`, `rwlock_unlock` | the same for a read-write lock, during a flood of such calls |
//! | `jump` | calls the pre hook, then jumps to the real function, which sees the real caller |
//! | `either` | as `call` if the pre hook gave the frame a token, else as `jump` |
//! | `read_items`, `write_items`, `read_char`, `write_char` | count a stdio call inside its buffer, and go on to `either` for any other |
//! | `vfork` | keeps nothing on the stack, which the child overwrites |
//! | `allocate`, `resize`, `free` | jump to the real function unless the block is sampled; see `memory` |

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod processor;

use crate::entry::{ENTRIES, Entry};
use crate::frame::Frame;
use crate::functions;
use crate::hooks::{buffered, fork, mutex, new_thread, rwlock, signals, stream};
use crate::memory::{sampled_blocks, sampler::Sampler};
use crate::thread::Thread;
use core::mem::offset_of;
use jtrace_protocol::{plan, record};
pub use processor::GOT_RELOCATIONS;
pub(crate) use processor::{
    REGISTER_ARGUMENTS, SYS_FORK, add, long_jump_sp, registers, start_va_list, syscall, thread_block,
};

macro_rules! assemble {
    ($processor:literal) => {
        core::arch::global_asm!(
            ".pushsection .tbss.jtrace_thread, \"awT\", @nobits",
            ".globl jtrace_thread; .hidden jtrace_thread",
            ".p2align 4",
            "jtrace_thread: .zero {thread_size}",
            ".popsection",
            ".macro jtrace_label name",
            ".globl \\name; .hidden \\name",
            "\\name:",
            ".endm",
            ".macro jtrace_private name",
            ".globl \\name; .hidden \\name; .type \\name, @function",
            "\\name:",
            ".endm",
            ".pushsection .text.jtrace_stubs, \"ax\", @progbits",
            include_str!(concat!($processor, "/stubs.s")),
            include_str!(concat!($processor, "/buffered.s")),
            include_str!(concat!($processor, "/builtins.s")),
            ".cfi_startproc",
            include_str!(concat!(env!("OUT_DIR"), "/exports.s")),
            ".cfi_endproc",
            include_str!(concat!($processor, "/allocator.s")),
            include_str!(concat!($processor, "/functions.s")),
            ".popsection",
            thread_size = const size_of::<Thread>(),
            entries = sym ENTRIES,
            entry_size = const size_of::<Entry>(),
            pre = const offset_of!(Entry, pre),
            post = const offset_of!(Entry, post),
            args = const offset_of!(Frame, args),
            entry = const offset_of!(Frame, entry),
            token = const offset_of!(Frame, token),
            scratch = const offset_of!(Frame, scratch),
            return_address = const offset_of!(Frame, return_address),
            real = const offset_of!(Entry, real),
            switches = const offset_of!(Thread, switches),
            slot = const offset_of!(Thread, slot),
            counts = const offset_of!(jtrace_protocol::layout::Slot, counts),
            lock = const mutex::LOCK,
            unlock = const mutex::UNLOCK,
            trylock = sym mutex::TRYLOCK,
            mutex_kind = const mutex::KIND_OFFSET,
            special_kinds = const mutex::SPECIAL_KINDS,
            read_lock = const rwlock::READ,
            write_lock = const rwlock::WRITE,
            rwlock_unlock = const rwlock::UNLOCK,
            counts_until = const offset_of!(Thread, rwlocks) + offset_of!(rwlock::Rwlocks, counts_until),
            has_writer = const rwlock::HAS_WRITER,
            one_reader = const rwlock::ONE_READER,
            writers = const rwlock::WRITERS_OFFSET,
            writers_wait = const rwlock::WRITERS_WAIT,
            function = const offset_of!(Entry, function),
            tallies = const offset_of!(jtrace_protocol::layout::Slot, tallies),
            tally_mask = const jtrace_protocol::layout::TALLIES - 1,
            tally_shift = const buffered::TALLY_SHIFT,
            bindings = const offset_of!(Thread, bindings.tallies),
            binding_size = const size_of::<buffered::Binding>(),
            key_site = const offset_of!(buffered::Key, site),
            key_stream = const offset_of!(buffered::Key, stream),
            key_epoch = const offset_of!(buffered::Key, epoch),
            calls_left = const offset_of!(buffered::Binding, calls_left),
            epoch = sym buffered::EPOCH,
            file_unread = const offset_of!(stream::File, unread),
            file_room = const offset_of!(stream::File, room),
            file_lock = const offset_of!(stream::File, lock),
            pre_vfork = sym fork::pre_vfork,
            post_vfork = sym fork::post_vfork,
            dispatch = sym signals::dispatch,
            sites = sym functions::SITES,
            enter_slowly = sym functions::enter_slowly,
            leave_slowly = sym functions::leave_slowly,
            personality = sym functions::personality,
            call_personality = sym functions::call_personality,
            thunks = const plan::THUNKS,
            function_switch = const plan::FUNCTION_SWITCH,
            tag_function = const record::TAG_FUNCTION,
            tag_return = const record::TAG_RETURN,
            bytes_left = const offset_of!(Thread, sampler) + offset_of!(Sampler, bytes_left),
            places_in_use = sym sampled_blocks::PLACES_IN_USE,
            multiplier = const sampled_blocks::MULTIPLIER as i32,
            begin_thread = sym new_thread::begin_thread,
        );
    };
}

#[cfg(target_arch = "x86_64")]
assemble!("x86_64");
#[cfg(target_arch = "aarch64")]
assemble!("aarch64");

/// Two words that a stub gets back in registers.
#[repr(C)]
pub(crate) struct Pair(pub usize, pub usize);

unsafe extern "C" {
    fn jtrace_signal_entry();
    fn jtrace_signal_return();
    fn jtrace_stub_return();
    fn jtrace_thread_entry();
    fn jtrace_stub_call();
    fn jtrace_stub_jump();
    fn jtrace_function_enter();
    pub(crate) fn jtrace_stub_allocate_0();
    pub(crate) fn jtrace_stub_allocate_1();
    pub(crate) fn jtrace_stub_allocate_2();
    pub(crate) fn jtrace_stub_allocate_product();
    pub(crate) fn jtrace_stub_allocate_slowly();
    pub(crate) fn jtrace_stub_resize();
    pub(crate) fn jtrace_stub_free();
    pub(crate) fn jtrace_stub_free_slowly();
    fn jtrace_saving_start();
    fn jtrace_saving_end();
    fn jtrace_thunks();
    pub(crate) fn jtrace_empty_function();
    pub(crate) fn jtrace_sync_code(start: usize, end: usize);
}

// The assembly has these values written into it.
const _: () = assert!(offset_of!(Thread, producer) == 0);
const _: () = assert!(plan::THUNKS == 1 << 16);
const _: () = assert!(record::SITE_SHIFT == 36);

pub(crate) fn stub_call() -> usize {
    jtrace_stub_call as *const () as usize
}

pub(crate) fn stub_jump() -> usize {
    jtrace_stub_jump as *const () as usize
}

/// The real caller, if the call came through one of the stubs that save all registers.
#[inline(always)]
pub(crate) fn caller_behind_saving(frame: &Frame) -> Option<usize> {
    let stubs = jtrace_saving_start as *const () as usize..jtrace_saving_end as *const () as usize;
    if !stubs.contains(&frame.return_address) {
        return None;
    }
    // SAFETY: such a stub keeps it in the second word of its frame.
    Some(unsafe { frame.stack_arguments().add(1).read() })
}

pub(crate) fn function_enter() -> usize {
    jtrace_function_enter as *const () as usize
}

pub(crate) fn thunks() -> usize {
    jtrace_thunks as *const () as usize
}

/// The restorer of a handler that is installed without glibc.
pub(crate) fn signal_return() -> usize {
    jtrace_signal_return as *const () as usize
}

/// Where real functions return to. A stack that holds this address is inside a timed call.
pub(crate) fn stub_return() -> usize {
    jtrace_stub_return as *const () as usize
}

/// The start function that glibc is given in place of the program's.
pub(crate) fn thread_entry() -> usize {
    jtrace_thread_entry as *const () as usize
}

/// The handler that the kernel is given in place of the program's.
pub(crate) fn signal_entry() -> usize {
    jtrace_signal_entry as *const () as usize
}
