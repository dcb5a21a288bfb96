//! Expiry of keys and hash fields: on access, and actively for keys that are not accessed.

use super::database::ALL_HIDDEN;
use super::entry::{Entry, Header, StoredValue};
use super::write::OldEntry;
use super::{AccessOptions, ChangeCause, Database, Db, Keyspace, KeyspaceEvent, KeyspaceObserver};
use crate::table::{Key, NEVER, RecordPosition};
use crate::types::hash::FieldExpiry;
use crate::types::{Hash, ValueType, ValueVariant};

impl Database {
    fn get_next_expiry_ms(&self, defers_expired_deletion: bool) -> u64 {
        let logically_expired_ms =
            if defers_expired_deletion { NEVER } else { self.logically_expired.get_next_expiry_ms() };
        self.table
            .get_next_expiry_ms()
            .min(logically_expired_ms)
            .min(self.get_next_field_expiry_ms(defers_expired_deletion))
    }

    fn get_next_field_expiry_ms(&self, defers_expired_deletion: bool) -> u64 {
        let hidden_expiry_ms =
            if defers_expired_deletion { NEVER } else { self.split_hashes.get_next_expiry_ms() };
        self.volatile_hashes.get_next_expiry_ms().min(hidden_expiry_ms)
    }

    /// Updates `volatile_hashes` and `split_hashes` for `key`, whose fields are now in the state `expiry`.
    pub(super) fn index_fields(&mut self, key: Key, expiry: FieldExpiry) {
        if expiry.is_volatile() {
            self.volatile_hashes.put_with_expiry(key, &[], expiry.next_expiry_ms);
        } else {
            self.volatile_hashes.remove(key);
        }
        if !self.split_hashes.is_empty() {
            self.split_hashes.remove(key);
        }
        if expiry.has_hidden {
            self.split_hashes.put_with_expiry(key, if expiry.is_all_hidden { ALL_HIDDEN } else { &[] }, 0);
        }
    }

    /// Restores the field index of a key that [`Table::take_expired`](crate::table::Table::take_expired) may have
    /// reported. The key's value must not be exported.
    pub(super) fn reindex_fields(&mut self, key: Key) {
        let expiry = self
            .get_entry_for_prefetch(key)
            .map_or(FieldExpiry::NONE, |entry| entry.get_value().get_field_expiry());
        self.volatile_hashes.remove(key);
        self.index_fields(key, expiry);
    }
}

impl Keyspace {
    /// Whether `key` or one of its fields is past its expiry time in any database, even if the key is locked. The
    /// key's value must not be exported.
    pub fn is_expired_in_any_database(&self, key: Key, now_ms: u64) -> bool {
        let entries = self.databases.iter().filter_map(|database| database.table.get(key));
        entries.map(Entry::from_record).any(|entry| entry.is_past_expiry(now_ms))
    }

    pub fn has_expired_fields(&self, now_ms: u64) -> bool {
        self.databases
            .iter()
            .any(|database| database.get_next_field_expiry_ms(self.defers_expired_deletion) < now_ms)
    }

    /// Returns the earliest time at which [`run_expiry_step`](Self::run_expiry_step) can have work.
    pub fn get_next_expiry_ms(&self) -> Option<u64> {
        let expire_at_ms = self
            .databases
            .iter()
            .map(|database| database.get_next_expiry_ms(self.defers_expired_deletion))
            .min()?;
        (expire_at_ms != NEVER).then(|| expire_at_ms + 1)
    }

    /// Deletes the expired keys or fields of one page, which takes a few microseconds, and returns their
    /// approximate count. Returns `None` if nothing has expired.
    pub fn run_expiry_step(&mut self, observer: &mut dyn KeyspaceObserver, now_ms: u64) -> Option<usize> {
        const MAX_FIELDS: usize = 256;
        let expiry_times = self
            .databases
            .iter()
            .map(|database| database.get_next_expiry_ms(self.defers_expired_deletion))
            .zip(0..);
        let (expire_at_ms, index) = expiry_times.min().filter(|(expire_at_ms, _)| *expire_at_ms < now_ms)?;
        let (database, defers_expired_deletion) = (&mut self.databases[index], self.defers_expired_deletion);
        let is_field_expiry = database.get_next_field_expiry_ms(defers_expired_deletion) == expire_at_ms;
        let expiry_table = match is_field_expiry {
            true if database.volatile_hashes.get_next_expiry_ms() == expire_at_ms => {
                &mut database.volatile_hashes
            }
            true => &mut database.split_hashes,
            false if database.table.get_next_expiry_ms() == expire_at_ms => &mut database.table,
            // Keys that expired logically before a promotion are no longer in the table's expiry index.
            false => &mut database.logically_expired,
        };
        let (mut key_bytes, mut ranges) = (Vec::new(), Vec::new());
        expiry_table.take_expired(now_ms - 1, |record| {
            ranges.push((key_bytes.len()..key_bytes.len() + record.key.len(), record.expire_at_ms));
            key_bytes.extend_from_slice(record.key);
        });
        let (mut db, key_count, mut field_count) =
            (self.open_db(index, observer, now_ms, AccessOptions::default()), ranges.len(), 0);
        for (range, expire_at_ms) in ranges {
            let key = Key::new(&key_bytes[range]);
            let found = db
                .get_database()
                .table
                .find(key)
                .filter(|(_, record)| is_field_expiry || record.expire_at_ms == expire_at_ms)
                .map(|(position, record)| (position, Header::from_bytes(record.value).is_locked()));
            match found.filter(|(_, is_locked)| !is_locked).map(|(position, _)| position) {
                // A locked key is indexed again when it is unlocked.
                None if is_field_expiry => _ = db.get_database_mut().volatile_hashes.remove(key),
                None => {}
                Some(position) if !is_field_expiry && defers_expired_deletion => {
                    db.mark_logically_expired(position, key)
                }
                Some(position) if !is_field_expiry => db.expire_key(position, key),
                Some(position) if field_count < MAX_FIELDS && !db.is_shared_with_snapshot(key) => {
                    field_count += db.expire_or_hide_fields(position, key).max(1)
                }
                // Index the key again, so that a later step processes it.
                _ => db.get_database_mut().reindex_fields(key),
            }
        }
        Some(if is_field_expiry { field_count } else { key_count })
    }
}

impl Db<'_> {
    /// Counts `count` new expiry times, for a command that sets them on hash fields.
    pub fn record_new_expiries(&mut self, count: usize) {
        self.keyspace.new_expiry_count += count;
    }

    /// Runs a few steps of the field expiry that a read of `key` would run completely. Returns whether the expiry
    /// is complete.
    pub fn expire_fields_incrementally(&mut self, key: Key) -> bool {
        (0..8).any(|_| match self.get_database().table.find(key) {
            Some((position, record))
                if record.expire_at_ms >= self.now_ms
                    && self.has_fields_to_expire(Entry::from_record(record)) =>
            {
                if !self.is_shared_with_snapshot(key) {
                    self.expire_or_hide_fields(position, key);
                }
                false
            }
            _ => true,
        })
    }

    /// Whether [`expire_or_hide_fields`](Self::expire_or_hide_fields) has work on `entry`, whose key has not expired.
    pub(super) fn has_fields_to_expire(&self, entry: Entry) -> bool {
        entry.is_expired(self.now_ms)
            && (!self.keyspace.defers_expired_deletion
                || entry.get_value().get_field_expiry().next_expiry_ms < self.now_ms)
    }

    /// Runs one expiry step on a hash with volatile fields. Returns the number of fields deleted or hidden.
    pub(super) fn expire_or_hide_fields(&mut self, position: RecordPosition, key: Key) -> usize {
        if self.keyspace.defers_expired_deletion && !self.is_local(key) {
            self.hide_fields(position, key)
        } else {
            self.expire_fields(position, key)
        }
    }

    pub(super) fn detach_hash(&mut self, position: RecordPosition, key: Key) -> (OldEntry, Hash) {
        let packed = Entry::from_record(self.get_database().table.get_record(position)).get_packed().to_vec();
        let (old_entry, boxed) = self.detach_entry(position, key);
        (
            old_entry,
            boxed.map_or_else(
                || Hash::unpack(&packed),
                |mut value| std::mem::take(Hash::from_value_mut(&mut value)),
            ),
        )
    }

    pub(super) fn reattach_hash(&mut self, key: Key, old_entry: OldEntry, hash: Hash, is_tracked: bool) {
        self.get_database_mut().volatile_hashes.remove(key);
        self.attach_entry(
            key,
            Some(old_entry),
            StoredValue::new(hash),
            old_entry.expire_at_ms,
            is_tracked,
            old_entry.header.stamp,
        );
    }

    /// Deletes `key` if it has expired, or else its expired fields. Returns its position if it still exists.
    #[cold]
    pub(super) fn expire_if_needed(&mut self, key: Key) -> Option<RecordPosition> {
        loop {
            let (position, record) = self.get_database().table.find(key)?;
            if record.expire_at_ms < self.now_ms {
                self.expire_key(position, key);
            } else if Entry::from_record(record).is_expired(self.now_ms) {
                self.expire_fields(position, key);
            } else {
                return Some(position);
            }
        }
    }

    pub(super) fn expire_key(&mut self, position: RecordPosition, key: Key) {
        self.keyspace.stats.expired_keys += 1;
        self.delete_key(position, key, ChangeCause::Server, KeyspaceEvent::EXPIRED);
    }

    /// Runs one expiry step on a hash with volatile fields. Returns the number of fields deleted.
    fn expire_fields(&mut self, position: RecordPosition, key: Key) -> usize {
        let (old_entry, mut hash) = self.detach_hash(position, key);
        let (fields, is_empty) = (hash.remove_expired_fields(self.now_ms), hash.is_removable());
        self.keyspace.stats.expired_fields += fields.len() as u64;
        if !fields.is_empty() {
            self.observer.propagate_command(
                self.index,
                &mut [b"HDEL", key.bytes].into_iter().chain(fields.iter().map(Vec::as_slice)),
            );
            self.notify_event(key, KeyspaceEvent::FIELD_EXPIRED);
        }
        if is_empty {
            self.erase_entry(key, old_entry, ChangeCause::Server);
            self.notify_event(key, KeyspaceEvent::DEL);
        } else {
            let is_tracked = match fields.len() {
                0 => old_entry.header.is_tracked(),
                _ => self.notify_change(key, Some(old_entry), Some(Hash::KIND), ChangeCause::Server),
            };
            self.reattach_hash(key, old_entry, hash, is_tracked);
        }
        fields.len()
    }
}
