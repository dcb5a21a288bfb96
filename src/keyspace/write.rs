//! The keyspace write API. Every change to a key ends in [`Db::commit_entry`], [`Db::erase_entry`] or
//! [`Db::set_expiry`], each of which notifies the observer.

use std::convert::Infallible;
use std::mem;

use super::entry::{self, Boxed, Entry, Header, StoredValue, ValueRef};
use super::{ChangeCause, Database, Db, KeyChange, KeyspaceEvent};
use crate::table::{Key, NEVER, RecordMut, RecordPosition};
use crate::types::hash::FieldExpiry;
use crate::types::{Hash, Kind, ValueType};

/// The maximum that one hash adds to `new_expiry_count`. A larger hash is only being renamed, or comes from a worker.
const MAX_COUNTED_FIELDS: usize = 1024;

/// The expiry time of a key whose value is being replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryUpdate {
    None,
    Keep,
    AtMs(u64),
}

impl From<Option<u64>> for ExpiryUpdate {
    fn from(expire_at_ms: Option<u64>) -> Self {
        expire_at_ms.map_or(Self::None, Self::AtMs)
    }
}

/// The position and metadata of an entry before a change.
#[derive(Clone, Copy)]
pub(super) struct OldEntry {
    pub position: RecordPosition,
    pub header: Header,
    pub expire_at_ms: u64,
}

type DetachedEntry<T> = (OldEntry, Option<Boxed>, T);

#[inline(always)]
fn detach_entry(
    position: RecordPosition,
    RecordMut { value, expire_at_ms }: RecordMut,
    boxed_bytes: &mut usize,
) -> (OldEntry, Option<Boxed>) {
    let old_entry = OldEntry { position, header: Header::from_bytes(value), expire_at_ms };
    let boxed = entry::take_box(value);
    *boxed_bytes -= boxed.as_ref().map_or(0, |value| value.get_size_bytes());
    (old_entry, boxed)
}

impl Db<'_> {
    /// Sets the value of `key`, replacing an existing value of any type.
    #[inline(always)]
    pub fn set_value(&mut self, key: Key, value: StoredValue, expiry: ExpiryUpdate, event: KeyspaceEvent) {
        let old_entry = self.clear_value(key);
        let expiry = match expiry {
            ExpiryUpdate::None => NEVER,
            ExpiryUpdate::Keep => old_entry.map_or(NEVER, |old_entry| old_entry.expire_at_ms),
            ExpiryUpdate::AtMs(expiry) => expiry,
        };
        if old_entry.is_none() {
            self.notify_event(key, KeyspaceEvent::NEW);
        }
        self.commit_entry(key, old_entry, value, expiry);
        self.notify_event(key, event);
    }

    /// Frees the value of `key`, if any. The caller must then commit or erase the entry.
    #[inline(always)]
    fn clear_value(&mut self, key: Key) -> Option<OldEntry> {
        let Ok(detached) = self.detach_key(key, |_| Ok::<_, Infallible>(()));
        let (old_entry, boxed, ()) = detached?;
        boxed.into_iter().for_each(|value| self.observer.free_value(value));
        Some(old_entry)
    }

    /// Stores the result of a `…STORE` command. An empty result removes the key.
    pub fn store_result<T: ValueType>(&mut self, key: Key, value: T, event: KeyspaceEvent) {
        if value.is_removable() {
            self.remove(key);
        } else {
            self.set_value(key, StoredValue::new(value), ExpiryUpdate::None, event);
        }
    }

    /// Returns whether the key existed.
    pub fn remove(&mut self, key: Key) -> bool {
        let Some(position) = self.locate_key(key) else { return false };
        self.delete_key(position, key, ChangeCause::Command, KeyspaceEvent::DEL);
        true
    }

    /// Sets `key` to a value that comes from another key. As in Redis, `key` counts as new even if it existed. The
    /// caller sends the command's event.
    pub fn set_moved_value(&mut self, key: Key, value: StoredValue, expire_at_ms: Option<u64>) {
        let old_entry = self.clear_value(key);
        self.notify_event(key, KeyspaceEvent::NEW);
        self.commit_entry(key, old_entry, value, expire_at_ms.unwrap_or(NEVER));
    }

    /// Removes `key`, and returns its value and expiry time. The caller sends the command's event.
    pub fn take_value(&mut self, key: Key) -> Option<(StoredValue<'static>, Option<u64>)> {
        let copy_entry = |entry: Entry| {
            Ok::<_, Infallible>((entry.get_kind(), entry.get_expire_at_ms(), entry.get_packed().to_vec()))
        };
        let Ok(detached) = self.detach_key(key, copy_entry);
        let (old_entry, boxed, (kind, expire_at_ms, packed)) = detached?;
        self.erase_entry(key, old_entry, ChangeCause::Command);
        let value =
            boxed.map_or(StoredValue::Packed(kind, packed.into()), |value| StoredValue::Boxed(kind, value));
        Some((value, expire_at_ms))
    }

    /// Sets or clears the expiry time of `key`, if the key exists.
    pub fn set_expiry(&mut self, key: Key, expire_at_ms: Option<u64>) {
        let Some(position) = self.locate_key(key) else { return };
        self.capture_before_write(key);
        let record = self.get_database().table.get_record(position);
        let (header, kind) = (Header::from_bytes(record.value), Entry::from_record(record).get_kind());
        let is_tracked = self.notify_change(
            key,
            Some(OldEntry { position, header, expire_at_ms: record.expire_at_ms }),
            Some(kind),
            ChangeCause::Command,
        );
        let stamp = self.compute_stamp(Some(header));
        let table = &mut self.get_database_mut().table;
        let value = table.get_record_mut(position).value;
        entry::set_tracked(value, is_tracked);
        entry::set_stamp(value, stamp);
        table.set_expiry(position, expire_at_ms.unwrap_or(NEVER));
        self.record_new_expiries(usize::from(expire_at_ms.is_some()));
        self.notify_event(
            key,
            if expire_at_ms.is_some() { KeyspaceEvent::EXPIRE } else { KeyspaceEvent::PERSIST },
        );
    }

    /// Delays the command's reply until the values that it removes have been freed.
    pub fn wait_for_free(&mut self) {
        self.observer.wait_for_free();
    }

    /// Detaches the whole table, in constant time.
    pub fn flush(&mut self) {
        let contents = mem::take(self.get_database_mut());
        self.observer.on_flush(self.index, contents);
    }

    pub fn flush_all(&mut self) {
        (0..self.keyspace.databases.len()).for_each(|index| self.open_other_db(index).flush());
        self.keyspace.was_flushed = true;
    }

    /// `other_index` must be a valid database index.
    pub fn swap_with(&mut self, other_index: usize) {
        self.keyspace.databases.swap(self.index, other_index);
        let get_contents = |index| (index, &self.keyspace.databases[index]);
        self.observer.on_swap([self.index, other_index].map(get_contents));
    }

    /// Sends the keyspace notification `event` for `key`.
    #[inline]
    pub fn notify_event(&mut self, key: Key, event: KeyspaceEvent) {
        self.observer.on_event(self.index, key.bytes, event);
    }

    pub(super) fn delete_key(
        &mut self,
        position: RecordPosition,
        key: Key,
        cause: ChangeCause,
        event: KeyspaceEvent,
    ) {
        let (old_entry, boxed) = self.detach_entry(position, key);
        boxed.into_iter().for_each(|value| self.observer.free_value(value));
        if cause == ChangeCause::Server {
            self.observer.propagate_command(self.index, &mut [b"UNLINK", key.bytes].into_iter());
        }
        self.erase_entry(key, old_entry, cause);
        self.notify_event(key, event);
    }

    /// Takes the boxed value out of an entry. The caller must then commit or erase the entry.
    #[inline(always)]
    pub(super) fn detach_entry(&mut self, position: RecordPosition, key: Key) -> (OldEntry, Option<Boxed>) {
        self.capture_before_write(key);
        let Database { table, boxed_bytes, .. } = self.get_database_mut();
        detach_entry(position, table.get_record_mut(position), boxed_bytes)
    }

    /// Finds `key` and [detaches](Self::detach_entry) its entry, unless `inspect` returns an error.
    #[inline(always)]
    pub(super) fn detach_key<T, E>(
        &mut self,
        key: Key,
        inspect: impl FnOnce(Entry) -> Result<T, E>,
    ) -> Result<Option<DetachedEntry<T>>, E> {
        self.capture_before_write(key);
        loop {
            let Database { table, boxed_bytes, .. } = &mut self.keyspace.databases[self.index];
            let Some((position, record)) = table.find_mut(key) else { return Ok(None) };
            let entry = Entry::new(record.value, record.expire_at_ms);
            if !entry.is_expired(self.now_ms) || self.options.ignore_expiry {
                let inspection = inspect(entry)?;
                let (old_entry, boxed) = detach_entry(position, record, boxed_bytes);
                return Ok(Some((old_entry, boxed, inspection)));
            }
            self.expire_if_needed(key);
        }
    }

    #[inline(always)]
    pub(super) fn commit_entry(
        &mut self,
        key: Key,
        old_entry: Option<OldEntry>,
        value: StoredValue,
        expire_at_ms: u64,
    ) {
        let is_tracked = self.notify_change(key, old_entry, Some(value.get_kind()), ChangeCause::Command);
        let stamp = self.compute_stamp(old_entry.map(|old_entry| old_entry.header));
        self.attach_entry(key, old_entry, value, expire_at_ms, is_tracked, stamp);
    }

    /// Writes an entry without notifying the observer.
    #[inline(always)]
    pub(super) fn attach_entry(
        &mut self,
        key: Key,
        old_entry: Option<OldEntry>,
        value: StoredValue,
        expire_at_ms: u64,
        is_tracked: bool,
        stamp: u32,
    ) {
        // The expiry index drops an expiry time that has passed, so such an entry must be indexed again.
        let (is_indexed, database) = (expire_at_ms >= self.now_ms, &mut self.keyspace.databases[self.index]);
        if expire_at_ms != NEVER {
            self.keyspace.new_expiry_count +=
                usize::from(old_entry.is_none_or(|old_entry| old_entry.expire_at_ms != expire_at_ms));
        }
        if let StoredValue::Boxed(_, value) = &value {
            database.boxed_bytes += value.get_size_bytes();
        }
        let field_expiry = value.as_hash().map_or(FieldExpiry::NONE, ValueRef::get_field_expiry);
        if old_entry.is_some_and(|old_entry| old_entry.header.has_volatile_fields()) {
            database.index_fields(key, field_expiry);
        } else if let Some(hash) = value.as_hash().filter(|_| field_expiry.is_volatile()) {
            database.index_fields(key, field_expiry);
            self.keyspace.new_expiry_count += hash.get_view::<Hash>().len().min(MAX_COUNTED_FIELDS);
        }
        value.encode(
            is_tracked,
            field_expiry.is_volatile(),
            stamp,
            #[inline(always)]
            |header, payload| {
                let Some(old_entry) = old_entry else {
                    return database.table.insert(key, [header, payload], expire_at_ms);
                };
                let old_value = database.table.get_record_mut(old_entry.position).value;
                match old_value.split_first_chunk_mut() {
                    Some((old_header, old_payload))
                        if old_payload.len() == payload.len()
                            && old_entry.expire_at_ms == expire_at_ms
                            && is_indexed =>
                    {
                        *old_header = *header;
                        old_payload.copy_from_slice(payload);
                    }
                    _ => database.table.replace(old_entry.position, key, [header, payload], expire_at_ms),
                }
            },
        );
        self.exclude_from_snapshot(key);
    }

    pub(super) fn erase_entry(&mut self, key: Key, old_entry: OldEntry, cause: ChangeCause) {
        self.notify_change(key, Some(old_entry), None, cause);
        self.get_database_mut().table.remove_at(old_entry.position);
        if old_entry.header.has_volatile_fields() {
            self.get_database_mut().index_fields(key, FieldExpiry::NONE);
        }
    }

    /// Returns the access stamp for an entry that is accessed now.
    #[inline(always)]
    pub(super) fn compute_stamp(&mut self, old_header: Option<Header>) -> u32 {
        self.keyspace.access_policy.compute_stamp(old_header.map(|header| header.stamp), self.now_ms)
    }

    /// Notifies the observer of a change to `key`. Returns the entry's new tracked bit.
    #[inline(always)]
    pub(super) fn notify_change(
        &mut self,
        key: Key,
        old_entry: Option<OldEntry>,
        kind: Option<Kind>,
        cause: ChangeCause,
    ) -> bool {
        let was_tracked = old_entry.is_some_and(|old_entry| old_entry.header.is_tracked());
        if self.keyspace.defers_expired_deletion {
            self.record_write_origin(key, kind.is_none());
        }
        let was_all_hidden = |old_entry: &OldEntry| {
            old_entry.header.has_volatile_fields() && self.get_database().is_all_hidden(key.bytes)
        };
        let is_new_to_readers = old_entry.as_ref().is_some_and(was_all_hidden);
        let old_expire_at_ms = old_entry.map(|old_entry| old_entry.expire_at_ms);
        let change = KeyChange {
            database_index: self.index,
            key,
            old_expire_at_ms: old_expire_at_ms.filter(|&expire_at_ms| {
                (expire_at_ms >= self.now_ms || !self.clear_logical_expiry(key)) && !is_new_to_readers
            }),
            kind,
            was_tracked,
            cause,
        };
        let is_tracked = self.observer.on_key_change(change);
        let tracked_count = &mut self.get_database_mut().tracked_count;
        *tracked_count = *tracked_count + usize::from(is_tracked) - usize::from(was_tracked);
        is_tracked
    }
}
