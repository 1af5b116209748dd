//! The records in a ring, as 64-bit words. The first word is `value << 16 | code << 4 | tag`.
//!
//! | tag | code | value | then |
//! | --- | --- | --- | --- |
//! | enter | function | caller | time, subject |
//! | exit | errno | the enter's token | time, result |
//! | function | 1 if only counted | its site << 20, and its id | time, stack pointer |
//! | return | [`Leaving`] | | time, stack pointer |
//! | message | its number of fields << 8, and its kind | bytes of text | time, fields, the text padded to a word |
//!
//! A call is two records, so one that hangs, is cancelled or is killed has already been counted. A
//! token is the ring position after a record; it pairs the two through signal handlers and `longjmp`.

use crate::message::{Body, Message};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const TAG_ENTER: u64 = 1;
pub const TAG_EXIT: u64 = 2;
pub const TAG_MESSAGE: u64 = 3;
pub const TAG_FUNCTION: u64 = 4;
pub const TAG_RETURN: u64 = 5;

/// Parts of a function record's first word, and a flag in its stack pointer.
pub const COUNTED: u64 = 1 << 4;
pub const SITE_SHIFT: u32 = 36;
pub const TAIL_CALL: u64 = 1;

pub const CALL_WORDS: usize = 3;
/// The most words that a message's struct may have.
pub const MAX_FIELDS: usize = 10;
pub const MAX_MESSAGE_WORDS: usize = 2 + MAX_FIELDS;
/// Longer paths and command lines are cut.
pub const MAX_TEXT: usize = 4096;
/// The most text that any message carries. Of a deeper stack, only the two ends are copied.
pub const MAX_STACK: usize = 128 << 10;
/// The most of a stack that the kernel copies for a sample by perf events.
pub const MAX_PERF_STACK: usize = 63 << 10;
/// The bits of a token that an exit record keeps.
pub const TOKEN_MASK: u64 = (1 << 48) - 1;

numbered! {
    /// How a thread left functions other than by an exit record.
    pub enum Leaving {
        /// The chosen functions with this stack pointer returned.
        Returned,
        /// An exception or a cancellation passed the innermost chosen function.
        Unwound,
        /// `longjmp` went to this stack pointer.
        Jumped,
        /// An exception or a cancellation passed the innermost call to libc.
        CallUnwound,
    }
}

#[inline(always)]
pub const fn header(tag: u64, code: u16, value: u64) -> u64 {
    value << 16 | (code as u64 & 0xfff) << 4 | tag
}

#[inline(always)]
pub const fn split_header(word: u64) -> (u64, u16, u64) {
    (word & 0xf, (word >> 4) as u16 & 0xfff, word >> 16)
}

/// A message without its text, ready to be committed.
pub struct Encoded {
    words: [u64; MAX_MESSAGE_WORDS],
    kind: u16,
    fields: u16,
}

impl Encoded {
    #[inline(always)]
    pub fn new<B: Body>(body: &B) -> Self {
        let mut words = [0; MAX_MESSAGE_WORDS];
        body.put(&mut words[2..].iter_mut());
        Self { words, kind: B::KIND, fields: B::WORDS as u16 }
    }

    /// The words to go before a text of this length.
    pub fn stamped(&mut self, time: u64, text_bytes: usize) -> &[u64] {
        self.words[0] = header(TAG_MESSAGE, self.fields << 8 | self.kind, text_bytes as u64);
        self.words[1] = time;
        self.words.get(..2 + usize::from(self.fields)).unwrap_or(&self.words)
    }
}

/// A record still in its ring, valid until its room is given back.
#[derive(Clone, Copy)]
pub struct Record<'ring> {
    pub(crate) first: u64,
    pub time: u64,
    pub token: u64,
    /// The words after the time.
    pub(crate) body: &'ring [AtomicU64],
}

pub enum Decoded<'ring> {
    Enter(Enter),
    Exit(Exit),
    EnterChosen(EnterChosen),
    Leave { how: Leaving, stack_pointer: u64 },
    Message(Envelope<'ring>),
}

/// A function and the address that it returns to.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default, Debug)]
pub struct CallSite(pub(crate) u64);

impl CallSite {
    pub fn new(function: u16, return_address: u64) -> Self {
        Self(header(TAG_ENTER, function, return_address))
    }

    #[inline(always)]
    pub fn function(self) -> u16 {
        split_header(self.0).1
    }

    pub fn return_address(self) -> u64 {
        split_header(self.0).2
    }

    /// Well mixed in its high bits.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

#[derive(Clone, Copy)]
pub struct Enter {
    pub site: CallSite,
    pub subject: u64,
    /// As the exit record will have it.
    pub token: u64,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub enter_token: u64,
    pub result: u64,
    pub errno: u16,
}

#[derive(Clone, Copy)]
pub struct EnterChosen {
    pub function: u32,
    pub thunk: u16,
    pub stack_pointer: u64,
    pub is_tail_call: bool,
    /// No return will be recorded.
    pub is_only_counted: bool,
}

#[derive(Clone, Copy)]
pub struct Envelope<'ring> {
    kind: u16,
    fields: &'ring [AtomicU64],
    pub text: Text<'ring>,
}

impl Envelope<'_> {
    pub fn is_shared(&self) -> bool {
        Message::is_shared(self.kind)
    }

    /// `None` for one that no producer wrote.
    pub fn open(&self) -> Option<Message> {
        Message::decode(self.kind, &mut self.fields.iter().map(|word| word.load(Relaxed)))
    }
}

#[derive(Clone, Copy)]
pub struct Text<'ring> {
    words: &'ring [AtomicU64],
    length: usize,
}

impl Text<'_> {
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.words.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()).take(self.length)
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// The word that starts this many bytes in.
    #[inline]
    pub fn word_at(&self, offset: u64) -> Option<u64> {
        Some(self.words.get((offset / 8) as usize)?.load(Relaxed))
    }
}

/// The length of the record that starts with this word, or `None` if none does.
#[inline(always)]
pub(crate) fn words_of(first: u64) -> Option<usize> {
    match split_header(first) {
        (TAG_ENTER | TAG_EXIT | TAG_FUNCTION | TAG_RETURN, ..) => Some(CALL_WORDS),
        (TAG_MESSAGE, code, text_bytes) => {
            let fields = usize::from(code >> 8);
            let is_sound = fields <= MAX_FIELDS && text_bytes <= MAX_STACK as u64;
            is_sound.then(|| 2 + fields + (text_bytes as usize).div_ceil(8))
        }
        _ => None,
    }
}

impl<'ring> Record<'ring> {
    /// `None` for a record that no producer wrote.
    #[inline(always)]
    pub fn decode(&self) -> Option<Decoded<'ring>> {
        let (tag, code, value) = split_header(self.first);
        let third = || self.body.first().map_or(0, |word| word.load(Relaxed));
        Some(match tag {
            TAG_ENTER => Decoded::Enter(Enter {
                site: CallSite(self.first),
                subject: third(),
                token: self.token & TOKEN_MASK,
            }),
            TAG_EXIT => Decoded::Exit(Exit { enter_token: value, result: third(), errno: code }),
            TAG_FUNCTION => {
                let marked_pointer = third();
                Decoded::EnterChosen(EnterChosen {
                    function: value as u32 & 0xf_ffff,
                    thunk: (self.first >> SITE_SHIFT) as u16,
                    stack_pointer: marked_pointer & !TAIL_CALL,
                    is_tail_call: marked_pointer & TAIL_CALL != 0,
                    is_only_counted: self.first & COUNTED != 0,
                })
            }
            TAG_RETURN => Decoded::Leave { how: Leaving::from_number(code.into())?, stack_pointer: third() },
            _ => Decoded::Message(self.envelope()?),
        })
    }

    /// `None` unless it is a message.
    #[inline(always)]
    pub fn envelope(&self) -> Option<Envelope<'ring>> {
        let (TAG_MESSAGE, code, text_bytes) = split_header(self.first) else { return None };
        let (fields, words) = self.body.split_at_checked((code >> 8).into())?;
        Some(Envelope { kind: code & 0xff, fields, text: Text { words, length: text_bytes as usize } })
    }
}
