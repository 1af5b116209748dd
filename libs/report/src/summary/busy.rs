//! When one GPU was busy.

use crate::tally::{grow, total};
use std::collections::BTreeMap;
use std::ops::Range;

/// Work arrives nearly in order, so older stretches of a device's time need only their sum kept.
const STRETCHES_KEPT: usize = 1 << 15;

#[derive(Default)]
pub struct Busy {
    /// The end of each stretch, by its start.
    stretches: BTreeMap<u64, u64>,
    older_ns: u64,
    /// From the start of the first work to the end of the last.
    pub span: Option<Range<u64>>,
}

impl Busy {
    pub fn add_earlier(&mut self, start: u64, end: u64, busy_ns: u64) {
        self.span = Some(match &self.span {
            Some(span) => span.start.min(start)..span.end.max(end),
            None => start..end.max(start),
        });
        grow(&mut self.older_ns, busy_ns);
    }

    pub fn add(&mut self, mut start: u64, mut end: u64) {
        self.add_earlier(start, end, 0);
        while let Some((&from, &to)) = self.stretches.range(..=end).next_back()
            && to >= start
        {
            self.stretches.remove(&from);
            start = start.min(from);
            end = end.max(to);
        }
        self.stretches.insert(start, end);
        if self.stretches.len() > STRETCHES_KEPT
            && let Some((from, to)) = self.stretches.pop_first()
        {
            grow(&mut self.older_ns, to - from);
        }
    }

    pub fn total_ns(&self) -> u64 {
        total(self.stretches.iter().map(|(from, to)| to - from)).saturating_add(self.older_ns)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn overlapping_work_is_busy_time_once() {
        let mut busy = super::Busy::default();
        for (start, end) in [(50, 60), (10, 20), (15, 30), (25, 55), (100, 101)] {
            busy.add(start, end);
        }
        assert_eq!((busy.total_ns(), busy.span), (51, Some(10..101)));
    }
}
