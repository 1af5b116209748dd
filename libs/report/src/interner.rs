//! Numbers things in the order in which they are first seen. Each is stored once, with an index of four bytes.

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

#[derive(Clone)]
pub struct Interner<Key> {
    indexes: HashTable<u32>,
    keys: Vec<Key>,
}

impl<Key> Default for Interner<Key> {
    fn default() -> Self {
        Self { indexes: HashTable::new(), keys: Vec::new() }
    }
}

impl<Key: Hash + Eq> Interner<Key> {
    #[inline]
    pub fn find<Query: Hash + Eq + ?Sized>(&self, key: &Query) -> Option<usize>
    where
        Key: Borrow<Query>,
    {
        let is_match = |index: &u32| self.keys[*index as usize].borrow() == key;
        self.indexes.find(FxBuildHasher.hash_one(key), is_match).map(|index| *index as usize)
    }

    /// Counts from 0.
    pub fn index(&mut self, key: Key) -> usize {
        if let Some(index) = self.find(&key) {
            return index;
        }
        let index = self.keys.len();
        let hash_at = |index: &u32| FxBuildHasher.hash_one(&self.keys[*index as usize]);
        self.indexes.insert_unique(FxBuildHasher.hash_one(&key), index as u32, hash_at);
        self.keys.push(key);
        index
    }

    /// Gives an index another key. Does nothing if that key has an index already.
    pub fn replace(&mut self, index: usize, key: Key) {
        if self.find(&key).is_some() {
            return;
        }
        let old_hash = FxBuildHasher.hash_one(&self.keys[index]);
        if let Ok(entry) = self.indexes.find_entry(old_hash, |known| *known as usize == index) {
            entry.remove();
        }
        self.keys[index] = key;
        let hash_at = |index: &u32| FxBuildHasher.hash_one(&self.keys[*index as usize]);
        self.indexes.insert_unique(hash_at(&(index as u32)), index as u32, hash_at);
    }

    /// Counts from 1, and says whether the key is new.
    pub fn id(&mut self, key: Key) -> (u64, bool) {
        let known = self.keys.len();
        let index = self.index(key);
        (index as u64 + 1, index == known)
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn into_keys(self) -> Vec<Key> {
        self.keys
    }
}
