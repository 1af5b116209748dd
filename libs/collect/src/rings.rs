//! Merges all threads' rings by time, and takes back the slots of threads that are gone.

use crate::memory::{Shared, wake_all};
use crate::model::{Model, ThreadRef};
use crate::procfs;
use jtrace_protocol::layout::{Arena, COUNTED_FUNCTIONS, FREE, MAX_SLOTS, Owner, SLOTS_PER_ARENA, Slot};
use jtrace_protocol::record::{TAG_ENTER, TAG_EXIT, TAG_FUNCTION, TAG_RETURN};
use jtrace_protocol::ring::{Consumer, Damaged};
use jtrace_trace::Counted;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// Room is given back this often, so that a full ring's thread need not wait for a whole round.
const RECORDS_BETWEEN_RELEASES: u32 = 1024;
/// A time this many ticks past the end of the round is wild, and must not hold its ring up.
const WILD_TICKS: u64 = 1 << 34;
/// A thread that died between claiming its slot and saying who it is.
const SILENT_NS: u64 = 2_000_000_000;

struct Reader {
    slot: &'static Slot,
    owner: &'static AtomicU64,
    consumer: Consumer<'static>,
    /// The thread that claimed the slot, and the one whose records come next: it, or its `vfork` child.
    threads: Option<(ThreadRef, ThreadRef)>,
    counts: [u64; COUNTED_FUNCTIONS],
    claimed_at: Option<u64>,
    /// Seen to be gone before this round began, so nothing more will come.
    is_gone: bool,
}

#[derive(Default)]
pub struct Rings {
    readers: Vec<Reader>,
    /// The time of each ring's next record.
    next: BinaryHeap<Reverse<(u64, usize)>>,
    cutoff: u64,
}

impl Rings {
    /// Takes in what was committed before `cutoff`, and returns the bytes in the fullest ring.
    ///
    /// A thorough round looks at free rings too, since a program may have written over its slot's owner.
    pub fn begin_round(&mut self, cutoff: u64, is_thorough: bool, model: &mut Model) -> u64 {
        let mut fullest = 0;
        self.cutoff = cutoff;
        self.next.clear();
        for (index, reader) in
            self.readers.iter_mut().enumerate().filter(|(_, r)| r.owner.load(Acquire) != FREE || is_thorough)
        {
            match reader.consumer.refresh() {
                Ok(0) => {}
                Ok(pending) => {
                    fullest = fullest.max(pending);
                    self.next.push(Reverse((0, index)));
                }
                Err(Damaged) => model.damaged(),
            }
        }
        fullest
    }

    /// Takes the records of this round up to a time, in nanoseconds.
    pub fn merge_until(&mut self, until: u64, model: &mut Model) {
        while let Some(&Reverse((time, index))) = self.next.peek()
            && time <= until
        {
            self.next.pop();
            let turn_ends = self.next.peek().map_or(until, |Reverse((other, _))| until.min(*other));
            let reader = &mut self.readers[index];
            match reader.run(turn_ends, self.cutoff, model) {
                Ok(Some(time)) => self.next.push(Reverse((time, index))),
                Ok(None) => reader.give_room(),
                Err(Damaged) => {
                    reader.give_room();
                    model.damaged();
                }
            }
        }
    }

    /// Looks for threads that are gone: all of them, or only those that said they were ending.
    pub fn probe(&mut self, all: bool, model: &mut Model) {
        let now = model.clock.now();
        for reader in self.readers.iter_mut().filter(|reader| reader.owner.load(Acquire) != FREE) {
            let Owner { pid, tid } = Owner::unpack(reader.owner.load(Relaxed));
            let is_suspect = match &reader.threads {
                Some((thread, _)) => thread.borrow().is_visible() && (all || thread.borrow().is_ending()),
                None => now.saturating_sub(*reader.claimed_at.get_or_insert(now)) > SILENT_NS,
            };
            reader.is_gone = is_suspect && !procfs::thread_exists(pid, tid);
            if let Some((thread, _)) = reader.threads.as_ref().filter(|_| all && !reader.is_gone) {
                model.look_at(&mut thread.borrow_mut(), reader.slot.open_frame.0.load(Relaxed));
            }
        }
    }

    /// Passes on each thread's calls and counts, and frees the slots of those that are gone.
    pub fn end_round(&mut self, shared: &mut Shared, model: &mut Model, with_counts: bool) {
        let (now, mut freed, mut spare) = (model.clock.to_ns(self.cutoff), false, 0);
        for reader in &mut self.readers {
            if reader.owner.load(Relaxed) != FREE {
                // A thread that called `exec` has not gone in the kernel's eyes.
                let is_over = reader.is_gone
                    || reader.threads.as_ref().is_some_and(|(own, _)| own.borrow().is_replaced());
                reader.pass_on(model, now, with_counts || is_over);
                if !is_over {
                    continue;
                }
                reader.free(model, now);
                freed = true;
            }
            spare += 1;
        }
        let (control, before) = (shared.control, self.readers.len());
        let wanted = (control.slots_wanted.swap(0, Relaxed) as usize).min(MAX_SLOTS);
        if spare < wanted + (SLOTS_PER_ARENA / 2).max(before / 16) {
            (0..=(wanted + before / 4) / SLOTS_PER_ARENA).for_each(|_| _ = self.add_arena(shared));
        }
        let first_free = self.readers.iter().position(|reader| reader.owner.load(Relaxed) == FREE);
        control.first_free_arena.store((first_free.unwrap_or(0) / SLOTS_PER_ARENA) as u32, Relaxed);
        control.out_of_arenas.store((spare == 0 && self.readers.len() == before).into(), Relaxed);
        if wanted != 0 || (freed && spare <= SLOTS_PER_ARENA) {
            control.slots_offered.fetch_add(1, Release);
            wake_all(&control.slots_offered);
        }
    }

    pub fn add_arena(&mut self, shared: &mut Shared) -> Option<&'static Arena> {
        let arena = shared.add_arena()?;
        for slot in &arena.slots {
            let (owner, consumer) = (&shared.control.owners[self.readers.len()], Consumer::new(&slot.calls));
            self.readers.push(Reader {
                slot,
                owner,
                consumer,
                threads: None,
                counts: [0; _],
                claimed_at: None,
                is_gone: false,
            });
        }
        Some(arena)
    }

    pub fn free_all(&mut self, model: &mut Model) {
        let now = model.clock.to_ns(self.cutoff);
        self.readers.iter_mut().for_each(|reader| reader.free(model, now));
    }
}

impl Reader {
    /// Returns the time of the record that has to wait for other rings. Calls that concern no other thread
    /// are taken even after `turn_ends`.
    fn run(&mut self, turn_ends: u64, cutoff: u64, model: &mut Model) -> Result<Option<u64>, Damaged> {
        let is_next_round = |ticks: u64| (1..WILD_TICKS).contains(&ticks.wrapping_sub(cutoff));
        let end = model.clock.to_ns(cutoff);
        loop {
            if let Some((_, thread)) = &self.threads {
                let (thread, mut taken) = (&mut *thread.borrow_mut(), 0);
                thread.check_sites();
                while let Some(record) = self.consumer.peek()?.filter(|record| !is_next_round(record.time)) {
                    if record.tag == TAG_ENTER
                        && thread.is_between_calls()
                        && model.take_plain_calls(thread, &mut self.consumer, cutoff, turn_ends) != 0
                    {
                        continue;
                    }
                    let time = model.clock.to_ns(record.time).min(end);
                    let was_taken = match record.tag {
                        TAG_ENTER => model.enter(thread, &record, time, time <= turn_ends),
                        TAG_EXIT => model.exit(thread, &record, time, time <= turn_ends),
                        TAG_FUNCTION => model.enter_function(thread, &record, time, time <= turn_ends),
                        TAG_RETURN => model.leave_function(thread, &record, time, time <= turn_ends),
                        _ => break,
                    };
                    if !was_taken {
                        return Ok(Some(time));
                    }
                    self.consumer.advance(&record);
                    taken += 1;
                    if taken % RECORDS_BETWEEN_RELEASES == 0 {
                        self.consumer.release();
                    }
                }
            }
            let Some(record) = self.consumer.peek()?.filter(|record| !is_next_round(record.time)) else {
                return Ok(None);
            };
            let time = model.clock.to_ns(record.time).min(end);
            if time > turn_ends {
                return Ok(Some(time));
            }
            let current = self.threads.as_ref().map(|(_, current)| current);
            if let Some(next) = model.message(current, &record, time) {
                next.borrow_mut().reply = Some(&self.slot.reply);
                self.threads = Some((self.threads.take().map_or_else(|| next.clone(), |(own, _)| own), next));
            }
            self.consumer.advance(&record);
            self.consumer.release();
        }
    }

    fn give_room(&self) {
        self.consumer.release();
        if self.slot.wants_room.swap(0, SeqCst) != 0 {
            wake_all(&self.slot.wants_room);
        }
    }

    fn pass_on(&mut self, model: &mut Model, now: u64, with_counts: bool) {
        let Some((own, current)) = &self.threads else { return };
        model.flush_calls(&mut own.borrow_mut());
        model.flush_calls(&mut current.borrow_mut());
        for ((shared, seen), function) in
            self.slot.counts.iter().zip(&mut self.counts).zip(0..).filter(|_| with_counts)
        {
            let count = shared.load(Relaxed);
            let calls = count.saturating_sub(std::mem::replace(seen, count));
            model.count(&own.borrow(), function, Counted { time: now, calls, ..Counted::default() });
        }
        let tallies = with_counts.then(|| {
            self.slot.tallies.each_ref().map(|tally| tally.each_ref().map(|count| count.load(Acquire)))
        });
        // An unread message may have given a tally to another site.
        for (index, counts) in
            tallies.filter(|_| self.consumer.is_drained()).into_iter().flatten().enumerate()
        {
            model.read_tally(&mut own.borrow_mut(), index, counts, now);
        }
    }

    fn free(&mut self, model: &mut Model, now: u64) {
        if let Some((own, _)) = self.threads.take() {
            model.end_thread(&own, now);
        }
        self.consumer.reset();
        self.slot
            .counts
            .iter()
            .chain(self.slot.tallies.as_flattened())
            .for_each(|count| count.store(0, Relaxed));
        (self.counts, self.claimed_at, self.is_gone) = ([0; _], None, false);
        self.owner.store(FREE, Release);
    }
}
