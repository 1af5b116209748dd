//! Has a new thread join the run before its start function: it may never make a call that we see.

use super::timed;
use crate::arch::{self, Pair};
use crate::entry::Entry;
use crate::frame::Frame;
use crate::{stacks, thread, timer};
use core::sync::atomic::{AtomicUsize, Ordering::*};
use jtrace_protocol::message::{StartFunction, StartsThread};

/// What a thread that has yet to run is to be started with. It is free while `function` is 0.
pub struct Start {
    function: AtomicUsize,
    argument: AtomicUsize,
}

/// With more threads than this waiting to start, the rest join at their first call.
#[unsafe(link_section = ".bss.large")]
static STARTS: [Start; 1024] =
    [const { Start { function: AtomicUsize::new(0), argument: AtomicUsize::new(0) } }; _];

/// In `Frame::kept`, in place of an index into [`STARTS`].
const NO_START: usize = usize::MAX;

pub extern "C" fn pre(frame: &mut Frame, entry: &Entry) -> usize {
    let function = frame.arg(entry.named);
    let argument = frame.arg(entry.named + 1);
    let claim = |start: &Start| start.function.compare_exchange(0, function, Acquire, Relaxed).is_ok();
    frame.kept[0] = NO_START;
    if thread::current().session().is_some()
        && function != 0
        && let Some((index, start)) = STARTS.iter().enumerate().find(|(_, start)| claim(start))
    {
        start.argument.store(argument, Relaxed);
        frame.kept[0] = index;
        thread::current().send(StartsThread { token: &raw const *start as u64 });
        frame.set_arg(entry.named, arch::thread_entry());
        frame.set_arg(entry.named + 1, &raw const *start as usize);
    }
    timed::pre_any(frame, entry)
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    timed::post_result(result, frame);
    if let Some(start) = STARTS.get(frame.kept[0]).filter(|_| result as i32 != 0) {
        start.function.store(0, Release);
    }
    if timer::is_in_use() {
        timer::install_handler();
    }
    result
}

/// Called by the entry stub. Returns the program's start function and its argument.
pub extern "C" fn begin_thread(start: &Start) -> Pair {
    let argument = start.argument.load(Relaxed);
    let function = start.function.swap(0, Release);
    if thread::current().session().is_some() {
        thread::current().stacks.leave_out_variables(arch::registers().sp as usize);
        let token = &raw const *start as u64;
        let handle = stacks::pthread_self().unwrap_or(0) as u64;
        thread::current().send(StartFunction { address: function as u64, token, handle });
    }
    Pair(function, argument)
}
