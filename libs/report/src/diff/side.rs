//! One build's costs in each of its repeats.

use super::costs::{self, Cost, Key, WALL_TIME};
use crate::summary::Summary;
use std::collections::{BTreeMap, BTreeSet};

/// The cap on each repeat's rows. Cheaper rows are compared as one row of each kind, unless another repeat has them
/// among its own.
pub const MAX_ROWS: usize = 20_000;
pub const OTHER_ROWS: &str = "(others)";

/// Files of different ranks are one job. A further file of a rank belongs to the next repeat.
pub fn repeats(runs: &[Summary]) -> Vec<Vec<&Summary>> {
    let mut in_order = Vec::from_iter(runs);
    in_order.sort_by_key(|run| run.definitions.run.started_unix_ns);
    let mut files_of_rank = BTreeMap::<_, usize>::new();
    let mut repeats = Vec::<Vec<_>>::new();
    for run in in_order {
        let earlier = files_of_rank.entry(run.definitions.run.rank).or_default();
        if *earlier == repeats.len() {
            repeats.push(Vec::new());
        }
        repeats[*earlier].push(run);
        *earlier += 1;
    }
    repeats
}

fn costs_of_job<'run>(
    job: &[&'run Summary],
    is_idle_call: &dyn Fn(&str) -> bool,
    row_for: &dyn Fn(Key<'run>) -> Key<'run>,
) -> BTreeMap<Key<'run>, Cost> {
    let mut sums = BTreeMap::<_, Cost>::new();
    for run in job {
        costs::for_each(run, is_idle_call, &mut |key, cost| sums.entry(row_for(key)).or_default().add(&cost));
    }
    // Ranks run side by side, so a job takes as long as its longest.
    let ns = job.iter().map(|run| run.recorded_ns()).max().unwrap_or(0) as f64;
    sums.insert(WALL_TIME, Cost { ns, exposed_ns: ns, ..Cost::default() });
    sums
}

pub struct Side<'run> {
    repeats: Vec<BTreeMap<Key<'run>, Cost>>,
    pub has_folded: bool,
}

impl<'run> Side<'run> {
    /// Both sides fold the same rows, or a row that only one of them kept would read as a change.
    pub fn pair(sides: [&'run [Summary]; 2], is_idle_call: &dyn Fn(&str) -> bool) -> [Self; 2] {
        let costliest = sides.map(|runs| Self::costliest(runs, is_idle_call));
        if costliest.iter().all(|side| !side.has_folded) {
            return costliest;
        }
        let kept = BTreeSet::from_iter(
            costliest.into_iter().flat_map(|side| side.repeats).flat_map(BTreeMap::into_keys),
        );
        let row_for =
            |key: Key<'run>| if kept.contains(&key) { key } else { Key { name: OTHER_ROWS.into(), ..key } };
        sides.map(|runs| Self {
            repeats: repeats(runs).iter().map(|job| costs_of_job(job, is_idle_call, &row_for)).collect(),
            has_folded: true,
        })
    }

    fn costliest(runs: &'run [Summary], is_idle_call: &dyn Fn(&str) -> bool) -> Self {
        let mut side = Self { repeats: Vec::new(), has_folded: false };
        for job in repeats(runs) {
            let mut rows = costs_of_job(&job, is_idle_call, &|key| key);
            if rows.len() > MAX_ROWS {
                side.has_folded = true;
                let mut ranked = Vec::from_iter(rows.iter());
                ranked.sort_by(|(_, a), (_, b)| b.ns.total_cmp(&a.ns));
                rows = ranked[..MAX_ROWS].iter().map(|(key, cost)| (Key::clone(key), **cost)).collect();
            }
            side.repeats.push(rows);
        }
        side
    }

    pub fn repeat_count(&self) -> usize {
        self.repeats.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key<'run>> {
        self.repeats.iter().flat_map(BTreeMap::keys)
    }

    /// The mean of the repeats, with that mean's variance.
    pub fn mean(&self, key: &Key<'run>) -> Cost {
        let costs =
            Vec::from_iter(self.repeats.iter().map(|rows| rows.get(key).copied().unwrap_or_default()));
        let count = costs.len().max(1) as f64;
        let mut sum = Cost::default();
        costs.iter().for_each(|cost| sum.add(cost));
        let ns = sum.ns / count;
        let between_repeats =
            costs.iter().map(|cost| (cost.ns - ns).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        Cost {
            ns,
            calls: sum.calls.map(|calls| calls / count),
            variance: between_repeats.max(sum.variance / count) / count,
            os_ns: sum.os_ns / count,
            delayed_ns: sum.delayed_ns / count,
            exposed_ns: sum.exposed_ns / count,
        }
    }
}
