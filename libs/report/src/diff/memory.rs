//! What changed in memory between two builds that were both recorded with `--trace memory`.

use super::costs::lasting_name;
use super::side::repeats;
use crate::memory;
use crate::reports::memory::{name_with_kind, rows};
use crate::summary::Summary;
use crate::view::View;
use jtrace_trace::Estimate;
use std::collections::BTreeMap;
use std::slice::from_ref;

const LEAST_NOISE_BYTES: f64 = 1e6;
/// What threads' timing and the allocator's state do to a peak, as a part of it.
const DRIFT: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Bytes {
    pub old: f64,
    pub new: f64,
    pub noise: f64,
}

/// A row's kind and name.
type Key = (&'static str, String);

/// Each row's bytes in each repeat.
struct Side {
    repeats: usize,
    rows: BTreeMap<Key, Vec<Estimate>>,
}

impl Side {
    fn of(runs: &[Summary]) -> Self {
        let jobs = repeats(runs);
        let mut side = Self { repeats: jobs.len(), rows: BTreeMap::new() };
        for (repeat, job) in jobs.iter().enumerate() {
            let mut add = |key, estimate| {
                let by_repeat = side.rows.entry(key).or_insert_with(|| vec![Estimate::default(); jobs.len()]);
                by_repeat[repeat].add(estimate)
            };
            for row in job.iter().flat_map(|run| rows(from_ref(*run), &View::default())) {
                let name = name_with_kind(&lasting_name(row.caller.name), row.kind);
                add(("live_memory", name.clone()), row.bytes.live);
                add(("peak_memory", name), row.bytes.at_peak);
            }
            if let Some(bytes) = job.iter().filter_map(|run| memory::peak_resident_bytes(run)).max() {
                add(("resident", "peak resident size".into()), Estimate { bytes, variance: 0 });
            }
        }
        side
    }

    /// The mean of the repeats, and that mean's variance.
    fn mean(&self, key: &Key) -> (f64, f64) {
        let estimates = self.rows.get(key).map_or(&[][..], Vec::as_slice);
        let count = self.repeats.max(1) as f64;
        let mean = estimates.iter().map(|estimate| estimate.bytes as f64).sum::<f64>() / count;
        let within =
            estimates.iter().map(|estimate| (estimate.error_bytes() / 2.0).powi(2)).sum::<f64>() / count;
        let squares = estimates.iter().map(|estimate| (estimate.bytes as f64 - mean).powi(2)).sum::<f64>();
        (mean, within.max(squares / (count - 1.0).max(1.0)) / count)
    }
}

pub fn changes(old: &[Summary], new: &[Summary]) -> Vec<(Key, Bytes)> {
    let [old, new] = [old, new].map(Side::of);
    let only_in_new = new.rows.keys().filter(|key| !old.rows.contains_key(*key));
    let change = |key: &Key| {
        let (old, old_variance) = old.mean(key);
        let (new, new_variance) = new.mean(key);
        let noise = 3.0 * (old_variance + new_variance).sqrt() + DRIFT * old.min(new) + LEAST_NOISE_BYTES;
        (key.clone(), Bytes { old, new, noise })
    };
    old.rows.keys().chain(only_in_new).map(change).filter(|(_, bytes)| bytes.old + bytes.new != 0.0).collect()
}
