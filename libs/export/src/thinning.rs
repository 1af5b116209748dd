//! Chooses the longest spans of a run that has too many for a timeline.
//!
//! The first reading counts durations in buckets. The second keeps every span above one bucket and an evenly
//! spread share of that bucket, so that a loop of equal calls does not vanish whole. Marks have no length, so
//! they get room of their own.

use jtrace_report::text::{duration, grouped};
use jtrace_trace::{Event, Range, Sink, Style};
use std::collections::BTreeMap;

/// Each power of two has 2^this buckets.
const FINE_BITS: u32 = 3;
const BUCKETS: usize = 64 << FINE_BITS;
/// Marks may take one in so many places of a full timeline.
const PART_FOR_MARKS: u64 = 10;

/// Durations below 16 ns have a bucket each. Above that, a bucket holds those that agree in their top four bits.
#[inline(always)]
fn bucket(ns: u64) -> usize {
    let shift = (ns | (1 << FINE_BITS)).ilog2() - FINE_BITS;
    ((shift << FINE_BITS) as u64 + (ns >> shift)) as usize
}

fn least_in(bucket: usize) -> u64 {
    let shift = (bucket >> FINE_BITS).saturating_sub(1);
    ((bucket - (shift << FINE_BITS)) as u64).saturating_mul(1 << shift)
}

/// Whether a format draws each part of a lock wait as a span, or tells it as a detail of the call that waited.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LockWaits {
    AreSpans,
    AreDetails,
}

/// How many spans there are of each length.
pub struct Durations {
    /// Calls, ranges and pieces of GPU work.
    spans: Vec<u64>,
    lock_waits: Vec<u64>,
    marks: u64,
    /// `--max-size` dropped others.
    pub(crate) has_totals: bool,
}

impl Default for Durations {
    fn default() -> Self {
        Self { spans: vec![0; BUCKETS], lock_waits: vec![0; BUCKETS], marks: 0, has_totals: false }
    }
}

impl Sink for Durations {
    fn accept(&mut self, event: &Event) {
        let mut count = |ns| self.spans[bucket(ns)] += 1;
        match event {
            Event::Calls(batch) => batch.calls.iter().for_each(|call| count(call.duration)),
            Event::Range(range) if range.style() == Style::Mark => self.marks += 1,
            Event::Range(range) => count(range.duration),
            Event::GpuWork(work) => count(work.duration),
            Event::LockWait(wait) => self.lock_waits[bucket(wait.total_ns)] += 1,
            Event::Totals(_) => self.has_totals = true,
            _ => {}
        }
    }
}

fn add_counts(sums: &mut [u64], added: &[u64]) {
    sums.iter_mut().zip(added).for_each(|(sum, count)| *sum += count);
}

impl std::iter::Sum for Durations {
    fn sum<Parts: Iterator<Item = Self>>(parts: Parts) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.has_totals |= part.has_totals;
            all.marks += part.marks;
            add_counts(&mut all.spans, &part.spans);
            add_counts(&mut all.lock_waits, &part.lock_waits);
        }
        all
    }
}

impl Durations {
    pub(crate) fn thinning<'run>(&self, limit: u64, lock_waits: LockWaits) -> Thinning<'run> {
        let mut counts = self.spans.clone();
        if lock_waits == LockWaits::AreSpans {
            add_counts(&mut counts, &self.lock_waits);
        }
        let all: u64 = counts.iter().sum();
        let kept_marks = self.marks.min(limit.saturating_sub(all).max(limit.div_ceil(PART_FOR_MARKS)));
        let marks = EvenShare::new(kept_marks, self.marks);
        let kept = all.min(limit - kept_marks);
        let mut room = kept;
        let mut edge = 0;
        for (bucket, &count) in counts.iter().enumerate().rev() {
            edge = bucket;
            if count > room || bucket == 0 {
                break;
            }
            room -= count;
        }
        let at_edge = EvenShare::new(room, counts[edge]);
        Thinning { all, kept, edge, at_edge, marks, left_out: BTreeMap::new() }
    }
}

/// Keeps some of a known number of things, evenly spread.
struct EvenShare {
    kept: u64,
    all: u64,
    credit: u64,
}

impl EvenShare {
    fn new(kept: u64, all: u64) -> Self {
        Self { kept, all, credit: 0 }
    }

    #[inline(always)]
    fn keeps_next(&mut self) -> bool {
        self.credit += self.kept;
        let keeps = self.credit >= self.all;
        if keeps {
            self.credit -= self.all;
        }
        keeps
    }
}

/// The spans of one name that were left out.
#[derive(Default)]
pub(crate) struct LeftOut {
    pub spans: u64,
    pub ns: u64,
}

pub(crate) struct Thinning<'run> {
    /// These two count spans, and no marks.
    all: u64,
    kept: u64,
    /// The bucket of which only a share is kept.
    edge: usize,
    at_edge: EvenShare,
    marks: EvenShare,
    pub left_out: BTreeMap<&'run str, LeftOut>,
}

impl<'run> Thinning<'run> {
    /// Ask once for each span.
    #[inline(always)]
    pub fn keeps(&mut self, ns: u64) -> bool {
        if bucket(ns) == self.edge { self.at_edge.keeps_next() } else { bucket(ns) > self.edge }
    }

    pub fn keeps_range(&mut self, range: &Range) -> bool {
        if range.style() == Style::Mark { self.marks.keeps_next() } else { self.keeps(range.duration) }
    }

    pub fn keeps_all_of_length(&self, ns: u64) -> bool {
        self.kept == self.all || bucket(ns) > self.edge
    }

    pub fn leave_out(&mut self, name: &'run str, spans: u64, ns: u64) {
        let sum = self.left_out.entry(name).or_default();
        sum.spans += spans;
        sum.ns = sum.ns.saturating_add(ns);
    }

    pub fn remark(&self) -> Option<String> {
        let of_spans = (self.kept < self.all).then(|| {
            let least = duration(least_in(self.edge + 1));
            format!(
                "the longest {} of {} spans, and has all of {least} or more",
                grouped(self.kept),
                grouped(self.all)
            )
        });
        let of_marks = (self.marks.kept < self.marks.all).then(|| {
            format!("an evenly spread {} of {} marks", grouped(self.marks.kept), grouped(self.marks.all))
        });
        let parts = Vec::from_iter(of_marks.into_iter().chain(of_spans));
        (!parts.is_empty()).then(|| format!("the timeline is thinned to {}", parts.join(" and to ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::LockWait;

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
        spans.iter().for_each(|ns| durations.spans[bucket(*ns)] += 1);
        let mut thinning = durations.thinning(5, LockWaits::AreSpans);
        let kept: Vec<_> = (0..spans.len()).filter(|index| thinning.keeps(spans[*index])).collect();
        assert_eq!(kept, [79, 109, 139, 140, 141]);
        assert!(durations.thinning(142, LockWaits::AreSpans).remark().is_none());
    }

    #[test]
    fn marks_keep_a_part_of_the_room_and_details_take_none() {
        let mark = Range { style: Style::Mark as i32, ..Range::default() };
        let mut durations = Durations::default();
        for _ in 0..100 {
            durations.accept(&Range { duration: 1000, ..Range::default() }.into());
            durations.accept(&mark.clone().into());
            durations.accept(&LockWait::default().into());
        }
        assert!(durations.thinning(200, LockWaits::AreDetails).remark().is_none());
        assert!(durations.thinning(200, LockWaits::AreSpans).remark().is_some());
        let mut thinning = durations.thinning(50, LockWaits::AreDetails);
        assert_eq!((0..100).filter(|_| thinning.keeps_range(&mark)).count(), 5);
        assert_eq!((0..100).filter(|_| thinning.keeps(1000)).count(), 45);
    }
}
