//! One wait for a lock, cut into pieces by who held the lock, and the events that such waits become.

use crate::emitted::Emitted;
use crate::facts::LongCall;
use jtrace_trace::{LockWait, Share, StackId, TextId, ThreadId};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

/// Shorter pieces are added up. A shorter wait with no holder seen is left out.
const LONG_WAIT_NS: u64 = 1_000_000;
/// The sums of short pieces are passed on this often.
const FLUSH_NS: u64 = 100_000_000;
/// Past this many, a holder's pieces are joined even if they lie apart.
const MOST_TIMED_PIECES: usize = 16;
/// Past this many, further holders are not named.
const MOST_PIECES: usize = 128;

/// The default stands for a holder that is not known.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default, Debug)]
pub struct Party {
    pub thread: ThreadId,
    pub stack: StackId,
}

#[derive(Default)]
struct Piece {
    holder: Party,
    times: Range<u64>,
    /// Less than the times' length if others held the lock too.
    ns: u64,
    calls: Vec<Share>,
    /// Its holder has not let go yet.
    is_open: bool,
}

pub struct Wait {
    began: u64,
    /// The start of the time that has no holder yet.
    since: u64,
    pieces: Vec<Piece>,
}

pub struct Outcome {
    pub lock: TextId,
    pub waiter: Party,
    pub time: u64,
    /// To blame if nobody was seen to hold the lock.
    pub owner: Party,
    pub stopped_ns: u64,
    pub is_unfinished: bool,
}

fn add_share(shares: &mut Vec<Share>, added: Share) {
    match shares.iter_mut().find(|share| share.function == added.function) {
        Some(share) => share.ns += added.ns,
        None if added.ns != 0 => shares.push(added),
        None => {}
    }
}

impl Wait {
    pub fn new(time: u64) -> Self {
        Self { began: time, since: time, pieces: Vec::new() }
    }

    /// Splits the time since the last cut equally.
    pub fn blame(&mut self, holders: &[Party], until: u64) {
        let times = self.since..until.max(self.since);
        self.since = times.end;
        let mut left_ns = times.end - times.start;
        for (index, holder) in holders.iter().enumerate() {
            let ns = left_ns / (holders.len() - index) as u64;
            left_ns -= ns;
            self.pieces.push(Piece {
                holder: *holder,
                times: times.clone(),
                ns,
                calls: Vec::new(),
                is_open: true,
            });
            self.join_last();
        }
    }

    /// Adds the last piece to an earlier one, if it goes on from there or there are too many.
    fn join_last(&mut self) {
        let Some(mut last) = self.pieces.pop() else { return };
        let is_crowded = self.pieces.len() >= MOST_TIMED_PIECES;
        let joins = |piece: &Piece, last: &Piece| {
            let is_next = piece.times.end == last.times.start;
            piece.holder == last.holder && piece.is_open == last.is_open && (is_next || is_crowded)
        };
        if self.pieces.len() >= MOST_PIECES
            && !self.pieces.iter().any(|piece| joins(piece, &last))
            && !last.is_open
        {
            last = Piece { times: last.times, ns: last.ns, ..Piece::default() };
        }
        let Some(earlier) = self.pieces.iter_mut().rfind(|piece| joins(piece, &last)) else {
            return self.pieces.push(last);
        };
        earlier.times.end = earlier.times.end.max(last.times.end);
        earlier.ns += last.ns;
        last.calls.into_iter().for_each(|share| add_share(&mut earlier.calls, share));
    }

    /// A holder has let go, which tells its true stack and what it did meanwhile.
    pub fn close(&mut self, holder: Party, true_stack: StackId, long_calls: &[LongCall]) {
        while let Some(index) = self.pieces.iter().position(|piece| piece.is_open && piece.holder == holder) {
            let mut piece = self.pieces.remove(index);
            let part = piece.ns as f64 / (piece.times.end - piece.times.start).max(1) as f64;
            for share in long_calls.iter().map(|call| call.share_of(&piece.times)) {
                add_share(&mut piece.calls, Share { ns: (share.ns as f64 * part) as u64, ..share });
            }
            self.pieces.push(Piece {
                holder: Party { stack: true_stack, ..holder },
                is_open: false,
                ..piece
            });
            self.join_last();
        }
    }

    fn into_events(mut self, outcome: &Outcome) -> Vec<LockWait> {
        let whole_ns = outcome.time.saturating_sub(self.began).saturating_sub(outcome.stopped_ns);
        if self.pieces.is_empty() && whole_ns < LONG_WAIT_NS {
            return Vec::new();
        }
        // The time that it takes to wake up goes with the last holder.
        let last = self
            .pieces
            .iter()
            .max_by_key(|piece| piece.times.end)
            .map_or(outcome.owner, |piece| piece.holder);
        let is_still_held = self.pieces.iter().any(|piece| piece.is_open && piece.holder == last);
        self.blame(&[last], outcome.time);
        if !is_still_held {
            self.close(last, last.stack, &[]);
        }
        self.pieces.sort_by_key(|piece| Reverse(piece.ns));
        let mut stopped_ns = outcome.stopped_ns;
        let event = |(index, piece): (usize, Piece)| {
            let total_ns = piece.ns.saturating_sub(stopped_ns);
            stopped_ns -= piece.ns - total_ns;
            LockWait {
                lock: outcome.lock.0,
                thread: outcome.waiter.thread.0,
                waiter: outcome.waiter.stack.0,
                holder_thread: piece.holder.thread.0,
                holder: piece.holder.stack.0,
                time: piece.times.end,
                waits: (index == 0).into(),
                total_ns,
                max_ns: whole_ns,
                holder_calls: piece
                    .calls
                    .into_iter()
                    .map(|share| Share { ns: share.ns.min(total_ns), ..share })
                    .collect(),
                unfinished: outcome.is_unfinished,
            }
        };
        self.pieces.into_iter().enumerate().map(event).collect()
    }
}

#[derive(Default)]
pub struct EndedWaits {
    /// By lock, waiter and holder.
    short: FxHashMap<[u32; 5], LockWait>,
    flushed_at: u64,
}

impl EndedWaits {
    pub fn add(&mut self, wait: Wait, outcome: &Outcome, out: &mut Vec<Emitted>) {
        for piece in wait.into_events(outcome) {
            if piece.total_ns >= LONG_WAIT_NS {
                out.push(Emitted::other(piece));
            } else if piece.total_ns != 0 || piece.waits != 0 {
                self.add_short(piece);
            }
        }
    }

    fn add_short(&mut self, piece: LockWait) {
        let key = [piece.lock, piece.thread, piece.waiter, piece.holder_thread, piece.holder];
        let Some(sum) = self.short.get_mut(&key) else {
            self.short.insert(key, piece);
            return;
        };
        sum.time = sum.time.max(piece.time);
        sum.max_ns = sum.max_ns.max(piece.max_ns);
        sum.waits += piece.waits;
        sum.total_ns += piece.total_ns;
        piece.holder_calls.into_iter().for_each(|share| add_share(&mut sum.holder_calls, share));
    }

    pub fn flush(&mut self, now: u64, out: &mut Vec<Emitted>) {
        if now.saturating_sub(self.flushed_at) >= FLUSH_NS {
            self.flushed_at = now;
            out.extend(self.short.drain().map(|(_, sum)| Emitted::other(sum)));
        }
    }
}
