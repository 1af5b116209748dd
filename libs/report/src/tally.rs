//! Adds up weights by key, and tells which keys have the most.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Most tallies have a key or two, for which a tree's first node would be mostly empty.
const FEW: usize = 16;

/// One of the two holds all the keys. Both are in order, so that ties fall the same way every time.
#[derive(Clone)]
pub struct Tally<Key> {
    few: Vec<(Key, u64)>,
    many: BTreeMap<Key, u64>,
}

impl<Key> Default for Tally<Key> {
    fn default() -> Self {
        Self { few: Vec::new(), many: BTreeMap::new() }
    }
}

impl<Key: Ord + Copy> Tally<Key> {
    pub fn add(&mut self, key: Key, weight: u64) {
        let sum = self.sum_for(key);
        *sum = sum.saturating_add(weight);
    }

    fn sum_for(&mut self, key: Key) -> &mut u64 {
        if self.few.len() == FEW {
            self.many.extend(std::mem::take(&mut self.few));
        }
        if !self.many.is_empty() {
            return self.many.entry(key).or_default();
        }
        let index = self.few.binary_search_by(|(other, _)| other.cmp(&key)).unwrap_or_else(|index| {
            self.few.reserve_exact(1);
            self.few.insert(index, (key, 0));
            index
        });
        &mut self.few[index].1
    }

    pub fn contains(&self, key: Key) -> bool {
        self.few.iter().any(|(other, _)| *other == key) || self.many.contains_key(&key)
    }

    /// In the order of the keys.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Key, u64)> {
        self.few.iter().copied().chain(self.many.iter().map(|(key, weight)| (*key, *weight)))
    }

    /// Largest first.
    pub fn ranked(&self) -> Vec<(Key, u64)> {
        let mut ranked = Vec::from_iter(self.iter());
        ranked.sort_by_key(|(_, weight)| Reverse(*weight));
        ranked
    }

    pub fn top(&self) -> Option<Key> {
        self.iter().rev().max_by_key(|(_, weight)| *weight).map(|(key, _)| key)
    }

    pub fn total(&self) -> u64 {
        total(self.iter().map(|(_, weight)| weight))
    }
}

impl<Key: Ord + Copy> FromIterator<(Key, u64)> for Tally<Key> {
    fn from_iter<Items: IntoIterator<Item = (Key, u64)>>(items: Items) -> Self {
        let mut tally = Self::default();
        items.into_iter().for_each(|(key, weight)| tally.add(key, weight));
        tally
    }
}

/// A damaged file's numbers may be wild, so sums stop at the largest number.
pub fn total(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

/// `+=` that stops at the largest number.
#[inline]
pub fn grow(sum: &mut u64, added: u64) {
    *sum = sum.saturating_add(added);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_key_wins_a_tie_among_few_keys_and_among_many() {
        for count in [3, 40] {
            let twice = (1..=count).rev().chain(1..=count);
            let tally: Tally<u64> = twice.map(|key| (key, 5)).collect();
            assert_eq!((tally.top(), tally.total()), (Some(1), 10 * count));
            assert_eq!(tally.ranked(), Vec::from_iter((1..=count).map(|key| (key, 10))));
        }
    }
}
