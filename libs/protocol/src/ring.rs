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
    CALL_WORDS, MAX_STACK, MAX_TEXT, MESSAGE_WORDS, TAG_ENTER, TAG_EXIT, TAG_FUNCTION, TAG_MESSAGE,
    TAG_RETURN, TOKEN_MASK, split_header,
};
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::*};

pub use arch::restart_point;

/// About 11,000 calls: a third of a millisecond at full speed, which covers the collector's wake-up.
pub const CAPACITY: u64 = 512 << 10;
/// A thread wakes the collector when this much is unread. The collector times its naps to come before that, since
/// waking it costs a thread as much as a thousand calls.
pub const WAKE_AT: u64 = CAPACITY / 4;
const SPARE_WORDS: usize = MESSAGE_WORDS + MAX_STACK / 8;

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
}

impl Producer {
    pub const fn detached() -> Self {
        Self { ring: Cell::new(None), limit: Cell::new(0) }
    }

    pub fn attach(&self, ring: Option<&'static Ring>) {
        self.limit.set(0);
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

    /// As [`Self::push_call`]. The header must state the length of `text`, at most [`MAX_TEXT`].
    pub fn push_message(&self, words: &[u64; MESSAGE_WORDS], text: &[u8]) -> Option<u64> {
        let text = text.get(..MAX_TEXT).unwrap_or(text);
        // SAFETY: a live slice, bounded above.
        Some(unsafe { arch::commit_parts(self, words, text.as_ptr(), text.len()) })
            .filter(|token| *token != 0)
    }

    /// For a stack, which is dropped rather than waited for, and which leaves room for calls. Returns the
    /// bytes not yet consumed.
    ///
    /// # Safety
    /// `bytes`, at most [`MAX_STACK`] and stated in the header, must be readable at `start`.
    pub unsafe fn push_stack(
        &self,
        words: &[u64; MESSAGE_WORDS],
        start: *const u8,
        bytes: usize,
    ) -> Option<u64> {
        let ring = self.ring.get()?;
        let (tail, head) = (ring.tail.0.load(Acquire), ring.head.0.load(Relaxed));
        let used = Some(head.wrapping_sub(tail)).filter(|used| *used < CAPACITY / 4 * 3 - bytes as u64)?;
        self.limit.set(head.wrapping_add(bytes as u64 + CAPACITY / 16));
        // SAFETY: the caller's promise.
        (unsafe { arch::commit_parts(self, words, start, bytes) } != 0).then_some(used + bytes as u64)
    }

    /// Moves the limit on, by at most an eighth of the ring so that the caller gets to wake the consumer
    /// in good time. Returns the bytes not yet consumed, or `None` if the longest text would not fit.
    pub fn renew(&self) -> Option<u64> {
        let ring = self.ring.get()?;
        let tail = ring.tail.0.load(Acquire);
        let head = ring.head.0.load(Relaxed);
        let used = head.wrapping_sub(tail);
        let room =
            CAPACITY.checked_sub(used).filter(|room| *room >= (MESSAGE_WORDS * 8 + MAX_TEXT) as u64)?;
        self.limit.set(head.wrapping_add(room.min(CAPACITY / 8)));
        Some(used)
    }
}

/// A record still in the ring, valid until the consumer's next [`Consumer::release`].
#[derive(Clone, Copy)]
pub struct Record<'ring> {
    pub tag: u64,
    pub code: u16,
    pub value: u64,
    pub time: u64,
    pub token: u64,
    /// The words after the time.
    pub body: &'ring [AtomicU64],
}

impl Record<'_> {
    #[inline(always)]
    pub fn word(&self, index: usize) -> u64 {
        self.body.get(index).map_or(0, |word| word.load(Relaxed))
    }

    pub fn text_word(&self, index: usize) -> Option<u64> {
        Some(self.body.get(index.checked_add(MESSAGE_WORDS - 2)?)?.load(Relaxed))
    }

    pub fn text(&self) -> impl Iterator<Item = u8> {
        let words = self.body.iter().skip(MESSAGE_WORDS - 2);
        words.flat_map(|word| word.load(Relaxed).to_ne_bytes()).take(self.value as usize)
    }
}

/// A call with nothing between its two records, as nearly all are.
pub struct WholeCall {
    /// The enter record's first word.
    pub enter: u64,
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
        (self.enter, self.subject, self.errno, self.result)
            == (other.enter, other.subject, other.errno, other.result)
    }
}

/// The ring holds something that no producer wrote. The consumer has skipped to the head.
#[derive(Debug, PartialEq, Eq)]
pub struct Damaged;

/// Trusts nothing in the ring, and keeps its own position outside it.
pub struct Consumer<'ring> {
    ring: &'ring Ring,
    position: u64,
    end: u64,
}

impl<'ring> Consumer<'ring> {
    pub fn new(ring: &'ring Ring) -> Self {
        Self { ring, position: 0, end: 0 }
    }

    /// Takes in what has been committed so far, and returns its size in bytes.
    pub fn refresh(&mut self) -> Result<u64, Damaged> {
        self.end = self.ring.head.0.load(Acquire);
        let pending = match self.end.wrapping_sub(self.position) {
            pending @ 0..=CAPACITY => Ok(pending),
            _ => Err(self.skip_damage()),
        };
        // A tail that was written over would keep the producer waiting for ever.
        if self.ring.tail.0.load(Relaxed) != self.position {
            self.release();
        }
        pending
    }

    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Record<'ring>>, Damaged> {
        let pending = self.end.wrapping_sub(self.position);
        if pending == 0 {
            return Ok(None);
        }
        let start = (self.position % CAPACITY / 8) as usize;
        let (tag, code, value) = split_header(self.ring.words[start].load(Relaxed));
        let words = match tag {
            TAG_ENTER | TAG_EXIT | TAG_FUNCTION | TAG_RETURN => CALL_WORDS,
            TAG_MESSAGE if value <= MAX_STACK as u64 => MESSAGE_WORDS + (value as usize).div_ceil(8),
            _ => return Err(self.skip_damage()),
        };
        if words as u64 * 8 > pending {
            return Err(self.skip_damage());
        }
        let time = self.ring.words[start + 1].load(Relaxed);
        let token = self.position.wrapping_add(words as u64 * 8);
        Ok(Some(Record { tag, code, value, time, token, body: &self.ring.words[start + 2..start + words] }))
    }

    /// The next two records, if they are a call's enter and exit.
    #[inline(always)]
    pub fn peek_call(&self) -> Option<WholeCall> {
        const BYTES: u64 = 2 * 8 * CALL_WORDS as u64;
        let offset = self.position % CAPACITY;
        (self.end.wrapping_sub(self.position) >= BYTES && offset < CAPACITY - BYTES / 2).then_some(())?;
        let words: &[AtomicU64; 2 * CALL_WORDS] = self.ring.words[offset as usize / 8..].first_chunk()?;
        arch::prefetch(words[0].as_ptr().wrapping_byte_add(arch::PREFETCH_BYTES));
        let [enter, start, subject, exit, end, result] = words.each_ref().map(|word| word.load(Relaxed));
        let (tag, errno, token) = split_header(exit);
        let is_pair = enter & 0xf == TAG_ENTER
            && tag == TAG_EXIT
            && token == self.position.wrapping_add(BYTES / 2) & TOKEN_MASK;
        is_pair.then_some(WholeCall { enter, start, subject, errno, end, result })
    }

    #[inline(always)]
    pub fn advance_call(&mut self) {
        self.position = self.position.wrapping_add(2 * 8 * CALL_WORDS as u64);
    }

    #[inline(always)]
    pub fn advance(&mut self, past: &Record) {
        self.position = past.token;
    }

    /// Whether all that has been committed by now has been passed.
    pub fn is_drained(&self) -> bool {
        self.ring.head.0.load(Acquire) == self.position
    }

    /// Gives the room of all records passed so far back to the producer.
    pub fn release(&self) {
        self.ring.tail.0.store(self.position, Release);
    }

    /// Empties a ring whose producer is gone.
    pub fn reset(&mut self) {
        (self.position, self.end) = (0, 0);
        self.ring.head.0.store(0, Relaxed);
        self.release();
    }

    #[cold]
    fn skip_damage(&mut self) -> Damaged {
        self.position = self.end;
        Damaged
    }
}
