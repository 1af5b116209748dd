//! Waits on pipes, eventfds and local sockets, directly or through `poll` and its kin.

use super::backlog::Backlog;
use super::lifecycles::Lifecycles;
use super::{Here, Link, Reason, Source};
use jtrace_trace::{Action, Medium, Step, UNKNOWN_AMOUNT};
use rustc_hash::FxHashMap;

const MOST_CHANNELS: usize = 10_000;
/// With less in it, a channel has room.
const LEAST_FULL_BYTES: u64 = 32 << 10;
/// How many of a thread's next steps may tell what its `poll` found.
const STEPS_AFTER_POLL: usize = 6;
const LEAST_BLOCKED_NS: u64 = 20_000;
const LONGEST_WAKING_NS: u64 = 20_000_000;
/// A process's descriptors are closed no later than this after its end.
const LONGEST_EXIT_NS: u64 = 50_000_000;

#[derive(Clone, Default)]
struct Channel {
    unread: Backlog,
    /// Bytes that were read before their write was known.
    overdrawn: u64,
    /// Bytes were moved without a count, as by stdio.
    is_uncounted: bool,
    /// The first write since the last read, and the latest.
    first_unread: Option<Source>,
    latest_write: Option<Source>,
    /// A write that was seen while it was open. Its thread tells the amount later, perhaps after it has been read.
    open_write: Option<Source>,
    writer_pid: u32,
    latest_close: Option<Source>,
    latest_read: Option<Source>,
    was_full: bool,
    /// Its writer's latest wait for room has ended.
    got_room: Option<Source>,
    awaits_room: bool,
}

impl Channel {
    fn add(&mut self, source: Source, amount: u64) {
        let source = self.open_write.take_if(|open| open.thread == source.thread).unwrap_or(source);
        self.is_uncounted |= amount == UNKNOWN_AMOUNT;
        let repaid = amount.min(self.overdrawn);
        self.overdrawn -= repaid;
        if !self.is_uncounted {
            self.unread.add(source, amount - repaid);
        }
    }

    /// The write that the next read gets its first byte from.
    fn next_source(&self) -> Option<Source> {
        if self.is_uncounted {
            return self.first_unread;
        }
        self.unread.oldest().or(self.first_unread)
    }

    /// The write that a read had to wait for. Its amount includes the quick reads that were folded into it, as of a
    /// message's body after its length, so the oldest unread write may have been read before it began.
    fn awaited_by(&self, read: &Step) -> Option<Source> {
        if read.duration < LEAST_BLOCKED_NS || self.is_uncounted {
            return None;
        }
        let has_read_open_write =
            |open: &Source| open.time >= read.start() && read.amount > self.unread.total();
        let counted = self.unread.first_since(read.start(), read.amount);
        counted.or(self.open_write.filter(has_read_open_write))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reader {
    Thread(u32),
    /// For a channel that has not been read: any other thread of the writer's process.
    Process(u32),
}

#[derive(Clone, Default)]
pub struct Channels {
    channels: FxHashMap<u64, Channel>,
    /// The latest write that is meant for each. An event loop may read what woke it much later, or never.
    latest_for: FxHashMap<Reader, Source>,
    latest_write: Option<Source>,
}

fn is_poll(step: &Step) -> bool {
    matches!(step.medium, Medium::Descriptors | Medium::DescriptorsForReply)
}

impl Channels {
    /// Keeps memory bounded. Old channels that are closed go first, and everything if that is not enough.
    pub fn trim(&mut self) {
        if self.channels.len() > MOST_CHANNELS {
            let newest = self.channels.keys().copied().max().unwrap_or(0);
            let is_recent = |number: u64| number.saturating_add(MOST_CHANNELS as u64 / 2) > newest;
            self.channels.retain(|number, channel| is_recent(*number) || channel.latest_close.is_none());
        }
        if self.channels.len().max(self.latest_for.len()) > 2 * MOST_CHANNELS {
            *self = Self::default();
        }
    }

    pub fn write(&mut self, &Here { step, source, .. }: &Here) {
        let channel = self.channels.entry(step.object).or_default();
        if step.action == Action::WakesAll {
            channel.latest_close = Some(source);
            return;
        }
        channel.is_uncounted |= step.medium == Medium::Counter;
        let reader = match channel.latest_read {
            Some(read) => Reader::Thread(read.thread),
            None => Reader::Process(step.pid),
        };
        self.latest_for.insert(reader, source);
        self.latest_write = Some(source);
        channel.first_unread.get_or_insert(source);
        channel.latest_write = Some(source);
        channel.writer_pid = step.pid;
        if step.amount == 0 {
            channel.open_write = Some(source);
        } else {
            channel.add(source, step.amount);
        }
    }

    pub fn await_room(&mut self, here: &Here) {
        let channel = self.channels.entry(here.step.object).or_default();
        channel.add(channel.latest_write.unwrap_or(here.source), here.step.amount);
        channel.awaits_room = true;
    }

    pub fn get_room(&mut self, here: &Here) -> Option<Link> {
        let channel = self.channels.get_mut(&here.step.object)?;
        channel.awaits_room = false;
        channel.got_room = Some(here.source);
        let by = channel.latest_read.filter(|read| read.time >= here.step.start())?;
        Some(Link::to(by, Reason::Room, here.step))
    }

    pub fn read(&mut self, here: &Here, lifecycles: &Lifecycles) -> Option<Link> {
        let step = here.step;
        let channel = self.channels.entry(step.object).or_default();
        let by = channel.awaited_by(step).or(channel.next_source());
        channel.was_full = channel.unread.total() >= LEAST_FULL_BYTES;
        channel.is_uncounted |= step.amount == UNKNOWN_AMOUNT;
        channel.overdrawn = channel.overdrawn.saturating_add(channel.unread.take(step.amount));
        channel.first_unread = None;
        channel.latest_read = Some(here.source);

        let has_waited_in_vain =
            by.is_none_or(|by| by.time < step.start()) && step.duration >= LEAST_BLOCKED_NS;
        let closing = closing(channel, step, lifecycles);
        match (by, closing) {
            (_, Some(end)) if step.amount == 0 || (has_waited_in_vain && end.time >= step.start()) => {
                Some(Link::to(end, Reason::Work, step))
            }
            // Which write an uncounted read got is not known, unless it had to wait.
            (Some(by), _)
                if by.time >= step.start() || !channel.is_uncounted || step.medium == Medium::Counter =>
            {
                Some(Link::to(by, Reason::Work, step))
            }
            _ if channel.awaits_room => channel.got_room.map(|earlier| Link::to(earlier, Reason::Work, step)),
            _ => None,
        }
    }

    /// What a `poll` found is told by what its thread does next.
    pub fn poll(&self, here: &Here, lifecycles: &Lifecycles) -> Option<Link> {
        let step = here.step;
        if let Some(by) = self.write_found_by_poll(here, lifecycles) {
            let mut link = Link::to(by, Reason::Work, step);
            // It is the read after the poll that needs the write.
            link.needs.clear();
            return Some(link);
        }
        if let Some(by) = self.read_that_made_room(here) {
            return Some(Link::to(by, Reason::Room, step));
        }
        match self.write_during_poll(here) {
            Some(by) => Some(Link::to(by, Reason::Work, step)),
            None => lifecycles.interrupter(here),
        }
    }

    /// The earliest write or close among the channels that the thread reads after its `poll`.
    fn write_found_by_poll(&self, here: &Here, lifecycles: &Lifecycles) -> Option<Source> {
        let step = here.step;
        let reads = steps_after_poll(here)
            .filter(|next| next.is_wait() && matches!(next.medium, Medium::Data | Medium::Counter));
        let source_of = |read: &Step| {
            let channel = self.channels.get(&read.object)?;
            channel
                .next_source()
                .or_else(|| closing(channel, step, lifecycles).filter(|end| end.time >= step.start()))
        };
        // A thread that writes to its own eventfd has not woken itself.
        reads.filter_map(source_of).filter(|by| by.thread != step.thread).min_by_key(|by| by.time)
    }

    /// A read during the `poll`, from a full channel that the thread then writes to.
    fn read_that_made_room(&self, here: &Here) -> Option<Source> {
        let writes =
            steps_after_poll(here).filter(|next| next.action == Action::Wakes && next.medium == Medium::Data);
        let mut full =
            writes.filter_map(|write| self.channels.get(&write.object)).filter(|channel| channel.was_full);
        full.find_map(|channel| channel.latest_read.filter(|read| is_from_other_during(read, here.step)))
    }

    /// A write that may have ended the `poll`, though the thread does not read it next.
    fn write_during_poll(&self, here: &Here) -> Option<Source> {
        let step = here.step;
        let is_just_before_end =
            |by: &Source| is_from_other_during(by, step) && by.time + LONGEST_WAKING_NS >= step.time;
        let readers = [Reader::Thread(step.thread), Reader::Process(step.pid)];
        let write =
            readers.iter().find_map(|reader| self.latest_for.get(reader).copied().filter(is_just_before_end));
        // A pool's thread polls pipes that it leaves to others to read.
        let is_in_pool = here.window.info_of_step(here.index).is_in_multiprocessing;
        write.or(self.latest_write.filter(|by| is_in_pool && is_from_other_during(by, step)))
    }
}

fn steps_after_poll<'window>(here: &Here<'window>) -> impl Iterator<Item = &'window Step> {
    here.window.steps_after(here.index).take(STEPS_AFTER_POLL).take_while(|next| !is_poll(next))
}

/// Whether another thread did this after the wait began.
fn is_from_other_during(by: &Source, wait: &Step) -> bool {
    by.time >= wait.start() && by.thread != wait.thread
}

/// The last close of a channel, which may be its writer's end.
fn closing(channel: &Channel, step: &Step, lifecycles: &Lifecycles) -> Option<Source> {
    let is_just_before = |end: &Source| end.time + LONGEST_EXIT_NS >= step.time && end.time >= step.start();
    let end = lifecycles
        .end_of(channel.writer_pid)
        .or_else(|| lifecycles.latest_process_end().filter(is_just_before));
    let is_by_other = |close: &Source| close.thread != step.thread;
    let is_after_writes = |close: &Source| channel.latest_write.is_none_or(|write| write.time <= close.time);
    let close = channel.latest_close.filter(is_by_other).filter(is_after_writes);
    // A writer that has closed its end may go on for long.
    close.filter(|close| close.time >= step.start() || end.is_none_or(|end| end.time < step.start())).or(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_its_reader_preempted_counts_from_its_start() {
        let write_at = |ms: u64| Source { node: ms, thread: 1, time: ms * 1_000_000, stack: 0 };
        let read = |from_ms: u64, until_ms: u64, amount| Step {
            time: until_ms * 1_000_000,
            duration: (until_ms - from_ms) * 1_000_000,
            amount,
            ..Step::default()
        };
        let mut channel = Channel { open_write: Some(write_at(300)), ..Channel::default() };
        assert_eq!(channel.awaited_by(&read(0, 301, 4)), Some(write_at(300)));
        channel.overdrawn = 4;

        // The write returns while the reader already waits for the next.
        channel.add(write_at(303), 29);
        channel.add(write_at(600), 29);
        assert_eq!(channel.awaited_by(&read(302, 601, 25 + 4)), Some(write_at(600)));
    }
}
