//! Job servers, such as `make -j`, which give the next job to whichever slot is free.
//!
//! Keeping the real order would tie each job to the slot that it happened to get. So a batch of children is scheduled
//! anew in each lane, from the first one's start until none is left.

use super::{LANES, Lanes};
use crate::definitions::Definitions;
use crate::flow::links::Source;
use crate::text::program_name;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The cap on the jobs of all batches together. A longer batch keeps its real order.
const MOST_JOBS: usize = 20_000;
/// If the real jobs, scheduled anew, end this much sooner than they did, something else held them back.
const LEAST_FIT: f64 = 0.85;
/// Only so many of the latest jobs are searched for those that still run.
const JOBS_SEARCHED: usize = 1024;
/// Nested servers each empty their own batch, so several are kept.
const MOST_EMPTIED_BATCHES: usize = 16;
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "busybox"];

#[derive(Clone)]
struct Job {
    start: u64,
    end: Option<u64>,
    /// Its gain at its start, and then what it has gained since.
    gain: Lanes,
}

#[derive(Clone)]
struct Batch {
    jobs: Vec<Job>,
    first_gain: Lanes,
    first_capacity: Lanes,
    running: usize,
    slots: usize,
    /// A job has been collected while a later one ran.
    is_out_of_order: bool,
}

/// A batch whose known jobs have all been collected. A job is known only from its first step, so one that has been
/// launched already may yet join it.
#[derive(Clone)]
struct EmptiedBatch {
    starter: u32,
    time: u64,
    batch: Batch,
}

#[derive(Clone, Default)]
pub struct Jobs {
    /// By the thread that starts them.
    batches: FxHashMap<u32, Batch>,
    /// By pid: the batch, and the place in it.
    running: FxHashMap<u32, (u32, usize)>,
    count: usize,
    /// The latest comes last.
    emptied: VecDeque<EmptiedBatch>,
}

impl Jobs {
    pub fn clear_lane(&mut self, lane: usize) {
        let emptied = self.emptied.iter_mut().map(|emptied| &mut emptied.batch);
        for batch in self.batches.values_mut().chain(emptied) {
            batch.first_gain[lane] = 0.0;
            batch.jobs.iter_mut().for_each(|job| job.gain[lane] = 0.0);
        }
    }

    pub fn start(&mut self, launch: &Source, pid: u32, gain: &Lanes, capacity: &Lanes) {
        if self.count >= MOST_JOBS {
            *self = Self::default();
        }
        self.reopen_batch_of(launch);
        let batch = self.batches.entry(launch.thread).or_insert_with(|| Batch {
            jobs: Vec::new(),
            first_gain: *gain,
            first_capacity: *capacity,
            running: 0,
            slots: 0,
            is_out_of_order: false,
        });
        self.running.insert(pid, (launch.thread, batch.jobs.len()));
        self.count += 1;
        batch.jobs.push(Job { start: launch.time, end: None, gain: *gain });
        batch.running += 1;
        let unended = batch.jobs.iter().rev().take(JOBS_SEARCHED).filter(|job| job.end.is_none()).count();
        batch.slots = batch.slots.max(unended);
    }

    /// Does nothing unless the batch was emptied after this launch.
    fn reopen_batch_of(&mut self, launch: &Source) {
        let was_open_at_launch =
            |emptied: &EmptiedBatch| emptied.starter == launch.thread && launch.time < emptied.time;
        if let Some(place) = self.emptied.iter().position(was_open_at_launch)
            && let Some(EmptiedBatch { batch, .. }) = self.emptied.remove(place)
        {
            self.count += batch.jobs.len();
            self.batches.insert(launch.thread, batch);
        }
    }

    fn keep_emptied(&mut self, latest: EmptiedBatch) {
        self.emptied.retain(|emptied| emptied.starter != latest.starter);
        self.emptied.push_back(latest);
        while self.emptied.len() > MOST_EMPTIED_BATCHES || self.emptied_jobs() > MOST_JOBS {
            self.emptied.pop_front();
        }
    }

    fn emptied_jobs(&self) -> usize {
        self.emptied.iter().map(|emptied| emptied.batch.jobs.len()).sum()
    }

    pub fn end(&mut self, pid: u32, time: u64, gain: &Lanes) {
        if let Some((thread, place)) = self.running.get(&pid)
            && let Some(batch) = self.batches.get_mut(thread)
            && let Some(job) = batch.jobs.get_mut(*place)
            && job.end.is_none()
        {
            job.end = Some(time);
            job.gain = Lanes::from_fn(|lane| gain[lane] - job.gain[lane]);
        }
    }

    /// Returns the thread's gain if this ends a job server's batch.
    pub fn reap(
        &mut self,
        thread: u32,
        pid: u32,
        time: u64,
        capacity: &Lanes,
        run: &Definitions,
    ) -> Option<Lanes> {
        let (starter, place) = self.running.remove(&pid)?;
        let batch = self.batches.get_mut(&starter)?;
        batch.running = batch.running.saturating_sub(1);
        batch.is_out_of_order |=
            batch.jobs.last().is_some_and(|last| last.end.is_none()) && place + 1 < batch.jobs.len();
        if batch.running != 0 {
            return None;
        }
        let batch = self.batches.remove(&starter)?;
        self.count = self.count.saturating_sub(batch.jobs.len());
        // A shell that runs one command after another beside a daemon has no slots.
        let program = run.process_of(thread).and_then(|process| program_name(&process.command));
        let is_shell = program.is_some_and(|name| SHELLS.contains(&name));
        let has_slots =
            batch.slots > 1 && batch.jobs.len() > batch.slots && (batch.is_out_of_order || !is_shell);
        let gain = if has_slots { batch.gain(capacity) } else { None };
        // A job that collects its own child, as gcc does, must not displace its server's batch.
        if batch.slots > 1 {
            self.keep_emptied(EmptiedBatch { starter, time, batch });
        }
        gain
    }
}

impl Batch {
    fn gain(&self, capacity: &Lanes) -> Option<Lanes> {
        let lengths = Option::<Vec<f64>>::from_iter(
            self.jobs.iter().map(|job| Some(job.end?.saturating_sub(job.start) as f64)),
        )?;
        let real_ns =
            self.jobs.iter().filter_map(|job| job.end).max()?.saturating_sub(self.jobs[0].start) as f64;
        let scheduled_ns = self.makespan(lengths.iter().copied());
        if scheduled_ns < LEAST_FIT * real_ns {
            return None;
        }
        let mut gain = self.first_gain;
        for lane in 0..LANES {
            let shortened = self
                .jobs
                .iter()
                .zip(&lengths)
                .map(|(job, length)| length - job.gain[lane].clamp(0.0, *length));
            let most_ns = capacity[lane] - self.first_capacity[lane] + (1.0 - LEAST_FIT) / 3.0 * real_ns;
            gain[lane] += (scheduled_ns - self.makespan(shortened)).min(most_ns).max(0.0);
        }
        Some(gain)
    }

    /// How long the jobs take if each in turn goes to the slot that is free first.
    fn makespan(&self, lengths: impl Iterator<Item = f64>) -> f64 {
        let mut free_at = vec![0.0_f64; self.slots];
        for length in lengths {
            if let Some(slot) = free_at.iter_mut().min_by(|a, b| a.total_cmp(b)) {
                *slot += length;
            }
        }
        free_at.into_iter().fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_begins_after_the_others_were_collected_is_of_their_batch_if_it_was_launched_before() {
        const SERVER: u32 = 1;
        const OTHER_SERVER: u32 = 2;
        const WITHOUT_LONG_JOB: usize = LANES - 1;
        let no_gain = Lanes::default();
        let capacity = Lanes::from_fn(|_| 1e9);
        let run = Definitions::default();
        for (launched_at, expected) in [(199, Some(100.0)), (201, None)] {
            let mut jobs = Jobs::default();
            let start = |jobs: &mut Jobs, pid, time| {
                jobs.start(&Source { thread: SERVER, time, node: 0, stack: 0 }, pid, &no_gain, &no_gain)
            };
            let collect = |jobs: &mut Jobs, pid, time, gained| {
                let gain = Lanes::from_fn(|lane| if lane == WITHOUT_LONG_JOB { gained } else { 0.0 });
                jobs.end(pid, time, &gain);
                jobs.reap(SERVER, pid, time, &capacity, &run).map(|gain| gain[WITHOUT_LONG_JOB].round())
            };
            start(&mut jobs, 10, 0);
            start(&mut jobs, 11, 0);
            collect(&mut jobs, 11, 100, 0.0);
            start(&mut jobs, 12, 100);
            collect(&mut jobs, 12, 199, 0.0);
            collect(&mut jobs, 10, 200, 200.0);
            for pid in [20, 21] {
                let launch = Source { thread: OTHER_SERVER, time: 150, node: 0, stack: 0 };
                jobs.start(&launch, pid, &no_gain, &no_gain);
            }
            for pid in [20, 21] {
                jobs.end(pid, 200, &no_gain);
                jobs.reap(OTHER_SERVER, pid, 200, &capacity, &run);
            }
            start(&mut jobs, 13, launched_at);
            assert_eq!(collect(&mut jobs, 13, 300, 0.0), expected);
        }
    }
}
