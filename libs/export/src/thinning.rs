//! Chooses the longest spans of a run that has too many for a timeline.
//!
//! The first reading counts durations in buckets. The second keeps every span above one bucket and an evenly
//! spread share of that bucket, so that a loop of equal calls does not vanish whole.

use jtrace_report::text::{duration, grouped};
use jtrace_trace::{Event, Sink};
use std::collections::BTreeMap;

/// Each power of two has 2^this buckets.
const FINE_BITS: u32 = 3;
const BUCKETS: usize = 64 << FINE_BITS;

#[inline(always)]
fn bucket(ns: u64) -> usize {
    let shift = (ns | 1 << FINE_BITS).ilog2() - FINE_BITS;
    ((shift << FINE_BITS) as u64 + (ns >> shift)) as usize
}

fn least_in(bucket: usize) -> u64 {
    let shift = (bucket >> FINE_BITS).saturating_sub(1);
    ((bucket - (shift << FINE_BITS)) as u64).saturating_mul(1 << shift)
}

/// How many calls, ranges, lock waits and pieces of GPU work there are of each length.
pub struct Durations {
    counts: Vec<u64>,
    /// `--max-size` dropped others.
    pub(crate) has_totals: bool,
}

impl Default for Durations {
    fn default() -> Self {
        Self { counts: vec![0; BUCKETS], has_totals: false }
    }
}

impl Sink for Durations {
    fn accept(&mut self, event: &Event) {
        let mut count = |ns| self.counts[bucket(ns)] += 1;
        match event {
            Event::Calls(batch) => batch.calls.iter().for_each(|call| count(call.duration)),
            Event::Range(range) => count(range.duration),
            Event::GpuWork(work) => count(work.duration),
            Event::LockWait(wait) => count(wait.total_ns),
            Event::Totals(_) => self.has_totals = true,
            _ => {}
        }
    }
}

impl std::iter::Sum for Durations {
    fn sum<Parts: Iterator<Item = Self>>(parts: Parts) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.has_totals |= part.has_totals;
            all.counts.iter_mut().zip(part.counts).for_each(|(sum, count)| *sum += count);
        }
        all
    }
}

impl Durations {
    pub(crate) fn thinning<'run>(&self, limit: u64) -> Thinning<'run> {
        let mut room = limit;
        let all = self.counts.iter().sum();
        for (edge, &count) in self.counts.iter().enumerate().rev() {
            if count > room {
                return Thinning { all, limit, edge, share: (room, count), ..Thinning::default() };
            }
            room -= count;
        }
        Thinning { all, limit, share: (1, 1), ..Thinning::default() }
    }
}

#[derive(Default)]
pub(crate) struct Thinning<'run> {
    all: u64,
    limit: u64,
    edge: usize,
    /// The fraction of the edge's bucket to keep.
    share: (u64, u64),
    credit: u64,
    /// The number and the time of the spans that were left out, by name.
    pub left_out: BTreeMap<&'run str, (u64, u64)>,
}

impl<'run> Thinning<'run> {
    #[inline(always)]
    pub fn keeps(&mut self, ns: u64) -> bool {
        if bucket(ns) != self.edge {
            return bucket(ns) > self.edge;
        }
        self.credit += self.share.0;
        let keeps = self.credit >= self.share.1;
        self.credit -= if keeps { self.share.1 } else { 0 };
        keeps
    }

    pub fn leave_out(&mut self, name: &'run str, spans: u64, ns: u64) {
        let sum = self.left_out.entry(name).or_default();
        *sum = (sum.0 + spans, sum.1.saturating_add(ns));
    }

    pub fn statement(&self) -> Option<String> {
        (self.all > self.limit).then(|| {
            format!(
                "the timeline is thinned to the longest {} of {} spans, and has all of {} or more",
                grouped(self.limit),
                grouped(self.all),
                duration(least_in(self.edge + 1)),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_holds_the_durations_from_its_least_to_the_next_one() {
        for ns in (0..5000).chain([1 << 40, u64::MAX - 1]) {
            assert!((least_in(bucket(ns))..least_in(bucket(ns) + 1)).contains(&ns), "{ns}");
        }
    }

    #[test]
    fn the_longest_are_kept_and_equal_ones_fill_the_room_evenly() {
        let spans: Vec<u64> = [5; 50].into_iter().chain([100; 90]).chain([9000; 2]).collect();
        let mut durations = Durations::default();
        spans.iter().for_each(|ns| durations.counts[bucket(*ns)] += 1);
        let mut thinning = durations.thinning(5);
        let kept: Vec<_> = (0..spans.len()).filter(|index| thinning.keeps(spans[*index])).collect();
        assert_eq!(kept, [79, 109, 139, 140, 141]);
        assert!(durations.thinning(142).statement().is_none());
    }
}
