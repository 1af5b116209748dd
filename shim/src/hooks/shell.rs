//! `system` and `popen`, which pass on `environ` without going through any function that we can hook.
//!
//! Swapping `environ` around the call would race with other threads, so the command is wrapped instead:
//! the first shell sets our variables and replaces itself with a second one that runs the command.

use super::launch::{can_preload, own_environment};
use super::{call_memory, descriptors, timed};
use crate::entry::Entry;
use crate::frame::Frame;
use crate::session::Session;
use crate::text::{Builder, bytes_at};
use crate::thread;
use jtrace_protocol::SESSION_VARIABLE;
use jtrace_protocol::message::Spawned;
use jtrace_table::Returns;

/// The kernel's limit on one argument, with the smallest pages. A longer command runs untraced.
const MAX_COMMAND: usize = 128 << 10;

/// glibc keeps the child's pid behind the `FILE` and its table of methods.
const POPEN_PID_OFFSET: usize = 224;

pub extern "C" fn pre(frame: &mut Frame, entry: &Entry) -> usize {
    call_memory::reset(frame);
    if let Some(session) = thread::current().session()
        && frame.args[0] != 0
        && can_preload(session, own_environment())
    {
        wrap(frame, session);
    }
    timed::pre_any(frame, entry)
}

fn wrap(frame: &mut Frame, session: &Session) -> Option<()> {
    let (_, buffer) = call_memory::acquire(frame, 0, MAX_COMMAND)?;
    let mut script = Builder::new(buffer);
    script.push(b"export ").push(SESSION_VARIABLE.as_bytes()).push(b"=").push(session.variable);
    push_quoted(script.push(b" LD_PRELOAD="), session.library.to_bytes());
    if let Some(theirs) = own_environment().variable("LD_PRELOAD") {
        push_quoted(script.push(b":"), theirs);
    }
    // SAFETY: the real function would have read it.
    push_quoted(script.push(b"; exec /bin/sh -c -- "), unsafe { bytes_at(frame.args[0] as _) });
    script.push(b" sh");
    let (script, _) = script.split()?;
    frame.args[0] = script.as_ptr() as usize;
    Some(())
}

fn push_quoted(script: &mut Builder, text: &[u8]) {
    script.push(b"'");
    for byte in text {
        script.push(if *byte == b'\'' { b"'\\''" } else { core::slice::from_ref(byte) });
    }
    script.push(b"'");
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    descriptors::post(result, frame);
    if frame.entry.returns == Returns::NewStream && result != 0 && call_memory::was_acquired(frame) {
        // SAFETY: a stream from glibc's `popen`.
        let pid = unsafe { ((result + POPEN_PID_OFFSET) as *const u32).read() };
        thread::current().send(Spawned { pid_or_descriptor: pid, is_descriptor: false });
    }
    // SAFETY: `pre` reset the frame, and the real function has returned.
    unsafe { call_memory::release(frame) };
    result
}
