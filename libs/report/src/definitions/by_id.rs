//! Values by id, in a plain list. Whoever inserts keeps the ids under a cap.

pub struct ById<Value>(Vec<Option<Value>>);

impl<Value> Default for ById<Value> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Value: Copy> ById<Value> {
    pub fn insert(&mut self, id: u32, value: Value) {
        let index = id as usize;
        if self.0.len() <= index {
            self.0.resize(index + 1, None);
        }
        self.0[index] = Some(value);
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<Value> {
        *self.0.get(id as usize)?
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, Value)> {
        self.0.iter().zip(0..).filter_map(|(value, id)| Some((id, (*value)?)))
    }
}
