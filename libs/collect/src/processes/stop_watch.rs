//! Notes when processes are stopped, so that the time is not taken for a wait of theirs.

use super::process::Process;
use crate::sources::procfs;
use nix::unistd::{Pid, getpgid, getpgrp};
use std::ops::Range;
use std::sync::Arc;

/// How many processes are looked at in one probe. Others wait their turn.
const LOOKED_AT_ONCE: usize = 4;
/// A shorter stop is hardly worth a note, and may have been a debugger's look.
const LEAST_NOTED_NS: u64 = 50_000_000;

#[derive(Default)]
pub struct StopWatch {
    turn: usize,
    /// Of the process that has been stopped for longest.
    longest_ns: u64,
    last_job_stop: Range<u64>,
}

impl StopWatch {
    /// For a process that is stopped by itself, while the collector runs.
    pub fn look(&mut self, processes: &[&Arc<Process>], now: u64) {
        for _ in 0..LOOKED_AT_ONCE.min(processes.len()) {
            self.turn = (self.turn + 1) % processes.len();
            let process = processes[self.turn];
            process.stops.set(procfs::is_stopped(process.pid), now);
            self.measure(process, now);
        }
    }

    /// For a stop of the whole job, the collector included.
    pub fn add_job_stop(&mut self, processes: &[&Arc<Process>], stop: Range<u64>) {
        self.last_job_stop = stop;
        processes.iter().for_each(|process| self.apply_job_stop(process));
    }

    /// We hear of a process that began just before the job's stop only after the stop.
    pub fn catch_up(&mut self, process: &Process, alive_at: u64) {
        if alive_at < self.last_job_stop.end {
            self.apply_job_stop(process);
        }
    }

    fn apply_job_stop(&mut self, process: &Process) {
        let group = getpgid(Some(Pid::from_raw(process.pid as i32)));
        if group.is_ok_and(|group| group != getpgrp()) {
            return;
        }
        process.stops.begin(self.last_job_stop.start);
        process.stops.end(self.last_job_stop.end);
        self.measure(process, self.last_job_stop.end);
    }

    fn measure(&mut self, process: &Process, now: u64) {
        self.longest_ns = self.longest_ns.max(process.stops.ns_within(&(0..now)));
    }

    pub fn note(&self) -> Option<String> {
        let seconds = self.longest_ns as f64 / 1e9;
        (self.longest_ns >= LEAST_NOTED_NS).then(|| {
            format!("the program was stopped for {seconds:.1} s, as by Ctrl-Z. The durations of the run and of calls that were open include it.")
        })
    }
}
