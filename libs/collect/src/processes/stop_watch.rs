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
}

impl StopWatch {
    /// For a process that is stopped by itself, while the collector runs.
    pub fn look(&mut self, processes: &[&Arc<Process>], now: u64) {
        for _ in 0..LOOKED_AT_ONCE.min(processes.len()) {
            self.turn = (self.turn + 1) % processes.len();
            let process = processes[self.turn];
            if procfs::is_stopped(process.pid) {
                process.stops.begin(now);
            } else {
                process.stops.end(now);
            }
            self.measure(process, now);
        }
    }

    /// For a stop of the whole job, the collector included.
    pub fn add_job_stop(&mut self, processes: &[&Arc<Process>], stop: &Range<u64>) {
        let has_left_job =
            |pid: u32| getpgid(Some(Pid::from_raw(pid as i32))).is_ok_and(|group| group != getpgrp());
        for process in processes.iter().filter(|process| !has_left_job(process.pid)) {
            process.stops.begin(stop.start);
            process.stops.end(stop.end);
            self.measure(process, stop.end);
        }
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
