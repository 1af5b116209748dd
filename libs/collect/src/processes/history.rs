//! The values that something had over time.
//!
//! The first stage runs ahead of the threads' work. So it keeps each old value until no thread can still ask for it.

use std::collections::VecDeque;

pub struct History<Value> {
    /// Oldest first, and never empty.
    versions: VecDeque<(u64, Value)>,
}

impl<Value: Default> Default for History<Value> {
    fn default() -> Self {
        Self::new(Value::default())
    }
}

impl<Value> History<Value> {
    pub fn new(value: Value) -> Self {
        Self { versions: VecDeque::from([(0, value)]) }
    }

    /// Nobody will ask about a time before `horizon`.
    pub fn change(&mut self, time: u64, value: Value, horizon: u64) {
        let latest = self.versions.back().map_or(0, |(since, _)| *since);
        self.versions.push_back((time.max(latest), value));
        while self.versions.get(1).is_some_and(|(since, _)| *since < horizon) {
            self.versions.pop_front();
        }
    }

    fn index_at(&self, time: u64) -> usize {
        self.versions.partition_point(|(since, _)| *since <= time).saturating_sub(1)
    }

    /// With the time at which it next changed, or `u64::MAX` if it has not yet.
    pub fn at(&self, time: u64) -> (&Value, u64) {
        let index = self.index_at(time);
        let (_, value) = &self.versions[index];
        let until = self.versions.get(index + 1).map_or(u64::MAX, |(since, _)| *since);
        (value, until)
    }

    pub fn at_mut(&mut self, time: u64) -> &mut Value {
        let index = self.index_at(time);
        &mut self.versions[index].1
    }

    pub fn latest(&self) -> &Value {
        self.at(u64::MAX).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_values_stay_until_the_horizon_has_passed_their_end() {
        let mut history = History::new('a');
        history.change(10, 'b', 0);
        history.change(20, 'c', 5);
        assert_eq!([9, 10, 25].map(|time| history.at(time)), [(&'a', 10), (&'b', 20), (&'c', u64::MAX)]);
        history.change(30, 'd', 15);
        assert_eq!((history.at(15), history.versions.len()), ((&'b', 20), 3));
    }
}
