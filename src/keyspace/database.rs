//! One numbered database: a table of entries, which owns their boxed values.

use super::entry::{self, Entry, Header};
use super::snapshot::SnapshotScan;
use crate::table::{Key, PrefetchAddresses, Table};

pub(super) const ALL_HIDDEN: &[u8] = &[1];

#[derive(Debug, Default)]
pub struct Database {
    pub(super) table: Table,
    /// The keys of the hashes that have volatile fields, each with the earliest expiry time of a visible field.
    pub(super) volatile_hashes: Table,
    /// The keys of the hashes that have hidden fields. Each record has expiry time 0, and its value is
    /// [`ALL_HIDDEN`] or empty.
    pub(super) split_hashes: Table,
    /// The [logically expired](super::logical_expiry) keys, each with its expiry time.
    pub(super) logically_expired: Table,
    /// On a replica, the keys whose last write came from one of the replica's own clients.
    pub(super) local_keys: Table,
    /// The index of the segment that eviction sampled last.
    pub(super) eviction_cursor: usize,
    /// The number of entries that have the tracked bit.
    pub(super) tracked_count: usize,
    /// The total size of the boxed values.
    pub(super) boxed_bytes: usize,
    /// The position of the running snapshot. `None` once this database has been scanned completely.
    pub(super) snapshot_scan: Option<SnapshotScan>,
}

impl Database {
    /// Includes expired keys that active expiry has not deleted yet.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn get_volatile_count(&self) -> usize {
        self.table.get_volatile_count()
    }

    pub fn get_volatile_hash_count(&self) -> usize {
        self.volatile_hashes.len()
    }

    /// Whether `key` is a hash whose fields are all hidden, so that reads treat the key as missing.
    #[inline]
    pub fn is_all_hidden(&self, key: &[u8]) -> bool {
        !self.split_hashes.is_empty()
            && self.split_hashes.get(Key::new(key)).is_some_and(|record| record.value == ALL_HIDDEN)
    }

    /// Returns 0 for a missing key.
    #[inline]
    pub fn get_value_bytes(&self, key: Key) -> usize {
        self.table.get(key).map_or(0, |record| Entry::from_record(record).get_size_bytes())
    }

    /// Also returns true for an expired key that has not been deleted.
    pub fn contains(&self, key: Key) -> bool {
        self.table.find(key).is_some()
    }

    pub fn get_tracked_count(&self) -> usize {
        self.tracked_count
    }

    pub fn get_size_bytes(&self) -> usize {
        self.table.get_size_bytes() + self.boxed_bytes
    }

    #[cfg(test)]
    pub fn get_table(&self) -> &Table {
        &self.table
    }

    /// Prefetches the buckets and then the records of the keys with these hashes.
    #[inline]
    pub fn prefetch_keys(&self, hashes: impl Iterator<Item = u64> + Clone) {
        Self::prefetch_buckets(hashes.clone().map(|hash| (self, hash)));
        Self::prefetch_records(hashes.map(|hash| (self, hash)), &mut []);
    }

    /// As [`Table::prefetch_buckets`].
    #[inline]
    pub fn prefetch_buckets<'a>(probes: impl Iterator<Item = (&'a Self, u64)>) {
        Table::prefetch_buckets(probes.map(|(database, hash)| (&database.table, hash)));
    }

    /// As [`Table::prefetch_records`].
    #[inline]
    pub fn prefetch_records<'a>(
        probes: impl Iterator<Item = (&'a Self, u64)>,
        addresses: &mut [PrefetchAddresses],
    ) {
        Table::prefetch_records(probes.map(|(database, hash)| (&database.table, hash)), addresses);
    }

    /// Visits the keys of one segment, each with its expiry time, and returns the next cursor. A hash whose fields
    /// have all expired is skipped.
    pub fn scan_segment(&self, cursor: u64, mut visit: impl FnMut(&[u8], u64)) -> u64 {
        self.table.scan_segment(cursor, |record| {
            if !self.is_all_hidden(record.key) {
                visit(record.key, record.expire_at_ms);
            }
        })
    }

    /// Returns the member table of the collection at `key`, if the collection has the large encoding. Prefetches a
    /// packed collection.
    #[inline]
    pub fn get_member_table(&self, key: Key) -> Option<&Table> {
        let entry = self.get_entry_for_prefetch(key)?;
        entry.prefetch();
        entry.get_boxed()?.get_member_table()
    }

    /// For prefetching only: this bypasses the read API, and may return an expired entry.
    #[inline]
    pub fn get_entry_for_prefetch(&self, key: Key) -> Option<Entry<'_>> {
        self.table.get(key).map(Entry::from_record)
    }

    /// Returns the mean TTL of the volatile keys in a sample of the table.
    pub fn sample_mean_ttl_ms(&self, now_ms: u64) -> u64 {
        let (mut total_ttl_ms, mut count) = (0, 0);
        self.table.scan(0, 256, |record| {
            if let Some(expire_at_ms) = Entry::from_record(record).get_expire_at_ms() {
                (total_ttl_ms, count) =
                    (total_ttl_ms + u128::from(expire_at_ms.saturating_sub(now_ms)), count + 1);
            }
        });
        (total_ttl_ms / count.max(1)) as u64
    }

    pub fn iter_tracked_keys(&self) -> impl Iterator<Item = &[u8]> {
        let tracked_records =
            self.table.iter().filter(|record| Header::from_bytes(record.value).is_tracked());
        tracked_records.take(self.tracked_count).map(|record| record.key)
    }

    /// Scans about `count` entries from `cursor`, and clears the tracked bit of each entry for which `keep` returns
    /// false. Returns the next cursor, or 0 at the end.
    pub fn retain_tracked(&mut self, cursor: u64, count: usize, mut keep: impl FnMut(&[u8]) -> bool) -> u64 {
        if self.tracked_count == 0 {
            return 0;
        }
        let mut untracked_positions = Vec::new();
        let next_cursor = self.table.scan(cursor, count, |record| {
            if Header::from_bytes(record.value).is_tracked() && !keep(record.key) {
                untracked_positions
                    .extend(self.table.find(Key::new(record.key)).map(|(position, _)| position));
            }
        });
        self.tracked_count -= untracked_positions.len();
        untracked_positions
            .into_iter()
            .for_each(|position| entry::set_tracked(self.table.get_record_mut(position).value, false));
        next_cursor
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.boxed_bytes > 0 {
            // SAFETY: each record is visited once, and the table is dropped next.
            self.table.iter().for_each(|record| unsafe { entry::drop_box(record.value) });
        }
    }
}
