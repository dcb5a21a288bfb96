//! The readers of keys with too many readers for a list, in which insertion takes linear time.

use roaring::RoaringBitmap;

use super::Handle;
use crate::table::{BytesMap, Key};

/// A list that reaches this length is converted to a set.
pub const MAX_LISTED_READERS: usize = 64;
/// The size of the slab entry, the key and the bitmap's container headers.
const SET_OVERHEAD_BYTES: usize = 192;

#[derive(Default)]
pub struct ReaderSets {
    sets: BytesMap<RoaringBitmap>,
    reader_count: usize,
}

impl ReaderSets {
    /// An estimate: a bitmap uses at most two bytes for each reader, in vectors that grow by doubling.
    pub fn get_size_bytes(&self) -> usize {
        self.sets.len() * SET_OVERHEAD_BYTES + self.reader_count * 3
    }

    /// Returns whether `reader` is new to the set.
    pub fn insert(&mut self, set_key: Key, reader: Handle) -> bool {
        let is_new = self.sets.get_or_insert_default(set_key).insert(reader.0);
        self.reader_count += usize::from(is_new);
        is_new
    }

    pub fn list_readers(&self, set_key: Key) -> impl Iterator<Item = Handle> {
        self.sets.get(set_key).into_iter().flatten().map(Handle)
    }

    pub fn has_readers(&self, set_key: Key) -> bool {
        self.sets.get(set_key).is_some()
    }

    /// Returns whether `reader` was in the set.
    pub fn remove_reader(&mut self, set_key: Key, reader: Handle) -> bool {
        self.update_set(set_key, |set| _ = set.remove(reader.0)) > 0
    }

    /// Returns the number of readers removed.
    pub fn retain_readers(&mut self, set_key: Key, keep: impl Fn(Handle) -> bool) -> usize {
        self.update_set(set_key, |set| *set = set.iter().filter(|&reader| keep(Handle(reader))).collect())
    }

    /// Returns the number of readers in the removed set.
    pub fn remove_set(&mut self, set_key: Key) -> usize {
        self.update_set(set_key, RoaringBitmap::clear)
    }

    fn update_set(&mut self, set_key: Key, remove_readers: impl FnOnce(&mut RoaringBitmap)) -> usize {
        let mut removed_count = 0;
        self.sets.remove_if(set_key, |set| {
            let previous_len = set.len();
            remove_readers(set);
            removed_count = (previous_len - set.len()) as usize;
            set.is_empty()
        });
        self.reader_count -= removed_count;
        removed_count
    }
}
