//! The readers of keys that do not exist, indexed by key.

use super::Handle;
use super::reader_sets::{MAX_LISTED_READERS, ReaderSets};
use crate::table::{Key, Table};

/// If the mean size of a record exceeds this, each key counts as several towards the limit.
const BYTES_PER_KEY: usize = 512;

#[derive(Default)]
pub struct MissingKeys {
    /// Each value is a list of handles. An empty list means that the key's readers are in `sets`.
    table: Table,
    sets: ReaderSets,
    registration_count: usize,
    rng: Option<fastrand::Rng>,
}

fn decode_handles(value: &[u8]) -> impl ExactSizeIterator<Item = Handle> {
    value.as_chunks().0.iter().map(|bytes| Handle(u32::from_ne_bytes(*bytes)))
}

impl MissingKeys {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn get_registration_count(&self) -> usize {
        self.registration_count
    }

    pub fn get_size_bytes(&self) -> usize {
        self.table.get_size_bytes() + self.sets.get_size_bytes()
    }

    /// A `limit` of 0 means unlimited.
    pub fn exceeds_limit(&self, limit: usize) -> bool {
        limit > 0 && self.len().max(self.get_size_bytes() / BYTES_PER_KEY) > limit && !self.table.is_empty()
    }

    pub fn add_reader(&mut self, key: Key, reader: Handle) {
        let is_new = match self.table.get(key).map(|record| record.value) {
            Some([]) => self.sets.insert(key, reader),
            Some(list) if decode_handles(list).any(|existing| existing == reader) => false,
            Some(list) if decode_handles(list).len() >= MAX_LISTED_READERS => {
                decode_handles(list).chain([reader]).for_each(|reader| _ = self.sets.insert(key, reader));
                self.table.put(key, &[]);
                true
            }
            list => {
                self.table.put(key, &[list.unwrap_or_default(), &reader.0.to_ne_bytes()].concat());
                true
            }
        };
        self.registration_count += usize::from(is_new);
    }

    /// Removes `key`, and appends its readers to `readers`. Returns whether the key was present.
    #[inline]
    pub fn take_readers(&mut self, key: Key, readers: &mut Vec<Handle>) -> bool {
        if self.table.is_empty() {
            return false;
        }
        let Some((position, record)) = self.table.find(key) else { return false };
        self.registration_count -= decode_handles(record.value).len();
        readers.extend(decode_handles(record.value));
        if record.value.is_empty() {
            readers.extend(self.sets.list_readers(key));
            self.registration_count -= self.sets.remove_set(key);
        }
        self.table.remove_at(position);
        true
    }

    /// Calls [`take_readers`](Self::take_readers) on a random key, and returns that key.
    pub fn evict_random_key(&mut self, readers: &mut Vec<Handle>) -> Vec<u8> {
        let rng = self.rng.get_or_insert_with(|| fastrand::Rng::with_seed(0));
        let key_bytes = self.table.choose_random(rng).expect("the table is not empty").1.key.to_vec();
        self.take_readers(Key::new(&key_bytes), readers);
        key_bytes
    }

    pub fn retain_readers(&mut self, cursor: u64, count: usize, keep: impl Fn(Handle) -> bool) -> u64 {
        let mut keys = Vec::new();
        let next_cursor = self.table.scan(cursor, count, |record| {
            keys.extend(
                (record.value.is_empty() || !decode_handles(record.value).all(&keep))
                    .then(|| record.key.to_vec()),
            );
        });
        for key_bytes in keys {
            let (key, mut readers) = (Key::new(&key_bytes), Vec::new());
            self.take_readers(key, &mut readers);
            readers
                .into_iter()
                .filter(|&reader| keep(reader))
                .for_each(|reader| self.add_reader(key, reader));
        }
        next_cursor
    }
}
