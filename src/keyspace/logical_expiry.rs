//! Expiry on a replica.
//!
//! Only the primary may delete a key, because a command that extends its TTL may be in transit. So at its expiry
//! time a key becomes *logically expired*: reads miss it and the observer is notified of its removal, but the entry
//! stays. A key written by a client of the replica expires normally, because the primary may not have it.
//!
//! An expired hash field is likewise [hidden](crate::types::hash), and a hash with no visible field counts as missing.

use super::entry::{self, Entry, Header};
use super::{ChangeCause, Db, KeyChange, Keyspace};
use crate::table::{Key, RecordPosition, Table};
use crate::types::{Kind, ValueType};

impl Keyspace {
    /// Clears the local-key tables on promotion, after which every key is local. Returns them for the caller to free.
    pub fn take_local_keys(&mut self) -> Vec<Table> {
        self.databases.iter_mut().map(|database| std::mem::take(&mut database.local_keys)).collect()
    }
}

impl Db<'_> {
    /// Whether a read must not modify the value, not even a cached count.
    pub fn is_read_only(&self) -> bool {
        self.keyspace.defers_expired_deletion && !self.options.is_replayed
    }

    pub(super) fn is_local(&self, key: Key) -> bool {
        self.get_database().local_keys.find(key).is_some()
    }

    /// Hides `key` if it has expired, or else its expired fields. Returns whether reads still find the key.
    #[cold]
    pub(super) fn hide_expired(&mut self, key: Key) -> bool {
        while let Some((position, record)) = self.get_database().table.find(key) {
            if record.expire_at_ms < self.now_ms {
                self.mark_logically_expired(position, key);
                break;
            }
            if !self.has_fields_to_expire(Entry::from_record(record)) {
                return !self.get_database().is_all_hidden(key.bytes);
            }
            self.expire_or_hide_fields(position, key);
        }
        false
    }

    /// Runs one expiry step on a hash with volatile fields. Returns the number of fields hidden.
    pub(super) fn hide_fields(&mut self, position: RecordPosition, key: Key) -> usize {
        let (old_entry, mut hash) = self.detach_hash(position, key);
        let (hidden_count, is_tracked) =
            (hash.hide_expired_fields(self.now_ms), old_entry.header.is_tracked());
        if hidden_count > 0 {
            let (old_expire_at_ms, cause) = (Some(old_entry.expire_at_ms), ChangeCause::Server);
            let kind = (!hash.get_view().is_empty()).then_some(Kind::Hash);
            self.observer.on_key_change(KeyChange {
                database_index: self.index,
                key,
                old_expire_at_ms,
                kind,
                was_tracked: is_tracked,
                cause,
            });
            self.get_database_mut().tracked_count -= usize::from(is_tracked);
        }
        self.reattach_hash(key, old_entry, hash, is_tracked && hidden_count == 0);
        hidden_count
    }

    /// `key` must be past its expiry time. The observer is notified only once.
    #[cold]
    pub(super) fn mark_logically_expired(&mut self, position: RecordPosition, key: Key) {
        if self.is_local(key) {
            return self.expire_key(position, key);
        }
        let database = &mut self.keyspace.databases[self.index];
        let record = database.table.get_record(position);
        let (expire_at_ms, is_tracked) = (record.expire_at_ms, Header::from_bytes(record.value).is_tracked());
        if database.logically_expired.get(key).is_some_and(|existing| existing.expire_at_ms == expire_at_ms)
            && !is_tracked
        {
            return;
        }
        database.logically_expired.put_with_expiry(key, &[], expire_at_ms);
        database.tracked_count -= usize::from(is_tracked);
        entry::set_tracked(database.table.get_record_mut(position).value, false);
        let (old_expire_at_ms, cause) = (Some(expire_at_ms), ChangeCause::Server);
        self.observer.on_key_change(KeyChange {
            database_index: self.index,
            key,
            old_expire_at_ms,
            kind: None,
            was_tracked: is_tracked,
            cause,
        });
    }

    /// Records on a replica whether the change to `key` comes from a local client.
    #[inline(never)]
    pub(super) fn record_write_origin(&mut self, key: Key, is_removed: bool) {
        let (is_local, local_keys) =
            (!self.options.is_replayed && !is_removed, &mut self.get_database_mut().local_keys);
        if is_local {
            local_keys.put(key, &[]);
        } else if !local_keys.is_empty() {
            local_keys.remove(key);
        }
    }

    /// Called when `key` changes. Returns whether it was logically expired, in which case it is new to readers.
    #[cold]
    pub(super) fn clear_logical_expiry(&mut self, key: Key) -> bool {
        self.get_database_mut().logically_expired.remove(key)
    }
}
