//! The threads' rings: finds the shared messages in them, cuts them into stretches, and offers free slots.
//!
//! Calls are not read here. A ring with no new shared message is passed on without a look at its records.

use crate::clock::is_after_cutoff;
use crate::shared_memory::{Shared, wake_all};
use jtrace_protocol::layout::{Arena, Control, FREE, MAX_SLOTS, Owner, SLOTS_PER_ARENA, Slot};
use jtrace_protocol::message::Message;
use jtrace_protocol::ring::{Cursor, Damaged};
use jtrace_trace::ThreadId;
use std::sync::atomic::{AtomicU64, Ordering::*, fence};

/// A slot that is claimed for this long, with no word of who claimed it, may belong to a thread that died.
const SILENT_NS: u64 = 2_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct SlotIndex(pub usize);

pub struct SharedMessage {
    pub slot: SlotIndex,
    /// Where its record begins.
    pub position: u64,
    pub ticks: u64,
    pub message: Message,
    pub text: Vec<u8>,
}

/// Some records of one thread.
pub struct Stretch {
    pub thread: ThreadId,
    pub records: Cursor<'static>,
}

#[derive(Clone, Copy)]
struct Writers {
    owner: ThreadId,
    /// The one whose records come next: the owner, or its `vfork` child.
    current: ThreadId,
}

struct Reader {
    slot: &'static Slot,
    owner: &'static AtomicU64,
    writers: Option<Writers>,
    /// All shared messages before this position have been found.
    searched: u64,
    shared_messages_found: u64,
    /// All before this position has gone into stretches.
    handed_out: u64,
    claimed_at: Option<u64>,
}

#[derive(Default)]
pub struct Rings {
    readers: Vec<Reader>,
    has_freed: bool,
}

#[derive(Default)]
pub struct SearchResult {
    /// In time order.
    pub messages: Vec<SharedMessage>,
    /// The most new bytes in any ring.
    pub fullest: u64,
    pub is_damaged: bool,
}

/// Decodes a value of [`Slot::wants_room`].
fn waits_for_room(wants_room: u32) -> bool {
    wants_room & 1 != 0
}

/// Lets a thread write over its ring up to `position`, and wakes it if it waits for that.
pub fn give_room(slot: &Slot, position: u64) {
    slot.calls.release(position);
    // Either the thread sees the room, or we see that it waits.
    fence(SeqCst);
    let announce_room = |value: u32| waits_for_room(value).then_some(value.wrapping_add(2));
    #[allow(deprecated, reason = "its successor needs Rust 1.95")]
    if slot.wants_room.fetch_update(SeqCst, SeqCst, announce_room).is_ok() {
        wake_all(&slot.wants_room);
    }
}

impl Rings {
    /// Finds the shared messages from before `cutoff`, which must have been read from the clock before this call.
    ///
    /// A thorough search looks at free rings too, since a program may have written over its slot's owner.
    pub fn search(&mut self, cutoff: u64, is_thorough: bool) -> SearchResult {
        let mut result = SearchResult::default();
        for (index, reader) in self.readers.iter_mut().enumerate() {
            if is_thorough || reader.owner.load(Acquire) != FREE {
                result.is_damaged |= reader.search(SlotIndex(index), cutoff, &mut result).is_err();
            }
        }
        result.messages.sort_by_key(|found| found.ticks);
        result
    }

    pub fn current_thread(&self, slot: SlotIndex) -> Option<ThreadId> {
        Some(self.readers[slot.0].writers?.current)
    }

    pub fn slot(&self, slot: SlotIndex) -> &'static Slot {
        self.readers[slot.0].slot
    }

    /// The records from a `ThreadStarted` message on are this thread's. Returns those of the one before.
    pub fn hand_over(&mut self, started: &SharedMessage, thread: ThreadId) -> Option<Stretch> {
        let reader = &mut self.readers[started.slot.0];
        let earlier = reader.stretch_until(started.position);
        let owner = reader.writers.map_or(thread, |writers| writers.owner);
        reader.writers = Some(Writers { owner, current: thread });
        earlier
    }

    /// Hands out all that has been searched. Only a ring's owner gives room back, so it hears of every stretch.
    pub fn take_stretches(&mut self, mut take: impl FnMut(Stretch)) {
        for reader in &mut self.readers {
            let ring = &reader.slot.calls;
            let has_news = reader.handed_out != reader.searched;
            let Some(Writers { owner, current }) = reader.writers else {
                if has_news {
                    reader.handed_out = reader.searched;
                    ring.release(reader.searched);
                }
                continue;
            };
            // A position that was written over would keep the thread waiting for ever.
            if has_news
                || ring.released() != reader.searched
                || waits_for_room(reader.slot.wants_room.load(Relaxed))
            {
                if let Some(stretch) = reader.stretch_until(reader.searched) {
                    take(stretch);
                }
                if current != owner
                    && let Some(empty) = reader.stretch_until(reader.searched)
                {
                    take(Stretch { thread: owner, ..empty });
                }
            }
        }
    }

    /// The owners of the slots that have long been claimed and silent.
    pub fn silent_slots(&mut self, now: u64) -> Vec<(SlotIndex, Owner)> {
        let mut silent = Vec::new();
        for (index, reader) in self.readers.iter_mut().enumerate() {
            if reader.writers.is_some() {
                continue;
            }
            let owner = reader.owner.load(Acquire);
            if owner != FREE && now.saturating_sub(*reader.claimed_at.get_or_insert(now)) > SILENT_NS {
                silent.push((SlotIndex(index), Owner::unpack(owner)));
            }
        }
        silent
    }

    /// Nobody may be writing or reading it.
    pub fn free(&mut self, slot: SlotIndex) {
        let reader = &mut self.readers[slot.0];
        let slot = reader.slot;
        slot.calls.reset();
        slot.wants_room.store(0, Relaxed);
        for count in slot.counts.iter().chain(slot.tallies.as_flattened()).chain([&slot.shared_messages]) {
            count.store(0, Relaxed);
        }
        *reader = Reader::new(slot, reader.owner);
        reader.owner.store(FREE, Release);
        self.has_freed = true;
    }

    pub fn free_all(&mut self) {
        (0..self.readers.len()).for_each(|index| self.free(SlotIndex(index)));
    }

    /// Keeps some slots spare, and wakes the threads that wait for one.
    pub fn offer_slots(&mut self, shared: &mut Shared) {
        let control: &Control = shared.control;
        let is_free = |reader: &Reader| reader.owner.load(Relaxed) == FREE;
        let spare = self.readers.iter().filter(|reader| is_free(reader)).count();
        let before = self.readers.len();
        let wanted = (control.slots_wanted.swap(0, Relaxed) as usize).min(MAX_SLOTS);
        if spare < wanted + (SLOTS_PER_ARENA / 2).max(before / 16) {
            for _ in 0..=(wanted + before / 4) / SLOTS_PER_ARENA {
                self.add_arena(shared);
            }
        }
        let first_free = self.readers.iter().position(is_free).unwrap_or(0);
        control.first_free_arena.store((first_free / SLOTS_PER_ARENA) as u32, Relaxed);
        control.out_of_arenas.store((spare == 0 && self.readers.len() == before).into(), Relaxed);
        let has_freed = std::mem::take(&mut self.has_freed);
        if wanted != 0 || (has_freed && spare <= SLOTS_PER_ARENA) {
            control.slots_offered.fetch_add(1, Release);
            wake_all(&control.slots_offered);
        }
    }

    pub fn add_arena(&mut self, shared: &mut Shared) -> Option<&'static Arena> {
        let arena = shared.add_arena()?;
        let owners = &shared.control.owners[self.readers.len()..];
        self.readers.extend(arena.slots.iter().zip(owners).map(|(slot, owner)| Reader::new(slot, owner)));
        Some(arena)
    }
}

impl Reader {
    fn new(slot: &'static Slot, owner: &'static AtomicU64) -> Self {
        Self {
            slot,
            owner,
            writers: None,
            searched: 0,
            shared_messages_found: 0,
            handed_out: 0,
            claimed_at: None,
        }
    }

    fn search(&mut self, slot: SlotIndex, cutoff: u64, result: &mut SearchResult) -> Result<(), Damaged> {
        let end = self.slot.calls.committed();
        if end == self.searched {
            return Ok(());
        }
        let announced = self.slot.shared_messages.load(Relaxed);
        let Ok(mut records) = Cursor::new(&self.slot.calls, self.searched, end) else {
            self.searched = end;
            self.handed_out = end;
            return Err(Damaged);
        };
        result.fullest = result.fullest.max(records.bytes_left());
        self.searched = end;
        // A `vfork` child borrows its parent's ring. Its stretch must end at the cutoff, since the room is given back in
        // the same round.
        let mut may_be_borrowed = self.writers.is_none_or(|writers| writers.current != writers.owner);
        let mut latest = 0;
        while may_be_borrowed || self.shared_messages_found != announced {
            let Some(record) = records.peek()? else { break };
            if is_after_cutoff(record.time, cutoff) {
                self.searched = records.position();
                break;
            }
            if let Some(envelope) = record.envelope().filter(|envelope| envelope.is_shared()) {
                let message = envelope.open().ok_or(Damaged)?;
                self.shared_messages_found += 1;
                may_be_borrowed |= matches!(message, Message::ThreadStarted(_));
                // One ring's messages keep their order, whatever their times say.
                latest = record.time.min(cutoff).max(latest);
                let text = envelope.text.bytes().collect();
                result.messages.push(SharedMessage {
                    slot,
                    position: records.position(),
                    ticks: latest,
                    message,
                    text,
                });
            }
            records.advance(&record);
        }
        Ok(())
    }

    fn stretch_until(&mut self, end: u64) -> Option<Stretch> {
        let start = std::mem::replace(&mut self.handed_out, end);
        Some(Stretch {
            thread: self.writers?.current,
            records: Cursor::new(&self.slot.calls, start, end).ok()?,
        })
    }
}
