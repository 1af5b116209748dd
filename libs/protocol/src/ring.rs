//! A ring with one producing thread, whose signal handlers may produce too.
//!
//! A busy flag would lose the handler's records, and would stick after `siglongjmp`. Instead a record is
//! committed by one short restartable sequence (see `arch`) that reads the head first and stores it
//! last. Whoever enters a handler calls [`restart_point`] on the interrupted address, so a half-written
//! record is written again, after the handler's.
//!
//! Positions are byte counts that never wrap. A record that starts near the end runs on into the spare
//! words behind it, so it is always in one piece.

use crate::arch;
use crate::record::{
    CALL_WORDS, CallSite, Encoded, MAX_MESSAGE_WORDS, MAX_STACK, MAX_TEXT, Record, TAG_ENTER, TAG_EXIT,
    TOKEN_MASK, split_header, words_of,
};
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::*};

pub use arch::restart_point;

/// About 10,000 calls: a third of a millisecond at full speed, which covers the collector's wake-up.
pub const CAPACITY: u64 = 512 << 10;
/// A thread wakes the collector when this much is unread. The collector times its naps to come before that, since
/// waking it costs a thread as much as a thousand calls.
pub const WAKE_AT: u64 = CAPACITY / 4;
/// Calls leave this much for stacks, so that a thread which fills its ring with calls loses none.
pub const STACK_RESERVE: u64 = CAPACITY / 16;
const SPARE_WORDS: usize = MAX_MESSAGE_WORDS + MAX_STACK / 8;

/// Keeps the two sides' positions off each other's cache lines, and off the prefetched neighbour.
#[repr(C, align(128))]
pub struct Position(pub AtomicU64);

#[repr(C)]
pub struct Ring {
    pub head: Position,
    pub tail: Position,
    pub words: [AtomicU64; CAPACITY as usize / 8 + SPARE_WORDS],
}

/// The producing thread's own state. All zeros is a producer with no ring, whose commits fail.
#[repr(C)]
pub struct Producer {
    pub(crate) ring: Cell<Option<&'static Ring>>,
    /// Commits fail past this position, which spares them a look at the consumer's cache line.
    pub(crate) limit: Cell<u64>,
    /// The position by which other records will have taken as much room as the stacks so far.
    stacks_matched_at: Cell<u64>,
}

impl Producer {
    pub const fn detached() -> Self {
        Self { ring: Cell::new(None), limit: Cell::new(0), stacks_matched_at: Cell::new(0) }
    }

    pub fn attach(&self, ring: Option<&'static Ring>) {
        self.limit.set(0);
        self.stacks_matched_at.set(0);
        self.ring.set(ring);
    }

    pub fn ring(&self) -> Option<&'static Ring> {
        self.ring.get()
    }

    /// Returns the record's token, or `None` when [`Self::renew`] is due.
    #[inline(always)]
    pub fn push_call(&self, words: [u64; CALL_WORDS]) -> Option<u64> {
        Some(arch::commit_call(self, words)).filter(|token| *token != 0)
    }

    /// As [`Self::push_call`]. A text is cut at [`MAX_TEXT`].
    pub fn push_message(&self, message: &mut Encoded, time: u64, text: &[u8]) -> Option<u64> {
        let bytes = text.len().min(MAX_TEXT);
        // SAFETY: a live slice, bounded above.
        let token = unsafe { arch::commit_parts(self, message.stamped(time, bytes), text.as_ptr(), bytes) };
        (token != 0).then_some(token)
    }

    /// Commits a stack. It is dropped rather than waited for, and must not be what makes calls wait.
    /// Returns the bytes not yet consumed.
    ///
    /// # Safety
    /// `bytes`, at most [`MAX_STACK`], must be readable at `start`.
    pub unsafe fn push_stack(
        &self,
        message: &mut Encoded,
        time: u64,
        start: *const u8,
        bytes: usize,
    ) -> Option<u64> {
        let ring = self.ring.get()?;
        let tail = ring.tail.0.load(Acquire);
        let head = ring.head.0.load(Relaxed);
        let length = (bytes + MAX_MESSAGE_WORDS * 8) as u64;
        let unmatched = self.stacks_matched_at.get().saturating_sub(head).min(STACK_RESERVE) + length;
        let most_used = if unmatched <= STACK_RESERVE { CAPACITY } else { CAPACITY / 4 * 3 };
        let used = head.wrapping_sub(tail).checked_add(length).filter(|used| *used <= most_used)?;
        self.stacks_matched_at.set(head.wrapping_add(length + unmatched));
        let room_for_calls = (CAPACITY - STACK_RESERVE).saturating_sub(used).min(CAPACITY / 16);
        self.limit.set(head.wrapping_add(length + room_for_calls));
        // SAFETY: the caller's promise.
        let token = unsafe { arch::commit_parts(self, message.stamped(time, bytes), start, bytes) };
        (token != 0).then_some(used)
    }

    /// Moves the limit on, by at most an eighth of the ring so that the caller gets to wake the consumer
    /// in good time. Returns the bytes not yet consumed, or `None` if the longest text would not fit.
    pub fn renew(&self) -> Option<u64> {
        let ring = self.ring.get()?;
        let tail = ring.tail.0.load(Acquire);
        let head = ring.head.0.load(Relaxed);
        let used = head.wrapping_sub(tail);
        let room = (CAPACITY - STACK_RESERVE)
            .checked_sub(used)
            .filter(|room| *room >= (MAX_MESSAGE_WORDS * 8 + MAX_TEXT) as u64)?;
        self.limit.set(head.wrapping_add(room.min(CAPACITY / 8)));
        Some(used)
    }
}

/// A call with nothing between its two records, as nearly all are.
pub struct WholeCall {
    pub site: CallSite,
    pub start: u64,
    pub subject: u64,
    pub errno: u16,
    pub end: u64,
    pub result: u64,
}

impl WholeCall {
    /// The same but for its times.
    #[inline(always)]
    pub fn repeats(&self, other: &Self) -> bool {
        (self.site, self.subject, self.errno, self.result)
            == (other.site, other.subject, other.errno, other.result)
    }
}

/// The ring holds something that no producer wrote.
#[derive(Debug, PartialEq, Eq)]
pub struct Damaged;

/// The consuming side. It trusts nothing in the ring, and keeps its own positions outside it.
impl Ring {
    /// The position after all that has been committed.
    pub fn committed(&self) -> u64 {
        self.head.0.load(Acquire)
    }

    /// Gives the room before this position back to the producer.
    pub fn release(&self, position: u64) {
        self.tail.0.store(position, Release);
    }

    pub fn released(&self) -> u64 {
        self.tail.0.load(Relaxed)
    }

    /// Empties a ring whose producer is gone.
    pub fn reset(&self) {
        self.head.0.store(0, Relaxed);
        self.release(0);
    }
}

/// Reads the records of one stretch of a ring. Several may read the same stretch until it is released.
#[derive(Clone, Copy)]
pub struct Cursor<'ring> {
    ring: &'ring Ring,
    position: u64,
    end: u64,
}

impl<'ring> Cursor<'ring> {
    pub fn new(ring: &'ring Ring, position: u64, end: u64) -> Result<Self, Damaged> {
        if end.wrapping_sub(position) > CAPACITY { Err(Damaged) } else { Ok(Self { ring, position, end }) }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn bytes_left(&self) -> u64 {
        self.end.wrapping_sub(self.position)
    }

    /// After damage, nothing more of the stretch is read.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Record<'ring>>, Damaged> {
        if self.bytes_left() == 0 {
            return Ok(None);
        }
        let start = (self.position % CAPACITY / 8) as usize;
        let first = self.ring.words[start].load(Relaxed);
        let Some(words) = words_of(first).filter(|words| *words as u64 * 8 <= self.bytes_left()) else {
            self.skip_rest();
            return Err(Damaged);
        };
        Ok(Some(Record {
            first,
            time: self.ring.words[start + 1].load(Relaxed),
            token: self.position.wrapping_add(words as u64 * 8),
            body: &self.ring.words[start + 2..start + words],
        }))
    }

    /// The next two records, if they are a call's enter and exit.
    #[inline(always)]
    pub fn peek_call(&self) -> Option<WholeCall> {
        const RECORD_BYTES: u64 = 8 * CALL_WORDS as u64;
        let offset = self.position % CAPACITY;
        if self.bytes_left() < 2 * RECORD_BYTES || offset >= CAPACITY - RECORD_BYTES {
            return None;
        }
        let words: &[AtomicU64; 2 * CALL_WORDS] = self.ring.words[offset as usize / 8..].first_chunk()?;
        arch::prefetch(words[0].as_ptr().wrapping_byte_add(arch::PREFETCH_BYTES));
        let [enter, start, subject, exit, end, result] = words.each_ref().map(|word| word.load(Relaxed));
        let (tag, errno, token) = split_header(exit);
        let is_pair = enter & 0xf == TAG_ENTER
            && tag == TAG_EXIT
            && token == self.position.wrapping_add(RECORD_BYTES) & TOKEN_MASK;
        is_pair.then_some(WholeCall { site: CallSite(enter), start, subject, errno, end, result })
    }

    #[inline(always)]
    pub fn advance_call(&mut self) {
        self.position = self.position.wrapping_add(2 * 8 * CALL_WORDS as u64);
    }

    #[inline(always)]
    pub fn advance(&mut self, past: &Record) {
        self.position = past.token;
    }

    pub fn skip_rest(&mut self) {
        self.position = self.end;
    }
}
