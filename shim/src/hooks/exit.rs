//! Functions that never return: `longjmp`, `_exit` and `quick_exit`.

use crate::entry::Entry;
use crate::frame::Frame;
use crate::{HOST, functions, loader};
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub extern "C" fn pre_long_jump(frame: &mut Frame, entry: &Entry) -> usize {
    // SAFETY: the real function is about to read it too.
    unsafe { functions::note_long_jump(frame.args[0] as _) };
    entry.real()
}

fn wait_status(frame: &Frame) -> i32 {
    (frame.args[0] as i32 & 0xff) << 8
}

pub extern "C" fn pre_exit(frame: &mut Frame, entry: &Entry) -> usize {
    (HOST.ending)(wait_status(frame));
    entry.real()
}

static QUICK_STATUS: AtomicI32 = AtomicI32::new(0);

pub extern "C" fn pre_quick_exit(frame: &mut Frame, entry: &Entry) -> usize {
    QUICK_STATUS.store(wait_status(frame), Relaxed);
    entry.real()
}

/// Has `quick_exit` tell the host last of all, provided that this is called before the program's own code.
pub fn watch_quick_exit() {
    type AtQuickExit = unsafe extern "C" fn(extern "C" fn(), usize) -> i32;
    extern "C" fn last_handler() {
        (HOST.ending)(QUICK_STATUS.load(Relaxed));
    }
    // SAFETY: the type is the function's own.
    unsafe { loader::glibc::<AtQuickExit>("__cxa_at_quick_exit").map(|register| register(last_handler, 0)) };
}
