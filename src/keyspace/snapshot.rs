//! A point-in-time snapshot of the keyspace, taken incrementally while writes continue.
//!
//! A scan captures the entries of each database in cursor order. Before the write API changes an entry that has not
//! been scanned, it captures the entry and marks it *snapshotted*. A new entry ahead of the cursor gets the same
//! mark. The scan skips marked entries and clears the mark, so no mark remains when the scan ends.

use std::collections::VecDeque;

use super::entry::{self, Entry, Header, StoredValue};
use super::{Boxed, Database, Db, Keyspace, ValueRef};
use crate::table::{Key, NEVER, Record};
use crate::types::Kind;

/// A captured value is shared until it is saved, so a write must copy it. From this size, that copy is too slow.
pub const LARGE_VALUE_BYTES: usize = 64 * 1024;

/// Stored with a database's contents, so that it moves with them in a swap or a flush.
#[derive(Clone, Copy, Debug)]
pub(super) struct SnapshotScan {
    /// The database's index when the snapshot began.
    database_index: usize,
    cursor: u64,
}

/// A key, and its value when the snapshot began.
pub struct SnapshotEntry<'a> {
    pub database_index: usize,
    pub key: &'a [u8],
    pub value: ValueRef<'a>,
    pub expire_at_ms: Option<u64>,
}

struct CapturedEntry {
    expire_at_ms: u64,
    database_index: u32,
    key_len: u32,
    /// The kind and length of a packed value, or `None` if the value is the next element of `boxed`.
    packed: Option<(Kind, u32)>,
}

/// Captured entries, which can be sent to another thread.
#[derive(Default)]
pub struct CaptureBatch {
    entries: Vec<CapturedEntry>,
    bytes: Vec<u8>,
    boxed: Vec<Boxed>,
    /// The approximate number of bytes to write.
    pub size_bytes: usize,
    /// The parts of `size_bytes` captured by writes instead of the scan: for small values, and for large values.
    pub copy_before_write_bytes: usize,
    pub copy_before_write_large_bytes: usize,
}

impl CaptureBatch {
    #[inline]
    fn add_record(&mut self, database_index: usize, record: Record) {
        let (entry, key) = (Entry::from_record(record), record.key);
        self.bytes.extend_from_slice(key);
        let packed = match entry.get_boxed() {
            None => {
                self.bytes.extend_from_slice(entry.get_packed());
                Some((entry.get_kind(), entry.get_packed().len() as u32))
            }
            Some(value) => {
                // A copy of a long string shares its buffer, and a write to a shared buffer is offloaded to a worker.
                let is_long_string =
                    entry.get_kind() == Kind::Str && value.get_size_bytes() >= LARGE_VALUE_BYTES;
                let StoredValue::Boxed(_, boxed) =
                    (if is_long_string { entry.to_stored() } else { entry.share_value() })
                else {
                    unreachable!("the value is boxed")
                };
                self.boxed.push(boxed);
                None
            }
        };
        self.size_bytes += size_of::<CapturedEntry>() + key.len() + entry.get_size_bytes();
        self.entries.push(CapturedEntry {
            expire_at_ms: record.expire_at_ms,
            database_index: database_index as u32,
            key_len: key.len() as u32,
            packed,
        });
    }

    /// Takes the entries, and leaves capacity for a batch of similar size.
    pub fn take(&mut self) -> Self {
        let (entries, bytes) =
            (Vec::with_capacity(self.entries.len() * 9 / 8), Vec::with_capacity(self.bytes.len() * 9 / 8));
        std::mem::replace(self, Self { entries, bytes, ..Self::default() })
    }

    pub fn iter(&self) -> impl Iterator<Item = SnapshotEntry<'_>> {
        let (mut bytes, mut boxed) = (&self.bytes[..], self.boxed.iter());
        self.entries.iter().map(move |item| {
            let mut take_bytes = |len: u32| bytes.split_off(..len as usize).expect("len is in bounds");
            let key = take_bytes(item.key_len);
            let value = match item.packed {
                Some((kind, len)) => ValueRef::Packed(kind, take_bytes(len)),
                None => ValueRef::Boxed(boxed.next().expect("boxed holds a value for each unpacked entry")),
            };
            let expire_at_ms = Some(item.expire_at_ms).filter(|&expire_at_ms| expire_at_ms != NEVER);
            SnapshotEntry { database_index: item.database_index as usize, key, value, expire_at_ms }
        })
    }
}

/// The captured entries that have not been taken for saving yet.
#[derive(Default)]
pub struct CaptureQueue {
    pub ordinary: CaptureBatch,
    /// Each batch has one large collection, which must not be written until the batch is dropped.
    pub large: VecDeque<CaptureBatch>,
    /// The large batches that a write is waiting for.
    pub urgent: Vec<CaptureBatch>,
}

fn is_large_collection(entry: Entry) -> bool {
    entry.get_kind() != Kind::Str
        && entry.get_boxed().is_some_and(|value| value.get_size_bytes() >= LARGE_VALUE_BYTES)
}

impl CaptureQueue {
    #[inline]
    fn add_record(&mut self, database_index: usize, record: Record) {
        if is_large_collection(Entry::from_record(record)) {
            self.large.push_back(CaptureBatch::default());
            self.large.back_mut().expect("a batch was just pushed").add_record(database_index, record);
        } else {
            self.ordinary.add_record(database_index, record);
        }
    }
}

impl Keyspace {
    /// No value may be exported exclusively to a worker.
    pub fn begin_snapshot(&mut self) {
        for (database_index, database) in self.databases.iter_mut().enumerate() {
            database.snapshot_scan =
                (!database.is_empty()).then_some(SnapshotScan { database_index, cursor: 0 });
        }
    }

    /// Captures one segment, which takes a few microseconds. Returns false if no segment was left.
    pub fn continue_snapshot(&mut self) -> bool {
        let Some(Database { table, snapshot_scan, .. }) =
            self.databases.iter_mut().find(|database| database.snapshot_scan.is_some())
        else {
            return false;
        };
        let (SnapshotScan { database_index, cursor }, mut snapshotted_positions) =
            (snapshot_scan.expect("the scan is active"), Vec::new());
        let cursor =
            table.scan_segment(cursor, |record| match Header::from_bytes(record.value).is_snapshotted() {
                true => snapshotted_positions
                    .extend(table.find(Key::new(record.key)).map(|(position, _)| position)),
                false => self.capture.add_record(database_index, record),
            });
        snapshotted_positions
            .into_iter()
            .for_each(|position| entry::set_snapshotted(table.get_record_mut(position).value, false));
        *snapshot_scan = (cursor != 0).then_some(SnapshotScan { database_index, cursor });
        true
    }
}

impl Database {
    pub fn has_snapshot_scan(&self) -> bool {
        self.snapshot_scan.is_some()
    }

    /// Visits the entries that the scan has not captured yet. Without a scan, visits every entry and reports it
    /// under `database_index`. The database must no longer change.
    pub fn visit_unsaved<E>(
        &self,
        database_index: usize,
        mut visit: impl FnMut(SnapshotEntry) -> Result<(), E>,
    ) -> Result<(), E> {
        let (SnapshotScan { database_index: database, mut cursor }, mut result) =
            (self.snapshot_scan.unwrap_or(SnapshotScan { database_index, cursor: 0 }), Ok(()));
        loop {
            cursor = self.table.scan_segment(cursor, |record| {
                if result.is_ok() && !Header::from_bytes(record.value).is_snapshotted() {
                    let entry = Entry::from_record(record);
                    result = visit(SnapshotEntry {
                        database_index: database,
                        key: record.key,
                        value: entry.get_value(),
                        expire_at_ms: entry.get_expire_at_ms(),
                    });
                }
            });
            if cursor == 0 || result.is_err() {
                return result;
            }
        }
    }
}

impl Db<'_> {
    /// Must be called before any change to `key`.
    #[inline(always)]
    pub(super) fn capture_before_write(&mut self, key: Key) {
        if self.get_database().snapshot_scan.is_some() {
            self.mark_snapshotted(key, true);
        }
    }

    /// Must be called after the entry of `key` has been written.
    #[inline(always)]
    pub(super) fn exclude_from_snapshot(&mut self, key: Key) {
        if self.get_database().snapshot_scan.is_some() {
            self.mark_snapshotted(key, false);
        }
    }

    #[inline(never)]
    fn mark_snapshotted(&mut self, key: Key, should_capture: bool) {
        let (Database { table, snapshot_scan, .. }, capture) =
            (&mut self.keyspace.databases[self.index], &mut self.keyspace.capture);
        let Some(SnapshotScan { database_index, .. }) =
            snapshot_scan.filter(|snapshot_scan| key.get_scan_position() >= snapshot_scan.cursor)
        else {
            return;
        };
        let Some((position, record)) =
            table.find(key).filter(|(_, record)| !Header::from_bytes(record.value).is_snapshotted())
        else {
            return;
        };
        if should_capture {
            let old_size_bytes = capture.ordinary.size_bytes;
            capture.add_record(database_index, record);
            match capture.ordinary.size_bytes - old_size_bytes {
                bytes @ ..LARGE_VALUE_BYTES => capture.ordinary.copy_before_write_bytes += bytes,
                bytes => capture.ordinary.copy_before_write_large_bytes += bytes,
            }
        }
        entry::set_snapshotted(table.get_record_mut(position).value, true);
    }

    /// Captures `key` if the snapshot still needs it. Returns whether a write now would copy a large collection.
    pub fn is_shared_with_snapshot(&mut self, key: Key) -> bool {
        self.capture_before_write(key);
        let is_shared = self
            .get_database()
            .get_entry_for_prefetch(key)
            .is_some_and(|entry| is_large_collection(entry) && entry.is_shared());
        if is_shared {
            let CaptureQueue { large, urgent, .. } = &mut self.keyspace.capture;
            while let Some(index) = large.iter().position(|batch| batch.bytes == key.bytes) {
                urgent.extend(
                    large.remove(index).map(|large| CaptureBatch {
                        copy_before_write_large_bytes: large.size_bytes,
                        ..large
                    }),
                );
            }
        }
        is_shared
    }
}
