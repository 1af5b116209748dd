//! A number of bytes over time, in bounded memory.

use std::ops::Range;

const MOST_POINTS: usize = 128;
/// About a millisecond.
const FIRST_STEP_BITS: u32 = 20;

/// It keeps the last change in each step of time, and doubles the step whenever that is too many.
#[derive(Clone, Default)]
pub struct Levels {
    doublings: u32,
    /// Times in order, each with the level from then on. Before the first it is 0.
    points: Vec<(u64, u64)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    time: u64,
    level: u64,
    before: u64,
}

impl Levels {
    pub fn points(&self) -> &[(u64, u64)] {
        &self.points
    }

    pub fn last(&self) -> u64 {
        self.points.last().map_or(0, |(_, level)| *level)
    }

    pub(crate) fn set(&mut self, time: u64, level: u64) {
        let time = self.points.last().map_or(time, |(latest, _)| time.max(*latest));
        let step_bits = FIRST_STEP_BITS + self.doublings;
        self.points.pop_if(|(latest, _)| *latest >> step_bits == time >> step_bits);
        if level != self.last() {
            self.points.push((time, level));
        }
        while self.points.len() > MOST_POINTS {
            self.doublings += 1;
            let step_bits = FIRST_STEP_BITS + self.doublings;
            let steps = self.points.chunk_by(|(a, _), (b, _)| a >> step_bits == b >> step_bits);
            self.points = steps.filter_map(|step| step.last().copied()).collect();
        }
    }

    /// It has every point of its parts.
    pub fn sum(parts: &[&Self]) -> Self {
        let mut changes = Vec::new();
        for part in parts {
            let mut before = 0;
            for &(time, level) in &part.points {
                changes.push(Change { time, level, before });
                before = level;
            }
        }
        changes.sort_unstable();
        let mut total = 0_u64;
        let points = changes.chunk_by(|a, b| a.time == b.time).map(|at_once| {
            for change in at_once {
                total = total.saturating_sub(change.before).saturating_add(change.level);
            }
            (at_once[0].time, total)
        });
        Self { doublings: 0, points: points.collect() }
    }

    pub fn at(&self, time: u64) -> u64 {
        let after = self.points.partition_point(|(since, _)| *since <= time);
        self.points[..after].last().map_or(0, |(_, level)| *level)
    }

    /// The least from the start of a stretch to its end: what was there, and stayed.
    pub fn floor(&self, times: Range<u64>) -> u64 {
        let inside = self.points.iter().filter(|(time, _)| times.start < *time && *time <= times.end);
        inside.map(|(_, level)| *level).fold(self.at(times.start), u64::min)
    }

    /// The time and the level of the highest point from `since` on.
    pub fn highest(&self, since: u64) -> (u64, u64) {
        let later = self.points.iter().copied().filter(|(time, _)| *time >= since);
        later.max_by_key(|(_, level)| *level).unwrap_or_default()
    }

    /// How long it was above a level, up to this time.
    pub fn ns_above(&self, least: u64, end: u64) -> u64 {
        let ends = self.points.iter().skip(1).map(|(time, _)| *time).chain([end]);
        let above = self.points.iter().zip(ends).filter(|((_, level), _)| *level > least);
        above.map(|((start, _), end)| end.saturating_sub(*start)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_ramp_keeps_its_shape_in_few_points() {
        let mut ramp = Levels::default();
        (1..=1_000_000).for_each(|ms| ramp.set(ms * 1_000_000, ms));
        assert!(ramp.points.len() <= MOST_POINTS && ramp.last() == 1_000_000);
        assert!(ramp.at(500_000_000_000).abs_diff(500_000) < 1_000_000 / 60);
    }

    #[test]
    fn a_sum_follows_each_part() {
        let of = |points: &[(u64, u64)]| Levels { doublings: 0, points: points.into() };
        let sum = Levels::sum(&[&of(&[(1, 5), (4, 0)]), &of(&[(2, 3), (4, 9)])]);
        assert_eq!(sum.points, [(1, 5), (2, 8), (4, 9)]);
        assert_eq!((sum.floor(2..9), sum.ns_above(5, 10), sum.highest(0)), (8, 8, (4, 9)));
    }
}
