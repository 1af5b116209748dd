//! Finds out when a whole job was stopped, as by Ctrl-Z. That stops the collector too, so it cannot watch.
//!
//! A stop leaves two signs: a long gap between two rounds, and the kernel's word that the program was continued.

use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use std::ops::Range;

/// Rounds are never this far apart unless something held the collector up.
const LEAST_GAP_NS: u64 = 60_000_000;

pub struct JobStops {
    /// Our child, if the program is.
    program: Option<Pid>,
    last_cutoff: u64,
    /// The last round heard of a continuation but had no gap: the stop may have come just after it read the clock.
    has_unmatched_continuation: bool,
}

impl JobStops {
    pub fn new(child: Option<u32>) -> Self {
        let program = child.map(|pid| Pid::from_raw(pid as i32));
        Self { program, last_cutoff: 0, has_unmatched_continuation: false }
    }

    /// Call it at each round, with the time up to which the round takes records.
    pub fn before(&mut self, cutoff: u64, is_probe: bool) -> Option<Range<u64>> {
        let program = self.program?;
        self.match_signs(cutoff, is_probe, || was_continued(program))
    }

    fn match_signs(
        &mut self,
        cutoff: u64,
        is_probe: bool,
        was_continued: impl FnOnce() -> bool,
    ) -> Option<Range<u64>> {
        let gap = std::mem::replace(&mut self.last_cutoff, cutoff)..cutoff;
        let was_continued_earlier = std::mem::take(&mut self.has_unmatched_continuation);
        if gap.end.saturating_sub(gap.start) < LEAST_GAP_NS {
            // Asking often keeps an old continuation from being matched with a later gap.
            self.has_unmatched_continuation = is_probe && was_continued();
            return None;
        }
        (was_continued() || was_continued_earlier).then_some(gap)
    }
}

/// The kernel tells of each continuation once.
fn was_continued(program: Pid) -> bool {
    let status = waitid(Id::Pid(program), WaitPidFlag::WCONTINUED | WaitPidFlag::WNOHANG);
    matches!(status, Ok(WaitStatus::Continued(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Each round is its cutoff in milliseconds, and whether it hears of a continuation.
    fn stops_in(rounds: &[(u64, bool)]) -> Vec<(u64, u64)> {
        let mut stops = JobStops::new(None);
        let found = rounds.iter().filter_map(|&(ms, heard)| stops.match_signs(ms * MS, true, || heard));
        found.map(|stop| (stop.start / MS, stop.end / MS)).collect()
    }

    #[test]
    fn a_stop_is_found_whichever_sign_comes_first() {
        assert_eq!(stops_in(&[(20, false), (900, true), (920, false)]), [(20, 900)]);
        assert_eq!(stops_in(&[(20, true), (900, false), (920, false)]), [(20, 900)]);
    }

    #[test]
    fn a_gap_without_its_own_continuation_is_no_stop() {
        assert_eq!(stops_in(&[(20, false), (900, false)]), []);
        assert_eq!(stops_in(&[(20, true), (40, false), (900, false)]), []);
        assert_eq!(stops_in(&[(900, true), (1800, false)]), [(0, 900)]);
    }
}
