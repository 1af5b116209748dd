//! A semaphore's posts or a channel's bytes that have not been taken yet, oldest first.

use super::Source;
use std::collections::VecDeque;

/// Past this many entries, a new amount is added to the last.
const MOST_ENTRIES: usize = 1024;

#[derive(Clone, Default)]
pub struct Backlog {
    /// Each post or write, with how much of it is left.
    entries: VecDeque<(Source, u64)>,
    total: u64,
}

impl Backlog {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn oldest(&self) -> Option<Source> {
        self.entries.front().map(|(source, _)| *source)
    }

    /// The first entry from `time` on, among those that taking `amount` would draw from.
    pub fn first_since(&self, time: u64, amount: u64) -> Option<Source> {
        let mut earlier_amount = 0_u64;
        for (source, given) in &self.entries {
            if earlier_amount >= amount {
                break;
            }
            if source.time >= time {
                return Some(*source);
            }
            earlier_amount = earlier_amount.saturating_add(*given);
        }
        None
    }

    pub fn add(&mut self, source: Source, amount: u64) {
        if amount == 0 {
            return;
        }
        let amount = amount.min(u32::MAX.into());
        self.total = self.total.saturating_add(amount);
        let is_full = self.entries.len() >= MOST_ENTRIES;
        match self.entries.back_mut() {
            Some((_, last)) if is_full => *last = last.saturating_add(amount),
            _ => self.entries.push_back((source, amount)),
        }
    }

    /// Returns how much was lacking.
    pub fn take(&mut self, mut amount: u64) -> u64 {
        self.total = self.total.saturating_sub(amount);
        while amount != 0
            && let Some((_, left)) = self.entries.front_mut()
        {
            let taken = amount.min(*left);
            amount -= taken;
            *left -= taken;
            if *left == 0 {
                self.entries.pop_front();
            }
        }
        amount
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_entry_is_drawn_from_only_once_the_earlier_ones_are_used_up() {
        let at = |time| Source { node: time, thread: 1, time, stack: 0 };
        let mut backlog = Backlog::default();
        backlog.add(at(10), 60);
        backlog.add(at(30), 64);
        assert_eq!(backlog.first_since(20, 60), None);
        assert_eq!(backlog.first_since(20, 61), Some(at(30)));
    }
}
