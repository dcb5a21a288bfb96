//! The keyspace read API.

use fastrand::Rng;

use super::entry::{self, Entry, Header};
use super::{AccessOptions, Database, Db, KeyspaceEvent, WrongType};
use crate::table::{Key, Record, RecordMut, RecordPosition};
use crate::types::{Hash, Item, ValueType};

/// The statistics and metadata that a lookup updates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LookupMode {
    /// Updates nothing. For a check before a write.
    Peek,
    /// Counts a hit or a miss.
    Inspect,
    /// Counts a hit or a miss, and updates the access stamp.
    Touch,
}

impl Db<'_> {
    #[inline(always)]
    pub fn read<T: ValueType>(&mut self, key: Key) -> Result<Option<T::View<'_>>, WrongType> {
        self.read_entry(key).map(Entry::get_view::<T>).transpose()
    }

    /// Reads the values of `keys`. Fails if any of them is not a `T`.
    pub fn read_many<T: ValueType>(&mut self, keys: &[Key]) -> Result<Vec<Option<T::View<'_>>>, WrongType> {
        self.read_entries(keys).map(|entry| entry.map(Entry::get_view::<T>).transpose()).collect()
    }

    /// Reads a key of any type.
    #[inline(always)]
    pub fn read_entry(&mut self, key: Key) -> Option<Entry<'_>> {
        self.look_up(key, LookupMode::Touch)
    }

    pub fn read_entries(&mut self, keys: &[Key]) -> impl Iterator<Item = Option<Entry<'_>>> {
        for key in keys {
            self.read_entry(*key);
        }
        let records = keys.iter().map(|key| self.get_database().table.get(*key));
        records.map(|record| record.filter(|record| self.is_visible(record)).map(Entry::from_record))
    }

    /// Reads `field` if `key` is a hash. A replayed command also finds a hidden field, as it did on the primary.
    pub fn read_field(&mut self, key: Key, field: &[u8]) -> Option<Item<'_>> {
        let (includes_hidden, entry) = (self.options.ignore_expiry, self.read_entry(key)?);
        entry.get_view::<Hash>().ok()?.get(field).or_else(|| {
            let hidden_fields = entry.get_value().get_hidden_fields().filter(|_| includes_hidden)?;
            Some(Item::Text(hidden_fields.get(Key::new(field))?.value))
        })
    }

    #[inline]
    fn is_visible(&self, record: &Record) -> bool {
        self.options.ignore_expiry
            || record.expire_at_ms >= self.now_ms && !self.get_database().is_all_hidden(record.key)
    }

    /// Reads a key without updating its access stamp.
    pub fn inspect_entry(&mut self, key: Key) -> Option<Entry<'_>> {
        self.look_up(key, LookupMode::Inspect)
    }

    /// Updates the access stamp of `key`, even with `no_touch` set. Returns whether the key exists.
    pub fn touch_key(&mut self, key: Key) -> bool {
        let options = AccessOptions { no_touch: false, ..self.options };
        self.keyspace.open_db(self.index, self.observer, self.now_ms, options).read_entry(key).is_some()
    }

    /// Looks up a key that the command may then write. Counts neither a hit nor a miss.
    #[inline(always)]
    pub fn peek_entry(&mut self, key: Key) -> Option<Entry<'_>> {
        self.look_up(key, LookupMode::Peek)
    }

    /// [`peek_entry`](Self::peek_entry) for a value of type `T`.
    #[inline(always)]
    pub fn peek_as<T: ValueType>(&mut self, key: Key) -> Result<Option<T::View<'_>>, WrongType> {
        self.peek_entry(key).map(Entry::get_view::<T>).transpose()
    }

    #[inline(always)]
    fn look_up(&mut self, key: Key, mode: LookupMode) -> Option<Entry<'_>> {
        let database = &mut self.keyspace.databases[self.index];
        let (value, expire_at_ms) = match database.table.find_mut(key) {
            Some((_, RecordMut { value, expire_at_ms }))
                if !Entry::new(value, expire_at_ms).is_expired(self.now_ms) || self.options.ignore_expiry =>
            {
                (value, expire_at_ms)
            }
            found => {
                let is_expired = found.is_some();
                return self.look_up_slow(key, mode, is_expired);
            }
        };
        self.keyspace.stats.hits += u64::from(mode >= LookupMode::Inspect);
        if mode == LookupMode::Touch && !self.options.no_touch {
            entry::set_stamp(
                value,
                self.keyspace.access_policy.compute_stamp(Some(Header::from_bytes(value).stamp), self.now_ms),
            );
        }
        if self.options.is_tracked {
            let was_tracked = Header::from_bytes(value).is_tracked();
            if self.observer.on_key_hit(key, was_tracked) && !was_tracked {
                entry::set_tracked(value, true);
                database.tracked_count += 1;
            }
        }
        // SAFETY: the record is part of the keyspace, which the result borrows through `self`. This only extends a
        // borrow that the compiler would otherwise reject because of the early return above.
        Some(Entry::new(unsafe { &*std::ptr::from_ref(value) }, expire_at_ms))
    }

    /// The slow path, for a key that is missing or needs expiry first.
    #[inline(never)]
    fn look_up_slow(&mut self, key: Key, mode: LookupMode, is_expired: bool) -> Option<Entry<'_>> {
        if is_expired && self.keyspace.defers_expired_deletion {
            if self.hide_expired(key) {
                // Only some of the hash's fields had expired.
                let options = AccessOptions { ignore_expiry: true, ..self.options };
                self.keyspace.open_db(self.index, self.observer, self.now_ms, options).look_up(key, mode);
                return self.get_database().get_entry_for_prefetch(key);
            }
        } else if is_expired && self.expire_if_needed(key).is_some() {
            return self.look_up(key, mode);
        }
        if mode >= LookupMode::Inspect {
            self.keyspace.stats.misses += 1;
            self.observer.on_event(self.index, key.bytes, KeyspaceEvent::MISS);
        }
        if self.options.is_tracked {
            self.observer.on_key_miss(key);
        }
        None
    }

    /// Returns the position of `key`, after deleting the key or its fields if they have expired.
    #[inline(always)]
    pub(super) fn locate_key(&mut self, key: Key) -> Option<RecordPosition> {
        let (position, record) = self.get_database().table.find(key)?;
        let is_expired = Entry::from_record(record).is_expired(self.now_ms) && !self.options.ignore_expiry;
        if is_expired { self.expire_if_needed(key) } else { Some(position) }
    }

    pub fn get_key_count(&self) -> usize {
        self.get_database().len()
    }

    /// As [`Table::scan`](crate::table::Table::scan), over the keys that have not expired.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8], Entry<'a>)) -> u64 {
        self.get_database().table.scan(cursor, count, |record| {
            if self.is_visible(&record) {
                visit(record.key, Entry::from_record(record));
            }
        })
    }

    /// Returns `None` if a bounded search finds no unexpired key, which requires a mass expiry or an empty database.
    pub fn choose_random_key(&self, rng: &mut Rng) -> Option<&[u8]> {
        let Database { table, .. } = self.get_database();
        let samples = std::iter::from_fn(|| table.choose_random(rng)).map(|(_, record)| record).take(100);
        samples
            .chain(table.iter().take(10_000))
            .find(|record| self.is_visible(record))
            .map(|record| record.key)
    }
}
