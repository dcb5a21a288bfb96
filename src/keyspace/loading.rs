//! Importing keys from an RDB file or a `RESTORE` command.

use super::{AccessMetadata, AccessOptions, Database, Db, Keyspace, NoopObserver, StoredValue, entry};
use crate::table::{Key, NEVER};

impl Database {
    /// As [`Table::reserve`](crate::table::Table::reserve).
    pub fn reserve(&mut self, additional_key_count: usize) {
        self.table.reserve(additional_key_count);
    }
}

impl Keyspace {
    /// Inserts `key` unless it exists, without notifying an observer. Returns whether it was inserted.
    #[inline(always)]
    pub fn load_key(
        &mut self,
        database_index: usize,
        key: Key,
        value: StoredValue,
        expire_at_ms: Option<u64>,
        metadata: Option<AccessMetadata>,
        now_ms: u64,
    ) -> bool {
        let is_new = self.databases[database_index].table.find(key).is_none();
        if is_new {
            let (stamp, expire_at_ms) =
                (self.access_policy.compute_initial_stamp(metadata, now_ms), expire_at_ms.unwrap_or(NEVER));
            self.open_db(database_index, &mut NoopObserver, now_ms, AccessOptions::default()).attach_entry(
                key,
                None,
                value,
                expire_at_ms,
                false,
                stamp,
            );
        }
        is_new
    }
}

impl Db<'_> {
    /// Sets the access stamp of a newly stored key from its imported `metadata`.
    pub fn set_access_metadata(&mut self, key: Key, metadata: Option<AccessMetadata>) {
        let stamp = self.keyspace.access_policy.compute_initial_stamp(metadata, self.now_ms);
        if let Some((_, record)) = self.get_database_mut().table.find_mut(key) {
            entry::set_stamp(record.value, stamp);
        }
    }
}
