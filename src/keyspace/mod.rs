//! The databases, and the read and write APIs through which commands access them.
//!
//! A command accesses the keyspace only through a [`Db`]. The read API sees every lookup, and the write API sees
//! every change, including expiry. Both report to a [`KeyspaceObserver`], so commands contain no notification
//! logic, and this module does not depend on the consumers.

mod access;
mod database;
mod defragment;
mod entry;
mod event;
mod eviction;
mod expiry;
mod job_transfer;
mod loading;
mod logical_expiry;
mod observer;
mod read;
mod snapshot;
mod write;
mod writer;

use crate::config::EvictionPolicy;
pub use access::{AccessMetadata, AccessPolicy};
pub use database::Database;
pub use defragment::DefragCursor;
pub use entry::{Boxed, Entry, StoredValue, ValueRef};
pub use event::{EventClass, KeyspaceEvent};
use eviction::Evictor;
pub use job_transfer::DetachedValue;
pub use observer::{ChangeCause, KeyChange, KeyspaceObserver, NoopObserver};
pub use snapshot::{CaptureBatch, CaptureQueue, LARGE_VALUE_BYTES, SnapshotEntry};
pub use write::ExpiryUpdate;
pub use writer::ValueWriter;

/// The key holds a value of another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrongType;

#[derive(Clone, Copy, Debug, Default)]
pub struct KeyspaceStats {
    pub hits: u64,
    pub misses: u64,
    pub expired_keys: u64,
    pub expired_fields: u64,
    pub evicted_keys: u64,
}

pub struct Keyspace {
    databases: Vec<Database>,
    access_policy: AccessPolicy,
    evictor: Evictor,
    pub capture: CaptureQueue,
    pub stats: KeyspaceStats,
    /// Set on a replica and while writes are paused: keys and fields [expire logically](logical_expiry) and are not
    /// deleted.
    pub defers_expired_deletion: bool,
    /// The number of expiry times set since the engine last reset this count. It sets the rate of active expiry.
    pub new_expiry_count: usize,
    /// `FLUSHALL` has run, and the engine has not requested a snapshot yet.
    pub was_flushed: bool,
}

/// Options for a command's key lookups.
#[derive(Clone, Copy, Debug, Default)]
pub struct AccessOptions {
    /// Report each lookup to the observer.
    pub is_tracked: bool,
    /// Do not update access stamps.
    pub no_touch: bool,
    /// Treat no key or field as expired.
    pub ignore_expiry: bool,
    /// The command comes from the AOF or a primary.
    pub is_replayed: bool,
}

impl AccessOptions {
    /// For a command from the AOF or a primary. Each expiry arrives as a separate command.
    pub const REPLAYED: Self =
        Self { is_tracked: false, no_touch: false, ignore_expiry: true, is_replayed: true };
}

/// A command's handle to one database, with a fixed current time.
pub struct Db<'a> {
    keyspace: &'a mut Keyspace,
    observer: &'a mut dyn KeyspaceObserver,
    index: usize,
    now_ms: u64,
    options: AccessOptions,
}

impl Keyspace {
    pub fn new(database_count: usize) -> Self {
        Self {
            databases: (0..database_count).map(|_| Database::default()).collect(),
            access_policy: AccessPolicy::Recency,
            evictor: Evictor::new(EvictionPolicy::Never),
            capture: CaptureQueue::default(),
            stats: KeyspaceStats::default(),
            defers_expired_deletion: false,
            new_expiry_count: 0,
            was_flushed: false,
        }
    }

    #[inline]
    pub fn get_databases(&self) -> &[Database] {
        &self.databases
    }

    pub fn into_databases(self) -> Vec<Database> {
        self.databases
    }

    pub fn get_database_mut(&mut self, index: usize) -> &mut Database {
        &mut self.databases[index]
    }

    #[inline]
    pub fn open_db<'a>(
        &'a mut self,
        index: usize,
        observer: &'a mut dyn KeyspaceObserver,
        now_ms: u64,
        options: AccessOptions,
    ) -> Db<'a> {
        Db { keyspace: self, observer, index, now_ms, options }
    }
}

impl Db<'_> {
    pub fn get_index(&self) -> usize {
        self.index
    }

    /// Returns the Unix time, which is constant during a command.
    #[inline]
    pub fn get_now_ms(&self) -> u64 {
        self.now_ms
    }

    pub fn is_replayed(&self) -> bool {
        self.options.is_replayed
    }

    /// Whether a key or field given `expire_at_ms` must be deleted immediately instead.
    pub fn is_already_expired(&self, expire_at_ms: u64) -> bool {
        expire_at_ms <= self.now_ms && !self.options.is_replayed
    }

    pub fn get_access_policy(&self) -> &AccessPolicy {
        &self.keyspace.access_policy
    }

    /// Opens the database at `index`, which must exist, with the same observer, time and options.
    pub fn open_other_db(&mut self, index: usize) -> Db<'_> {
        self.keyspace.open_db(index, self.observer, self.now_ms, self.options)
    }

    #[inline]
    fn get_database(&self) -> &Database {
        &self.keyspace.databases[self.index]
    }

    #[inline]
    fn get_database_mut(&mut self) -> &mut Database {
        &mut self.keyspace.databases[self.index]
    }
}
