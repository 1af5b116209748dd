//! Finds out when a whole job was stopped, as by Ctrl-Z. That stops the collector too, so it cannot watch.

use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use std::ops::Range;

/// Rounds are never this far apart unless something held the collector up.
const LEAST_GAP_NS: u64 = 60_000_000;

pub struct JobStops {
    /// Our child, if the program is.
    program: Option<Pid>,
    last_awake: u64,
}

impl JobStops {
    pub fn new(child: Option<u32>) -> Self {
        Self { program: child.map(|pid| Pid::from_raw(pid as i32)), last_awake: 0 }
    }

    /// Call it at each round. A long gap since the previous one was a stop if the program has been continued.
    pub fn since_last_round(&mut self, now: u64, is_probe: bool) -> Option<Range<u64>> {
        let gap = std::mem::replace(&mut self.last_awake, now)..now;
        let is_long = gap.end.saturating_sub(gap.start) >= LEAST_GAP_NS;
        if !is_long && !is_probe {
            return None;
        }
        // The kernel tells of each continuation once, so asking often keeps an old one from being taken for this.
        let status = waitid(Id::Pid(self.program?), WaitPidFlag::WCONTINUED | WaitPidFlag::WNOHANG);
        (is_long && matches!(status, Ok(WaitStatus::Continued(_)))).then_some(gap)
    }
}
