//! The samples of some runs, with names: what every report on time and stacks starts from.

use crate::stacks::Path;
use crate::times::Times;
use crate::{Summary, View};
use jtrace_trace::{MAX_TIME, Wait};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

pub struct Slice<'run> {
    pub path: Path<'run>,
    /// The kind of traced call that this is time in, or `None` for time outside calls.
    pub call: Option<Wait>,
    pub times: Times,
    pub samples: u64,
}

/// In an order that depends on the events alone, so that ties fall the same way on every machine.
pub fn slices<'run>(runs: &'run [Summary], view: &View) -> Vec<Slice<'run>> {
    let mut slices = Vec::new();
    for run in runs {
        let (dozers, mut merged) = (dozing_threads(run), BTreeMap::<_, (Wait, Times, u64)>::new());
        for (key, sum) in &run.samples {
            let (_, times, samples) = merged.entry((key.stack, key.function, key.wait as i32)).or_insert((
                key.wait,
                Times::default(),
                0,
            ));
            *times += if dozers.contains(&key.thread) {
                sum.times(key.wait).with_sleep_as_idle()
            } else {
                sum.times(key.wait)
            };
            *samples += sum.count;
        }
        slices.extend(merged.into_iter().map(|((stack, function, _), (wait, times, samples))| Slice {
            path: run.definitions.path(stack, function, view),
            call: (function != 0).then_some(wait),
            times,
            samples,
        }));
    }
    slices.retain(|slice| view.keeps(&slice.path));
    slices
}

fn sampled_by_thread(run: &Summary) -> FxHashMap<u32, Times> {
    let mut threads = FxHashMap::<_, Times>::default();
    run.samples.iter().for_each(|(key, sum)| *threads.entry(key.thread).or_default() += sum.times(key.wait));
    threads
}

/// Threads that only sleep while others in their process work, such as a watchdog. Their sleep is idle time.
pub fn dozing_threads(run: &Summary) -> FxHashSet<u32> {
    let (threads, mut work) = (sampled_by_thread(run), FxHashMap::<u32, u64>::default());
    let process = |thread: &u32| run.definitions.threads.get(thread).map_or(0, |thread| thread.process);
    let working = |times: &Times| times.with_sleep_as_idle().busy();
    for (thread, times) in &threads {
        work.entry(process(thread))
            .and_modify(|sum| *sum = sum.saturating_add(working(times)))
            .or_insert(working(times));
    }
    let dozes = |(thread, times): &(&u32, &Times)| {
        let sleep = times.of(Wait::Sleep);
        working(times) < sleep / 50 && work[&process(thread)] - working(times) > sleep / 10
    };
    threads.iter().filter(dozes).map(|(thread, _)| *thread).collect()
}

pub struct ThreadTimes {
    pub thread: u32,
    pub lifetime: u64,
    /// By the kernel's account, which includes what no sample explains.
    pub cpu: u64,
    pub sampled: Times,
}

pub fn threads(run: &Summary) -> Vec<ThreadTimes> {
    let (sampled, dozers) = (sampled_by_thread(run), dozing_threads(run));
    let times = |(&thread, begin): (&u32, &jtrace_trace::Thread)| {
        let (end, sampled) =
            (run.definitions.thread_ends.get(&thread), sampled.get(&thread).copied().unwrap_or_default());
        ThreadTimes {
            thread,
            lifetime: end.map_or(run.duration_ns(), |end| end.time).saturating_sub(begin.start).min(MAX_TIME),
            cpu: end.map(|end| end.cpu_ns).filter(|cpu| *cpu != 0).unwrap_or(sampled.cpu).min(MAX_TIME),
            sampled: if dozers.contains(&thread) { sampled.with_sleep_as_idle() } else { sampled },
        }
    };
    run.definitions.threads.iter().map(times).collect()
}

pub fn cpu_ns(runs: &[Summary]) -> u64 {
    runs.iter().flat_map(threads).fold(0, |sum, thread| thread.cpu.saturating_add(sum))
}

/// Adds up weights by key, and tells which keys have the most.
pub struct Tally<Key>(BTreeMap<Key, u64>);

impl<Key> Default for Tally<Key> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Key: Ord + Copy> Tally<Key> {
    pub fn add(&mut self, key: Key, weight: u64) {
        let sum = self.0.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }

    /// Largest first.
    pub fn ranked(&self) -> Vec<(Key, u64)> {
        let mut ranked: Vec<_> = self.0.iter().map(|(key, weight)| (*key, *weight)).collect();
        ranked.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        ranked
    }

    pub fn top(&self) -> Option<Key> {
        self.0.iter().rev().max_by_key(|(_, weight)| **weight).map(|(key, _)| *key)
    }

    pub fn total(&self) -> u64 {
        self.0.values().fold(0, |sum, weight| weight.saturating_add(sum))
    }
}

impl<Key: Ord + Copy> FromIterator<(Key, u64)> for Tally<Key> {
    fn from_iter<Items: IntoIterator<Item = (Key, u64)>>(items: Items) -> Self {
        let mut tally = Self::default();
        items.into_iter().for_each(|(key, weight)| tally.add(key, weight));
        tally
    }
}
