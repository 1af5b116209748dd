//! Records calls that come through no stub, such as CUDA's, and asks the collector questions.

use crate::session::Session;
use crate::thread::Thread;
use crate::{arch, sys};
use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::*};
use jtrace_protocol::cuda::SWITCH;
use jtrace_protocol::layout::switch;
use jtrace_protocol::message::{Body, Capture, HolderStack, WaitReason, Waited};
use jtrace_protocol::plan::{FIRST_SEGMENT, WAITING};
use jtrace_protocol::record::{Encoded, TAG_ENTER, header};
use jtrace_protocol::ring::WAKE_AT;

/// So many launches give their stacks at once; after that, one each stack interval, and those from new sites.
const LAUNCH_BURST: u64 = 2000;

/// A framework has hundreds of sites, and each one that is forgotten costs a stack.
const RECENT_SITES: usize = 512;

#[repr(C)]
pub struct Foreign {
    /// How many such calls the thread is inside. Only the outermost is recorded.
    depth: Cell<u32>,
    token: Cell<u64>,
    start: Cell<u64>,
    credit: Cell<i64>,
    /// A leaky bucket: the time until which stacks have been paid for.
    paid_until: Cell<u64>,
    recent_sites: [Cell<u16>; RECENT_SITES],
    /// NVTX ranges that have been pushed, and how many had been when the one that started the capture was.
    pub pushed: Cell<u32>,
    pub capture_depth: Cell<u32>,
}

impl Thread {
    /// Returns false inside another such call. `site` tells apart calls from one depth, such as by kernel.
    #[inline(never)]
    pub fn begin_foreign(&self, function: u16, site: usize, subject: u64) -> bool {
        let foreign = &self.foreign;
        if foreign.depth.replace(foreign.depth.get().wrapping_add(1)) != 0 {
            return false;
        }
        foreign.token.set(0);
        let Some(session) = self.session().filter(|_| self.prepared_switch(SWITCH) != switch::OFF) else {
            return true;
        };
        let registers = arch::registers();
        // A framework launches each kernel from one native site, for whatever Python line.
        let python_place = if site == 0 { 0 } else { self.python_place(session, registers.sp) };
        let site = (site as u64 ^ python_place ^ registers.sp ^ u64::from(function) << 48)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            >> 16;
        let (interval, now) = (session.control.stack_interval.load(Relaxed), session.now());
        let (recent, mark) = (&foreign.recent_sites[site as usize % RECENT_SITES], (site >> 32) as u16);
        let (is_new, debt) = (recent.get() != mark, foreign.paid_until.get().saturating_sub(now));
        let is_affordable = debt < LAUNCH_BURST * interval * if is_new { 2 } else { 1 };
        // Further stacks of a known site are a sample, which is taken only while the collector keeps up.
        let keeps_up = || self.producer.renew().is_some_and(|unread| unread < WAKE_AT);
        if is_affordable && (is_new || keeps_up()) {
            foreign.paid_until.set(now + debt + interval * 2);
            recent.set(mark);
            // A kernel's first launch may be its only one, so its stack is worth a wait.
            if is_new {
                self.wait_for_stack_room(session);
            }
            self.push_stack(session, &mut Encoded::new(&HolderStack { registers }), registers.sp);
        }
        foreign.token.set(self.record(session, &|| {
            foreign.start.set(session.now());
            [header(TAG_ENTER, function, site), foreign.start.get(), subject]
        }));
        // The outer call accounts for the time of any libc calls inside it.
        foreign.credit.set(self.stacks.credit.replace(i64::MAX));
        true
    }

    /// Follows every [`Self::begin_foreign`].
    #[inline(never)]
    pub fn end_foreign(&self, result: i32) {
        let foreign = &self.foreign;
        let was_outermost = foreign.depth.replace(foreign.depth.get().saturating_sub(1)) == 1;
        if let Some(session) = self.session().filter(|_| was_outermost && foreign.token.get() != 0) {
            let time = session.now();
            self.stacks.credit.set(foreign.credit.get());
            if !self.stacks.try_spend(time.wrapping_sub(foreign.start.get())) {
                self.take_call_stack(arch::registers(), time.wrapping_sub(foreign.start.get()));
            }
            self.exit_token(foreign.token.take(), time, result as usize);
        }
    }

    pub(crate) fn is_in_foreign_call(&self) -> bool {
        self.foreign.depth.get() != 0
    }

    pub fn is_recording_foreign(&self) -> bool {
        self.foreign.token.get() != 0
    }

    /// For our own work, whose calls to libc and to CUDA are none of the program's.
    pub fn unrecorded<T>(&self, work: impl FnOnce() -> T) -> T {
        self.session();
        let (switches, depth) =
            (self.switches.replace(Some(&crate::thread::ALL_OFF)), self.foreign.depth.get());
        self.foreign.depth.set(depth.wrapping_add(1));
        let result = work();
        self.foreign.depth.set(depth);
        self.switches.set(switches);
        result
    }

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

fn read_reply<T>(session: &Session, reply: &AtomicU32, read: impl FnOnce(*const u8) -> T) -> Option<T> {
    let answer = session.wait_for(reply, || Some(reply.load(Acquire)).filter(|answer| *answer != WAITING))?;
    // SAFETY: the kernel picks an unused address, and nothing refers to it after `read`.
    unsafe {
        let bytes = sys::raw(
            libc::SYS_shmat,
            [answer.checked_sub(FIRST_SEGMENT)? as usize, 0, libc::SHM_RDONLY as usize],
        );
        let result = (bytes > 0).then(|| read(bytes as *const u8));
        sys::raw(libc::SYS_shmdt, [bytes as usize]);
        result
    }
}
