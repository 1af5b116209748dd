//! Estimates how much longer the run took for being traced.
//!
//! What tracing costs threads that run side by side delays the run only once. The collector's own work delays it only
//! while no processor is spare. Both change over a run, so the run is cut into periods.

use crate::facts::Load;

const FIRST_PERIOD_NS: u64 = 40_000_000;
/// In a longer run, periods are joined in pairs.
const MOST_PERIODS: u64 = 4096;

#[derive(Clone, Copy, Default)]
struct Period {
    cpu_ns: f64,
    overhead_ns: f64,
    reply_ns: f64,
    stall_ns: f64,
    collector_ns: f64,
}

impl Period {
    fn add(&mut self, other: &Self, part: f64) {
        self.cpu_ns += other.cpu_ns * part;
        self.overhead_ns += other.overhead_ns * part;
        self.reply_ns += other.reply_ns * part;
        self.stall_ns += other.stall_ns * part;
        self.collector_ns += other.collector_ns * part;
    }

    fn added_ns(&self, length_ns: f64, processors: f64) -> f64 {
        let busy_processors = (self.cpu_ns / length_ns).min(processors);
        let left_by_collector = (1.0 - self.collector_ns / length_ns).max(0.05);
        // This share of the collector's time came out of the program's, since no processor was spare.
        let crowding = ((busy_processors - (processors - 1.0)) / left_by_collector).clamp(0.0, 1.0);
        let waits_ns = self.reply_ns + self.stall_ns + crowding * self.collector_ns;
        let side_by_side = (self.cpu_ns + waits_ns) / length_ns;
        if side_by_side <= 1.0 {
            return self.overhead_ns + waits_ns;
        }
        let untraced_ns = (self.cpu_ns - self.overhead_ns).max(0.0) / side_by_side.min(processors);
        // A period may have been given more CPU time than fits in it.
        length_ns.max(self.cpu_ns / processors) - untraced_ns
    }
}

pub struct Slowdown {
    period_ns: u64,
    periods: Vec<Period>,
}

impl Default for Slowdown {
    fn default() -> Self {
        Self { period_ns: FIRST_PERIOD_NS, periods: Vec::new() }
    }
}

impl Slowdown {
    pub fn add(&mut self, load: &Load, until: u64) {
        let until = until.max(1);
        while until / self.period_ns >= MOST_PERIODS {
            self.join_periods();
        }
        let whole = Period {
            cpu_ns: load.cpu_ns as f64,
            overhead_ns: load.overhead_ns as f64,
            reply_ns: load.reply_ns as f64,
            stall_ns: load.stall_ns as f64,
            collector_ns: load.collector_ns as f64,
        };
        // A thread's CPU time may become known long after it was used.
        let least_ns = load.cpu_ns.max(load.stall_ns).max(load.reply_ns).max(1);
        let since = load.since.min(until.saturating_sub(least_ns));
        let indexes = since / self.period_ns..=(until - 1) / self.period_ns;
        self.periods.resize(self.periods.len().max(*indexes.end() as usize + 1), Period::default());
        for index in indexes {
            let inside_ns = until.min((index + 1) * self.period_ns) - since.max(index * self.period_ns);
            self.periods[index as usize].add(&whole, inside_ns as f64 / (until - since) as f64);
        }
    }

    fn join_periods(&mut self) {
        let join = |pair: &[Period]| {
            let mut joined = Period::default();
            pair.iter().for_each(|period| joined.add(period, 1.0));
            joined
        };
        self.periods = self.periods.chunks(2).map(join).collect();
        self.period_ns *= 2;
    }

    /// Of all threads together, stalls aside.
    pub fn overhead_ns(&self) -> u64 {
        self.periods.iter().map(|period| period.overhead_ns + period.reply_ns).sum::<f64>() as u64
    }

    pub fn added_ns(&self, processors: usize, duration_ns: u64) -> u64 {
        let added = |(period, index): (&Period, u64)| {
            let length_ns = duration_ns.saturating_sub(index * self.period_ns).min(self.period_ns) as f64;
            if length_ns == 0.0 {
                0.0
            } else {
                period.added_ns(length_ns, processors as f64).min(0.98 * length_ns)
            }
        };
        self.periods.iter().zip(0..).map(added).sum::<f64>() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// In hundredths of the run, when a tenth of each thread's time goes to tracing and the collector uses a fifth.
    fn added(threads: u64, processors: usize, seconds: u64) -> u64 {
        let (mut slowdown, duration_ns) = (Slowdown::default(), seconds * SECOND);
        let cpu_ns = duration_ns.min((duration_ns * processors as u64 - duration_ns / 5) / threads);
        (0..threads).for_each(|_| {
            slowdown.add(&Load { cpu_ns, overhead_ns: cpu_ns / 10, ..Load::default() }, duration_ns)
        });
        slowdown.add(&Load { collector_ns: duration_ns / 5, ..Load::default() }, duration_ns);
        (slowdown.added_ns(processors, duration_ns) * 100 + duration_ns / 2) / duration_ns
    }

    #[test]
    fn threads_side_by_side_count_once_and_the_collector_only_on_a_crowded_machine() {
        assert_eq!([added(1, 2, 1), added(8, 16, 1), added(8, 16, 1000)], [10; 3]);
        assert_eq!([added(1, 1, 1), added(90, 2, 1)], [28, 19]);
    }

    #[test]
    fn many_stalled_threads_lose_only_what_the_processors_could_have_done() {
        let mut slowdown = Slowdown::default();
        slowdown.add(&Load { cpu_ns: SECOND, stall_ns: SECOND, ..Load::default() }, SECOND);
        (0..80).for_each(|_| slowdown.add(&Load { stall_ns: SECOND, ..Load::default() }, SECOND));
        assert!(slowdown.added_ns(2, SECOND).abs_diff(SECOND / 2) < 1000);
    }
}
