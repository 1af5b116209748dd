//! Posts or bytes that have been given and not yet taken, oldest first.

use super::Source;
use std::collections::VecDeque;

/// Past this many, a new gift is added to the last.
const MOST_GIFTS: usize = 1024;

#[derive(Clone, Default)]
pub struct Backlog {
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

    pub fn give(&mut self, source: Source, amount: u64) {
        let amount = amount.min(u32::MAX.into());
        self.total = self.total.saturating_add(amount);
        let is_full = self.gifts.len() >= MOST_GIFTS;
        match self.gifts.back_mut() {
            _ if amount == 0 => {}
            Some((_, last)) if is_full => *last = last.saturating_add(amount),
            _ => self.gifts.push_back((source, amount)),
        }
    }

    /// Returns how much was lacking.
    pub fn take(&mut self, mut amount: u64) -> u64 {
        self.total = self.total.saturating_sub(amount);
        while let Some((_, left)) = self.gifts.front_mut().filter(|_| amount != 0) {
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
