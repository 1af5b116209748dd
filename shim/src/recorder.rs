//! Writes a thread's records: the hot paths, and the waiting that keeps a full ring from dropping any.

use crate::arch;
use crate::frame::Frame;
use crate::session::{self, Session};
use crate::stacks::{SiteStack, caller_registers};
use crate::thread::Thread;
use core::cell::Cell;
use core::num::NonZero;
use core::sync::atomic::Ordering::*;
use jtrace_protocol::arch::counter;
use jtrace_protocol::layout::{MAX_FUNCTIONS, switch};
use jtrace_protocol::message::{Body, WaitReason, Waited};
use jtrace_protocol::record::{Encoded, TAG_ENTER, TAG_EXIT, header};
use jtrace_protocol::ring::{CAPACITY, WAKE_AT};

/// Tokens are multiples of 8. This spare bit sends a call's exit to the system clock too.
const ON_SYSTEM_CLOCK: u64 = 1;

#[cold]
#[inline(never)]
extern "C" fn exit_slowly(passed: usize, frame: &Frame, result: usize, time: Option<NonZero<u64>>) -> usize {
    let time = time.map_or_else(|| Thread::exit_time(frame.token), NonZero::get);
    crate::thread::current().exit(frame, time, result);
    core::hint::black_box(passed)
}

#[cold]
#[inline(never)]
extern "C" fn exit_without_room(passed: usize, frame: &Frame, result: usize, time: u64) -> usize {
    crate::thread::current().exit_token(frame.token, time, result);
    core::hint::black_box(passed)
}

impl Thread {
    /// The function's switch, if the thread is ready.
    #[inline(always)]
    fn switch(&self, function: u16) -> Option<u8> {
        Some(self.switches.get()?[function as usize % MAX_FUNCTIONS].load(Relaxed))
    }

    pub(crate) fn prepared_switch(&self, function: u16) -> u8 {
        let prepared = || self.prepare()[function as usize % MAX_FUNCTIONS].load(Relaxed);
        let switch = self.switch(function).unwrap_or_else(prepared);
        if switch == switch::OFF {
            session::stop_if_ending_elsewhere();
        }
        switch
    }

    /// The usual case of [`Self::enter`], which calls nothing slow. On `None`, use that instead.
    #[inline(always)]
    pub(crate) fn try_enter(
        &self,
        frame: &mut Frame,
        function: u16,
        subject: impl Fn(&Frame) -> u64,
    ) -> Option<()> {
        if self.switch(function)? != switch::COUNTER {
            return None;
        }
        self.publish_frame(frame)?;
        let header = header(TAG_ENTER, function, frame.return_address as u64);
        let subject = subject(frame);
        frame.start = counter();
        frame.token = self.producer.push_call([header, frame.start, subject])?;
        Some(())
    }

    #[inline(always)]
    fn publish_frame(&self, frame: &Frame) -> Option<()> {
        self.slot.get().map(|slot| slot.open_frame.0.store(&raw const frame.frame_pointer as u64, Relaxed))
    }

    /// Records a call's start and sets the frame's token. `subject` is evaluated only when recording.
    pub(crate) fn enter(&self, frame: &mut Frame, function: u16, subject: impl Fn(&Frame) -> u64) {
        (frame.token, frame.start) = self.enter_from(frame.return_address, function, &|| {
            self.publish_frame(frame);
            subject(frame)
        });
    }

    /// Returns the token, or 0, and the time.
    #[inline(never)]
    pub(crate) fn enter_from(&self, caller: usize, function: u16, subject: &dyn Fn() -> u64) -> (u64, u64) {
        let switch = self.prepared_switch(function);
        let Some(session) = session::current().filter(|_| switch != switch::OFF) else { return (0, 0) };
        let header = header(TAG_ENTER, function, caller as u64);
        let subject = subject();
        let start = Cell::new(0);
        // The time is read anew after any wait for room, which must not count as the call's.
        let token = self.push(session, &mut || {
            start.set(session.now());
            self.producer.push_call([header, start.get(), subject])
        });
        match token {
            Some(token) if switch == switch::COUNTER => (token, start.get()),
            Some(token) => (token | ON_SYSTEM_CLOCK, start.get()),
            None => (self.lose_call(session), 0),
        }
    }

    /// The time at which the call with this token ends.
    #[inline(always)]
    pub(crate) fn exit_time(token: u64) -> u64 {
        if token & ON_SYSTEM_CLOCK == 0 { counter() } else { session::system_clock() }
    }

    /// The usual case of [`Self::exit`], which returns `passed`. All else is reached by a jump, so that
    /// the hook needs no frame; `black_box` keeps the compiler from turning those jumps back into calls.
    #[inline(always)]
    pub(crate) fn exit_quickly(&self, passed: usize, frame: &Frame, result: impl FnOnce() -> usize) -> usize {
        if frame.token & ON_SYSTEM_CLOCK != 0 {
            return exit_slowly(passed, frame, result(), None);
        }
        let time = counter();
        let result = result();
        if self.stacks.try_spend(time.wrapping_sub(frame.start)) {
            let words = [header(TAG_EXIT, self.errno() as u16, frame.token), time, result as u64];
            if self.producer.push_call(words).is_some() {
                return passed;
            }
            return exit_without_room(passed, frame, result, time);
        }
        exit_slowly(passed, frame, result, NonZero::new(time))
    }

    /// Records the end of a call whose token is not 0.
    #[inline(never)]
    pub(crate) fn exit(&self, frame: &Frame, time: u64, result: usize) {
        let ticks = time.wrapping_sub(frame.start);
        if !self.stacks.try_spend(ticks)
            // SAFETY: the registers are those of the stub's caller.
            && !unsafe { self.take_call_stack(caller_registers(frame), ticks, SiteStack::MayDiffer) }
            && self.python.is_read()
        {
            self.take_caller_stack(frame, ticks);
        }
        self.exit_token(frame.token, time, result);
    }

    #[inline(always)]
    pub(crate) fn exit_token(&self, token: u64, time: u64, result: usize) {
        let words = [header(TAG_EXIT, self.errno() as u16, token & !ON_SYSTEM_CLOCK), time, result as u64];
        if self.producer.push_call(words).is_none() {
            self.exit_waiting(words[0], time, words[2]);
        }
    }

    #[cold]
    #[inline(never)]
    fn exit_waiting(&self, header: u64, time: u64, result: u64) {
        if let Some(session) = session::current()
            && self.push(session, &mut || self.producer.push_call([header, time, result])).is_none()
        {
            self.lose_call(session);
        }
    }

    /// Writes a record and returns its token, or 0 if it is lost. `words` is evaluated anew after a wait for room.
    pub(crate) fn record(&self, session: &Session, words: &dyn Fn() -> [u64; 3]) -> u64 {
        self.push(session, &mut || self.producer.push_call(words()))
            .unwrap_or_else(|| self.lose_call(session))
    }

    /// The thread must have been given a token.
    #[inline(always)]
    pub(crate) fn errno(&self) -> i32 {
        // SAFETY: a token comes only from a ring, and the pointer is set before the ring.
        unsafe { self.errno.get().read() }
    }

    /// The counter to raise for a call that needs no timing, if the thread is ready and recording it.
    #[inline(always)]
    pub(crate) fn counter_of(&self, function: u16) -> Option<&core::sync::atomic::AtomicU64> {
        if self.switch(function)? == switch::OFF {
            return None;
        }
        self.slot.get()?.counts.get(function as usize)
    }

    /// The session, unless the thread is doing our own work or may not even read the clock.
    pub(crate) fn unmuted_session(&self) -> Option<&'static Session> {
        let session = self.session()?;
        let is_muted =
            self.switches.get().is_some_and(|switches| core::ptr::eq(switches, &crate::thread::ALL_OFF));
        (!is_muted).then_some(session)
    }

    /// As [`Self::is_recording`], for a thread that may not be ready yet.
    pub(crate) fn will_record(&self, function: u16) -> bool {
        self.prepared_switch(function) != switch::OFF
    }

    pub(crate) fn is_recording(&self, function: u16) -> bool {
        self.switch(function).is_some_and(|switch| switch != switch::OFF)
    }

    pub(crate) fn count(&self, function: u16) {
        self.prepared_switch(function);
        self.counter_of(function).inspect(|counter| arch::add(counter, 1));
    }

    #[inline(always)]
    pub fn send<B: Body>(&self, body: B) {
        self.send_with_text(body, b"");
    }

    #[inline(always)]
    pub fn send_with_text<B: Body>(&self, body: B, text: &[u8]) {
        if let Some(slot) = self.slot.get().filter(|_| B::IS_SHARED) {
            arch::add(&slot.shared_messages, 1);
        }
        self.push_message(&mut Encoded::new(&body), text);
    }

    #[inline(never)]
    pub(crate) fn push_message(&self, message: &mut Encoded, text: &[u8]) {
        let Some(session) = session::current() else { return };
        self.push(session, &mut || self.producer.push_message(message, session.now(), text));
    }

    /// Retries `commit`, waiting for room. Fails only with no ring or no collector.
    fn push(&self, session: &Session, commit: &mut dyn FnMut() -> Option<u64>) -> Option<u64> {
        self.producer.ring()?;
        loop {
            if let Some(token) = commit() {
                return Some(token);
            }
            match self.producer.renew() {
                Some(unread) if unread < WAKE_AT => {}
                Some(_) => session.wake_collector(),
                None => {
                    self.stall(session, CAPACITY)?;
                }
            }
        }
    }

    /// Waits until there is room and less than `unread` bytes are unread, and records the wait.
    fn stall(&self, session: &Session, unread: u64) -> Option<()> {
        let since = session.now();
        let wants_room = &self.slot.get()?.wants_room;
        wants_room.fetch_or(1, SeqCst);
        let room = session.wait_for(wants_room, || {
            // A signal handler that waited too has cleared it.
            wants_room.fetch_or(1, SeqCst);
            self.producer.renew().filter(|now| *now < unread)
        });
        wants_room.store(0, Relaxed);
        room?;
        let waited = Waited { since_ticks: since, reason: WaitReason::RoomInRing };
        self.producer.push_message(&mut Encoded::new(&waited), session.now(), b"");
        Some(())
    }

    pub(crate) fn wait_for_stack_room(&self, session: &Session) {
        if self.producer.ring().is_some() && self.producer.renew().is_none_or(|unread| unread >= CAPACITY / 2)
        {
            self.stall(session, CAPACITY / 4);
        }
    }

    #[cold]
    fn lose_call(&self, session: &Session) -> u64 {
        session.control.lost_calls.fetch_add(1, Relaxed);
        0
    }
}
