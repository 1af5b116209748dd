//! When a thread was off the processor since its last reading, and why, as perf events tell it.

use crate::sources::perf::Switch;
use std::ops::Range;

/// Past this many absences, the older half are added up.
const MOST_KEPT: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct OffCpu {
    pub blocked_ns: u64,
    pub preempted_ns: u64,
}

impl OffCpu {
    pub fn total_ns(self) -> u64 {
        self.blocked_ns + self.preempted_ns
    }

    fn plus(self, other: Self) -> Self {
        Self {
            blocked_ns: self.blocked_ns + other.blocked_ns,
            preempted_ns: self.preempted_ns + other.preempted_ns,
        }
    }
}

struct Absence {
    times: Range<u64>,
    off: OffCpu,
}

impl Absence {
    fn new(times: Range<u64>, why: Switch) -> Self {
        let ns = times.end.saturating_sub(times.start);
        let off = match why {
            Switch::Blocked => OffCpu { blocked_ns: ns, preempted_ns: 0 },
            _ => OffCpu { blocked_ns: 0, preempted_ns: ns },
        };
        Self { times, off }
    }

    fn within(&self, times: &Range<u64>) -> OffCpu {
        let overlap = self.times.end.min(times.end).saturating_sub(self.times.start.max(times.start));
        let length = self.times.end.saturating_sub(self.times.start);
        if overlap == length {
            return self.off;
        }
        let share = |ns: u64| (u128::from(ns) * u128::from(overlap) / u128::from(length)) as u64;
        OffCpu { blocked_ns: share(self.off.blocked_ns), preempted_ns: share(self.off.preempted_ns) }
    }
}

#[derive(Default)]
pub struct SwitchLog {
    absences: Vec<Absence>,
    off_since: Option<(u64, Switch)>,
    pub blocks: u64,
    pub preemptions: u64,
}

impl SwitchLog {
    pub fn add(&mut self, time: u64, switch: Switch) {
        if switch != Switch::Resumed {
            self.blocks += u64::from(switch == Switch::Blocked);
            self.preemptions += u64::from(switch == Switch::Preempted);
            self.off_since = Some((time, switch));
        } else if let Some((since, why)) = self.off_since.take() {
            self.absences.push(Absence::new(since..time, why));
        }
        if self.absences.len() > MOST_KEPT {
            let older = &self.absences[..MOST_KEPT / 2];
            let times = older[0].times.start..older[older.len() - 1].times.end;
            let off = older.iter().fold(OffCpu::default(), |sum, absence| sum.plus(absence.off));
            self.absences.splice(..MOST_KEPT / 2, [Absence { times, off }]);
        }
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.off_since, Some((_, Switch::Blocked)))
    }

    pub fn within(&self, times: &Range<u64>) -> OffCpu {
        let lasting = self.off_since.map(|(since, why)| Absence::new(since..times.end, why));
        self.absences
            .iter()
            .chain(&lasting)
            .fold(OffCpu::default(), |sum, absence| sum.plus(absence.within(times)))
    }

    /// At a reading. An absence that still lasts is kept.
    pub fn clear(&mut self) {
        self.absences.clear();
        self.blocks = 0;
        self.preemptions = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_stay_exact_when_old_absences_are_added_up() {
        let mut log = SwitchLog::default();
        for turn in 0..1000 {
            log.add(turn * 100, if turn % 2 == 0 { Switch::Blocked } else { Switch::Preempted });
            log.add(turn * 100 + 30, Switch::Resumed);
        }
        log.add(100_000, Switch::Blocked);
        assert_eq!(log.within(&(0..100_050)), OffCpu { blocked_ns: 15_050, preempted_ns: 15_000 });
        assert_eq!(log.within(&(99_910..99_990)), OffCpu { blocked_ns: 0, preempted_ns: 20 });
        assert!(log.absences.len() <= MOST_KEPT);
    }
}
