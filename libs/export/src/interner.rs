//! Numbers things in the order in which they are first seen.

use rustc_hash::FxHashMap;
use std::hash::Hash;

pub struct Interner<Key> {
    indexes: FxHashMap<Key, usize>,
    pub keys: Vec<Key>,
}

impl<Key> Default for Interner<Key> {
    fn default() -> Self {
        Self { indexes: FxHashMap::default(), keys: Vec::new() }
    }
}

impl<Key: Hash + Eq + Clone> Interner<Key> {
    /// Counts from 0.
    pub fn index(&mut self, key: Key) -> usize {
        *self.indexes.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() - 1
        })
    }

    /// Counts from 1, and says whether the key is new.
    pub fn id(&mut self, key: Key) -> (u64, bool) {
        let known = self.keys.len();
        let index = self.index(key);
        (index as u64 + 1, index == known)
    }
}
