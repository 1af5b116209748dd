//! One cap for many tallies by stack or by name, such as the callers of every kernel.

use crate::caps::MAX_SHARES;
use crate::tally::Tally;

#[derive(Default)]
pub struct SharedCap {
    keys: usize,
    pub has_folded: bool,
}

impl SharedCap {
    /// Once the cap is reached, a new key's weight goes to `folded`.
    pub fn add<Key: Ord + Copy>(&mut self, tally: &mut Tally<Key>, key: Key, folded: Key, weight: u64) {
        if tally.contains(key) {
            tally.add(key, weight);
        } else if self.keys < MAX_SHARES {
            self.keys += 1;
            tally.add(key, weight);
        } else {
            self.has_folded = true;
            tally.add(folded, weight);
        }
    }
}
