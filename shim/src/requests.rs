//! Messages to which a thread waits for the collector's reply.

use crate::session::Session;
use crate::sys;
use crate::thread::Thread;
use core::sync::atomic::{AtomicU32, Ordering::*};
use jtrace_protocol::message::{Body, Capture, WaitReason, Waited};
use jtrace_protocol::plan::{FIRST_SEGMENT, WAITING};

impl Thread {
    /// Sends a message and waits until the collector has acted on it. `read` gets any bytes of its reply.
    pub fn ask<T>(
        &self,
        session: &Session,
        question: impl Body,
        read: impl FnOnce(*const u8) -> T,
    ) -> Option<T> {
        let reply = &self.slot.get()?.reply;
        let since_ticks = session.now();
        reply.store(WAITING, Relaxed);
        self.send(question);
        let result = read_reply(session, reply, read);
        self.send(Waited { since_ticks, reason: WaitReason::Reply });
        result
    }

    /// Starts or stops a `--capture-range`.
    pub fn capture(&self, session: &Session, starts: bool) {
        self.ask(session, Capture { starts }, |_| ());
    }
}

/// A reply that has bytes names the shared-memory segment which holds them.
fn read_reply<T>(session: &Session, reply: &AtomicU32, read: impl FnOnce(*const u8) -> T) -> Option<T> {
    let answer = session.wait_for(reply, || Some(reply.load(Acquire)).filter(|answer| *answer != WAITING))?;
    let segment = answer.checked_sub(FIRST_SEGMENT)?;
    // SAFETY: the kernel picks an unused address.
    let address = unsafe { sys::raw(libc::SYS_shmat, [segment as usize, 0, libc::SHM_RDONLY as usize]) };
    let result = (address > 0).then(|| read(address as *const u8));
    // SAFETY: nothing refers to it after `read`.
    unsafe { sys::raw(libc::SYS_shmdt, [address as usize]) };
    result
}
