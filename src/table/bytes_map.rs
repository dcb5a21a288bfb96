//! A map from byte strings to values of any type. A `Table` stores only bytes, so it maps each key to a slab index.

use slab::Slab;

use super::{Key, Table};

#[derive(Default)]
pub struct BytesMap<T> {
    indexes: Table,
    values: Slab<T>,
}

fn decode_index(bytes: &[u8]) -> usize {
    usize::from_ne_bytes(bytes.try_into().expect("the record value is a usize index"))
}

impl<T: Default> BytesMap<T> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The index is stable until `key` is removed, and may then be reused for another key.
    pub fn find_index(&self, key: Key) -> Option<usize> {
        self.indexes.get(key).map(|record| decode_index(record.value))
    }

    pub fn get_mut_at(&mut self, index: usize) -> Option<&mut T> {
        self.values.get_mut(index)
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        if self.is_empty() { None } else { self.find_index(key).map(|index| &self.values[index]) }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &T)> {
        self.indexes.iter().map(|record| (record.key, &self.values[decode_index(record.value)]))
    }

    pub fn get_or_insert_default(&mut self, key: Key) -> &mut T {
        let index = self.find_index(key).unwrap_or_else(|| {
            let index = self.values.insert(T::default());
            self.indexes.put(key, &index.to_ne_bytes());
            index
        });
        &mut self.values[index]
    }

    /// Calls `should_remove` on the value of `key`, and removes the key if it returns true. Returns whether the key
    /// was removed.
    pub fn remove_if(&mut self, key: Key, should_remove: impl FnOnce(&mut T) -> bool) -> bool {
        let Some(index) = self.find_index(key).filter(|&index| should_remove(&mut self.values[index])) else {
            return false;
        };
        self.values.remove(index);
        self.indexes.remove(key);
        if self.is_empty() && self.values.capacity() > 1024 {
            self.values = Slab::new();
        }
        true
    }
}
