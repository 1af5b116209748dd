//! `libjtrace.so`: the shim, and the start and end of its life in a process.
//!
//! The rules at the top of `jtrace_shim` hold here too.
//!
//! Only a release build has these contents. Every launcher embeds one, and `jtrace lib` unpacks it.
#![cfg(panic = "abort")]
#![no_std]

mod by_hand;
mod cuda;
mod deep_bind;
mod environment;
mod imports;
mod nvtx;
mod start;

use jtrace_shim::{Host, sys, thread};

#[unsafe(export_name = "jtrace_host")]
static HOST: Host = Host {
    start: start::start,
    ending: start::ending,
    yield_cupti: cuda::yield_to_program,
    link: cuda::link,
};

/// Lets a second copy of the library in the same process see that it must stand aside. By its section the
/// collector knows the library under any name.
#[unsafe(export_name = "jtrace_preloaded")]
#[unsafe(link_section = ".jtrace")]
static MARKER: u8 = 1;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        thread::current().session();
    }
    construct
};

/// Nearly every module's start files call this profiling hook before its constructors, under the loader's
/// lock. Wrapping `dlopen` instead would change which directories it searches.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    if thread::current().session().is_some() {
        deep_bind::notice_new_objects();
        // SAFETY: start files run at start-up, or under the loader's lock.
        unsafe { jtrace_shim::modules::announce_changes(thread::current()) };
    }
    if let Some((next, _)) = jtrace_shim::loader::next_definition(b"__gmon_start__", b"") {
        // SAFETY: the hook takes and returns nothing.
        unsafe { core::mem::transmute::<usize, extern "C" fn()>(next)() };
    }
}

/// AddressSanitizer refuses to start behind another preload unless told otherwise.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const core::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// A test checks that the release build cannot reach this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::write(2, b"jtrace: internal error in libjtrace.so\n");
    sys::exit(jtrace_protocol::EXIT_FAILURE)
}

/// The precompiled `core` names a personality routine, though nothing here unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
