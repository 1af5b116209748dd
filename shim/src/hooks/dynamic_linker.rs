//! `dlopen`, `dlsym` and `dlclose`. Their stub jumps to them, so they are only counted and have no post hook.

use super::nvidia;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::{functions, modules, thread};

pub extern "C" fn pre_dlopen(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    thread.count(entry.function);
    modules::before_opening(thread);
    functions::restore_caller(frame);
    thread.deep_binding.set(frame.args[1] as i32 & libc::RTLD_DEEPBIND != 0);
    entry.real()
}

pub extern "C" fn pre_dlsym(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    thread.count(entry.function);
    modules::announce_silent_objects(thread);
    functions::restore_caller(frame);
    // SAFETY: the real function is about to read it too.
    unsafe { nvidia::notice_lookup(frame.args[1]) };
    entry.real()
}

pub extern "C" fn pre_dlclose(_: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    thread.count(entry.function);
    modules::before_closing(thread);
    entry.real()
}
