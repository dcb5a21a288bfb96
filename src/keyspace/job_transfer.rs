//! Moving values to a worker, or sharing them with it.
//!
//! An exported entry is *locked*: it neither expires nor is evicted. The engine guarantees that no command changes
//! a locked entry, and that no command reads an entry whose value has been moved out.

use super::entry::{self, Entry, StoredValue};
use super::{ChangeCause, Db};
use crate::table::{Key, NEVER};

/// A value and its expiry time, outside any keyspace.
pub struct DetachedValue {
    pub value: StoredValue<'static>,
    pub expire_at_ms: Option<u64>,
}

impl Db<'_> {
    /// Locks `key` and returns its value, which is moved out of the entry if `is_exclusive` and otherwise shared.
    /// The caller must first look up the key through the read or write API.
    pub fn export_value(&mut self, key: Key, is_exclusive: bool) -> Option<DetachedValue> {
        let (position, record) = self.get_database().table.find(key)?;
        let detached = DetachedValue {
            value: Entry::from_record(record).share_value(),
            expire_at_ms: Entry::from_record(record).get_expire_at_ms(),
        };
        if is_exclusive {
            self.detach_entry(position, key);
        }
        entry::set_locked(self.get_database_mut().table.get_record_mut(position).value, true);
        Some(detached)
    }

    /// Unlocks a key whose value was shared, after the last job that reads it.
    pub fn unlock_entry(&mut self, key: Key) {
        let database = self.get_database_mut();
        let Some((_, record)) = database.table.find_mut(key) else { return };
        entry::set_locked(record.value, false);
        self.reindex_expiry(key);
    }

    /// Ends an exclusive export, and stores `detached` as the key's value. If `has_changed`, the observer is
    /// notified as for any write.
    pub fn import_value(&mut self, key: Key, detached: Option<DetachedValue>, has_changed: bool) {
        let position = self.get_database().table.find(key).map(|(position, _)| position);
        match (position.map(|position| self.detach_entry(position, key).0), detached) {
            (None, None) => {}
            (Some(old_entry), None) => self.erase_entry(key, old_entry, ChangeCause::Command),
            (Some(old_entry), Some(DetachedValue { value, .. })) if !has_changed => {
                self.attach_entry(
                    key,
                    Some(old_entry),
                    value,
                    old_entry.expire_at_ms,
                    old_entry.header.is_tracked(),
                    old_entry.header.stamp,
                );
            }
            (old_entry, Some(DetachedValue { value, expire_at_ms })) => {
                self.commit_entry(key, old_entry, value, expire_at_ms.unwrap_or(NEVER))
            }
        }
        self.reindex_expiry(key);
    }

    /// Active expiry skips a locked entry and drops it from the expiry index, so the entry must be indexed again.
    fn reindex_expiry(&mut self, key: Key) {
        let database = self.get_database_mut();
        let Some((position, record)) = database.table.find(key) else { return };
        database.table.set_expiry(position, record.expire_at_ms);
        database.reindex_fields(key);
    }

    /// Inserts an exported value into a worker's private keyspace, without notifying the observer.
    pub fn insert_job_value(&mut self, key: Key, DetachedValue { value, expire_at_ms }: DetachedValue) {
        self.attach_entry(key, None, value, expire_at_ms.unwrap_or(NEVER), false, 0);
    }

    /// Takes the value of `key` from a worker's private keyspace, just before that keyspace is dropped.
    pub fn take_job_value(&mut self, key: Key) -> Option<DetachedValue> {
        self.export_value(key, true)
    }
}
