//! The statistics of one function's calls, in constant memory.

use hdrhistogram::Histogram;
use jtrace_trace::{Call, GroupSum, Statistics};

/// Up to this many durations are kept, which makes quantiles exact.
const KEPT: usize = 1024;
/// Calls shorter than this, in nanoseconds, can come faster than they could be added up one by one.
const SHORT: usize = 512;

/// The timing columns of a row. The statistics cover the `timed` calls.
#[derive(Clone, Copy, Default)]
pub struct Stats {
    pub calls: u64,
    pub timed: u64,
    pub counted: u64,
    pub unfinished: u64,
    pub unfinished_ns: u64,
    pub errors: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
    pub p99: u64,
    pub mean: f64,
    pub median: f64,
    pub deviation: f64,
}

#[derive(Clone, Default)]
pub struct Timing {
    pub timed: u64,
    /// Calls that were counted and not timed.
    pub counted: u64,
    pub unfinished: u64,
    /// How long the unfinished calls had been open, which is in none of the statistics.
    pub unfinished_ns: u64,
    pub errors: u64,
    sum: u128,
    squares: u128,
    /// The part of `sum` that is inside another call of the same function.
    recursive_ns: u64,
    pub nested_ns: u64,
    min: u64,
    max: u64,
    kept: Vec<u64>,
    /// Takes over from `kept`. Two significant digits put a bucket's middle within 0.4% of its values.
    histogram: Option<Box<Histogram<u64>>>,
    /// Once there is a histogram, short calls are only counted here, by duration. `merge` takes them in, so
    /// statistics are to be read from a merged `Timing`.
    short: Vec<u64>,
}

impl Timing {
    #[inline(always)]
    pub fn add(&mut self, call: &Call) {
        if call.unfinished {
            self.unfinished += 1;
            self.unfinished_ns = self.unfinished_ns.saturating_add(call.duration);
            return;
        }
        self.errors += u64::from(call.failed);
        self.nested_ns = self.nested_ns.wrapping_add(call.nested_ns);
        if call.recursive {
            self.recursive_ns = self.recursive_ns.wrapping_add(call.net_ns());
        }
        self.add_duration(call.net_ns());
    }

    /// All but the durations of a digest's calls.
    pub fn add_group(&mut self, group: &GroupSum) {
        self.errors += group.errors;
        self.nested_ns = self.nested_ns.wrapping_add(group.nested_ns);
        self.recursive_ns = self.recursive_ns.wrapping_add(group.recursive_ns);
    }

    #[inline(always)]
    pub fn add_duration(&mut self, duration: u64) {
        self.add_durations(duration, 1);
    }

    #[inline(always)]
    pub fn add_durations(&mut self, duration: u64, calls: u64) {
        match self.short.get_mut(duration as usize) {
            Some(count) => *count += calls,
            None => {
                self.add_many(duration, calls);
                if self.short.is_empty() && self.histogram.is_some() {
                    self.short = vec![0; SHORT];
                }
            }
        }
    }

    pub(crate) fn add_many(&mut self, duration: u64, count: u64) {
        self.min = if self.timed == 0 { duration } else { self.min.min(duration) };
        self.max = self.max.max(duration);
        self.timed += count;
        self.sum += u128::from(duration) * u128::from(count);
        self.squares = self.squares.wrapping_add(u128::from(duration).pow(2).wrapping_mul(count.into()));
        self.remember(duration, count);
    }

    fn remember(&mut self, duration: u64, count: u64) {
        match &mut self.histogram {
            None if count <= (KEPT - self.kept.len()) as u64 => {
                self.kept.extend(std::iter::repeat_n(duration, count as usize))
            }
            Some(histogram) => _ = histogram.record_n(duration, count),
            None => _ = self.histogram().record_n(duration, count),
        }
    }

    #[cold]
    fn histogram(&mut self) -> &mut Histogram<u64> {
        self.histogram.get_or_insert_with(|| {
            let mut histogram = Histogram::new(2).expect("two digits are within the limits");
            std::mem::take(&mut self.kept).into_iter().for_each(|duration| _ = histogram.record(duration));
            Box::new(histogram)
        })
    }

    pub fn merge(&mut self, other: &Self) {
        if other.timed != 0 {
            self.min = if self.timed == 0 { other.min } else { self.min.min(other.min) };
        }
        self.max = self.max.max(other.max);
        self.timed += other.timed;
        self.counted = self.counted.saturating_add(other.counted);
        self.unfinished += other.unfinished;
        self.unfinished_ns = self.unfinished_ns.saturating_add(other.unfinished_ns);
        self.errors += other.errors;
        self.sum += other.sum;
        self.squares = self.squares.wrapping_add(other.squares);
        self.recursive_ns = self.recursive_ns.wrapping_add(other.recursive_ns);
        self.nested_ns = self.nested_ns.wrapping_add(other.nested_ns);
        other.kept.iter().for_each(|duration| self.remember(*duration, 1));
        for (&count, duration) in other.short.iter().zip(0..) {
            if count != 0 {
                self.add_many(duration, count);
            }
        }
        if let Some(theirs) = &other.histogram {
            _ = self.histogram().add(&**theirs);
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            calls: self.calls(),
            timed: self.timed,
            counted: self.counted,
            unfinished: self.unfinished,
            unfinished_ns: self.unfinished_ns,
            errors: self.errors,
            total: self.total_ns(),
            min: self.min,
            max: self.max,
            p99: self.percentile(99),
            mean: self.mean(),
            median: self.median(),
            deviation: self.deviation(),
        }
    }

    pub fn calls(&self) -> u64 {
        (self.timed + self.unfinished).saturating_add(self.counted)
    }

    /// Recursion counts once.
    pub fn total_ns(&self) -> u64 {
        (self.sum as u64).saturating_sub(self.recursive_ns)
    }

    pub fn self_ns(&self) -> u64 {
        (self.sum as u64).saturating_sub(self.nested_ns)
    }

    pub fn min(&self) -> u64 {
        self.min
    }

    pub fn max(&self) -> u64 {
        self.max
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.timed.max(1) as f64
    }

    /// The sample standard deviation. Whole numbers are subtracted first, so long and nearly equal calls lose
    /// no digits.
    pub fn deviation(&self) -> f64 {
        if self.timed < 2 {
            return 0.0;
        }
        let count = u128::from(self.timed);
        let mean = self.sum / count;
        let remainder = self.sum % count;
        let about_mean = self.squares.wrapping_sub(mean.wrapping_mul(self.sum + remainder));
        let squared_deviations = (about_mean as f64 - (remainder as f64).powi(2) / count as f64).max(0.0);
        (squared_deviations / (count - 1) as f64).sqrt()
    }

    /// The mean of the middle two for an even count.
    pub fn median(&self) -> f64 {
        (self.ranked(self.timed.div_ceil(2)) as f64 + self.ranked(self.timed / 2 + 1) as f64) / 2.0
    }

    /// The shortest duration that `percent` of the calls do not exceed.
    pub fn percentile(&self, percent: u64) -> u64 {
        self.ranked((self.timed * percent).div_ceil(100))
    }

    /// The duration with this rank, counted from 1.
    fn ranked(&self, rank: u64) -> u64 {
        let Some(histogram) = &self.histogram else {
            let index = (rank as usize).saturating_sub(1);
            if index >= self.kept.len() {
                return 0;
            }
            let mut kept = self.kept.clone();
            let (_, duration, _) = kept.select_nth_unstable(index);
            return *duration;
        };
        let value = histogram.value_at_quantile((rank as f64 - 0.5) / self.timed as f64);
        histogram.median_equivalent(value).clamp(self.min, self.max)
    }

    /// The number and total time of the calls that took at least `threshold`.
    pub fn tail(&self, threshold: u64) -> (u64, u64) {
        let buckets = self.histogram.iter().flat_map(|histogram| {
            let middle = |value| histogram.median_equivalent(value).min(self.max);
            histogram
                .iter_recorded()
                .map(move |step| (middle(step.value_iterated_to()), step.count_at_value()))
        });
        let all = self.kept.iter().map(|duration| (*duration, 1)).chain(buckets);
        let mut calls = 0;
        let mut total_ns = 0_u64;
        for (duration, count) in all.filter(|(duration, _)| *duration >= threshold) {
            calls += count;
            total_ns = total_ns.saturating_add(duration.saturating_mul(count));
        }
        (calls, total_ns)
    }
}

impl From<&Timing> for Statistics {
    fn from(timing: &Timing) -> Self {
        let mut all = Timing::default();
        all.merge(timing);
        let (values, counts) = match &all.histogram {
            None => (all.kept, Vec::new()),
            Some(histogram) => histogram
                .iter_recorded()
                .map(|step| (step.value_iterated_to(), step.count_at_value()))
                .unzip(),
        };
        Self {
            timed: all.timed,
            counted: all.counted,
            unfinished: all.unfinished,
            unfinished_ns: all.unfinished_ns,
            errors: all.errors,
            sum: all.sum as u64,
            squares_low: all.squares as u64,
            squares_high: (all.squares >> 64) as u64,
            recursive_ns: all.recursive_ns,
            nested_ns: all.nested_ns,
            min: all.min,
            max: all.max,
            values,
            counts,
        }
    }
}

impl From<&Statistics> for Timing {
    fn from(saved: &Statistics) -> Self {
        let Statistics { counted, unfinished_ns, recursive_ns, nested_ns, min, max, .. } = *saved;
        // Counts from a file must leave room to be added up.
        let [timed, unfinished, errors] =
            [saved.timed, saved.unfinished, saved.errors].map(|count| count.min(1 << 44));
        let sum = saved.sum.into();
        let squares = u128::from(saved.squares_high) << 64 | u128::from(saved.squares_low);
        let mut timing = Self {
            timed,
            counted,
            unfinished,
            unfinished_ns,
            errors,
            sum,
            squares,
            recursive_ns,
            nested_ns,
            min: min.min(max),
            max,
            ..Self::default()
        };
        if !saved.counts.is_empty() {
            timing.histogram();
        }
        let counts = saved.counts.iter().map(|count| (*count).min(timed)).chain(std::iter::repeat(1));
        saved.values.iter().zip(counts).for_each(|(value, count)| timing.remember(*value, count));
        timing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn timing(durations: &[u64]) -> Timing {
        let mut timing = Timing::default();
        durations.iter().for_each(|duration| timing.add_duration(*duration));
        timing
    }

    #[test]
    fn long_and_nearly_equal_calls_keep_their_deviation() {
        let hour = 3_600_000_000_000;
        assert_eq!(timing(&[hour, hour + 1, hour + 2]).deviation(), 1.0);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn merged_parts_agree_with_sorting_everything(
            durations in prop::collection::vec((0..40_u32, any::<u64>()), 2..4000),
            cut: prop::sample::Index,
        ) {
            let mut all: Vec<u64> = durations.iter().map(|(bits, random)| random % (1 << bits)).collect();
            let (first, second) = all.split_at(cut.index(all.len()));
            let mut merged = Timing::default();
            merged.merge(&(&Statistics::from(&timing(first))).into());
            merged.merge(&timing(second));
            all.sort();
            let (count, sum) = (all.len(), all.iter().sum::<u64>());
            prop_assert_eq!((merged.total_ns(), merged.min(), merged.max()), (sum, all[0], all[count - 1]));
            let squares: f64 = all.iter().map(|value| (*value as f64 - sum as f64 / count as f64).powi(2)).sum();
            let close = |got: f64, truth: f64, share: f64| (got - truth).abs() <= truth * share;
            prop_assert!(close(merged.deviation(), (squares / (count - 1) as f64).sqrt(), 1e-9));
            let share = if count <= KEPT { 0.0 } else { 0.01 };
            prop_assert!(close(merged.median(), (all[(count - 1) / 2] + all[count / 2]) as f64 / 2.0, share));
            prop_assert!(close(merged.percentile(99) as f64, all[(count * 99).div_ceil(100) - 1] as f64, share));
        }
    }
}
