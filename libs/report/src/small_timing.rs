//! A [`Timing`] that is only a list while it has few durations, for names that may each be used once or twice.

use crate::timing::Timing;
use jtrace_trace::Call;

const FEW: usize = 64;

#[derive(Default)]
pub enum SmallTiming {
    #[default]
    Empty,
    Once(u64),
    Few(Vec<u64>),
    Whole(Box<Timing>),
}

impl SmallTiming {
    pub fn add_duration(&mut self, duration: u64) {
        match self {
            Self::Empty => *self = Self::Once(duration),
            Self::Once(first) => *self = Self::Few(vec![*first, duration]),
            Self::Few(durations) if durations.len() < FEW => durations.push(duration),
            Self::Few(_) => self.change(|timing| timing.add_duration(duration)),
            Self::Whole(timing) => timing.add_duration(duration),
        }
    }

    pub fn add_unfinished(&mut self, duration: u64) {
        self.change(|timing| timing.add(&Call { duration, unfinished: true, ..Call::default() }));
    }

    pub fn merge(&mut self, other: &Timing) {
        match (other.calls(), other.timed) {
            (0, _) => {}
            (1, 1) => self.add_duration(other.max()),
            _ => self.change(|timing| timing.merge(other)),
        }
    }

    pub fn merge_into(&self, all: &mut Timing) {
        match self {
            Self::Empty => {}
            Self::Once(duration) => all.add_many(*duration, 1),
            Self::Few(durations) => durations.iter().for_each(|duration| all.add_many(*duration, 1)),
            Self::Whole(timing) => all.merge(timing),
        }
    }

    pub fn to_timing(&self) -> Timing {
        let mut timing = Timing::default();
        self.merge_into(&mut timing);
        timing
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    fn change(&mut self, change: impl FnOnce(&mut Timing)) {
        let mut timing = match std::mem::take(self) {
            Self::Whole(timing) => timing,
            small => Box::new(small.to_timing()),
        };
        change(&mut timing);
        *self = Self::Whole(timing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::Statistics;

    #[test]
    fn it_agrees_with_a_whole_timing_at_every_size() {
        let mut small = SmallTiming::default();
        let mut whole = Timing::default();
        for duration in (0..2 * FEW as u64).map(|index| index * index % 97) {
            assert_eq!(Statistics::from(&small.to_timing()), Statistics::from(&whole));
            small.add_duration(duration);
            whole.add_duration(duration);
        }
    }
}
