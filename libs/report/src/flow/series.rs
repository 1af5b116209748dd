//! The rounds of one loop in order, for a chart. When there are too many, each stands for several, as their longest.

/// For one loop, and for each once the run has many loops.
const MOST_ROUNDS: usize = 2048;
const MOST_ROUNDS_AMONG_MANY: usize = 128;
const MANY_LOOPS: usize = 64;

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct TimedRound {
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    /// Without what tracing added.
    pub length_ns: u64,
}

#[derive(Clone, Default)]
pub struct Series {
    pub rounds: Vec<TimedRound>,
    /// Each of `rounds` stands for 2^this.
    halvings: u32,
    count: u64,
}

fn longer(first: TimedRound, second: TimedRound) -> TimedRound {
    if second.length_ns > first.length_ns { second } else { first }
}

impl Series {
    pub fn stride(&self) -> u64 {
        1 << self.halvings
    }

    /// How many rounds were added.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// `loops` is how many the run has so far.
    pub(super) fn add(&mut self, round: TimedRound, loops: usize) {
        let begins_group = self.count.is_multiple_of(self.stride());
        self.count += 1;
        match self.rounds.last_mut() {
            Some(last) if !begins_group => *last = longer(*last, round),
            _ => self.rounds.push(round),
        }
        let most_rounds = if loops > MANY_LOOPS { MOST_ROUNDS_AMONG_MANY } else { MOST_ROUNDS };
        if self.rounds.len() > most_rounds {
            self.rounds = self.rounds.chunks(2).map(|pair| longer(pair[0], pair[pair.len() - 1])).collect();
            self.halvings += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_keeps_the_longest_round_of_each_group() {
        let mut series = Series::default();
        for start in 0..10_000 {
            let length_ns = if start % 1000 == 777 { 90 } else { 5 };
            series.add(TimedRound { thread: 1, start, end: start + 1, length_ns }, 1);
        }
        assert_eq!((series.stride(), series.rounds.len()), (8, 1250));
        let late = series.rounds.iter().filter(|round| round.length_ns == 90);
        assert!(late.map(|round| round.start).eq((777..10_000).step_by(1000)));
    }
}
