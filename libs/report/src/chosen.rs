//! Adds up what only runs with `-f` or `--trace malloc` have: who called whom, and what slow calls did.

use jtrace_trace::{Call, Domain, Event, MAX_FUNCTION_ID, Sample};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A thread's samples wait this long for the calls that they are inside.
const RECENT_SAMPLES: usize = 4096;
/// Shorter calls are too seldom sampled to be explained.
const LEAST_SAMPLED_NS: u64 = 100_000;
const SLOWEST_KEPT: usize = 256;

/// A stack, and the traced function that it was calling.
pub type Spot = (u32, u32);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Edge {
    /// The chosen function that the call was made from, or 0.
    pub parent: u32,
    /// The call's stack, where that matters: with no parent, and for the allocator.
    pub caller: u32,
    pub function: u32,
}

#[derive(Clone, Copy, Default)]
pub struct EdgeSum {
    pub calls: u64,
    pub ns: u64,
    /// For the allocator, bytes.
    pub subjects: u64,
}

pub struct SlowCall {
    pub duration: u64,
    pub start: u64,
    pub thread: u32,
    pub samples: Vec<(Spot, u64)>,
}

#[derive(Default)]
pub struct Inside {
    /// The samples inside all of the function's calls that are long enough.
    pub all: FxHashMap<Spot, u64>,
    /// The longest first.
    pub slowest: Vec<SlowCall>,
}

#[derive(Default)]
pub struct Chosen {
    /// By function id; empty until there is a chosen or an allocator's function.
    domains: Vec<Domain>,
    recent: FxHashMap<u32, VecDeque<(u64, Spot, u64)>>,
    pub edges: FxHashMap<Edge, EdgeSum>,
    pub inside: FxHashMap<u32, Inside>,
}

impl Chosen {
    pub fn accept(&mut self, event: &Event) {
        match event {
            Event::Function(function)
                if matches!(function.domain(), Domain::User | Domain::Allocator)
                    && function.id < MAX_FUNCTION_ID =>
            {
                self.domains.resize(self.domains.len().max(function.id as usize + 1), Domain::Os);
                self.domains[function.id as usize] = function.domain();
            }
            Event::ThreadEnd(end) => _ = self.recent.remove(&end.thread),
            _ => {}
        }
    }

    pub fn add_sample(&mut self, sample: &Sample) {
        if !self.domains.is_empty() {
            let recent = self.recent.entry(sample.thread).or_default();
            recent.truncate(RECENT_SAMPLES - 1);
            recent.push_front((
                sample.time,
                (sample.stack, sample.function),
                sample.cpu_ns.saturating_add(sample.wait_ns),
            ));
        }
    }

    /// They are of one function, from one place.
    #[inline(always)]
    pub fn add_calls(&mut self, thread: u32, calls: &[Call]) {
        if !self.domains.is_empty() {
            self.add_edge(thread, calls);
        }
    }

    fn add_edge(&mut self, thread: u32, calls: &[Call]) {
        let Call { parent, caller, function, .. } = calls[0];
        let domain = self.domains.get(function as usize).copied().unwrap_or(Domain::Os);
        if domain == Domain::Os && parent == 0 {
            return;
        }
        let caller = if parent == 0 || domain == Domain::Allocator { caller } else { 0 };
        let sum = self.edges.entry(Edge { parent, caller, function }).or_default();
        for call in calls {
            sum.calls = sum.calls.wrapping_add(1);
            sum.ns = sum.ns.wrapping_add(if call.unfinished || call.recursive { 0 } else { call.net_ns() });
            sum.subjects = sum.subjects.wrapping_add(if call.failed { 0 } else { call.subject });
        }
        let is_long = |call: &&Call| {
            domain == Domain::User && call.duration >= LEAST_SAMPLED_NS && !call.unfinished && !call.recursive
        };
        calls.iter().filter(is_long).for_each(|call| self.add_long_call(thread, call));
    }

    fn add_long_call(&mut self, thread: u32, call: &Call) {
        let (recent, inside) =
            (self.recent.entry(thread).or_default(), self.inside.entry(call.function).or_default());
        let later = recent.partition_point(|(time, ..)| *time > call.end());
        let samples = || {
            recent
                .range(later..)
                .take_while(|(time, ..)| *time > call.start)
                .map(|(_, spot, ns)| (*spot, *ns))
        };
        samples().for_each(|(spot, ns)| {
            _ = inside.all.entry(spot).and_modify(|sum| *sum = sum.saturating_add(ns)).or_insert(ns)
        });
        let (place, duration) =
            (inside.slowest.partition_point(|slow| slow.duration >= call.net_ns()), call.net_ns());
        if place < SLOWEST_KEPT {
            let merged =
                samples().collect::<crate::profile::Tally<_>>().ranked().into_iter().take(64).collect();
            inside.slowest.truncate(SLOWEST_KEPT - 1);
            inside.slowest.insert(place, SlowCall { duration, start: call.start, thread, samples: merged });
        }
    }
}
