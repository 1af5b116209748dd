//! Calls that return in two processes. `Thread::notice_fork` does the child's part.

use super::timed;
use crate::arch::Pair;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::sys;
use crate::thread::{self, Forking, Thread, Vfork};
use jtrace_protocol::message::Spawned;

/// In `Frame::kept`, in place of the parent's pid: the call makes no new process.
const NO_FORK: usize = 0;

/// Returns the state to restore afterwards: a signal handler or a `vfork` child may fork too.
fn begin(thread: &Thread, shares_memory: bool) -> Forking {
    let outer = thread.forking.replace(Forking { pid: sys::getpid(), shares_memory });
    thread.switches.set(None);
    outer
}

/// It runs only in the parent.
fn finish(thread: &Thread, outer: Forking, token: u64, result: usize) {
    let time = Thread::exit_time(token);
    thread.notice_fork();
    if !thread.is_borrowed() {
        thread.release_borrower_mapping();
    }
    thread.forking.set(outer);
    if result as i32 > 0 {
        thread.send(Spawned { pid_or_descriptor: result as u32, is_descriptor: false });
    }
    if token != 0 {
        thread.exit_token(token, time, result);
    }
}

/// To be called after the enter record, and followed by [`post`].
pub fn expect_child(frame: &mut Frame, shares_memory: bool) {
    let outer = begin(thread::current(), shares_memory);
    frame.kept = [sys::getpid() as usize, outer.pid as usize, outer.shares_memory.into(), 0, 0];
}

pub extern "C" fn pre_fork(frame: &mut Frame, entry: &Entry) -> usize {
    thread::current().take_holder_stack(frame);
    let real = timed::pre_any(frame, entry);
    expect_child(frame, false);
    real
}

pub extern "C" fn pre_clone(frame: &mut Frame, entry: &Entry) -> usize {
    let real = timed::pre_seven_arguments(frame, entry);
    let flags = frame.args[2] as i32;
    let shares_memory = flags & libc::CLONE_VM != 0;
    let is_like_thread = shares_memory && flags & libc::CLONE_VFORK == 0;
    if is_like_thread {
        frame.kept[0] = NO_FORK;
    } else {
        expect_child(frame, shares_memory);
    }
    real
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    let thread = thread::current();
    let [parent, outer_pid, outer_shares, ..] = frame.kept;
    if parent == NO_FORK {
        return timed::post_result(result, frame);
    }
    if sys::getpid() as usize == parent {
        let outer = Forking { pid: outer_pid as u32, shares_memory: outer_shares != 0 };
        finish(thread, outer, frame.token, result);
    } else {
        thread.notice_fork();
    }
    result
}

/// Returns the real function, and whether the stub is to jump to it instead of calling it.
pub extern "C" fn pre_vfork(return_address: usize, entry: &Entry) -> Pair {
    let thread = thread::current();
    let real = entry.real();
    if thread.forking.get().pid != 0 {
        return Pair(real, 1); // There is room to remember only one.
    }
    // SAFETY: the registers are this function's own.
    unsafe { thread.take_stack_before(entry.function, crate::arch::registers()) };
    let (token, _) = thread.enter_from(return_address, entry.function, &|| 0);
    thread.vfork.set(Vfork { return_address, token });
    begin(thread, true);
    Pair(real, 0)
}

/// Runs in the child and then in the parent. Returns the result and the address to return to.
pub extern "C" fn post_vfork(result: usize) -> Pair {
    let thread = thread::current();
    let Vfork { return_address, token } = thread.vfork.get();
    if result as i32 != 0 {
        finish(thread, Forking::NONE, token, result);
    }
    Pair(result, return_address)
}
