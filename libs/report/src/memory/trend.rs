//! Tells steady growth from a cache that levels off, and from a brief peak. docs/memory.md states the rules.

use super::{Bytes, Levels};
use std::ops::Range;

/// With less, there is no pattern to speak of.
const LEAST_BYTES: u64 = 1_000_000;
/// Growth is looked for in these last parts of a life, in percent. The start is left out, since everything grows then.
const LAST_PARTS: [u64; 3] = [80, 50, 30];

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Growth {
    pub start: u64,
    pub end: u64,
    pub from_bytes: u64,
    pub to_bytes: u64,
    /// The program freed it just before it ended.
    pub is_freed_at_end: bool,
}

fn part_of(times: &Range<u64>, percent: u64) -> u64 {
    times.start + times.end.saturating_sub(times.start) / 100 * percent
}

impl Growth {
    /// `variance_per_byte` is that of the levels, as estimates.
    pub fn of(levels: &Levels, life: &Range<u64>, variance_per_byte: f64) -> Option<Self> {
        let until = |end: u64| {
            let within = |percent| {
                Self::within(levels, part_of(&(life.start..end), 100 - percent)..end, variance_per_byte)
            };
            LAST_PARTS.into_iter().find_map(within)
        };
        if let Some(growth) = until(life.end) {
            return Some(growth);
        }
        let (top_time, top) = levels.highest(part_of(life, 75));
        let has_cleared_up = levels.at(life.end) < top / 10 * 9;
        if !has_cleared_up {
            return None;
        }
        until(top_time).map(|growth| Self { is_freed_at_end: true, ..growth })
    }

    /// Each quarter of the time must have its share, counting only bytes that then stay.
    fn within(levels: &Levels, times: Range<u64>, variance_per_byte: f64) -> Option<Self> {
        let starts = [0, 25, 50, 75].map(|percent| part_of(&times, percent));
        let floors =
            Vec::from_iter(starts.into_iter().chain([times.end]).map(|time| levels.floor(time..times.end)));
        let rises = Vec::from_iter(floors.windows(2).map(|pair| pair[1].saturating_sub(pair[0])));
        let growth = Self {
            start: times.start,
            end: times.end,
            from_bytes: floors[0],
            to_bytes: floors[4],
            is_freed_at_end: false,
        };
        let deviation = |bytes: f64| (bytes * variance_per_byte).sqrt();
        let mean_rise = growth.bytes() as f64 / 4.0;
        let is_real =
            growth.bytes() >= LEAST_BYTES && growth.bytes() as f64 >= 3.0 * deviation(growth.to_bytes as f64);
        let has_share =
            |rise: &u64| *rise != 0 && *rise as f64 + 1.5 * deviation(mean_rise) >= mean_rise / 2.0;
        (is_real && rises.iter().all(has_share)).then_some(growth)
    }

    pub fn bytes(&self) -> u64 {
        self.to_bytes.saturating_sub(self.from_bytes)
    }

    pub fn ns(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn bytes_per_s(&self) -> f64 {
        self.bytes() as f64 * 1e9 / self.ns().max(1) as f64
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Pattern {
    Growing(Growth),
    /// It has not grown since this time.
    Level(u64),
    /// It is there at the end, and came late or by jumps.
    Held,
    /// It was there for this long, a small part of the life.
    Peak(u64),
    Freed,
}

impl Pattern {
    pub fn name(self) -> &'static str {
        match self {
            Self::Growing(_) => "growing",
            Self::Level(_) => "level",
            Self::Held => "held",
            Self::Peak(_) => "peak",
            Self::Freed => "freed",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Trend {
    pub pattern: Option<Pattern>,
    /// That of steady growth, or else over the later half of the life. It is 0 if it is within the error.
    pub bytes_per_s: f64,
}

impl Trend {
    pub fn of(levels: &Levels, life: &Range<u64>, bytes: &Bytes) -> Self {
        let Bytes { live, at_peak, .. } = bytes;
        let larger = if live.bytes >= at_peak.bytes { live } else { at_peak };
        let variance_per_byte = larger.variance as f64 / larger.bytes.max(1) as f64;
        if let Some(growth) = Growth::of(levels, life, variance_per_byte) {
            return Self { pattern: Some(Pattern::Growing(growth)), bytes_per_s: growth.bytes_per_s() };
        }
        let middle = part_of(life, 50);
        let change = live.bytes as f64 - levels.at(middle) as f64;
        let is_real = change.abs() > larger.error_bytes().max(LEAST_BYTES as f64);
        let bytes_per_s =
            if is_real { change * 1e9 / life.end.saturating_sub(middle).max(1) as f64 } else { 0.0 };
        Self { pattern: pattern_without_growth(levels, life, bytes), bytes_per_s: bytes_per_s.round() }
    }
}

fn pattern_without_growth(levels: &Levels, life: &Range<u64>, bytes: &Bytes) -> Option<Pattern> {
    let most = levels.highest(0).1.max(bytes.at_peak.bytes);
    let live = bytes.live.bytes;
    let life_ns = life.end.saturating_sub(life.start);
    // One sample of a block that is gone at once may stand for this much.
    let is_churn = bytes.allocated / 10 > most;
    if most < LEAST_BYTES {
        return None;
    }
    if live < most / 4 || live < LEAST_BYTES {
        let ns = levels.ns_above(most / 2, life.end);
        return Some(if ns < life_ns / 3 && !is_churn { Pattern::Peak(ns) } else { Pattern::Freed });
    }
    let nearly_all = (live / 10 * 9).saturating_sub(bytes.live.error_bytes() as u64 / 2).max(live / 2);
    let mut times = (0..=75).map(|percent| part_of(life, percent));
    Some(times.find(|time| levels.floor(*time..life.end) >= nearly_all).map_or(Pattern::Held, Pattern::Level))
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::Estimate;

    /// The pattern of so many megabytes at each of 1,000 instants in ten seconds.
    fn pattern(megabytes: impl Fn(f64) -> f64) -> &'static str {
        let mut levels = Levels::default();
        (0..=1000)
            .for_each(|step| levels.set(step * 10_000_000, (1e6 * megabytes(step as f64 / 1000.0)) as u64));
        let [live, at_peak] =
            [levels.last(), levels.highest(0).1].map(|bytes| Estimate { bytes, variance: 0 });
        let bytes = Bytes { live, at_peak, allocated: at_peak.bytes, freed_at_exit: 0 };
        Trend::of(&levels, &(0..10_000_000_000), &bytes).pattern.map_or("", Pattern::name)
    }

    #[test]
    fn growth_is_seen_after_a_late_start_under_a_sawtooth_and_before_a_clearing_up() {
        assert_eq!(pattern(|time| 50.0 * time), "growing");
        assert_eq!(pattern(|time| 500.0 + 50.0 * (time - 0.6).max(0.0)), "growing");
        assert_eq!(pattern(|time| 80.0 * time + 20.0 * (time * 30.5).fract()), "growing");
        let with_spike = |time: f64| 50.0 * time + if (0.4..0.5).contains(&time) { 300.0 } else { 0.0 };
        assert_eq!(pattern(|time| if time < 0.95 { with_spike(time) } else { 0.0 }), "growing");
    }

    #[test]
    fn caches_peaks_and_sawteeth_are_no_growth() {
        assert_eq!(pattern(|time| 50.0 * time.min(0.6)), "level");
        assert_eq!(pattern(|time| 50.0 * (1.0 - (-time / 0.1).exp())), "level");
        assert_eq!(pattern(|time| if (0.4..0.45).contains(&time) { 90.0 } else { 0.1 }), "peak");
        assert_eq!(pattern(|time| if time < 0.9 { 90.0 } else { 0.0 }), "freed");
        assert_eq!(pattern(|time| 90.0 * (time * 7.9).fract()), "held");
        assert_eq!(pattern(|time| 0.5 * time), "");
    }
}
