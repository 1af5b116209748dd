//! How much a row may differ between runs of one program.

use super::costs::Cost;

/// How many standard deviations count as noise.
const SIGMAS: f64 = 3.0;
/// What a machine's speed may drift by between two runs, which neither run can see.
const DRIFT: f64 = 0.15;
/// Calls to the operating system drift by this much more, with its caches and its scheduling.
const OS_DRIFT: f64 = 0.25;
/// From this many runs on each side, their own spread stands in for those guesses.
const ENOUGH_REPEATS: usize = 3;
/// A change below this share of the run, or this time, matters to nobody.
const LEAST_SHARE: f64 = 0.03;
const LEAST_NS: f64 = 5e6;

pub struct Noise {
    /// The number of repeats on the side that has fewer.
    pub repeats: usize,
    pub longest_run_ns: f64,
    /// How much queueing and stopping may have moved the time of one run, if that is known.
    pub load_allowance_ns: Option<f64>,
}

impl Noise {
    /// `ranks` is how many runs are added up in the row.
    pub fn ns(&self, old: &Cost, new: &Cost, ranks: usize) -> f64 {
        let mut ns = SIGMAS * (old.variance + new.variance).sqrt();
        if self.repeats < ENOUGH_REPEATS {
            ns += DRIFT * old.ns.min(new.ns) + OS_DRIFT * old.os_ns.min(new.os_ns);
        }
        if let Some(allowance_ns) = self.load_allowance_ns {
            ns += (new.delayed_ns - old.delayed_ns).abs();
            ns += old.exposed_ns.max(new.exposed_ns).min(allowance_ns * ranks as f64);
        }
        ns.max(LEAST_NS).max(self.longest_run_ns * LEAST_SHARE * ranks as f64)
    }
}
