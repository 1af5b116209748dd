//! `sigaltstack`: hides the timer's alternate stack, and lets the program's own take its place.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::thread;

fn changes_our_thread(frame: &Frame) -> bool {
    frame.args[0] != 0 && thread::current().session().is_some() && !thread::current().is_borrowed()
}

pub extern "C" fn pre(frame: &mut Frame, entry: &Entry) -> usize {
    if changes_our_thread(frame) {
        thread::current().timer.disarm();
    }
    timed::pre_any(frame, entry)
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    let timer = &thread::current().timer;
    let old = frame.args[1] as *mut libc::stack_t;
    if result as i32 == 0
        // SAFETY: the kernel has just filled it in.
        && let Some(old) = unsafe { old.as_mut() }
        && timer.is_our_stack(old)
    {
        *old = libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    }
    timed::post_result(result, frame);
    if changes_our_thread(frame) {
        timer.follow_alternate_stack();
    }
    result
}
