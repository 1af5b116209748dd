//! A batch of calls, added up and encoded ahead of time.
//!
//! Making a digest needs no other state, so any thread can do it. What is left for the one thread that owns the
//! summary and the file is then small, however many calls the batch had.

use crate::{Call, Calls, Event, Function, chunk};
use rustc_hash::FxHashMap;

/// From this duration on, a call may have samples inside it, and so is of interest by itself.
pub const LONG_CALL_NS: u64 = 100_000;
const COUNTERS: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum DigestsWanted {
    /// The sink needs every call.
    None,
    Sums,
    SumsAndChunks,
}

#[derive(Default)]
pub struct Digest {
    pub thread: u32,
    /// When the last call ended.
    pub end: u64,
    /// Long and unfinished calls, which are in neither `durations` nor `groups`.
    pub single_calls: Vec<Call>,
    pub durations: Vec<EqualDurations>,
    pub groups: Vec<(GroupKey, GroupSum)>,
    /// All the calls as a chunk of a file, or nothing if no chunks are wanted.
    pub chunk: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct EqualDurations {
    pub function: u32,
    pub net_ns: u32,
    pub calls: u32,
}

/// The fields of a [`Call`] by which reports group calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupKey {
    pub function: u32,
    pub caller: u32,
    pub file: u32,
    pub parent: u32,
}

impl GroupKey {
    #[inline(always)]
    pub fn of(call: &Call) -> Self {
        Self { function: call.function, caller: call.caller, file: call.file, parent: call.parent }
    }
}

#[derive(Clone, Copy, Default)]
pub struct GroupSum {
    pub calls: u64,
    pub errors: u64,
    /// Of the latest error.
    pub errno: u16,
    /// The results that are not negative.
    pub results: u64,
    /// The subjects of the calls that did not fail.
    pub subjects: u64,
    pub duration_ns: u64,
    pub net_ns: u64,
    pub nested_ns: u64,
    /// The part of `net_ns` that is inside another call of the same function.
    pub recursive_ns: u64,
}

impl GroupSum {
    #[inline(always)]
    fn add(&mut self, call: &Call) {
        self.calls += 1;
        if call.failed {
            self.errors += 1;
            self.errno = call.errno;
        } else {
            self.subjects = self.subjects.wrapping_add(call.subject);
        }
        self.results = self.results.wrapping_add(call.result.max(0) as u64);
        self.duration_ns += call.duration;
        self.net_ns += call.net_ns();
        self.nested_ns = self.nested_ns.wrapping_add(call.nested_ns);
        if call.recursive {
            self.recursive_ns += call.net_ns();
        }
    }
}

/// Keeps its buffers from one batch to the next.
pub struct Digester {
    compressor: Option<zstd::bulk::Compressor<'static>>,
    groups: FxHashMap<GroupKey, GroupSum>,
    /// A small hash table, in which a newcomer pushes the old entry out.
    counters: Box<[EqualDurations; COUNTERS]>,
    encoded: Vec<u8>,
}

impl Digester {
    /// `None` if no digests are wanted, or if there is no memory for a compressor.
    pub fn new(wanted: DigestsWanted) -> Option<Self> {
        let compressor = match wanted {
            DigestsWanted::None => return None,
            DigestsWanted::Sums => None,
            DigestsWanted::SumsAndChunks => Some(chunk::compressor().ok()?),
        };
        let counters = Box::new([EqualDurations::default(); COUNTERS]);
        Some(Self { compressor, groups: FxHashMap::default(), counters, encoded: Vec::new() })
    }

    /// `define` gives the definition of a function id. `None` if the batch could not be compressed.
    pub fn digest(&mut self, batch: &Calls, define: impl Fn(u32) -> Option<Function>) -> Option<Digest> {
        let end = batch.calls.last().map_or(0, Call::end);
        let mut digest = Digest { thread: batch.thread, end, ..Digest::default() };
        self.add_up(&batch.calls, &mut digest);
        if let Some(compressor) = &mut self.compressor {
            self.encoded.clear();
            for function in digest.functions().into_iter().filter_map(define) {
                Event::from(function).encode(&mut self.encoded);
            }
            batch.encode(&mut self.encoded);
            digest.chunk = chunk::frame(&compressor.compress(&self.encoded).ok()?);
        }
        Some(digest)
    }

    fn add_up(&mut self, calls: &[Call], digest: &mut Digest) {
        let mut rest = calls;
        while let Some(first) = rest.first() {
            let key = GroupKey::of(first);
            let stored = self.groups.entry(key).or_default();
            // A copy stays in registers.
            let mut sum = *stored;
            while let Some((call, later)) = rest.split_first().filter(|(call, _)| GroupKey::of(call) == key) {
                rest = later;
                if call.unfinished || call.duration >= LONG_CALL_NS {
                    digest.single_calls.push(*call);
                } else {
                    sum.add(call);
                    count_duration(&mut self.counters, call, &mut digest.durations);
                }
            }
            *stored = sum;
        }
        digest.groups.extend(self.groups.drain().filter(|(_, sum)| sum.calls != 0));
        let counted = self.counters.iter_mut().filter(|counter| counter.calls != 0);
        digest.durations.extend(counted.map(std::mem::take));
    }
}

#[inline(always)]
fn count_duration(
    counters: &mut [EqualDurations; COUNTERS],
    call: &Call,
    pushed_out: &mut Vec<EqualDurations>,
) {
    let net_ns = call.net_ns() as u32;
    let counter = &mut counters[(net_ns as usize + call.function as usize * 101) % COUNTERS];
    if counter.net_ns != net_ns || counter.function != call.function {
        if counter.calls != 0 {
            pushed_out.push(*counter);
        }
        *counter = EqualDurations { function: call.function, net_ns, calls: 0 };
    }
    counter.calls += 1;
}

impl Digest {
    fn functions(&self) -> Vec<u32> {
        let grouped = self.groups.iter().map(|(key, _)| key.function);
        let mut functions: Vec<u32> =
            grouped.chain(self.single_calls.iter().map(|call| call.function)).collect();
        functions.sort_unstable();
        functions.dedup();
        functions
    }
}
