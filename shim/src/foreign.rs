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

/// How many stack intervals a thread may owe, and still take the stack of a known site or of a new one.
const MOST_DEBT_FOR_KNOWN: u64 = 4000;
const MOST_DEBT_FOR_NEW: u64 = 200_000;
/// A stack costs two stack intervals, and one more for each so many bytes.
const BYTES_PER_INTERVAL: usize = 1024;

/// A part of the hash of each site whose stack has been sent. A framework has thousands, and each one that is
/// forgotten costs a stack. Threads share no sites, since the stack pointer is in the hash.
#[unsafe(link_section = ".bss.large")]
static KNOWN_SITES: [AtomicU32; 1 << 15] = [const { AtomicU32::new(0) }; _];

/// In place of an open call's function.
const NO_CALL: u16 = 0;
const OWN_WORK: u16 = 1;

/// Such a call has no return address that would tell its caller.
#[derive(Clone, Copy)]
pub enum Site {
    /// It gives a stack only for the time that it takes.
    NotNeeded,
    /// Calls from one depth of the stack are told apart by this, such as a kernel.
    ToldApartBy(usize),
}

#[repr(C)]
pub struct Foreign {
    /// The outermost call's function. Only that one is recorded.
    open: Cell<u16>,
    token: Cell<u64>,
    start: Cell<u64>,
    credit: Cell<i64>,
    /// A leaky bucket: the time until which stacks have been paid for.
    paid_until: Cell<u64>,
    /// NVTX ranges that have been pushed, and how many had been when the one that started the capture was.
    pub pushed: Cell<u32>,
    pub capture_depth: Cell<u32>,
}

impl Thread {
    /// For a thread that is in no such call.
    #[inline(never)]
    pub fn begin_foreign(&self, function: u16, site: Site, subject: u64) {
        let foreign = &self.foreign;
        foreign.open.set(function);
        foreign.token.set(0);
        let Some(session) = self.session().filter(|_| self.prepared_switch(SWITCH) != switch::OFF) else {
            return;
        };
        let site = match site {
            Site::NotNeeded => 0,
            Site::ToldApartBy(detail) => self.take_stack_of_site(session, function, detail),
        };
        foreign.token.set(self.record(session, &|| {
            foreign.start.set(session.now());
            [header(TAG_ENTER, function, site), foreign.start.get(), subject]
        }));
        // The outer call accounts for the time of any libc calls inside it.
        foreign.credit.set(self.stacks.credit.replace(i64::MAX));
    }

    /// Sends the stack if it is needed and can be afforded. Returns the hash that stands for the site.
    #[inline(always)]
    fn take_stack_of_site(&self, session: &Session, function: u16, detail: usize) -> u64 {
        let registers = arch::registers();
        // A framework makes each call from one native site, for whatever Python line.
        let python_place = self.python_place(session, registers.sp);
        let hash = [detail as u64, python_place, registers.sp, function.into()]
            .into_iter()
            .fold(0, |hash: u64, part| (hash.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let site = hash >> 16;
        let known = &KNOWN_SITES[(site >> 32) as usize % KNOWN_SITES.len()];
        let is_new = known.load(Relaxed) != site as u32;
        // Two native callers may have one hash, so their stacks are sampled while the collector keeps up.
        let keeps_up = || self.producer.renew().is_some_and(|unread| unread < WAKE_AT);
        let interval = session.control.stack_interval.load(Relaxed);
        let now = session.now();
        let debt = self.foreign.paid_until.get().saturating_sub(now);
        let is_wanted = match is_new {
            true => debt < MOST_DEBT_FOR_NEW * interval,
            false => python_place == 0 && debt < MOST_DEBT_FOR_KNOWN * interval && keeps_up(),
        };
        if is_wanted {
            // A kernel's first launch may be its only one, so its stack is worth a wait.
            if is_new {
                self.wait_for_stack_room(session);
            }
            let message = &mut Encoded::new(&HolderStack { registers });
            if let Some(bytes) = self.push_stack(session, message, registers.sp) {
                known.store(site as u32, Relaxed);
                self.foreign.paid_until.set(now + debt + interval * (2 + bytes / BYTES_PER_INTERVAL) as u64);
            }
        }
        site
    }

    /// It does nothing unless `function` is that of the outermost call.
    #[inline(never)]
    pub fn end_foreign(&self, function: u16, result: i32) {
        let foreign = &self.foreign;
        if self.open_foreign() != Some(function) {
            return;
        }
        foreign.open.set(NO_CALL);
        if let Some(session) = self.session().filter(|_| foreign.token.get() != 0) {
            let time = session.now();
            self.stacks.credit.set(foreign.credit.get());
            if !self.stacks.try_spend(time.wrapping_sub(foreign.start.get())) {
                self.take_call_stack(arch::registers(), time.wrapping_sub(foreign.start.get()));
            }
            self.exit_token(foreign.token.take(), time, result as usize);
        }
    }

    pub fn open_foreign(&self) -> Option<u16> {
        Some(self.foreign.open.get()).filter(|open| *open > OWN_WORK)
    }

    /// Or in our own work.
    pub fn is_in_foreign_call(&self) -> bool {
        self.foreign.open.get() != NO_CALL
    }

    pub fn is_recording_foreign(&self) -> bool {
        self.foreign.token.get() != 0 && self.open_foreign().is_some()
    }

    /// For our own work, whose calls to libc and to CUDA are none of the program's.
    pub fn unrecorded<T>(&self, work: impl FnOnce() -> T) -> T {
        self.session();
        let switches = self.switches.replace(Some(&crate::thread::ALL_OFF));
        let open = self.foreign.open.replace(OWN_WORK);
        let result = work();
        self.foreign.open.set(open);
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
