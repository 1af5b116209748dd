//! Records calls to CUDA. They come through no stub: `inject` says when one begins and ends.

use crate::arch;
use crate::session::Session;
use crate::stacks::SiteStack;
use crate::thread::Thread;
use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::*};
use jtrace_protocol::cuda::SWITCH;
use jtrace_protocol::layout::switch;
use jtrace_protocol::message::HolderStack;
use jtrace_protocol::record::{Encoded, TAG_ENTER, header};
use jtrace_protocol::ring::WAKE_AT;

/// How many stack intervals a thread may owe, and still take the stack of a known site or of a new one.
const MOST_DEBT_FOR_KNOWN: u64 = 4000;
const MOST_DEBT_FOR_NEW: u64 = 200_000;
/// A stack costs two stack intervals, and one more for each so many bytes.
const BYTES_PER_INTERVAL: usize = 1024;
/// Python callers share a hash only if new code takes the address of freed code, so their stacks are seldom renewed.
const FACTOR_FOR_KNOWN_PYTHON_SITE: u64 = 8;

/// A part of the hash of each site whose stack has been sent. A framework has thousands, and each one that is
/// forgotten costs a stack. Threads share no sites, since the stack pointer is in the hash.
#[unsafe(link_section = ".bss.large")]
static KNOWN_SITES: [AtomicU32; 1 << 15] = [const { AtomicU32::new(0) }; _];

/// These two take the place of an open call's function.
const NO_CALL: u16 = 0;
const OWN_WORK: u16 = 1;

/// A CUDA call has no return address that would tell its caller.
#[derive(Clone, Copy)]
pub enum Site {
    /// It gives a stack only for the time that it takes.
    NotNeeded,
    /// Calls from one depth of the stack are told apart by this, such as a kernel.
    ToldApartBy(usize),
}

#[repr(C)]
pub(crate) struct CudaCalls {
    /// The outermost call's function. Only that one is recorded.
    open: Cell<u16>,
    token: Cell<u64>,
    start: Cell<u64>,
    site_stack: Cell<SiteStack>,
    /// `Stacks::credit`, which is set aside during the call.
    credit: Cell<i64>,
    /// A leaky bucket: the time until which stacks have been paid for.
    paid_until: Cell<u64>,
}

impl Thread {
    /// The thread must not be in a CUDA call already.
    #[inline(never)]
    pub fn begin_cuda_call(&self, function: u16, site: Site, subject: u64) {
        let calls = &self.cuda_calls;
        calls.open.set(function);
        calls.token.set(0);
        calls.site_stack.set(SiteStack::MayDiffer);
        let Some(session) = self.session().filter(|_| self.prepared_switch(SWITCH) != switch::OFF) else {
            return;
        };
        let site = match site {
            Site::NotNeeded => 0,
            Site::ToldApartBy(detail) => self.take_stack_of_site(session, function, detail),
        };
        calls.token.set(self.record(session, &|| {
            calls.start.set(session.now());
            [header(TAG_ENTER, function, site), calls.start.get(), subject]
        }));
        // The outer call accounts for the time of any libc calls inside it.
        calls.credit.set(self.stacks.credit.replace(i64::MAX));
    }

    /// Sends the stack if it is needed and can be afforded. Returns the hash that stands for the site.
    #[inline(always)]
    fn take_stack_of_site(&self, session: &Session, function: u16, detail: usize) -> u64 {
        let registers = arch::registers();
        // A framework makes each call from one native site, for whatever Python line.
        // SAFETY: the stack pointer is this function's own.
        let python_place = unsafe { self.python_place(session, registers.sp) };
        let hash = [detail as u64, python_place, registers.sp, function.into()]
            .into_iter()
            .fold(0, |hash: u64, part| (hash.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let site = hash >> 16;
        let known = &KNOWN_SITES[(site >> 32) as usize % KNOWN_SITES.len()];
        let is_new = known.load(Relaxed) != site as u32;
        // Two callers may have one hash, so their stacks are sampled while the collector keeps up.
        let keeps_up = || self.producer.renew().is_some_and(|unread| unread < WAKE_AT);
        let interval = session.control.stack_interval.load(Relaxed);
        let now = session.now();
        let debt = self.cuda_calls.paid_until.get().saturating_sub(now);
        let is_wanted = if is_new {
            debt < MOST_DEBT_FOR_NEW * interval
        } else {
            debt < MOST_DEBT_FOR_KNOWN * interval && keeps_up()
        };
        if is_wanted {
            // A kernel's first launch may be its only one, so its stack is worth a wait.
            if is_new {
                self.wait_for_stack_room(session);
            }
            let message = &mut Encoded::new(&HolderStack { registers });
            // SAFETY: as above.
            if let Some(bytes) = unsafe { self.push_stack(session, message, registers.sp) } {
                known.store(site as u32, Relaxed);
                let factor = if is_new || python_place == 0 { 1 } else { FACTOR_FOR_KNOWN_PYTHON_SITE };
                let price = factor * interval * (2 + bytes / BYTES_PER_INTERVAL) as u64;
                self.cuda_calls.paid_until.set(now + debt + price);
            }
        }
        if python_place != 0 && known.load(Relaxed) == site as u32 {
            self.cuda_calls.site_stack.set(SiteStack::IsSame);
        }
        site
    }

    /// It does nothing unless `function` is that of the outermost call.
    #[inline(never)]
    pub fn end_cuda_call(&self, function: u16, result: i32) {
        let calls = &self.cuda_calls;
        if self.open_cuda_call() != Some(function) {
            return;
        }
        calls.open.set(NO_CALL);
        if let Some(session) = self.session().filter(|_| calls.token.get() != 0) {
            let time = session.now();
            self.stacks.credit.set(calls.credit.get());
            let ticks = time.wrapping_sub(calls.start.get());
            if !self.stacks.try_spend(ticks) {
                // SAFETY: the registers are this function's own.
                unsafe { self.take_call_stack(arch::registers(), ticks, calls.site_stack.get()) };
            }
            self.exit_token(calls.token.take(), time, result as usize);
        }
    }

    pub fn open_cuda_call(&self) -> Option<u16> {
        Some(self.cuda_calls.open.get()).filter(|open| *open > OWN_WORK)
    }

    pub fn is_in_cuda_call_or_own_work(&self) -> bool {
        self.cuda_calls.open.get() != NO_CALL
    }

    pub fn is_recording_cuda_call(&self) -> bool {
        self.cuda_calls.token.get() != 0 && self.open_cuda_call().is_some()
    }

    /// Runs work of our own, whose calls to libc and to CUDA must not count as the program's.
    pub fn unrecorded<T>(&self, work: impl FnOnce() -> T) -> T {
        self.session();
        let switches = self.switches.replace(Some(&crate::thread::ALL_OFF));
        let open = self.cuda_calls.open.replace(OWN_WORK);
        let result = work();
        self.cuda_calls.open.set(open);
        self.switches.set(switches);
        result
    }
}
