//! Values by address range. Ranges may overlap.

use std::ops::Range;

struct Entry<Value> {
    addresses: Range<u64>,
    /// Of this range and all that start before it.
    furthest_end: u64,
    value: Value,
}

pub struct RangeMap<Value>(Vec<Entry<Value>>);

impl<Value> FromIterator<(Range<u64>, Value)> for RangeMap<Value> {
    fn from_iter<Pairs: IntoIterator<Item = (Range<u64>, Value)>>(pairs: Pairs) -> Self {
        let entries = pairs.into_iter().map(|(addresses, value)| Entry { addresses, furthest_end: 0, value });
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|entry| entry.addresses.start);
        let mut furthest_end = 0;
        for entry in &mut entries {
            furthest_end = furthest_end.max(entry.addresses.end);
            entry.furthest_end = furthest_end;
        }
        Self(entries)
    }
}

impl<Value> RangeMap<Value> {
    fn starting_by(&self, address: u64) -> &[Entry<Value>] {
        &self.0[..self.0.partition_point(|entry| entry.addresses.start <= address)]
    }

    /// The range that starts last comes first.
    pub fn containing(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &Value)> {
        let entries = self.starting_by(address).iter().rev();
        entries
            .take_while(move |entry| address < entry.furthest_end)
            .filter(move |entry| address < entry.addresses.end)
            .map(|entry| (&entry.addresses, &entry.value))
    }

    /// The stretch between ranges around an address that is in none.
    pub fn gap_around(&self, address: u64) -> Range<u64> {
        let before = self.starting_by(address);
        let start = before.last().map_or(0, |entry| entry.furthest_end);
        start..self.0.get(before.len()).map_or(u64::MAX, |entry| entry.addresses.start)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

#[cfg(test)]
mod tests {
    use super::RangeMap;

    #[test]
    fn a_long_range_is_found_behind_short_ones() {
        let map = RangeMap::from_iter([(20..30, 'b'), (10..50, 'a'), (35..40, 'c'), (60..70, 'd')]);
        let at = |address| String::from_iter(map.containing(address).map(|(_, value)| value));
        assert_eq!([9, 10, 29, 30, 39, 45, 50].map(at), ["", "a", "ba", "a", "ca", "a", ""]);
        assert_eq!([5, 55, 70].map(|address| map.gap_around(address)), [0..10, 50..60, 70..u64::MAX]);
    }
}
