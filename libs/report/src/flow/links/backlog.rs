//! A semaphore's posts or a channel's bytes that have not been taken yet, oldest first.

use super::Source;
use std::collections::VecDeque;

/// Past this many entries, a new amount is added to the last.
const MOST_GIFTS: usize = 1024;

#[derive(Clone, Default)]
pub struct Backlog {
    /// Each post or write, with how much of it is left.
    gifts: VecDeque<(Source, u64)>,
    total: u64,
}

impl Backlog {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn oldest(&self) -> Option<Source> {
        self.gifts.front().map(|(source, _)| *source)
    }

    /// The first gift from `time` on, among those that taking `amount` would draw from.
    pub fn first_since(&self, time: u64, amount: u64) -> Option<Source> {
        let mut earlier_amount = 0_u64;
        for (source, given) in &self.gifts {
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

    pub fn give(&mut self, source: Source, amount: u64) {
        if amount == 0 {
            return;
        }
        let amount = amount.min(u32::MAX.into());
        self.total = self.total.saturating_add(amount);
        let is_full = self.gifts.len() >= MOST_GIFTS;
        match self.gifts.back_mut() {
            Some((_, last)) if is_full => *last = last.saturating_add(amount),
            _ => self.gifts.push_back((source, amount)),
        }
    }

    /// Returns how much was lacking.
    pub fn take(&mut self, mut amount: u64) -> u64 {
        self.total = self.total.saturating_sub(amount);
        while amount != 0
            && let Some((_, left)) = self.gifts.front_mut()
        {
            let taken = amount.min(*left);
            amount -= taken;
            *left -= taken;
            if *left == 0 {
                self.gifts.pop_front();
            }
        }
        amount
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_gift_is_drawn_from_only_once_the_earlier_ones_are_used_up() {
        let at = |time| Source { node: time, thread: 1, time, stack: 0 };
        let mut backlog = Backlog::default();
        backlog.give(at(10), 60);
        backlog.give(at(30), 64);
        assert_eq!(backlog.first_since(20, 60), None);
        assert_eq!(backlog.first_since(20, 61), Some(at(30)));
    }
}
