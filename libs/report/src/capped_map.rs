//! A compact map of sums that stops telling keys apart once it is full.

use crate::interner::Interner;
use std::hash::Hash;

/// A key that can give up detail, so that many keys share one sum.
pub trait Foldable: Copy + Hash + Eq {
    /// How many keys are kept whole. A quarter as many more are kept folded once.
    const CAP: usize;

    /// The key without the part that varies most, which is its stacks if it has any.
    fn folded(self) -> Self;

    /// The key without its names too. What is left must have few values.
    fn folded_further(self) -> Self {
        self.folded()
    }
}

#[derive(Clone)]
pub struct CappedMap<Key, Sum> {
    keys: Interner<Key>,
    sums: Vec<Sum>,
    pub has_folded: bool,
}

impl<Key, Sum> Default for CappedMap<Key, Sum> {
    fn default() -> Self {
        Self { keys: Interner::default(), sums: Vec::new(), has_folded: false }
    }
}

impl<Key: Foldable, Sum: Default> CappedMap<Key, Sum> {
    #[inline]
    pub fn sum_for(&mut self, key: Key) -> &mut Sum {
        let index = self.keys.find(&key).unwrap_or_else(|| self.make_room(key));
        &mut self.sums[index]
    }

    fn make_room(&mut self, mut key: Key) -> usize {
        if self.len() >= Key::CAP {
            self.has_folded = true;
            key = key.folded();
        }
        if self.len() >= Key::CAP + Key::CAP / 4 && self.keys.find(&key).is_none() {
            key = key.folded_further();
        }
        let index = self.keys.index(key);
        self.sums.resize_with(self.keys.keys().len(), Sum::default);
        index
    }

    pub fn len(&self) -> usize {
        self.sums.len()
    }

    pub fn is_empty(&self) -> bool {
        self.sums.is_empty()
    }

    pub fn at(&self, index: usize) -> (&Key, &Sum) {
        (&self.keys.keys()[index], &self.sums[index])
    }

    /// In the order in which the keys first came.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Sum)> {
        self.keys.keys().iter().zip(&self.sums)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
    struct Key {
        name: u32,
        stack: u32,
    }

    impl Foldable for Key {
        const CAP: usize = 4;

        fn folded(self) -> Self {
            Self { stack: 0, ..self }
        }

        fn folded_further(self) -> Self {
            Self { name: 0, stack: 0 }
        }
    }

    #[test]
    fn a_full_map_gives_up_stacks_before_names_and_keeps_the_total() {
        let mut map = CappedMap::<Key, u64>::default();
        for (name, stack) in [(1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (6, 1), (7, 1), (5, 2), (1, 1)] {
            *map.sum_for(Key { name, stack }) += 1;
        }
        let sums = Vec::from_iter(map.iter().map(|(key, sum)| (key.name, key.stack, *sum)));
        assert_eq!(sums, [(1, 1, 2), (2, 1, 1), (3, 1, 1), (4, 1, 1), (5, 0, 2), (0, 0, 2)]);
        assert!(map.has_folded);
    }
}
