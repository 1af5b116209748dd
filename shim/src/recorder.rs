//! Writes a thread's records: the hot paths, and the waiting that keeps a full ring from dropping any.

use crate::session::{self, Session};
use crate::thread::Thread;
use crate::{arch, sys};
use core::sync::atomic::{AtomicU32, Ordering::*};
use jtrace_protocol::arch::counter;
use jtrace_protocol::layout::{MAX_FUNCTIONS, switch};
use jtrace_protocol::record::{MAX_TEXT, MESSAGE_WORDS, Message, TAG_ENTER, TAG_EXIT, TAG_MESSAGE, header};
use jtrace_protocol::ring::CAPACITY;

/// Tokens are multiples of 8. This spare bit sends a call's exit to the system clock too.
const ON_SYSTEM_CLOCK: u64 = 1;

impl Thread {
    /// The function's switch, if the thread is ready.
    #[inline(always)]
    fn switch(&self, function: u16) -> Option<u8> {
        Some(self.switches.get()?[function as usize % MAX_FUNCTIONS].load(Relaxed))
    }

    fn prepared_switch(&self, function: u16) -> u8 {
        let prepared = || self.prepare()[function as usize % MAX_FUNCTIONS].load(Relaxed);
        let switch = self.switch(function).unwrap_or_else(prepared);
        if switch == switch::OFF {
            session::stop_if_ending_elsewhere();
        }
        switch
    }

    /// The usual case of [`Self::enter`], which calls nothing slow. On `None`, use that instead.
    #[inline(always)]
    pub(crate) fn try_enter(&self, function: u16, caller: usize, subject: impl Fn() -> u64) -> Option<u64> {
        (self.switch(function)? == switch::COUNTER).then_some(())?;
        let subject = subject();
        self.producer.push_call([header(TAG_ENTER, function, caller as u64), counter(), subject])
    }

    /// Records a call's start and returns its token, or 0. `subject` is evaluated only when recording.
    #[inline(never)]
    pub(crate) fn enter(&self, function: u16, caller: usize, subject: &dyn Fn() -> u64) -> u64 {
        let switch = self.prepared_switch(function);
        let Some(session) = session::current().filter(|_| switch != switch::OFF) else { return 0 };
        let (header, subject) = (header(TAG_ENTER, function, caller as u64), subject());
        // The time is read anew after any wait for room, which must not count as the call's.
        match self.push(session, &|| self.producer.push_call([header, session.now(), subject])) {
            Some(token) if switch == switch::COUNTER => token,
            Some(token) => token | ON_SYSTEM_CLOCK,
            None => self.lose_call(session),
        }
    }

    /// The time at which the call with this token ends.
    #[inline(always)]
    pub(crate) fn exit_time(token: u64) -> u64 {
        if token & ON_SYSTEM_CLOCK == 0 { counter() } else { session::system_clock() }
    }

    /// Records the end of a call whose token is not 0.
    #[inline(always)]
    pub(crate) fn exit(&self, token: u64, time: u64, result: usize) {
        let words = [header(TAG_EXIT, self.errno() as u16, token & !ON_SYSTEM_CLOCK), time, result as u64];
        if self.producer.push_call(words).is_none() {
            self.exit_waiting(words[0], time, words[2]);
        }
    }

    #[cold]
    #[inline(never)]
    fn exit_waiting(&self, header: u64, time: u64, result: u64) {
        if let Some(session) = session::current()
            && self.push(session, &|| self.producer.push_call([header, time, result])).is_none()
        {
            self.lose_call(session);
        }
    }

    /// Only for a thread that has been given a token.
    #[inline(always)]
    pub(crate) fn errno(&self) -> i32 {
        // SAFETY: a token comes only from a ring, and the pointer is set before the ring.
        unsafe { self.errno.get().read() }
    }

    /// The counter to raise for a call that needs no timing, if the thread is ready and recording it.
    #[inline(always)]
    pub(crate) fn counter_of(&self, function: u16) -> Option<&core::sync::atomic::AtomicU64> {
        (self.switch(function)? != switch::OFF).then_some(())?;
        self.slot.get()?.counts.get(function as usize)
    }

    pub(crate) fn count(&self, function: u16) {
        self.prepared_switch(function);
        self.counter_of(function).map(arch::increment);
    }

    /// Adds a message about the open call with this token, and its text.
    pub(crate) fn annotate(&self, message: Message, token: u64, text: &[u8]) {
        self.message(message, [token & !ON_SYSTEM_CLOCK], text);
    }

    pub fn message<const N: usize>(&self, message: Message, values: [u64; N], text: &[u8]) {
        self.push_message(message, core::array::from_fn(|at| values.get(at).copied().unwrap_or(0)), text);
    }

    #[inline(never)]
    fn push_message(&self, message: Message, [a, b, c, d]: [u64; MESSAGE_WORDS - 2], text: &[u8]) {
        let Some(session) = session::current() else { return };
        let header = header(TAG_MESSAGE, message as u16, text.len().min(MAX_TEXT) as u64);
        self.push(session, &|| self.producer.push_message(&[header, session.now(), a, b, c, d], text));
    }

    /// Retries `commit`, waiting for room. Fails only with no ring or no collector.
    fn push(&self, session: &Session, commit: &dyn Fn() -> Option<u64>) -> Option<u64> {
        self.producer.ring()?;
        loop {
            if let Some(token) = commit() {
                return Some(token);
            }
            match self.producer.renew() {
                Some(unread) if unread < CAPACITY / 16 => {}
                Some(_) if session.control.collector_asleep.swap(0, Relaxed) == 0 => {}
                Some(_) => session.ring_doorbell(),
                None => {
                    let since = session.now();
                    session.wait_for(&AtomicU32::new(0), || self.producer.renew())?;
                    let header = header(TAG_MESSAGE, Message::Stalled as u16, 0);
                    self.producer.push_message(&[header, session.now(), since, 0, 0, 0], b"");
                }
            }
        }
    }

    #[cold]
    fn lose_call(&self, session: &Session) -> u64 {
        session.control.lost_calls.fetch_add(1, Relaxed);
        0
    }

    /// Frees what a child that shared our memory could not.
    pub(crate) fn release_borrower_mapping(&self) {
        if let (address @ 1.., bytes) = self.borrower_mapping.take() {
            // SAFETY: the child that mapped it has left this address space.
            unsafe { sys::unmap(address, bytes) };
        }
    }
}
